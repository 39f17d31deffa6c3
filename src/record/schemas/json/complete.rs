//! Adds to a JSON value the properties that it lacks, where its schema has a `default` for them.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{JsonSchema, Node, NodeId, Type};
use crate::record::schemas::output::{Flaw, Output};

/// Each level of a value is parsed again, at a step for this many bytes.
const STEP_BYTES: usize = 64;

impl JsonSchema {
    /// What is not JSON is passed on as it is, for its reader to say why.
    pub fn complete(&self, bytes: &[u8], output: &mut Output) -> Result<(), Flaw> {
        match self.has_defaults.then(|| serde_json::from_slice(bytes).ok()).flatten() {
            Some(json) => self.fill(vec![self.root], json, output),
            None => output.write_all(bytes).map_err(|_| Flaw::TooLarge),
        }
    }

    /// It recurses once for each level of the output, which bounds those.
    fn fill(&self, ids: Vec<NodeId>, json: &RawValue, output: &mut Output) -> Result<(), Flaw> {
        let text = json.get();
        if !text.starts_with(['{', '[']) || ids.iter().all(|&id| id == NodeId::ANY) {
            return output.raw(text);
        }
        output.spend(text.len() / STEP_BYTES)?;
        if let Ok(items) = serde_json::from_str::<Items>(text) {
            let nodes = self.applying(ids, Type::Array, output)?;
            output.open('[')?;
            for (place, item) in items.into_iter().enumerate() {
                output.spend(nodes.len())?;
                let ids = nodes.iter().map(|node| node.first_items.get(place).copied().unwrap_or(node.other_items));
                self.fill(ids.collect(), item, output)?;
            }
            return output.close(']');
        }
        let Ok(members) = serde_json::Deserializer::from_str(text).deserialize_map(Members) else {
            return output.raw(text);
        };
        let nodes = self.applying(ids, Type::Object, output)?;
        output.open('{')?;
        for (name, member) in &members {
            output.spend(nodes.len())?;
            output.key(name)?;
            let ids = nodes.iter().map(|node| node.properties.get(name).copied().unwrap_or(node.other_properties));
            self.fill(ids.collect(), member, output)?;
        }
        let mut present: HashSet<&str> = members.iter().map(|(name, _)| name.as_str()).collect();
        for (name, id) in nodes.iter().flat_map(|node| &node.properties) {
            output.spend(1 + name.len() / STEP_BYTES)?;
            if let Some(default) = self.nodes[id.0].default.as_ref().filter(|_| present.insert(name)) {
                output.key(name)?;
                output.raw(default)?;
            }
        }
        output.close('}')
    }

    /// The nodes, their parts, and of each choice the branch that alone allows the type.
    fn applying(&self, mut due: Vec<NodeId>, of: Type, output: &mut Output) -> Result<Vec<&Node>, Flaw> {
        let (mut nodes, mut seen) = (Vec::new(), HashSet::new());
        while let Some(id) = due.pop() {
            let node = &self.nodes[id.0];
            if seen.insert(id.0) {
                output.spend(1 + node.parts.len() + node.choices.iter().map(Vec::len).sum::<usize>())?;
                due.extend(&node.parts);
                for branches in &node.choices {
                    let mut fitting = branches.iter().filter(|branch| self.nodes[branch.0].admits(of));
                    due.extend(fitting.next().filter(|_| fitting.next().is_none()));
                }
                nodes.push(node);
            }
        }
        Ok(nodes)
    }
}

type Items<'a> = Vec<&'a RawValue>;

/// Reads an object's members in their order, each as it is written.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect()
    }
}
