//! A model as a manifest declares it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use fatwood_engine::Task;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;

use super::{Name, Period};

/// How [`ModelSource::Tuned`] is written. It is neither a path nor a hub id.
const TUNED: &str = "(tuned)";
const CONCURRENCY_DEFAULT: u32 = 16;
/// Each request under way takes a thread.
const CONCURRENCY_MAX: u32 = 1024;
const TIMEOUT_DEFAULT: Period = Period(Duration::from_secs(300));
const TIMEOUT_MAX: Duration = Duration::from_secs(24 * 3600);

/// `[models.NAME]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Stored")]
pub struct ModelSpec {
    /// Of the adapter, if it has a base.
    pub source: ModelSource,
    pub precision: Precision,
    /// The model whose weights and precision an adapter runs on.
    pub base: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ModelSource {
    /// `revision` is a branch, a tag or a commit.
    Hub {
        id: String,
        revision: Option<String>,
    },
    Folder(PathBuf),
    Remote(Box<Endpoint>),
    /// An adapter in the cluster's log, whose revision is its digest. A manifest cannot declare one.
    Tuned,
}

/// A model on an OpenAI-compatible server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Endpoint {
    /// With no slash at its end.
    #[serde(rename = "endpoint")]
    pub url: String,
    /// What the server calls the model, if not what the manifest does.
    pub name: Option<String>,
    pub task: Task,
    /// The variable that holds the key, in each node's environment.
    pub api_key_env: Option<String>,
    pub concurrency: u32,
    pub timeout: Period,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    source: Option<String>,
    revision: Option<String>,
    precision: Option<Precision>,
    base: Option<Name>,
    adapter: Option<String>,
    endpoint: Option<String>,
    name: Option<String>,
    task: Option<Task>,
    api_key_env: Option<String>,
    concurrency: Option<u32>,
    timeout: Option<Period>,
}

/// Each kind has only its own keys, so that a release without remote models can read the others.
#[derive(Serialize)]
#[serde(untagged)]
enum Stored {
    Local { source: String, revision: Option<String>, precision: Precision },
    Adapter { base: Name, adapter: String, revision: Option<String> },
    Remote(Box<Endpoint>),
}

impl TryFrom<Written> for ModelSpec {
    type Error = String;

    fn try_from(written: Written) -> Result<ModelSpec, String> {
        let Written { revision, precision, name, task, api_key_env, concurrency, timeout, .. } = written;
        let refuse = |keys: &[(&str, bool)], kind: &str| match keys.iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => Err(format!("the key {key:?} is for a model with {kind}")),
            None => Ok(()),
        };
        let remote_keys = [
            ("name", name.is_some()),
            ("task", task.is_some()),
            ("api_key_env", api_key_env.is_some()),
            ("concurrency", concurrency.is_some()),
            ("timeout", timeout.is_some()),
        ];
        let problem = match (written.source, written.endpoint, written.base, written.adapter) {
            (Some(source), None, None, None) => {
                refuse(&remote_keys, "an endpoint")?;
                let source = ModelSource::parse("source", source, revision)?;
                return Ok(ModelSpec { source, precision: precision.unwrap_or_default(), base: None });
            }
            (None, None, Some(base), Some(adapter)) => {
                refuse(&remote_keys, "an endpoint")?;
                refuse(&[("precision", precision.is_some())], "a source; an adapter has its base's")?;
                let source = if adapter == TUNED {
                    ModelSource::Tuned
                } else {
                    ModelSource::parse("adapter", adapter, revision)?
                };
                return Ok(ModelSpec { source, precision: Precision::Auto, base: Some(base) });
            }
            (None, Some(url), None, None) => {
                refuse(&[("revision", revision.is_some()), ("precision", precision.is_some())], "a source")?;
                let endpoint = Endpoint {
                    url: url.trim_end_matches('/').to_owned(),
                    name,
                    task: task.unwrap_or(Task::Generate),
                    api_key_env,
                    concurrency: concurrency.unwrap_or(CONCURRENCY_DEFAULT),
                    timeout: timeout.unwrap_or(TIMEOUT_DEFAULT),
                };
                endpoint.check()?;
                let source = ModelSource::Remote(Box::new(endpoint));
                return Ok(ModelSpec { source, precision: Precision::Auto, base: None });
            }
            (None, None, None, None) => "the key \"source\" is missing, or \"endpoint\" for a model on a server",
            (None, None, Some(_), None) => "the key \"adapter\" is missing: a PEFT folder or hub id to put on the base",
            (None, None, None, Some(_)) => "the key \"base\" is missing: the name of the model that the adapter is for",
            (Some(_), Some(_), ..) => "a model has either a source or an endpoint",
            _ => "an adapter has a base in place of a source or an endpoint; declare that base as a model of its own",
        };
        Err(problem.to_owned())
    }
}

impl Endpoint {
    /// Neither the address nor the variable is quoted, in case a key has been written there.
    fn check(&self) -> Result<(), String> {
        let has_host = |uri: Uri| uri.host().is_some_and(|host| !host.is_empty());
        let is_variable = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let url = &self.url;
        let problem = if url.contains(['@', '?', '#']) {
            "the endpoint may have no user, password or query; name the key's variable in api_key_env"
        } else if !is_url(url) || !url.parse().is_ok_and(has_host) {
            "the endpoint is not an address like \"http://127.0.0.1:8000/v1\""
        } else if url.ends_with("/completions") || url.ends_with("/embeddings") {
            "the endpoint is what comes before /chat/completions or /embeddings, and as a rule ends in /v1"
        } else if self.task == Task::Classify {
            "the task of a model with an endpoint is \"generate\" or \"embed\""
        } else if self.api_key_env.as_deref().is_some_and(|name| !is_variable(name)) {
            "api_key_env is the name of a variable, like \"OPENAI_API_KEY\", and not the key itself"
        } else if self.timeout.0 > TIMEOUT_MAX {
            "the timeout may be a day at most"
        } else if !(1..=CONCURRENCY_MAX).contains(&self.concurrency) {
            return Err(format!("concurrency is {}, but must be from 1 to {CONCURRENCY_MAX}", self.concurrency));
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}

impl Hash for Endpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.url, &self.name).hash(state);
    }
}

impl ModelSource {
    pub fn is_remote(&self) -> bool {
        matches!(self, ModelSource::Remote(_))
    }

    fn parse(key: &str, source: String, revision: Option<String>) -> Result<ModelSource, String> {
        let source = if is_url(&source) {
            return Err(format!("the {key} is a web address; a model on a server has an endpoint in its place"));
        } else if source.ends_with(".gguf") {
            return Err(format!("{key} {source:?} is a GGUF file, which is not supported; use safetensors weights"));
        } else if ["./", "../", "/"].iter().any(|start| source.starts_with(start)) {
            if revision.is_some() {
                return Err(format!("a revision belongs to a hub id, and {key} {source:?} is a folder"));
            }
            ModelSource::Folder(source.into())
        } else if !is_hub_path(&source) || source.matches('/').count() > 1 {
            return Err(format!(
                "{key} {source:?} is neither a hub id like \"owner/name\" nor a path that starts with ./, ../ or /"
            ));
        } else if let Some(revision) = revision.as_ref().filter(|revision| !is_hub_path(revision)) {
            return Err(format!("revision {revision:?} is not a branch, a tag or a commit"));
        } else {
            ModelSource::Hub { id: source, revision }
        };
        Ok(source)
    }
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// Hub ids and revisions become parts of URLs and of paths in the cache.
fn is_hub_path(text: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(legal))
}

impl From<ModelSpec> for Stored {
    fn from(ModelSpec { source, precision, base }: ModelSpec) -> Stored {
        let revision = if let ModelSource::Hub { revision, .. } = &source { revision.clone() } else { None };
        match (source, base) {
            (ModelSource::Remote(endpoint), _) => Stored::Remote(endpoint),
            (source, Some(base)) => Stored::Adapter { base, adapter: source.to_string(), revision },
            (source, None) => Stored::Local { source: source.to_string(), revision, precision },
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ModelSource::Hub { id, .. } => f.write_str(id),
            ModelSource::Folder(folder) => folder.display().fmt(f),
            ModelSource::Remote(endpoint) => f.write_str(&endpoint.url),
            ModelSource::Tuned => f.write_str(TUNED),
        }
    }
}
