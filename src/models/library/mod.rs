//! The models that this node has loaded, each once however many pipelines use it.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::{io, thread};

use fatwood_engine::{Engine, LoadError, Model};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Hub, HubError, folder};
use crate::manifest::{ModelSource, Precision};

/// How much of a revision goes into a version.
const VERSION_DIGITS: usize = 8;

#[derive(Clone)]
pub struct LoadedModel {
    pub model: Model,
    /// The start of the revision and the precision in use, such as `12fd25f7-bf16`.
    pub version: Arc<str>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    Hub(Arc<HubError>),
    #[error("cannot load model {name:?}: {error}")]
    Load { name: String, error: Arc<LoadError> },
    #[error("cannot start a thread for the model: {0}")]
    Thread(Arc<io::Error>),
    #[error("the thread that was reading the model panicked; the log has the details")]
    Panicked,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    source: ModelSource,
    revision: String,
    precision: Precision,
}

#[derive(Clone)]
pub struct Library {
    engine: Engine,
    hub: Hub,
    loads: Arc<Mutex<HashMap<Key, Job<LoadedModel>>>>,
}

impl Library {
    pub fn new(engine: Engine, hub: Hub) -> Library {
        Library { engine, hub, loads: Arc::default() }
    }

    /// The source's current revision: the hub's commit, or a digest of the folder.
    pub async fn pin(&self, source: &ModelSource) -> Result<String, ModelError> {
        let (hub, source) = (self.hub.clone(), source.clone());
        let pin = move || match &source {
            ModelSource::Hub { id, revision } => hub.pin(id, revision.as_deref()).map_err(ModelError::hub),
            ModelSource::Folder(path) => folder::digest(path).map_err(ModelError::load(&source)),
        };
        Job::start(pin)?.outcome().await
    }

    /// Downloads the model if need be, and loads it. Calls with equal arguments share one model, and a failure is
    /// tried again by the next call. A load goes on when its callers are cancelled.
    pub async fn load(
        &self,
        source: &ModelSource,
        revision: &str,
        precision: Precision,
    ) -> Result<LoadedModel, ModelError> {
        let key = Key { source: source.clone(), revision: revision.to_owned(), precision };
        self.find_or_start(key)?.outcome().await
    }

    /// Lets go of every other model. Each is unloaded once its last user has let go too.
    pub fn retain(&self, keep: impl Fn(&ModelSource, &str, Precision) -> bool) {
        self.loads.lock().retain(|key, _| keep(&key.source, &key.revision, key.precision));
    }

    fn find_or_start(&self, key: Key) -> Result<Job<LoadedModel>, ModelError> {
        let mut loads = self.loads.lock();
        loads.retain(|_, job| !job.has_failed(|loaded| loaded.model.is_stopped()));
        if let Some(job) = loads.get(&key) {
            return Ok(job.clone());
        }
        let (engine, hub, wanted) = (self.engine.clone(), self.hub.clone(), key.clone());
        let job = Job::start(move || fetch_and_load(&engine, &hub, &wanted))?;
        loads.insert(key, job.clone());
        Ok(job)
    }
}

fn fetch_and_load(engine: &Engine, hub: &Hub, key: &Key) -> Result<LoadedModel, ModelError> {
    let source = &key.source;
    let (path, revision) = match source {
        ModelSource::Hub { id, .. } => (hub.fetch(id, &key.revision).map_err(ModelError::hub)?, key.revision.clone()),
        // A folder's earlier content cannot be had again, so the version must name what is there now.
        ModelSource::Folder(path) => (path.clone(), folder::digest(path).map_err(ModelError::load(source))?),
    };
    if revision != key.revision {
        tracing::warn!("the files in {source} have changed since the manifest was applied; loading them as they are");
    }
    let precision = match key.precision {
        Precision::Auto => None,
        Precision::F32 => Some(fatwood_engine::Precision::F32),
        Precision::Bf16 => Some(fatwood_engine::Precision::Bf16),
    };
    let model = engine.load(&path, precision).map_err(ModelError::load(source))?;
    let version = format!("{revision:.VERSION_DIGITS$}-{}", model.precision()).into();
    Ok(LoadedModel { model, version })
}

impl ModelError {
    fn hub(error: HubError) -> ModelError {
        ModelError::Hub(Arc::new(error))
    }

    fn load(source: &ModelSource) -> impl FnOnce(LoadError) -> ModelError {
        move |error| ModelError::Load { name: source.to_string(), error: Arc::new(error) }
    }
}

/// Blocking work whose outcome any number of callers can await. It has a thread of its own because the runtime waits
/// for its blocking pool when it shuts down, and Ctrl-C must not wait for a download.
#[derive(Clone)]
struct Job<T>(watch::Receiver<Option<Result<T, ModelError>>>);

impl<T: Clone + Send + Sync + 'static> Job<T> {
    fn start(work: impl FnOnce() -> Result<T, ModelError> + Send + 'static) -> Result<Job<T>, ModelError> {
        let (sender, receiver) = watch::channel(None);
        let thread = thread::Builder::new().name("fatwood-models".to_owned());
        thread.spawn(move || sender.send_replace(Some(work()))).map_err(|error| ModelError::Thread(Arc::new(error)))?;
        Ok(Job(receiver))
    }

    async fn outcome(mut self) -> Result<T, ModelError> {
        let outcome = self.0.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or(Err(ModelError::Panicked))
    }

    fn has_failed(&self, is_spoilt: impl Fn(&T) -> bool) -> bool {
        let has_ended = self.0.has_changed().is_err();
        self.0.borrow().as_ref().map_or(has_ended, |outcome| outcome.as_ref().map_or(true, is_spoilt))
    }
}
