//! What users declare, as plain checked types.

mod address;
mod checks;
#[cfg(test)]
mod context_tests;
mod document;
mod index;
mod inert;
mod lookup;
mod memory;
mod mirror;
mod model;
mod name;
mod pipeline;
mod rollout;
mod schema;
mod service;
mod shaping;
mod suggestion;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod tune;
mod window;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use address::HostPort;
pub use document::{DocumentError, read_toml, without_type_names};
pub use index::{IndexSpec, RetrieveSpec};
pub use inert::{InertConfigs, InertError};
pub use lookup::{FeastLookup, Lookup, TableLookup};
pub use memory::MemorySpec;
pub use mirror::{Codec, Direction, Mechanism, MirrorSpec};
pub use model::{Endpoint, ModelSource, ModelSpec, Precision, is_url};
pub use name::{Name, NameError};
pub use pipeline::{Format, Included, PipelineSpec, Start, Stop, TooLong};
pub use rollout::{Measure, Promotion, Rollout, Rule, Variant};
pub use schema::OutputSchema;
pub use service::{CacheSpec, DEFAULT_TENANT, Limit, Period, SimilarSpec};
pub use shaping::{Guard, Route, Side};
pub use suggestion::Suggestion;
pub use table::TableSpec;
pub use topic::{Cleanup, Ratio, Retention, SizeLimit, TopicSettings, TopicSpec};
pub use tune::{Method, TuneSpec};
pub use window::WindowSpec;

/// What one manifest file declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub topics: BTreeMap<Name, TopicSpec>,
    pub models: BTreeMap<Name, ModelSpec>,
    pub pipelines: BTreeMap<Name, PipelineSpec>,
    /// Not sent if there are none, so that a node from before them still takes the rest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mirrors: BTreeMap<Name, MirrorSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<Name, TableSpec>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub indexes: BTreeMap<Name, IndexSpec>,
}

impl Manifest {
    /// Reads a manifest, with its model folders absolute and its schemas inline, so that it means the same to a node.
    pub fn read(path: &Path) -> Result<Manifest, DocumentError> {
        let mut manifest: Manifest = read_toml(path)?;
        let file = std::path::absolute(path).map_err(|cause| DocumentError::unreadable(path, cause))?;
        for model in manifest.models.values_mut() {
            if let ModelSource::Folder(folder) = &mut model.source {
                *folder = file.with_file_name("").join(&folder).components().collect();
            }
        }
        for (name, pipeline) in &mut manifest.pipelines {
            let inlined = pipeline.output_schema.as_mut().map_or(Ok(()), |it| it.inline(&file.with_file_name("")));
            inlined.map_err(|problem| KeyError::new(format!("pipelines.{name}.output_schema"), problem))?;
        }
        manifest.mirrors.values_mut().for_each(|mirror| mirror.anchor(&file.with_file_name("")));
        Ok(manifest)
    }
}

/// A value that parses but cannot be used, with the dotted key that holds it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct KeyError {
    pub key: String,
    pub problem: String,
}

impl KeyError {
    pub fn new(key: impl Into<String>, problem: impl ToString) -> KeyError {
        KeyError { key: key.into(), problem: problem.to_string() }
    }
}
