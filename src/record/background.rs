//! What a prompt sees beside its record: look-ups, passages and a window's records.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::Value;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{DecodeError, Decoded};
use crate::manifest::Format;

/// Serialises as the result's `context`. Templates see exactly that JSON, so a replay sees what serving saw.
#[derive(Clone, Default)]
pub struct Background(Vec<Arc<Fact>>);

struct Fact {
    name: String,
    kept: Decoded,
    seen: Value,
}

impl Background {
    /// From a result's `context`.
    pub fn read(context: &RawValue) -> Result<Background, DecodeError> {
        let mut background = Background::default();
        for (name, json) in serde_json::from_str::<BTreeMap<String, &RawValue>>(context.get())? {
            background.add(&name, Decoded::new(Format::Json, json.get().as_bytes())?)?;
        }
        Ok(background)
    }

    /// This parses `kept`, so it is work for a thread that may block.
    pub fn add(&mut self, name: &str, kept: Decoded) -> Result<(), DecodeError> {
        self.0.push(Arc::new(Fact { name: name.to_owned(), seen: kept.to_template_value()?, kept }));
        Ok(())
    }

    /// The same for what is not JSON yet. `None` is seen as `none`.
    pub fn add_serialized(&mut self, name: &str, value: &impl Serialize) -> Result<(), DecodeError> {
        self.add(name, Decoded::new(Format::Json, &serde_json::to_vec(value)?)?)
    }

    pub fn get(&self, name: &str) -> Option<&Decoded> {
        self.0.iter().find(|fact| fact.name == name).map(|fact| &fact.kept)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Of its JSON, about.
    pub fn bytes(&self) -> usize {
        self.kept().map(Decoded::bytes).sum()
    }

    pub(super) fn kept(&self) -> impl Iterator<Item = &Decoded> {
        self.0.iter().map(|fact| &fact.kept)
    }

    pub(super) fn seen(&self) -> impl Iterator<Item = (&str, Value)> {
        self.0.iter().map(|fact| (fact.name.as_str(), fact.seen.clone()))
    }
}

impl Serialize for Background {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|fact| (&fact.name, &fact.kept)))
    }
}
