//! The name of a topic, or of anything else that a manifest declares.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Follows Kafka's rule for topic names, so it is safe in a URL, a header and a metric label.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("a name has 1 to {max} characters, not {0}", max = Name::LENGTH_MAX)]
    Length(usize),
    #[error("{0:?} is not a valid name: use letters, digits, '.', '_' and '-'")]
    Characters(String),
}

impl Name {
    pub const LENGTH_MAX: usize = 249;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is one of the topics that only Fatwood writes.
    pub fn is_internal(&self) -> bool {
        matches!(self.as_str(), "__consumer_offsets" | "__transaction_state") || self.0.starts_with("fatwood.")
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Name, NameError> {
        if !(1..=Name::LENGTH_MAX).contains(&text.len()) {
            return Err(NameError::Length(text.len()));
        }
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !text.bytes().all(legal) || matches!(text, "." | "..") {
            return Err(NameError::Characters(text.to_owned()));
        }
        Ok(Name(text.into()))
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Name, NameError> {
        text.parse()
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
