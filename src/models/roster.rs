//! The models that this node needs, by name, each loaded or with the reason why not. They load in the background.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Key, Library, LoadedModel, ModelError};
use crate::cluster::catalog::Catalog;
use crate::manifest::Name;
use crate::telemetry::{Event, Health};

/// How often a model that failed is tried again.
const RETRY_PERIOD: Duration = Duration::from_secs(15);

pub struct Roster {
    library: Library,
    labels: BTreeSet<Name>,
    entries: watch::Sender<BTreeMap<Name, Entry>>,
    trials: Mutex<Vec<Weak<Key>>>,
    turns: Arc<Semaphore>,
}

struct Entry {
    key: Key,
    state: Result<LoadedModel, Health>,
    load: Option<AbortOnDropHandle<()>>,
    tried: Instant,
}

/// Keeps a model that is not in the catalog yet from being unloaded.
pub struct Hold {
    _key: Arc<Key>,
}

/// A node can do without a model only if there are pipelines that use it, and its labels rule them all out.
pub fn is_needed(catalog: &Catalog, model: &Name, labels: &BTreeSet<Name>) -> bool {
    let mut users = catalog.pipelines.values().filter(|pipeline| pipeline.spec.uses_model(model)).peekable();
    users.peek().is_none() || users.any(|pipeline| pipeline.spec.may_run_on(labels))
}

impl Roster {
    /// Models that share a GPU's memory must load `one_at_a_time`, so that each sees what the others have left.
    pub fn new(library: Library, labels: BTreeSet<Name>, one_at_a_time: bool) -> Roster {
        let turns = Arc::new(Semaphore::new(if one_at_a_time { 1 } else { Semaphore::MAX_PERMITS }));
        Roster { library, labels, entries: watch::Sender::default(), trials: Mutex::default(), turns }
    }

    /// This node's.
    pub fn labels(&self) -> &BTreeSet<Name> {
        &self.labels
    }

    pub fn get(&self, name: &Name) -> Result<LoadedModel, Health> {
        self.entries.borrow().get(name).map_or(Err(Health::Starting), |entry| entry.state.clone())
    }

    /// Resolves when a load that is under way now, or begins later, has ended.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut entries = self.entries.subscribe();
        async move { drop(entries.changed().await) }
    }

    /// Those that are being fetched or loaded.
    pub fn loading(&self) -> BTreeSet<Name> {
        self.entries.borrow().iter().filter(|(_, entry)| entry.load.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// What this node needs of `catalog`.
    pub fn wanted(&self, catalog: &Catalog) -> HashSet<Key> {
        let mut needed = catalog.clone();
        needed.models.retain(|name, _| is_needed(catalog, name, &self.labels));
        Key::all_of(&needed)
    }

    /// Loads a model ahead of the catalog. See [`Library::load`].
    pub async fn try_out(&self, key: Key, wanted: &HashSet<Key>) -> Result<(LoadedModel, Hold), ModelError> {
        let hold = Arc::new(key.clone());
        self.trials.lock().push(Arc::downgrade(&hold));
        let _turn = self.turns.acquire().await;
        Ok((self.library.load(key, wanted).await?, Hold { _key: hold }))
    }

    /// Begins to load what this node needs of `catalog`, and unloads the rest. A model that has failed is tried again
    /// when that is due, or with `retry` at once.
    pub fn follow(&self, catalog: &Catalog, retry: bool) {
        let needed = catalog.models.iter().filter(|(name, _)| is_needed(catalog, name, &self.labels));
        let needed = BTreeMap::from_iter(needed.map(|(name, model)| (name, Key::from(model))));
        let wanted = HashSet::from_iter(needed.values().cloned());
        self.entries.send_if_modified(|entries| {
            entries.retain(|name, entry| needed.get(name) == Some(&entry.key));
            for (name, key) in needed {
                let new = || Entry { key, state: Err(Health::Starting), load: None, tried: Instant::now() };
                let entry = entries.entry(name.clone()).or_insert_with(new);
                if entry.is_due(retry) {
                    let load = self.load(name.clone(), entry.key.clone(), wanted.clone());
                    entry.load = Some(AbortOnDropHandle::new(tokio::spawn(load)));
                }
            }
            false
        });
        let mut trials = self.trials.lock();
        trials.retain(|trial| trial.strong_count() > 0);
        let on_trial = trials.iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone);
        self.library.retain(&wanted.into_iter().chain(on_trial).collect());
    }

    fn load(&self, name: Name, key: Key, wanted: HashSet<Key>) -> impl Future<Output = ()> + use<> {
        let (library, entries, turns) = (self.library.clone(), self.entries.clone(), self.turns.clone());
        async move {
            let _turn = turns.acquire().await;
            let loaded = library.load(key.clone(), &wanted).await;
            entries.send_modify(|entries| {
                let Some(entry) = entries.get_mut(&name).filter(|entry| entry.key == key) else { return };
                if let Ok(LoadedModel { version, .. }) = &loaded {
                    let event = Event::ModelLoaded { model: name.to_string(), version: version.to_string() };
                    event.announce("this node needs it");
                }
                let state = loaded.map_err(|error| {
                    let health = Health::Failed { error: error.to_string() };
                    if entry.state.as_ref().err() != Some(&health) {
                        tracing::error!(model = %name, "{error}");
                        Event::ModelFailed { model: name.to_string() }.announce(&error);
                    }
                    health
                });
                *entry = Entry { key, state, load: None, tried: Instant::now() };
            });
        }
    }
}

impl Entry {
    fn is_due(&self, retry: bool) -> bool {
        self.load.is_none()
            && match &self.state {
                Err(Health::Starting) => true,
                Ok(loaded) if !loaded.model.is_stopped() => false,
                _ => retry || self.tried.elapsed() >= RETRY_PERIOD,
            }
    }
}
