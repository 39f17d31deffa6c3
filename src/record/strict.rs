//! Rewrites an expression so that it fails where a field is missing, or of the wrong type to be compared.
//!
//! MiniJinja lets a missing value into a map, a list, a test or most filters, which then give null or false. So each
//! look-up is passed through a filter of ours, which knows how it was written. It also puts every text above every
//! number, so `<` and its kin go through another.

use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::machinery::parse_expr;
use minijinja::value::Rest;
use minijinja::{Environment, Error, ErrorKind, Value};

/// MiniJinja's parser must still take the expression once it has more brackets.
const DEPTH_MAX: usize = 64;

/// Whether a value may be missing in some place.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Required,
    Optional,
}

pub fn rewrite(source: &str, need: Need) -> Result<String, Error> {
    Printer { is_strict: true, depth: 0 }.print(&parse_expr(source)?, need)
}

/// Adds what a rewritten expression uses.
pub fn equip(environment: &mut Environment) {
    environment.add_filter("_required", required);
    environment.add_filter("_ordered", ordered);
}

fn required(value: Value, written: &str) -> Result<Value, Error> {
    if value.is_undefined() {
        return Err(Error::new(ErrorKind::UndefinedError, format!("{written} is missing")));
    }
    Ok(value)
}

/// `steps` has an operator and then a value for each comparison in a row, such as `"<", 5`.
fn ordered(first: Value, steps: Rest<Value>) -> Result<bool, Error> {
    let mut left = &first;
    for [operator, right] in steps.as_chunks().0 {
        if left.kind() != right.kind() {
            let (left, right) = (left.kind(), right.kind());
            let problem = format!("{operator} cannot compare {left} with {right}; | float makes a number of a text");
            return Err(Error::new(ErrorKind::InvalidOperation, problem));
        }
        let holds = match operator.as_str() {
            Some("<") => left < right,
            Some("<=") => left <= right,
            Some(">") => left > right,
            _ => left >= right,
        };
        if !holds {
            return Ok(false);
        }
        left = right;
    }
    Ok(true)
}

#[derive(Clone, Copy)]
struct Printer {
    is_strict: bool,
    depth: usize,
}

impl Printer {
    fn print(self, expr: &Expr, need: Need) -> Result<String, Error> {
        if self.depth > DEPTH_MAX {
            return Err(Error::new(ErrorKind::SyntaxError, format!("it is nested over {DEPTH_MAX} levels deep")));
        }
        let inner = Printer { depth: self.depth + 1, ..self };
        let printed = inner.bare(expr)?;
        if !self.checks(expr, need) {
            return Ok(printed);
        }
        let written = Printer { is_strict: false, ..inner }.bare(expr)?;
        Ok(format!("{printed} | _required({})", quoted(&written)))
    }

    fn checks(self, expr: &Expr, need: Need) -> bool {
        let may_be_missing = matches!(expr, Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Filter(_) | Expr::Call(_));
        self.is_strict && may_be_missing && need == Need::Required
    }

    /// For a place where an operator's precedence could take it apart.
    fn operand(self, expr: &Expr, need: Need) -> Result<String, Error> {
        let printed = self.print(expr, need)?;
        let has_operator = matches!(
            expr,
            Expr::UnaryOp(_) | Expr::BinOp(_) | Expr::Compare(_) | Expr::IfExpr(_) | Expr::Filter(_) | Expr::Test(_)
        );
        Ok(if has_operator || self.checks(expr, need) { format!("({printed})") } else { printed })
    }

    fn bare(self, expr: &Expr) -> Result<String, Error> {
        let operand = |expr: &Expr| self.operand(expr, Need::Required);
        let whole = |expr: &Expr| self.print(expr, Need::Required);
        let maybe = |expr: &Option<Expr>| expr.as_ref().map_or(Ok(String::new()), operand);
        Ok(match expr {
            Expr::Var(it) => it.id.to_owned(),
            Expr::Const(it) => match it.value.as_str() {
                Some(text) => quoted(text),
                None if it.value.is_none() => "none".to_owned(),
                None => serde_json::to_string(&it.value).expect("a constant is a number or a truth"),
            },
            Expr::GetAttr(it) => format!("{}.{}", operand(&it.expr)?, it.name),
            Expr::GetItem(it) => format!("{}[{}]", operand(&it.expr)?, whole(&it.subscript_expr)?),
            Expr::Slice(it) => {
                format!("{}[{}:{}:{}]", operand(&it.expr)?, maybe(&it.start)?, maybe(&it.stop)?, maybe(&it.step)?)
            }
            Expr::UnaryOp(it) => match it.op {
                UnaryOpKind::Not => format!("not {}", operand(&it.expr)?),
                UnaryOpKind::Neg => format!("-{}", operand(&it.expr)?),
            },
            Expr::BinOp(it) => match (binary(&it.op), &it.left) {
                // A long row of these needs no brackets.
                (op @ ("and" | "or" | "~" | "+" | "*"), Expr::BinOp(left)) if binary(&left.op) == op => {
                    format!("{} {op} {}", whole(&it.left)?, operand(&it.right)?)
                }
                (op, left) => self.row(left, &[(op, &it.right)])?,
            },
            Expr::Compare(it) => {
                self.row(&it.expr, &Vec::from_iter(it.ops.iter().map(|step| (comparison(&step.op), &step.expr))))?
            }
            Expr::IfExpr(it) => {
                let no_else = || Error::new(ErrorKind::SyntaxError, "an if needs an else, which may be none");
                let otherwise = whole(it.false_expr.as_ref().ok_or_else(no_else)?)?;
                format!("{} if {} else {otherwise}", operand(&it.true_expr)?, operand(&it.test_expr)?)
            }
            Expr::Filter(it) => {
                let need = if matches!(it.name, "default" | "d") { Need::Optional } else { Need::Required };
                let subject = it.expr.as_ref().map_or(Ok(String::new()), |expr| self.operand(expr, need))?;
                let args = if it.args.is_empty() { String::new() } else { self.arguments(&it.args)? };
                format!("{subject} | {}{args}", it.name)
            }
            Expr::Test(it) => {
                let need = if matches!(it.name, "defined" | "undefined") { Need::Optional } else { Need::Required };
                format!("{} is {}{}", self.operand(&it.expr, need)?, it.name, self.arguments(&it.args)?)
            }
            // A method is not a field.
            Expr::Call(it) => self.operand(&it.expr, Need::Optional)? + &self.arguments(&it.args)?,
            Expr::List(it) => format!("[{}]", join(it.items.iter().map(whole), ", ")?),
            Expr::Tuple(it) => format!("({})", join(it.items.iter().map(|item| Ok(whole(item)? + ",")), " ")?),
            Expr::Map(it) => {
                let pair = |(key, value): (&Expr, &Expr)| Ok(format!("{}: {}", whole(key)?, whole(value)?));
                format!("{{ {} }}", join(it.keys.iter().zip(&it.values).map(pair), ", ")?)
            }
        })
    }

    /// Operands with operators between them.
    fn row(self, first: &Expr, steps: &[(&str, &Expr)]) -> Result<String, Error> {
        let operand = |expr: &Expr| self.operand(expr, Need::Required);
        if self.is_strict && steps.iter().all(|(op, _)| op.starts_with(['<', '>'])) {
            let steps = steps.iter().map(|(op, expr)| Ok(format!("'{op}', {}", self.print(expr, Need::Required)?)));
            return Ok(format!("{} | _ordered({})", operand(first)?, join(steps, ", ")?));
        }
        Ok(operand(first)? + &join(steps.iter().map(|(op, expr)| Ok(format!(" {op} {}", operand(expr)?))), "")?)
    }

    fn arguments(self, arguments: &[CallArg]) -> Result<String, Error> {
        let argument = |argument: &CallArg| {
            let (prefix, expr) = match argument {
                CallArg::Pos(expr) => (String::new(), expr),
                CallArg::Kwarg(name, expr) => (format!("{name}="), expr),
                CallArg::PosSplat(expr) => ("*".to_owned(), expr),
                CallArg::KwargSplat(expr) => ("**".to_owned(), expr),
            };
            Ok(prefix + &self.print(expr, Need::Required)?)
        };
        Ok(format!("({})", join(arguments.iter().map(argument), ", ")?))
    }
}

fn join(parts: impl Iterator<Item = Result<String, Error>>, separator: &str) -> Result<String, Error> {
    Ok(parts.collect::<Result<Vec<_>, _>>()?.join(separator))
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

fn binary(op: &BinOpKind) -> &'static str {
    match op {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn comparison(op: &CompareOpKind) -> &'static str {
    match op {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
