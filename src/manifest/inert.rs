//! Kafka's topic configs that were accepted although they mean nothing here, kept so that they read back.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

const CAPACITY_BYTES: usize = 384;

/// A map of a fixed size, so that a topic's settings are `Copy`. It holds sorted lines of `name=value`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct InertConfigs {
    lines: [u8; CAPACITY_BYTES],
    length: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InertError {
    #[error("a topic keeps at most {CAPACITY_BYTES} bytes of configs that have no effect; leave some out")]
    Full,
    #[error("a config cannot hold a line break, nor its name an equals sign")]
    Separator,
}

impl InertConfigs {
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = std::str::from_utf8(&self.lines[..usize::from(self.length)]).expect("the lines were a string");
        lines.split_terminator('\n').filter_map(|line| line.split_once('='))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|&(held, _)| held == name).map(|(_, value)| value)
    }

    /// An error changes nothing.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InertError> {
        let mut configs = BTreeMap::<String, String>::from(*self);
        configs.insert(name.to_owned(), value.to_owned());
        *self = InertConfigs::try_from(configs)?;
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        let mut configs = BTreeMap::<String, String>::from(*self);
        configs.remove(name);
        *self = InertConfigs::try_from(configs).expect("fewer configs fit too");
    }
}

impl Default for InertConfigs {
    fn default() -> InertConfigs {
        InertConfigs { lines: [0; CAPACITY_BYTES], length: 0 }
    }
}

impl TryFrom<BTreeMap<String, String>> for InertConfigs {
    type Error = InertError;

    fn try_from(configs: BTreeMap<String, String>) -> Result<InertConfigs, InertError> {
        if configs.iter().any(|(name, value)| name.contains(['=', '\n']) || value.contains('\n')) {
            return Err(InertError::Separator);
        }
        let text: String = configs.into_iter().map(|(name, value)| name + "=" + &value + "\n").collect();
        let mut lines = [0; CAPACITY_BYTES];
        lines.get_mut(..text.len()).ok_or(InertError::Full)?.copy_from_slice(text.as_bytes());
        Ok(InertConfigs { lines, length: text.len() as u16 })
    }
}

impl From<InertConfigs> for BTreeMap<String, String> {
    fn from(configs: InertConfigs) -> BTreeMap<String, String> {
        configs.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

impl fmt::Debug for InertConfigs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
