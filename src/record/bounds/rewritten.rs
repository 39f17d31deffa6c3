//! Edits a source so that each value that it makes passes a check. Its lines keep their numbers.
//!
//! | Written | Becomes, with the prefix as `_` |
//! |---|---|
//! | `[a, b]`, `a + b` | `_hold([a, b])`, `_hold(a + b)` |
//! | `a * b` | `_times(a, b)` |
//! | `a[1:]` | `a[1:]._hold()` |
//! | `a \| join` | `a \| _join` |
//! | `set ns.a = b` | `set _new = b`, `if _fits(_new, ns)`, `set ns.a = _new` |
//!
//! That also keeps MiniJinja from working out a huge constant as it compiles.

use std::ops::Range;

use minijinja::machinery::ast::{BinOp, BinOpKind, Call, CallArg, Expr, Macro, Spanned, Stmt};
use minijinja::machinery::{Span, parse, parse_expr};
use minijinja::{Error, ErrorKind};

use super::{PREFIX, only_looks};

/// How many `+` in a row share a check. MiniJinja copies the lists of a much longer one.
const ROW_MAX: usize = 16;

pub fn template(source: &str, name: &str) -> Result<String, Error> {
    let mut editor = Editor::new(source)?;
    editor.statement(&parse(source, name, Default::default())?)?;
    Ok(editor.finish())
}

pub fn expression(source: &str) -> Result<String, Error> {
    let mut editor = Editor::new(source)?;
    editor.expression(&parse_expr(source)?);
    Ok(editor.finish())
}

/// For an error that quotes an edited source.
pub fn as_written(message: &str) -> String {
    message.replace(&format!(".{PREFIX}hold()"), "").replace(&format!("{PREFIX}hold"), "").replace(PREFIX, "")
}

struct Editor<'a> {
    source: &'a str,
    /// Those at one place are in the order in which they must stand.
    edits: Vec<(Range<usize>, String)>,
}

impl Editor<'_> {
    fn new(source: &str) -> Result<Editor<'_>, Error> {
        if source.contains(PREFIX) {
            return Err(Error::new(ErrorKind::SyntaxError, "_fatwood_held, with another _ after it, is reserved"));
        }
        Ok(Editor { source, edits: Vec::new() })
    }

    fn finish(mut self) -> String {
        self.edits.sort_by_key(|(place, _)| place.start);
        let (mut edited, mut copied) = (String::new(), 0);
        for (place, text) in &self.edits {
            edited.extend([&self.source[copied..place.start], text]);
            copied = place.end;
        }
        edited + &self.source[copied..]
    }

    fn statements(&mut self, statements: &[Stmt]) -> Result<(), Error> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Stmt) -> Result<(), Error> {
        match statement {
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
            Stmt::Template(it) => self.statements(&it.children)?,
            Stmt::Block(it) => self.statements(&it.body)?,
            Stmt::Macro(it) => self.definition(it)?,
            Stmt::EmitExpr(it) => self.expression(&it.expr),
            Stmt::Do(it) => self.call(&it.call),
            Stmt::ForLoop(it) => {
                self.block([&it.iter].into_iter().chain(&it.filter_expr), &it.body)?;
                self.statements(&it.else_body)?;
            }
            Stmt::IfCond(it) => {
                self.block([&it.expr], &it.true_body)?;
                self.statements(&it.false_body)?;
            }
            Stmt::WithBlock(it) => self.block(it.assignments.iter().map(|(_, value)| value), &it.body)?,
            Stmt::AutoEscape(it) => self.block([&it.enabled], &it.body)?,
            Stmt::FilterBlock(it) => self.block([&it.filter], &it.body)?,
            Stmt::CallBlock(it) => {
                self.call(&it.call);
                self.definition(&it.macro_decl)?;
            }
            Stmt::Set(it) => {
                if let Expr::Tuple(tuple) = &it.expr {
                    // It may lack brackets.
                    self.insert(self.find(start(it.span()), &['=']) + 1, format!(" {PREFIX}hold(("));
                    self.expressions(&tuple.items);
                    self.insert(end(it.span()), "))");
                } else {
                    self.expression(&it.expr);
                }
                self.assignment(&it.target, it.span());
            }
            Stmt::SetBlock(it) => {
                self.block(&it.filter, &it.body)?;
                self.assignment(&it.target, it.span());
            }
            Stmt::Import(_) | Stmt::FromImport(_) | Stmt::Extends(_) | Stmt::Include(_) => {
                let problem = "there are no other templates to import, include or extend";
                return Err(Error::new(ErrorKind::SyntaxError, problem));
            }
        }
        Ok(())
    }

    fn block<'e>(&mut self, head: impl IntoIterator<Item = &'e Expr<'e>>, body: &[Stmt]) -> Result<(), Error> {
        self.expressions(head);
        self.statements(body)
    }

    fn definition(&mut self, definition: &Macro) -> Result<(), Error> {
        self.block(&definition.defaults, &definition.body)
    }

    /// The check comes first, since a namespace that has been given itself cannot be freed.
    fn assignment(&mut self, target: &Expr, statement: Span) {
        let namespaces = namespaces_in(target).join(", ");
        if !namespaces.is_empty() {
            let from = start(statement) + "set".len();
            let place = from..self.find(from, &['=', '|', '%', '-', '+']);
            let (new, target) = (format!("{PREFIX}new"), &self.source[place.clone()]);
            let check = format!("if {PREFIX}fits({new}, {namespaces})");
            self.insert(end(statement), format!(" %}}{{% {check} %}}{{% endif %}}{{% set {target} = {new}"));
            self.edits.push((place, format!(" {new} ")));
        }
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr<'e>>) {
        expressions.into_iter().for_each(|expression| self.expression(expression));
    }

    fn expression(&mut self, expression: &Expr) {
        let span = expression.span();
        match expression {
            Expr::Var(_) | Expr::Const(_) => {}
            Expr::UnaryOp(it) => self.expression(&it.expr),
            Expr::GetAttr(it) => self.expression(&it.expr),
            Expr::GetItem(it) => self.expressions([&it.expr, &it.subscript_expr]),
            Expr::Compare(it) => self.expressions([&it.expr].into_iter().chain(it.ops.iter().map(|step| &step.expr))),
            Expr::IfExpr(it) => self.expressions([&it.true_expr, &it.test_expr].into_iter().chain(&it.false_expr)),
            Expr::List(it) => self.literal(span, &[&it.items]),
            Expr::Tuple(it) => self.literal(span, &[&it.items]),
            Expr::Map(it) => self.literal(span, &[&it.keys, &it.values]),
            Expr::Call(it) => self.call(it),
            Expr::Test(it) => self.expressions([&it.expr].into_iter().chain(it.args.iter().map(argument))),
            Expr::Filter(it) => {
                self.expressions(&it.expr);
                if !only_looks(it.name) {
                    self.insert(start(span), PREFIX);
                }
                self.expressions(it.args.iter().map(argument));
            }
            Expr::Slice(it) => {
                self.expression(&it.expr);
                // Going backwards takes four bytes for each character.
                if it.step.is_some() {
                    self.hold_before(self.find(end(it.expr.span()), &['[']));
                }
                self.expressions([&it.start, &it.stop, &it.step].into_iter().flatten());
                self.hold_before(end(span));
            }
            Expr::BinOp(it) => match it.op {
                BinOpKind::Add => self.sum(it, 0),
                BinOpKind::Mul => self.wrap(span, "times", |editor| {
                    editor.expression(&it.left);
                    let operator = editor.find(end(it.left.span()), &['*']);
                    editor.edits.push((operator..operator + 1, ",".to_owned()));
                    editor.expression(&it.right);
                }),
                _ => self.expressions([&it.left, &it.right]),
            },
        }
    }

    /// `place` counts from the end of its row.
    fn sum(&mut self, sum: &Spanned<BinOp>, place: usize) {
        let operands = |editor: &mut Self| {
            match &sum.left {
                Expr::BinOp(left) if matches!(left.op, BinOpKind::Add) => editor.sum(left, place + 1),
                left => editor.expression(left),
            }
            editor.expression(&sum.right);
        };
        if place.is_multiple_of(ROW_MAX) { self.wrap(sum.span(), "hold", operands) } else { operands(self) }
    }

    /// One that has only constants is no larger than its source.
    fn literal(&mut self, span: Span, parts: &[&Vec<Expr>]) {
        let parts = || parts.iter().copied().flatten();
        if !parts().all(|part| matches!(part, Expr::Const(_))) {
            self.wrap(span, "hold", |editor| editor.expressions(parts()));
        }
    }

    /// A loop's methods are the only ones that MiniJinja calls without asking us.
    fn call(&mut self, call: &Spanned<Call>) {
        let method = if let Expr::GetAttr(method) = &call.expr { method.name } else { "" };
        self.expression(&call.expr);
        if method == "changed" {
            self.insert(self.find(end(call.expr.span()), &['(']) + 1, format!("*{PREFIX}hold(["));
        }
        self.expressions(call.args.iter().map(argument));
        match method {
            "changed" => self.insert(end(call.span()) - 1, "])"),
            "cycle" => self.hold_before(end(call.span())),
            _ => {}
        }
    }

    fn wrap(&mut self, span: Span, function: &str, inside: impl FnOnce(&mut Self)) {
        self.insert(start(span), format!(" {PREFIX}{function}("));
        inside(self);
        self.insert(end(span), ")");
    }

    fn hold_before(&mut self, place: usize) {
        self.insert(place, format!(".{PREFIX}hold()"));
    }

    fn insert(&mut self, place: usize, text: impl Into<String>) {
        self.edits.push((place..place, text.into()));
    }

    /// For a token that only names, brackets and spaces can precede.
    fn find(&self, from: usize, token: &[char]) -> usize {
        from + self.source[from..].find(token).expect("the parser has seen it")
    }
}

fn namespaces_in<'a>(target: &Expr<'a>) -> Vec<&'a str> {
    match target {
        Expr::List(targets) => targets.items.iter().flat_map(namespaces_in).collect(),
        Expr::GetAttr(field) => match &field.expr {
            Expr::Var(namespace) => vec![namespace.id],
            outer => namespaces_in(outer),
        },
        _ => Vec::new(),
    }
}

fn argument<'e, 'a>(argument: &'e CallArg<'a>) -> &'e Expr<'a> {
    match argument {
        CallArg::Pos(it) | CallArg::Kwarg(_, it) | CallArg::PosSplat(it) | CallArg::KwargSplat(it) => it,
    }
}

fn start(span: Span) -> usize {
    span.start_offset as usize
}

fn end(span: Span) -> usize {
    span.end_offset as usize
}
