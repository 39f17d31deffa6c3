//! A mirror as a manifest declares it: another Kafka cluster, how to sign in there, and the topics that travel.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Format, HostPort, KeyError, Name, NameError, Start};

/// Each topic has connections of its own.
const TOPICS_MAX: usize = 256;

/// `[mirrors.NAME]`. It names where the password is, and never holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MirrorSpec {
    /// One or more `HOST:PORT`, with commas between.
    pub bootstrap: String,
    /// Both lists have the topics' names on this side.
    #[serde(default)]
    pub push: Vec<Name>,
    #[serde(default)]
    pub pull: Vec<Name>,
    /// Comes before each topic's name on the far side.
    pub prefix: Option<String>,
    /// A topic's whole name on the far side.
    #[serde(default)]
    pub rename: BTreeMap<Name, Name>,
    pub filter: Option<String>,
    /// How the filter reads a value.
    #[serde(default)]
    pub format: Format,
    pub dead_letter: Option<Name>,
    #[serde(default)]
    pub start: Start,
    #[serde(default)]
    pub compression: Codec,
    /// The files imply it.
    pub tls: Option<bool>,
    pub ca_file: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub sasl: Option<Mechanism>,
    pub user: Option<String>,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Push,
    Pull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
}

/// Kafka's own spellings are taken too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[default]
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

impl MirrorSpec {
    pub fn topics(&self, direction: Direction) -> &[Name] {
        match direction {
            Direction::Push => &self.push,
            Direction::Pull => &self.pull,
        }
    }

    /// What the far side calls `topic`.
    pub fn far_name(&self, topic: &Name) -> String {
        let prefixed = || format!("{}{topic}", self.prefix.as_deref().unwrap_or_default());
        self.rename.get(topic).map_or_else(prefixed, Name::to_string)
    }

    pub fn dead_letter_topic(&self, mirror: &Name) -> Result<Name, NameError> {
        self.dead_letter.clone().map_or_else(|| format!("{mirror}.dlq").parse(), Ok)
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.unwrap_or(self.ca_file.is_some() || self.client_cert.is_some())
    }

    /// Makes its paths absolute, given the manifest's `folder`.
    pub(super) fn anchor(&mut self, folder: &Path) {
        let paths = [&mut self.ca_file, &mut self.client_cert, &mut self.client_key, &mut self.password_file];
        paths.into_iter().flatten().for_each(|path| *path = folder.join(&path).components().collect());
    }

    /// Finds every fault but those of its filter's text.
    pub fn check(&self, name: &Name) -> Result<(), KeyError> {
        let checked = self.check_topics().and_then(|()| self.check_access());
        checked.map_err(|error| KeyError::new(format!("mirrors.{name}.{}", error.key), error.problem))
    }

    fn check_topics(&self) -> Result<(), KeyError> {
        if self.push.is_empty() && self.pull.is_empty() {
            return Err(KeyError::new("push", "a mirror needs a topic to push or to pull"));
        }
        for direction in [Direction::Push, Direction::Pull] {
            let (topics, mut seen) = (self.topics(direction), BTreeSet::new());
            let refuse = |problem: String| Err(KeyError::new(direction.to_string(), problem));
            if topics.len() > TOPICS_MAX {
                return refuse(format!("this lists {} topics, and the limit is {TOPICS_MAX}", topics.len()));
            }
            for topic in topics {
                self.far_name(topic).parse::<Name>().map_err(|error| KeyError::new("prefix", error))?;
                if !seen.insert(topic) {
                    return refuse(format!("{topic:?} is listed twice"));
                }
            }
        }
        if let Some(stray) = self.rename.keys().find(|it| !self.push.contains(it) && !self.pull.contains(it)) {
            let problem = format!("{stray:?} is neither pushed nor pulled; write NAME_HERE = \"NAME_THERE\"");
            return Err(KeyError::new("rename", problem));
        }
        Ok(())
    }

    fn check_access(&self) -> Result<(), KeyError> {
        let is_variable = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let passwords = usize::from(self.password_env.is_some()) + usize::from(self.password_file.is_some());
        // No fault quotes its value, which may be a password in the wrong place.
        let (key, problem) = if self.bootstrap.split(',').any(|address| address.trim().parse::<HostPort>().is_err()) {
            ("bootstrap", "write one or more HOST:PORT with commas between, such as \"central:9092\"")
        } else if self.client_cert.is_some() != self.client_key.is_some() {
            ("client_cert", "client_cert and client_key go together")
        } else if self.tls == Some(false) && (self.ca_file.is_some() || self.client_cert.is_some()) {
            ("tls", "ca_file and client_cert are for TLS, which this turns off")
        } else if self.user.is_none() && (self.sasl.is_some() || passwords > 0) {
            ("user", "signing in takes a user")
        } else if self.user.is_some() && passwords != 1 {
            ("user", "give its password by either password_env or password_file")
        } else if self.password_env.as_deref().is_some_and(|name| !is_variable(name)) {
            ("password_env", "this is the name of a variable, like \"CENTRAL_PASSWORD\", and not the password itself")
        } else {
            return Ok(());
        };
        Err(KeyError::new(key, problem))
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Direction::Push => "push",
            Direction::Pull => "pull",
        })
    }
}
