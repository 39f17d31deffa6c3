//! The models that this node has loaded, each once however many pipelines use it.

mod files;
mod key;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use fatwood_engine::Engine;
use parking_lot::Mutex;

pub use self::files::{AdapterFiles, ModelFiles};
pub use self::key::Key;
use super::backend::Backend;
use super::edition::{Edition, Found, Origin};
use super::folder::Layout;
use super::job::{Job, on_thread};
use super::remote::{REMOTE_DEVICE, Remote};
use super::sharing::{Lease, Sharing};
use super::store::Store;
use super::{Hub, ModelError, Served};
use crate::cluster::Metadata;
use crate::manifest::{Endpoint, ModelSource, ModelSpec};
use crate::partition::Courier;
use crate::telemetry::Activity;

/// How much of a revision goes into a version.
const VERSION_DIGITS: usize = 8;

#[derive(Clone)]
pub struct LoadedModel {
    pub model: Served,
    /// The start of each revision and the precision in use, such as `12fd25f7-bf16`, `12fd25f7+9b74c989-bf16` with an
    /// adapter, or `5d41402a-remote`.
    pub version: Arc<str>,
    /// The revision of the weights that were found.
    weights: Arc<str>,
    /// False if a folder had other files by then than when it was applied.
    pub is_as_applied: bool,
}

type Loads = HashMap<Key, Job<LoadedModel>>;

#[derive(Clone)]
pub struct Library {
    engine: Engine,
    hub: Hub,
    sharing: Option<Arc<Sharing>>,
    loads: Arc<Mutex<Loads>>,
    /// On the files of each model that a load has needed, until the model is let go.
    leases: Arc<Mutex<HashMap<Key, Arc<Lease>>>>,
}

impl Library {
    pub fn new(engine: Engine, hub: Hub) -> Library {
        Library { engine, hub, sharing: None, loads: Arc::default(), leases: Arc::default() }
    }

    /// Turns to the other nodes for what this one cannot get from a source, and does the same for them. Tuned adapters
    /// come from their log.
    pub fn among(self, metadata: &Metadata, courier: &Courier, data: &Path) -> Library {
        let store = Store::new(metadata.clone(), courier.clone());
        metadata.peers().spawn(store.clone().keep_sweeping());
        Library { sharing: Some(Sharing::start(metadata.clone(), self.hub.clone(), store, data)), ..self }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The source's current revision: the hub's commit, or a digest of the folder. A server has none.
    pub async fn pin(&self, spec: &ModelSpec) -> Result<String, ModelError> {
        let origin = Origin::new(&spec.source, Layout::of(spec));
        match &self.sharing {
            _ if spec.source.is_remote() => Ok(String::new()),
            Some(sharing) => sharing.pin(&origin).await,
            None => origin.pin(&self.hub).await,
        }
    }

    /// Downloads the model if need be, and loads it. Calls with equal keys share one model, and a failure is tried again
    /// by the next call. A load goes on when its callers are cancelled.
    ///
    /// It leaves room for those of the `wanted` that are not loaded yet, so whether they all fit does not depend on
    /// their order.
    pub async fn load(&self, key: Key, wanted: &HashSet<Key>) -> Result<LoadedModel, ModelError> {
        self.find_or_start(key, wanted).outcome().await
    }

    /// The model, if it needs no more loading.
    pub fn find(&self, key: &Key) -> Option<LoadedModel> {
        self.loads.lock().get(key)?.success().filter(|loaded| !loaded.model.is_stopped())
    }

    /// Lets go of all but these models and their bases. Each is unloaded once its last user has let go too.
    pub fn retain(&self, wanted: &HashSet<Key>) {
        let bases = HashSet::<_>::from_iter(wanted.iter().map(Key::base));
        self.loads.lock().retain(|key, _| wanted.contains(key) || bases.contains(key));
        self.leases.lock().retain(|key, _| wanted.contains(key) || bases.contains(key));
    }

    fn find_or_start(&self, key: Key, wanted: &HashSet<Key>) -> Job<LoadedModel> {
        let mut loads = self.loads.lock();
        loads.retain(|_, job| !job.has_failed(|loaded| loaded.model.is_stopped()));
        self.job_among(&mut loads, key, wanted)
    }

    fn job_among(&self, loads: &mut Loads, key: Key, wanted: &HashSet<Key>) -> Job<LoadedModel> {
        if let Some(job) = loads.get(&key) {
            return job.clone();
        }
        let job = if let ModelSource::Remote(endpoint) = &key.source {
            Job::start(std::future::ready(connect(endpoint)))
        } else if key.adapter.is_some() {
            let base = self.job_among(loads, key.base(), wanted);
            Job::start(self.clone().fetch_and_attach(key.clone(), base, self.lease(&key)))
        } else {
            // Only a GPU needs to know them, which takes their files.
            let mut later =
                HashSet::<_>::from_iter(wanted.iter().map(Key::base).filter(|_| self.engine.runs_on_gpus()));
            later.retain(|other| *other != key && !loads.contains_key(other) && !other.source.is_remote());
            let leases = Vec::from_iter(later.iter().chain([&key]).filter_map(|key| self.lease(key)));
            Job::start(self.clone().fetch_and_load(key.clone(), later, leases))
        };
        loads.entry(key).or_insert(job).clone()
    }

    fn lease(&self, key: &Key) -> Option<Arc<Lease>> {
        let lease = self.sharing.as_ref()?.lease(&key.edition());
        self.leases.lock().insert(key.clone(), lease.clone());
        Some(lease)
    }

    async fn locate(&self, edition: &Edition) -> Result<Found, ModelError> {
        match &self.sharing {
            Some(sharing) => sharing.locate(edition).await,
            None => edition.fetch(&self.hub).await,
        }
    }

    async fn fetch_and_load(
        self,
        key: Key,
        later: HashSet<Key>,
        _leases: Vec<Arc<Lease>>,
    ) -> Result<LoadedModel, ModelError> {
        let _activity = Activity::begin(format!("loading the model {}", key.source));
        let (Found { folder, revision }, mut others) = (self.locate(&key.edition()).await?, Vec::new());
        for key in later {
            // One that cannot be fetched says so when its own turn comes.
            others.extend(self.locate(&key.edition()).await.map(|found| (found.folder, key.engine_precision())));
        }
        let (engine, precision, source) = (self.engine.clone(), key.engine_precision(), &key.source);
        let blame = ModelError::load(source);
        let model = on_thread(move || engine.load_before(&folder, precision, &others).map_err(blame)).await?;
        let revision = self.revision_loaded(&key.edition(), revision).await?;
        let version = format!("{revision:.VERSION_DIGITS$}-{}", model.precision()).into();
        tracing::info!("loaded {source} as version {version}");
        let is_as_applied = revision == key.revision;
        Ok(LoadedModel { model: Served::new(Backend::Local(model)), version, weights: revision.into(), is_as_applied })
    }

    async fn fetch_and_attach(
        self,
        key: Key,
        base: Job<LoadedModel>,
        _lease: Option<Arc<Lease>>,
    ) -> Result<LoadedModel, ModelError> {
        let edition = key.edition();
        let _activity = Activity::begin(format!("loading the adapter {}", edition.source()));
        let Found { folder, revision } = self.locate(&edition).await?;
        let LoadedModel { model, weights, is_as_applied, .. } = base.outcome().await?;
        if *edition.source() == ModelSource::Tuned && *weights != key.revision {
            return Err(ModelError::OtherBase(key.source.to_string()));
        }
        let (adapter, base) = (edition.source().to_string(), key.source.to_string());
        let blame = move |error| ModelError::Misfit { adapter, base, error: Arc::new(error) };
        let model = model.in_engine().ok_or(ModelError::NoFiles)?.clone();
        let model = on_thread(move || model.with_adapter(&folder).map_err(blame)).await?;
        let revision = self.revision_loaded(&edition, revision).await?;
        let version = format!("{weights:.VERSION_DIGITS$}+{revision:.VERSION_DIGITS$}-{}", model.precision()).into();
        tracing::info!("loaded the adapter {} over {} as version {version}", edition.source(), key.source);
        let is_as_applied = is_as_applied && revision == edition.revision;
        Ok(LoadedModel { model: Served::new(Backend::Local(model)), version, weights, is_as_applied })
    }

    /// A folder's earlier content cannot be had again, so a version must name what is there now. This comes after the
    /// load, which may be failing every few seconds.
    async fn revision_loaded(&self, edition: &Edition, found: Option<String>) -> Result<String, ModelError> {
        let (revision, source) = (self.revision_found(edition, found).await?, edition.source());
        if revision != edition.revision {
            tracing::warn!("the files in {source} have changed since the manifest was applied; using them as they are");
        }
        Ok(revision)
    }

    async fn revision_found(&self, edition: &Edition, found: Option<String>) -> Result<String, ModelError> {
        match found {
            Some(revision) => Ok(revision),
            None => edition.origin.pin(&self.hub).await,
        }
    }
}

/// It needs no answer from the server, so a node starts whether or not that is up.
fn connect(endpoint: &Endpoint) -> Result<LoadedModel, ModelError> {
    let remote = Remote::new(endpoint)?;
    let version = format!("{:.VERSION_DIGITS$}-{REMOTE_DEVICE}", remote.revision()).into();
    let model = Served::new(Backend::Remote(Arc::new(remote)));
    Ok(LoadedModel { model, version, weights: Arc::default(), is_as_applied: true })
}

impl LoadedModel {
    /// Proves that it answers, and spares the first record the cost of a first request.
    pub async fn warm(&self) -> Result<(), ModelError> {
        self.model.warm().await.map_err(|fault| ModelError::Cold(fault.to_string()))
    }
}
