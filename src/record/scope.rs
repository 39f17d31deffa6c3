//! What templates and expressions see of a record.

use fatwood_storage::batch::Record;
use minijinja::Value;

use super::sight::{OWN, RESULT};
use super::{Background, DecodeError, Decoded};

#[derive(Clone)]
pub struct Scope {
    pub(super) names: Value,
    pub(super) background: Background,
}

impl Scope {
    pub fn of(record: &Record, decoded: &Decoded) -> Result<Scope, DecodeError> {
        Scope::with_key(record, None, decoded)
    }

    /// A `key` that was decoded takes the place of the record's own, which is seen as text.
    pub fn with_key(record: &Record, key: Option<&Decoded>, decoded: &Decoded) -> Result<Scope, DecodeError> {
        let key = key.and_then(|key| key.to_template_value().ok());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers = record.headers.iter().map(|header| (text(&header.key), header.value.as_deref().map(text)));
        let names = Value::from_pairs([
            ("value", decoded.to_template_value()?),
            ("key", key.unwrap_or_else(|| record.key.as_deref().map(text).into())),
            ("headers", Value::from_pairs(headers)),
            ("timestamp", record.timestamp.into()),
        ]);
        Ok(Scope { names, background: Background::default() })
    }

    /// The `background` has all that the scope's own has.
    pub fn with_background(self, background: &Background) -> Scope {
        if background.is_empty() {
            return self;
        }
        Scope { names: Value::from_pairs(self.own().chain(background.seen())), background: background.clone() }
    }

    pub fn with_result(&self, result: &Decoded) -> Result<Scope, DecodeError> {
        let names = self.own().chain(self.background.seen()).chain([(RESULT, result.to_template_value()?)]);
        Ok(Scope { names: Value::from_pairs(names), background: self.background.clone() })
    }

    /// Undefined for a name that it does not have.
    pub fn get(&self, name: &str) -> Value {
        self.names.get_attr(name).unwrap_or_default()
    }

    fn own(&self) -> impl Iterator<Item = (&str, Value)> {
        OWN.into_iter().map(|name| (name, self.get(name)))
    }
}
