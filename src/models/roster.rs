//! The models that this node needs, by name, each loaded or with the reason why not. They load in the background,
//! and a name's old version serves until its new one has.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::maybe_done;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::unconstrained;
use tokio_util::task::AbortOnDropHandle;

use super::breaker::Tenure;
use super::{Key, Library, LoadedModel, ModelError};
use crate::cluster::catalog::{Catalog, Generation, Model};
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
    state: Result<(LoadedModel, Tenure), Health>,
    /// Whether `state` holds the version from before `key`.
    is_changing: bool,
    load: Option<AbortOnDropHandle<()>>,
    tried: Instant,
}

/// Keeps a model that is not in the catalog yet from being unloaded.
pub struct Hold {
    _key: Arc<Key>,
}

/// A node can do without a declared model only if there are pipelines that use it, alone or under an adapter, and its
/// labels rule them all out. One that the learning loop has made is loaded only while a pipeline asks it. Every node
/// needs an index's, since any may be asked to search.
pub fn is_needed(catalog: &Catalog, model: &Name, labels: &BTreeSet<Name>) -> bool {
    let is_it = |used: &Name| used == model || catalog.models.get(used).and_then(Model::declared_base) == Some(model);
    let mut users = catalog.pipelines.values().filter(|pipeline| catalog.models_of(pipeline).any(is_it)).peekable();
    let is_declared = catalog.models.get(model).is_none_or(|model| model.owner.is_none());
    (users.peek().is_none() && is_declared)
        || users.any(|pipeline| pipeline.spec.may_run_on(labels) || pipeline.index().is_some())
}

/// Models that share weights share their batches and their cache, whose figures must count once. They go to the one
/// that is declared with those weights or, if that is not among the `loaded`, to the first that has them.
pub fn showing_figures<'a>(loaded: &[&'a Model]) -> BTreeSet<&'a Name> {
    let (plain, others): (Vec<&Model>, _) = loaded.iter().partition(|it| it.base.is_none() && it.owner.is_none());
    let mut shown = HashSet::<_>::from_iter(plain.iter().map(|&model| Key::from(model)));
    let firsts = others.into_iter().filter(|&model| shown.insert(Key::from(model).base()));
    plain.into_iter().chain(firsts).map(|model| &model.name).collect()
}

impl Roster {
    /// Models that share a GPU's memory must load `one_at_a_time`, so that each sees what the others have left.
    pub fn new(library: Library, labels: BTreeSet<Name>, one_at_a_time: bool) -> Roster {
        let turns = Arc::new(Semaphore::new(if one_at_a_time { 1 } else { Semaphore::MAX_PERMITS }));
        Roster { library, labels, entries: watch::Sender::default(), trials: Mutex::default(), turns }
    }

    pub fn library(&self) -> &Library {
        &self.library
    }

    /// This node's.
    pub fn labels(&self) -> &BTreeSet<Name> {
        &self.labels
    }

    /// The version that serves.
    pub fn get(&self, name: &Name) -> Result<LoadedModel, Health> {
        let entries = self.entries.borrow();
        let state = entries.get(name).ok_or(Health::Starting)?.state.as_ref();
        state.map(|(loaded, _)| loaded.clone()).map_err(Health::clone)
    }

    /// The model whose vectors can be compared with those of this generation of `catalog`. It is found by its weights,
    /// since its name may be about to get others.
    pub fn embedder(
        &self,
        catalog: &Catalog,
        Generation { model: name, .. }: &Generation,
    ) -> Result<LoadedModel, Health> {
        match catalog.models.get(name).and_then(|model| self.library.find(&Key::from(model))) {
            Some(loaded) if loaded.is_as_applied => Ok(loaded),
            Some(_) => {
                let remedy = "apply the manifest to rebuild the index with them, or restore them and restart";
                Err(Health::Failed { error: format!("the files of its model {name:?} have changed; {remedy}") })
            }
            None => Err(self.get(name).err().unwrap_or(Health::Starting)),
        }
    }

    /// Whether the version that serves is no longer the catalog's, which is being loaded.
    pub fn is_changing(&self, name: &Name) -> bool {
        self.entries.borrow().get(name).is_some_and(|entry| entry.is_changing)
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
        catalog.models.values().filter(|model| is_needed(catalog, &model.name, &self.labels)).map(Key::from).collect()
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
            entries.retain(|name, _| needed.contains_key(name));
            for (name, key) in needed {
                let entry = entries.entry(name.clone()).or_insert_with(|| Entry::new(key.clone()));
                if entry.key != key {
                    entry.turn_to(key);
                    // As a rule it has been loaded and warmed for its trial.
                    if let Some(loaded) = self.library.find(&entry.key) {
                        entry.settle(name, Ok(loaded));
                    }
                }
                if entry.is_due(retry) {
                    let load = self.load(name.clone(), entry, wanted.clone());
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

    fn load(&self, name: Name, entry: &Entry, wanted: HashSet<Key>) -> impl Future<Output = ()> + use<> {
        let (library, entries) = (self.library.clone(), self.entries.clone());
        let (key, is_changing) = (entry.key.clone(), entry.is_changing);
        // It joins the queue here, since tasks start in any order and the order decides the sizes of KV caches.
        let mut turn = Box::pin(maybe_done(unconstrained(self.turns.clone().acquire_owned())));
        turn.as_mut().now_or_never();
        async move {
            turn.as_mut().await;
            let loaded = match library.load(key.clone(), &wanted).await {
                // A server that is down is the breaker's business.
                Ok(loaded) if is_changing && !key.source.is_remote() => loaded.warm().await.map(|()| loaded),
                loaded => loaded,
            };
            entries.send_modify(|entries| {
                if let Some(entry) = entries.get_mut(&name).filter(|entry| entry.key == key) {
                    entry.settle(&name, loaded);
                }
            });
        }
    }
}

impl Entry {
    fn new(key: Key) -> Entry {
        Entry { key, state: Err(Health::Starting), is_changing: false, load: None, tried: Instant::now() }
    }

    fn turn_to(&mut self, key: Key) {
        let old = std::mem::replace(self, Entry::new(key)).state;
        if old.as_ref().is_ok_and(|(loaded, _)| !loaded.model.is_stopped()) {
            (self.state, self.is_changing) = (old, true);
        }
    }

    /// The old version goes even if the new one has failed: other nodes run the new, and can take this one's work.
    fn settle(&mut self, name: &Name, loaded: Result<LoadedModel, ModelError>) {
        self.state = match loaded {
            Ok(loaded) => {
                let event = Event::ModelLoaded { model: name.to_string(), version: loaded.version.to_string() };
                event.announce("this node needs it");
                let tenure = loaded.model.appoint(name);
                Ok((loaded, tenure))
            }
            Err(error) => {
                let health = Health::Failed { error: error.to_string() };
                if self.state.as_ref().err() != Some(&health) {
                    tracing::error!(model = %name, "{error}");
                    Event::ModelFailed { model: name.to_string() }.announce(&error);
                }
                Err(health)
            }
        };
        (self.is_changing, self.load, self.tried) = (false, None, Instant::now());
    }

    fn is_due(&self, retry: bool) -> bool {
        self.load.is_none()
            && match &self.state {
                Err(Health::Starting) => true,
                Ok((loaded, _)) if !loaded.model.is_stopped() => self.is_changing,
                _ => retry || self.tried.elapsed() >= RETRY_PERIOD,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::catalog::Change;

    fn after(catalog: Catalog, manifest: &str) -> Catalog {
        catalog.after(catalog.plan(&toml::from_str(manifest).unwrap(), |_| "abc".to_owned()).unwrap())
    }

    #[test]
    fn a_base_is_needed_where_its_adapters_are_and_a_tuned_model_only_while_it_answers() {
        let manifest = "models.chat.source = 'shop/chat'
            models.polite = { base = 'chat', adapter = 'shop/polite' }
            pipelines.p = { input = 'in', output = 'out', model = 'polite', nodes = ['gpu'] }";
        let catalog = after(Catalog::default(), manifest);
        let pipeline = &catalog.pipelines["p"];
        let tuned =
            |name: &str| Model::tuned(name.parse().unwrap(), &catalog.models["polite"], name.into(), pipeline.id);
        let idle = vec![Change::PutModel(tuned("idle"))];
        let catalog = catalog.after([catalog.add_candidate(pipeline, tuned("p.v2"), 1, "it is better"), idle].concat());
        let needed = |labels: &[&str]| {
            let labels = labels.iter().map(|label| label.parse().unwrap()).collect();
            Vec::from_iter(catalog.models.values().filter(|model| is_needed(&catalog, &model.name, &labels)))
        };
        fn names<'a>(models: impl IntoIterator<Item = &'a Model>) -> Vec<&'a str> {
            models.into_iter().map(|model| model.name.as_str()).collect()
        }
        assert_eq!((names(needed(&["gpu"])), names(needed(&[]))), (vec!["chat", "p.v2", "polite"], vec![]));

        let showing =
            |loaded: &[&Model]| Vec::from_iter(showing_figures(loaded).into_iter().map(Name::as_str)).join(" ");
        assert_eq!([showing(&needed(&["gpu"])), showing(&needed(&["gpu"])[1..])], ["chat", "p.v2"]);
    }
}
