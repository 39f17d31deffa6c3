//! What templates and expressions see of a record.

use fatwood_storage::batch::Record;
use minijinja::Value;

use super::{DecodeError, Decoded};

#[derive(Clone)]
pub struct Scope(pub(super) Value);

/// Which names a template or an expression may use.
#[derive(Clone, Copy)]
pub enum Sight {
    Record,
    /// Once there is a result.
    Result,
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
        Ok(Scope(Value::from_pairs([
            ("value", decoded.to_template_value()?),
            ("key", key.unwrap_or_else(|| record.key.as_deref().map(text).into())),
            ("headers", Value::from_pairs(headers)),
            ("timestamp", record.timestamp.into()),
        ])))
    }

    pub fn with_result(&self, result: &Decoded) -> Result<Scope, DecodeError> {
        let known = Sight::Record.names().iter().map(|&name| (name, self.0.get_attr(name).unwrap_or_default()));
        Ok(Scope(Value::from_pairs(known.chain([("result", result.to_template_value()?)]))))
    }
}

impl Sight {
    pub(super) fn names(self) -> &'static [&'static str] {
        match self {
            Sight::Record => &["value", "key", "headers", "timestamp"],
            Sight::Result => &["value", "key", "headers", "timestamp", "result"],
        }
    }
}
