//! A model as a manifest declares it.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// `[models.NAME]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct ModelSpec {
    pub source: ModelSource,
    pub precision: Precision,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ModelSource {
    /// `revision` is a branch, a tag or a commit.
    Hub {
        id: String,
        revision: Option<String>,
    },
    Folder(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    source: String,
    revision: Option<String>,
    #[serde(default)]
    precision: Precision,
}

impl TryFrom<Written> for ModelSpec {
    type Error = String;

    fn try_from(Written { source, revision, precision }: Written) -> Result<ModelSpec, String> {
        let source = if source.ends_with(".gguf") {
            return Err(format!("source {source:?} is a GGUF file, which is not supported; use safetensors weights"));
        } else if ["./", "../", "/"].iter().any(|start| source.starts_with(start)) {
            if revision.is_some() {
                return Err(format!("a revision belongs to a hub id, and source {source:?} is a folder"));
            }
            ModelSource::Folder(source.into())
        } else if !is_hub_path(&source) || source.matches('/').count() > 1 {
            return Err(format!(
                "source {source:?} is neither a hub id like \"owner/name\" nor a path that starts with ./, ../ or /"
            ));
        } else if let Some(revision) = revision.as_ref().filter(|revision| !is_hub_path(revision)) {
            return Err(format!("revision {revision:?} is not a branch, a tag or a commit"));
        } else {
            ModelSource::Hub { id: source, revision }
        };
        Ok(ModelSpec { source, precision })
    }
}

/// Hub ids and revisions become parts of URLs and of paths in the cache.
fn is_hub_path(text: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(legal))
}

impl From<ModelSpec> for Written {
    fn from(ModelSpec { source, precision }: ModelSpec) -> Written {
        match source {
            ModelSource::Hub { id, revision } => Written { source: id, revision, precision },
            ModelSource::Folder(_) => Written { source: source.to_string(), revision: None, precision },
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ModelSource::Hub { id, .. } => f.write_str(id),
            ModelSource::Folder(folder) => folder.display().fmt(f),
        }
    }
}
