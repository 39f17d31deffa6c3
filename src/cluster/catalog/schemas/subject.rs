//! A subject is a name under which schemas follow each other as versions, and the settings that rule them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SchemaId;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject(Arc<str>);

/// From 1, within a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VersionNumber(pub u32);

pub type Versions = BTreeMap<VersionNumber, Registration>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: SchemaId,
    /// Softly: it is not listed or compared with, and its schema is still served by id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// Where a subject's is `None`, the registry's applies, and where that is too, the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub compatibility: Option<Compatibility>,
    pub normalize: Option<bool>,
    pub mode: Option<Mode>,
}

/// What a new version must have in common with the latest one, or with all of them if it is transitive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compatibility {
    None,
    /// It reads their records.
    #[default]
    Backward,
    BackwardTransitive,
    /// They read its records.
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    #[default]
    ReadWrite,
    ReadOnly,
    /// Schemas come with the ids and versions that another registry gave them, and are not compared.
    Import,
}

impl Subject {
    /// Room for a topic's name and a record's.
    pub const BYTES_MAX: usize = 512;

    /// `None` for a name that is empty, too long, or has a control character.
    pub fn new(name: &str) -> Option<Subject> {
        let is_valid = (1..=Subject::BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control);
        is_valid.then(|| Subject(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The topic whose rights it has, which need not exist.
    pub fn topic(&self) -> &str {
        self.0.strip_suffix("-value").or_else(|| self.0.strip_suffix("-key")).unwrap_or(&self.0)
    }
}

impl VersionNumber {
    /// Clients hold a version in a signed integer.
    pub const MAX: VersionNumber = VersionNumber(i32::MAX as u32);
}

impl Settings {
    pub fn or(self, other: Settings) -> Settings {
        Settings {
            compatibility: self.compatibility.or(other.compatibility),
            normalize: self.normalize.or(other.normalize),
            mode: self.mode.or(other.mode),
        }
    }
}

impl Compatibility {
    pub fn is_backward(self) -> bool {
        matches!(self, Self::Backward | Self::BackwardTransitive | Self::Full | Self::FullTransitive)
    }

    pub fn is_forward(self) -> bool {
        matches!(self, Self::Forward | Self::ForwardTransitive | Self::Full | Self::FullTransitive)
    }

    pub fn is_transitive(self) -> bool {
        matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive)
    }
}

impl Borrow<str> for Subject {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for VersionNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Compatibility {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
