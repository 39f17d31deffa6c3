//! The models that this node has loaded, each once however many pipelines use it.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use fatwood_engine::Engine;
use parking_lot::Mutex;

use super::backend::Backend;
use super::edition::{Edition, Found};
use super::job::{Job, on_thread};
use super::remote::{REMOTE_DEVICE, Remote};
use super::sharing::{Lease, Sharing};
use super::{Hub, ModelError, Served};
use crate::cluster::Metadata;
use crate::cluster::catalog::{self, Catalog};
use crate::manifest::{Endpoint, ModelSource, Precision};
use crate::telemetry::Activity;

/// How much of a revision goes into a version.
const VERSION_DIGITS: usize = 8;

#[derive(Clone)]
pub struct LoadedModel {
    pub model: Served,
    /// The start of the revision and the precision in use, such as `12fd25f7-bf16`, or `5d41402a-remote`.
    pub version: Arc<str>,
}

/// Which weights, at which precision.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: ModelSource,
    pub revision: String,
    pub precision: Precision,
}

impl From<&catalog::Model> for Key {
    fn from(catalog::Model { name, spec, revision }: &catalog::Model) -> Key {
        let mut source = spec.source.clone();
        if let ModelSource::Remote(endpoint) = &mut source {
            endpoint.name.get_or_insert_with(|| name.to_string());
        }
        Key { source, revision: revision.clone(), precision: spec.precision }
    }
}

#[derive(Clone)]
pub struct Library {
    engine: Engine,
    hub: Hub,
    sharing: Option<Arc<Sharing>>,
    loads: Arc<Mutex<HashMap<Key, Job<LoadedModel>>>>,
    /// On the files of each model that a load has needed, until the model is let go.
    leases: Arc<Mutex<HashMap<Key, Arc<Lease>>>>,
}

impl Library {
    pub fn new(engine: Engine, hub: Hub) -> Library {
        Library { engine, hub, sharing: None, loads: Arc::default(), leases: Arc::default() }
    }

    /// Turns to the other nodes for what this one cannot get from a source, and does the same for them.
    pub fn among(self, metadata: &Metadata, data: &Path) -> Library {
        Library { sharing: Some(Sharing::start(metadata.clone(), self.hub.clone(), data)), ..self }
    }

    /// The source's current revision: the hub's commit, or a digest of the folder. A server has none.
    pub async fn pin(&self, source: &ModelSource) -> Result<String, ModelError> {
        match &self.sharing {
            _ if source.is_remote() => Ok(String::new()),
            Some(sharing) => sharing.pin(source).await,
            None => Edition::pin(&self.hub, source).await,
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

    /// Lets go of every other model. Each is unloaded once its last user has let go too.
    pub fn retain(&self, wanted: &HashSet<Key>) {
        self.loads.lock().retain(|key, _| wanted.contains(key));
        self.leases.lock().retain(|key, _| wanted.contains(key));
    }

    fn find_or_start(&self, key: Key, wanted: &HashSet<Key>) -> Job<LoadedModel> {
        let mut loads = self.loads.lock();
        loads.retain(|_, job| !job.has_failed(|loaded| loaded.model.is_stopped()));
        if let Some(job) = loads.get(&key) {
            return job.clone();
        }
        if let ModelSource::Remote(endpoint) = &key.source {
            let job = Job::start(std::future::ready(connect(endpoint)));
            return loads.entry(key).or_insert(job).clone();
        }
        // Only a GPU needs to know them, which takes their files.
        let is_later = |other: &&Key| self.engine.runs_on_gpus() && **other != key && !loads.contains_key(other);
        let later: Vec<Key> =
            wanted.iter().filter(is_later).filter(|other| !other.source.is_remote()).cloned().collect();
        let leases = Vec::from_iter(later.iter().chain([&key]).filter_map(|key| self.lease(key)));
        let job = Job::start(self.clone().fetch_and_load(key.clone(), later, leases));
        loads.insert(key, job.clone());
        job
    }

    fn lease(&self, key: &Key) -> Option<Arc<Lease>> {
        let lease = self.sharing.as_ref()?.lease(&key.edition());
        self.leases.lock().insert(key.clone(), lease.clone());
        Some(lease)
    }

    async fn locate(&self, key: &Key) -> Result<Found, ModelError> {
        match &self.sharing {
            Some(sharing) => sharing.locate(&key.edition()).await,
            None => key.edition().fetch(&self.hub).await,
        }
    }

    async fn fetch_and_load(
        self,
        key: Key,
        later: Vec<Key>,
        _leases: Vec<Arc<Lease>>,
    ) -> Result<LoadedModel, ModelError> {
        let _activity = Activity::begin(format!("loading the model {}", key.source));
        let (Found { folder, revision }, mut others) = (self.locate(&key).await?, Vec::new());
        for key in later {
            // One that cannot be fetched says so when its own turn comes.
            others.extend(self.locate(&key).await.map(|found| (found.folder, key.engine_precision())));
        }
        let (engine, precision, source) = (self.engine.clone(), key.engine_precision(), &key.source);
        let blame = ModelError::load(source);
        let model = on_thread(move || engine.load_before(&folder, precision, &others).map_err(blame)).await?;
        let revision = match revision {
            Some(revision) => revision,
            // A folder's earlier content cannot be had again, so the version must name what is there now. This comes
            // after the load, which may be failing every few seconds.
            None => Edition::pin(&self.hub, source).await?,
        };
        if revision != key.revision {
            tracing::warn!("the files in {source} have changed since the manifest was applied; using them as they are");
        }
        let version = format!("{revision:.VERSION_DIGITS$}-{}", model.precision()).into();
        tracing::info!("loaded {source} as version {version}");
        Ok(LoadedModel { model: Served::new(Backend::Local(model)), version })
    }
}

/// It needs no answer from the server, so a node starts whether or not that is up.
fn connect(endpoint: &Endpoint) -> Result<LoadedModel, ModelError> {
    let remote = Remote::new(endpoint)?;
    let version = format!("{:.VERSION_DIGITS$}-{REMOTE_DEVICE}", remote.revision()).into();
    Ok(LoadedModel { model: Served::new(Backend::Remote(Arc::new(remote))), version })
}

impl LoadedModel {
    /// Proves that it answers, and spares the first record the cost of a first request.
    pub async fn warm(&self) -> Result<(), ModelError> {
        self.model.warm().await.map_err(|fault| ModelError::Cold(fault.to_string()))
    }
}

impl Key {
    pub fn all_of(catalog: &Catalog) -> HashSet<Key> {
        catalog.models.values().map(Key::from).collect()
    }

    fn edition(&self) -> Edition {
        Edition::new(&self.source, &self.revision)
    }

    fn engine_precision(&self) -> Option<fatwood_engine::Precision> {
        match self.precision {
            Precision::Auto => None,
            Precision::F32 => Some(fatwood_engine::Precision::F32),
            Precision::Bf16 => Some(fatwood_engine::Precision::Bf16),
        }
    }
}
