//! A pipeline's `filter`, `value`, `tenant`, `reject` and routes: one Jinja expression each.

use std::cell::LazyCell;
use std::io::Write;
use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::value::RawValue;

use super::numbers::Spellings;
use super::strict::{self, Need};
use super::template::{Bounded, check, environment};
use super::{Decoded, Scope, Sight, TemplateError, bounds};
use crate::manifest::Format;

const SOURCE_BYTES_MAX: usize = 16 << 10;

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = environment();
    // An expression names its own missing fields, and is quicker without.
    environment.set_debug(false);
    strict::equip(&mut environment);
    environment
});

pub struct Expression(minijinja::Expression<'static, 'static>);

impl Expression {
    pub fn compile(source: &str, format: Format, sight: Sight) -> Result<Expression, TemplateError> {
        Expression::needing(Need::Required, source, format, sight)
    }

    /// The same, but the last field that it looks up may be missing.
    pub fn compile_optional(source: &str, format: Format, sight: Sight) -> Result<Expression, TemplateError> {
        Expression::needing(Need::Optional, source, format, sight)
    }

    fn needing(need: Need, source: &str, format: Format, sight: Sight) -> Result<Expression, TemplateError> {
        if source.len() > SOURCE_BYTES_MAX {
            return Err(TemplateError::TooLong(SOURCE_BYTES_MAX));
        } else if source.trim_start().starts_with("{{") {
            return Err(TemplateError::DoubleBraces);
        }
        let strict = strict::rewrite(source, need)?;
        check(&format!("{{{{ {source} }}}}"), format, sight)?;
        Ok(Expression(ENVIRONMENT.compile_expression_owned(bounds::expression(&strict)?)?))
    }

    pub fn uses(&self, name: &str) -> bool {
        self.0.undeclared_variables(false).contains(name)
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, TemplateError> {
        Ok(self.0.eval(scope.names.clone())?.is_true())
    }

    /// `None` if it is null or missing.
    pub fn text(&self, scope: &Scope) -> Result<Option<String>, TemplateError> {
        let value = self.0.eval(scope.names.clone())?;
        if value.is_undefined() || value.is_none() {
            return Ok(None);
        } else if !matches!(value.kind(), ValueKind::String | ValueKind::Number | ValueKind::Bool) {
            let problem = format!("it gives a {}, and not a text or a number", value.kind());
            return Err(Error::new(ErrorKind::InvalidOperation, problem).into());
        }
        let mut output = Bounded::default();
        write!(output, "{value}").map_err(|_| Error::from(ErrorKind::WriteFailure))?;
        Ok(Some(String::from_utf8(output.0).expect("a value displays as text")))
    }

    /// Numbers that come unchanged from the `record` or its background keep all their digits.
    pub fn json(&self, scope: &Scope, record: &Decoded) -> Result<Vec<u8>, TemplateError> {
        let spellings = LazyCell::new(|| {
            let sources = scope.background.kept().chain([record]);
            let sources = sources.filter_map(|it| if let Decoded::Json(json) = it { Some(&**json) } else { None });
            Spellings::of(&Vec::from_iter(sources))
        });
        let spell = |double| spellings.spell(double);
        let (value, mut output) = (self.0.eval(scope.names.clone())?, Bounded::default());
        serde_json::to_writer(&mut output, &Faithful { value, spell: &spell }).map_err(|error| {
            match error.is_io() {
                true => Error::from(ErrorKind::WriteFailure),
                false => Error::new(ErrorKind::BadSerialization, error.to_string()),
            }
        })?;
        Ok(output.0)
    }
}

/// Refuses what MiniJinja would write as null, or with other digits.
struct Faithful<'a, 'json> {
    value: Value,
    spell: &'a dyn Fn(f64) -> Result<Option<&'json str>, String>,
}

impl Serialize for Faithful<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (value, within) = (&self.value, |value| Faithful { value, spell: self.spell });
        let items = || value.try_iter().map_err(S::Error::custom);
        match value.kind() {
            ValueKind::Undefined => Err(S::Error::custom("an item lacks the attribute that a filter asks of it")),
            ValueKind::Invalid => Err(S::Error::custom(value)),
            ValueKind::Seq | ValueKind::Iterable => serializer.collect_seq(items()?.map(within)),
            ValueKind::Map => serializer.collect_map(items()?.map(|key| {
                let item = value.get_item(&key).unwrap_or_default();
                (key, within(item))
            })),
            ValueKind::Number if !value.is_integer() => {
                let double = f64::try_from(value.clone()).map_err(S::Error::custom)?;
                match (self.spell)(double).map_err(S::Error::custom)? {
                    Some(text) => {
                        serde_json::from_str::<&RawValue>(text).map_err(S::Error::custom)?.serialize(serializer)
                    }
                    None if double.is_finite() => serializer.serialize_f64(double),
                    None => Err(S::Error::custom(format!("JSON has no number {double}"))),
                }
            }
            _ => value.serialize(serializer),
        }
    }
}
