//! The models that this node has loaded, each once however many pipelines use it.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, thread};

use fatwood_engine::{Engine, LoadError, Model};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Hub, HubError, folder};
use crate::cluster::catalog::{self, Catalog};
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

/// Which weights, at which precision.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: ModelSource,
    pub revision: String,
    pub precision: Precision,
}

impl From<&catalog::Model> for Key {
    fn from(catalog::Model { spec, revision, .. }: &catalog::Model) -> Key {
        Key { source: spec.source.clone(), revision: revision.clone(), precision: spec.precision }
    }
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

    pub fn among(self, _: &crate::cluster::Metadata, _data: &std::path::Path) -> Library {
        self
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

    /// Downloads the model if need be, and loads it. Calls with equal keys share one model, and a failure is tried again
    /// by the next call. A load goes on when its callers are cancelled.
    ///
    /// It leaves room for those of the `wanted` that are not loaded yet, so whether they all fit does not depend on
    /// their order.
    pub async fn load(&self, key: Key, wanted: &HashSet<Key>) -> Result<LoadedModel, ModelError> {
        self.find_or_start(key, wanted)?.outcome().await
    }

    /// Lets go of every other model. Each is unloaded once its last user has let go too.
    pub fn retain(&self, wanted: &HashSet<Key>) {
        self.loads.lock().retain(|key, _| wanted.contains(key));
    }

    fn find_or_start(&self, key: Key, wanted: &HashSet<Key>) -> Result<Job<LoadedModel>, ModelError> {
        let mut loads = self.loads.lock();
        loads.retain(|_, job| !job.has_failed(|loaded| loaded.model.is_stopped()));
        if let Some(job) = loads.get(&key) {
            return Ok(job.clone());
        }
        // Only a GPU needs to know them, which takes their files.
        let is_later = |other: &&Key| self.engine.runs_on_gpus() && **other != key && !loads.contains_key(other);
        let later: Vec<Key> = wanted.iter().filter(is_later).cloned().collect();
        let (engine, hub, own) = (self.engine.clone(), self.hub.clone(), key.clone());
        let job = Job::start(move || fetch_and_load(&engine, &hub, &own, &later))?;
        loads.insert(key, job.clone());
        Ok(job)
    }
}

impl Key {
    pub fn all_of(catalog: &Catalog) -> HashSet<Key> {
        catalog.models.values().map(Key::from).collect()
    }

    /// Its folder, and its precision as the engine takes it.
    fn fetch(&self, hub: &Hub) -> Result<(PathBuf, Option<fatwood_engine::Precision>), ModelError> {
        let folder = match &self.source {
            ModelSource::Hub { id, .. } => hub.fetch(id, &self.revision).map_err(ModelError::hub)?,
            ModelSource::Folder(path) => path.clone(),
        };
        let precision = match self.precision {
            Precision::Auto => None,
            Precision::F32 => Some(fatwood_engine::Precision::F32),
            Precision::Bf16 => Some(fatwood_engine::Precision::Bf16),
        };
        Ok((folder, precision))
    }
}

fn fetch_and_load(engine: &Engine, hub: &Hub, key: &Key, later: &[Key]) -> Result<LoadedModel, ModelError> {
    let (source, (path, precision)) = (&key.source, key.fetch(hub)?);
    // One that cannot be fetched says so when its own turn comes.
    let later: Vec<_> = later.iter().flat_map(|key| key.fetch(hub)).collect();
    let model = engine.load_before(&path, precision, &later).map_err(ModelError::load(source))?;
    let revision = match source {
        ModelSource::Hub { .. } => key.revision.clone(),
        // A folder's earlier content cannot be had again, so the version must name what is there now. This comes after
        // the load, which may be failing every few seconds.
        ModelSource::Folder(_) => folder::digest(&path).map_err(ModelError::load(source))?,
    };
    if revision != key.revision {
        tracing::warn!("the files in {source} have changed since the manifest was applied; using them as they are");
    }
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
