//! Reading a model's JSON files, and refusing the options in them that would change its answers.

use std::fs;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::load_error::LoadError;

pub struct ConfigFile {
    path: PathBuf,
    json: Value,
}

impl ConfigFile {
    pub fn read(path: PathBuf) -> Result<Self, LoadError> {
        let bytes = fs::read(&path).map_err(|error| LoadError::Read { path: path.clone(), error })?;
        match serde_json::from_slice(&bytes) {
            Ok(json) => Ok(Self { path, json }),
            Err(error) => Err(LoadError::Invalid { path, reason: error.to_string() }),
        }
    }

    pub fn read_if_present(path: PathBuf) -> Result<Option<Self>, LoadError> {
        path.exists().then(|| Self::read(path)).transpose()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, LoadError> {
        T::deserialize(&self.json).map_err(|error| self.invalid(error))
    }

    /// Reads a required dimension.
    pub fn size(&self, option: &'static str) -> Result<usize, LoadError> {
        self.optional_size(option)?.ok_or_else(|| self.invalid(format!("it has no {option}")))
    }

    pub fn optional_size(&self, option: &'static str) -> Result<Option<usize>, LoadError> {
        /// Far above any real model's, and low enough that products of dimensions cannot overflow.
        const MAX_SIZE: u64 = 1 << 24;

        let read = |value: &Value| match value.as_u64() {
            Some(size @ 1..=MAX_SIZE) => Ok(size as usize),
            _ => Err(self.invalid(format!("{option} is {value}, but must be a whole number from 1 to {MAX_SIZE}"))),
        };
        self.get(option).map(read).transpose()
    }

    /// Refuses `option` unless it is absent, null, or written in JSON as `supported`.
    pub fn require(&self, option: &'static str, supported: &'static str) -> Result<(), LoadError> {
        match self.get(option).map(Value::to_string) {
            Some(value) if value != supported => Err(self.unsupported(option, value, supported)),
            _ => Ok(()),
        }
    }

    pub fn unsupported(&self, option: &'static str, value: String, supported: &'static str) -> LoadError {
        LoadError::UnsupportedOption { path: self.path.clone(), option, value, supported }
    }

    pub fn invalid(&self, reason: impl ToString) -> LoadError {
        LoadError::Invalid { path: self.path.clone(), reason: reason.to_string() }
    }

    /// Dots in `option` lead into nested objects.
    fn get(&self, option: &str) -> Option<&Value> {
        option.split('.').try_fold(&self.json, |json, key| json.get(key)).filter(|value| !value.is_null())
    }
}
