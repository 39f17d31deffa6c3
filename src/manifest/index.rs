//! An index as a manifest declares it, and the key of a pipeline that searches one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Format, KeyError, Name, PipelineSpec};

const CHUNK_TOKENS: RangeInclusive<u32> = 8..=32_768;
const METADATA_MAX: usize = 16;

/// `[indexes.NAME]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexSpec {
    pub topic: Name,
    pub model: Name,
    /// A template.
    pub text: String,
    #[serde(default)]
    pub format: Format,
    /// The default depends on the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chunk_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chunk_overlap: Option<u32>,
    /// An expression. With it, every search is for one tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The fields that a search may filter by, each with its expression.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// Labels of the nodes that embed its documents. Any does if there are none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<Name>,
}

/// The `retrieve` key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { index = \"docs\", query = \"{{ value.question }}\" }")]
pub struct RetrieveSpec {
    pub index: Name,
    /// A template.
    pub query: String,
    #[serde(default = "RetrieveSpec::top_default")]
    pub top: u32,
    /// A cross-encoder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerank: Option<Name>,
    /// Fields of the index's metadata, each with the expression that it must equal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filter: BTreeMap<String, String>,
}

impl IndexSpec {
    /// Finds the keys that contradict each other, or are out of range.
    pub fn check(&self, name: &Name) -> Result<(), KeyError> {
        let refuse = |key: &str, problem: String| Err(KeyError::new(format!("indexes.{name}.{key}"), problem));
        let (least, most) = CHUNK_TOKENS.into_inner();
        // With more, the chunks would outgrow their document many times over.
        let overlap_max = self.chunk_tokens.unwrap_or(most) / 2;
        if self.chunk_tokens.is_some_and(|tokens| !CHUNK_TOKENS.contains(&tokens)) {
            refuse("chunk_tokens", format!("a chunk has from {least} to {most} tokens"))
        } else if self.chunk_overlap > Some(overlap_max) {
            refuse("chunk_overlap", format!("chunks overlap by at most half, which is {overlap_max} tokens"))
        } else if self.metadata.len() > METADATA_MAX {
            refuse("metadata", format!("an index has at most {METADATA_MAX} fields"))
        } else if let Some(error) = self.metadata.keys().find_map(|field| field.parse::<Name>().err()) {
            refuse("metadata", error.to_string())
        } else {
            Ok(())
        }
    }
}

impl RetrieveSpec {
    pub const TOP_DEFAULT: u32 = 3;
    pub const TOP_MAX: u32 = 100;

    /// The key of `pipeline` to refuse, and why.
    pub(super) fn fault(&self, pipeline: &PipelineSpec) -> Option<(&'static str, String)> {
        let query = self.query.trim();
        let begins_with_a_name = ["value", "key", "headers"]
            .iter()
            .any(|name| query.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '['])));
        let may_use_passages = pipeline.prompt.is_some() || pipeline.reject.is_some() || !pipeline.routes.is_empty();
        if !(1..=RetrieveSpec::TOP_MAX).contains(&self.top) {
            Some(("retrieve.top", format!("this is from 1 to {} passages", RetrieveSpec::TOP_MAX)))
        } else if query.is_empty() {
            Some(("retrieve.query", "a blank query finds nothing; write one like \"{{ value.question }}\"".to_owned()))
        } else if begins_with_a_name && !query.contains('{') {
            let problem = "this is a template, so every record would search for these very words";
            Some(("retrieve.query", format!("{problem}; write \"{{{{ {query} }}}}\"")))
        } else if pipeline.first_model().is_some() && !may_use_passages {
            let example = "{% for passage in passages %}{{ passage.text }} {% endfor %}{{ value.question }}";
            Some(("retrieve", format!("passages reach the model only in a prompt; add one like prompt = {example:?}")))
        } else {
            None
        }
    }

    fn top_default() -> u32 {
        RetrieveSpec::TOP_DEFAULT
    }
}
