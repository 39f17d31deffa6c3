//! Who answers a pipeline's records on this node: the versions of its lineage, its tenants' own models and its guards,
//! all loaded. A cast never changes. Its stage is given another, and records under way finish with the one they had.

mod split;
mod track;

use std::collections::BTreeMap;
use std::sync::Arc;

use fatwood_engine::{Request, Task};
use fatwood_storage::batch::Record;

use self::split::Split;
pub use self::track::{Track, Tracks};
use super::outcome::OutcomeId;
use crate::cluster::catalog::{Catalog, Pipeline, VariantId};
use crate::manifest::{Measure, Name};
use crate::models::{LoadedModel, Roster, Served};
use crate::telemetry::Health;

#[derive(Default)]
pub struct Cast {
    /// `None` for a pipeline without a model.
    live: Option<Arc<Part>>,
    /// Those that are loaded. The keys of any other go to the live version.
    candidates: BTreeMap<VariantId, Arc<Part>>,
    split: Split,
    tenants: BTreeMap<String, Arc<Part>>,
    guards: BTreeMap<Name, LoadedModel>,
    /// That of `cache.similar`, if it is loaded. Without it, only equal requests are hits.
    embedder: Option<LoadedModel>,
    /// Whether a rule will withdraw a candidate whose breaker stays open. If not, its keys do not wait for it.
    judges_outages: bool,
}

/// A model that answers some of the records.
pub struct Part {
    pub loaded: LoadedModel,
    pub track: Arc<Track>,
    /// What its outcomes are marked with.
    pub mark: Option<VariantId>,
    /// The version that would answer if this one were rolled back.
    understudy: Option<LoadedModel>,
}

impl Cast {
    pub fn gather(catalog: &Catalog, pipeline: &Pipeline, roster: &Roster, tracks: &Tracks) -> Result<Cast, Health> {
        let (spec, lineage) = (&pipeline.spec, catalog.lineage(pipeline));
        let generation = catalog.generation_of(pipeline);
        let find = |name: &Name| match roster.get(name) {
            _ if let Some(generation) = generation => roster.embedder(catalog, generation),
            // The keys were checked against the new weights, and the lineage has given its number to those.
            _ if roster.is_changing(name) => Err(Health::Starting),
            Ok(loaded) if !loaded.model.is_stopped() => Ok(loaded),
            Err(Health::Starting) => Err(Health::Starting),
            _ => Err(Health::Failed { error: format!("its model {name:?} is not loaded") }),
        };
        let part = |name: &Name, id: Option<VariantId>, understudy: Option<LoadedModel>| {
            let (loaded, mark) = (find(name)?, id.filter(|_| spec.marks_variants()));
            Ok::<_, Health>(Arc::new(Part { loaded, track: tracks.of(pipeline, name, id), mark, understudy }))
        };
        let guards = spec.guards.iter().map(|guard| Ok((guard.model.clone(), find(&guard.model)?)));
        let mut cast = Cast { guards: guards.collect::<Result<_, Health>>()?, ..Cast::default() };
        let Some(name) = catalog.live_model(pipeline) else { return Ok(cast) };

        let before = lineage.and_then(|it| catalog.model_for(pipeline, it.predecessor()?).ok());
        let understudy = before.and_then(|before| find(&before.name).ok());
        let live = part(name, lineage.map(|it| it.live().id), understudy)?;
        let task = live.loaded.model.task();
        for (tenant, name) in &spec.tenant_models {
            let own = part(name, None, None)?;
            if own.loaded.model.task() != task {
                return Err(Health::Failed { error: format!("the task of its model {name:?} is not {task}") });
            }
            cast.tenants.insert(tenant.clone(), own);
        }
        if let Some(lineage) = lineage {
            cast.split = Split::new(&pipeline.name, lineage.serving().map(|it| (it.id, lineage.share(it, spec))));
            for version in lineage.candidates().filter(|it| lineage.share(it, spec) > 0.0) {
                let candidate = part(&version.model.name, Some(version.id), Some(live.loaded.clone())).ok();
                cast.candidates
                    .extend(candidate.filter(|it| it.loaded.model.task() == task).map(|it| (version.id, it)));
            }
        }
        cast.embedder = match spec.similar().map(|similar| find(&similar.model)) {
            Some(Err(Health::Starting)) => return Err(Health::Starting),
            found => found.and_then(Result::ok),
        };
        cast.judges_outages = spec.rollout.as_ref().is_some_and(|it| it.has_rule_on(Measure::ErrorRate));
        Ok(Cast { live: Some(live), ..cast })
    }

    /// `None` for a pipeline without a model.
    pub fn part_for(&self, tenant: Option<&str>, record: &Record, id: OutcomeId) -> Option<&Arc<Part>> {
        let candidate = || {
            let drawn = match &record.key {
                _ if self.candidates.is_empty() => None,
                Some(key) => self.split.draw(key),
                None => self.split.draw(id.to_string().as_bytes()),
            };
            let is_able = |it: &&Arc<Part>| !it.loaded.model.is_stopped() && (self.judges_outages || !it.is_out());
            self.candidates.get(&drawn?).filter(is_able)
        };
        tenant.and_then(|tenant| self.tenants.get(tenant)).or_else(candidate).or(self.live.as_ref())
    }

    pub fn live(&self) -> Option<&Part> {
        self.live.as_deref()
    }

    pub fn guard(&self, name: &Name) -> &LoadedModel {
        &self.guards[name]
    }

    pub fn embedder(&self) -> Option<&LoadedModel> {
        self.embedder.as_ref()
    }

    pub fn task(&self) -> Option<Task> {
        self.live().map(|live| live.loaded.model.task())
    }

    /// How many requests keep its models busy. Versions as a rule share a base, or at least a processor.
    pub fn capacity(&self) -> Option<usize> {
        self.versions().chain(self.tenants.values()).map(|part| part.loaded.model.capacity()).max()
    }

    /// Whether it still has every model that it cannot do without.
    pub fn is_whole(&self) -> bool {
        self.essentials().all(|(_, model)| !model.is_stopped())
    }

    /// Why one of those answers nothing at the moment.
    pub fn outage(&self) -> Option<String> {
        self.essentials().find_map(|(name, model)| Some(format!("its model {name:?} {}", model.outage()?)))
    }

    /// The versions whose breakers are open, unless that of the version that would take their place is too. One that
    /// has no traffic to open it is tried before it is restored.
    pub fn broken(&self) -> Vec<VariantId> {
        let is_alone = |part: &Part| part.understudy.as_ref().is_none_or(|other| !other.model.breaker().is_open);
        self.versions().filter(|part| part.is_out() && is_alone(part)).filter_map(|part| part.mark).collect()
    }

    fn versions(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.live.iter().chain(self.candidates.values())
    }

    fn essentials(&self) -> impl Iterator<Item = (&Name, &Served)> {
        let parts = self.live.iter().chain(self.tenants.values()).map(|part| (part.name(), &part.loaded.model));
        parts.chain(self.guards.iter().map(|(name, loaded)| (name, &loaded.model)))
    }
}

impl Part {
    pub fn name(&self) -> &Name {
        &self.track.model
    }

    /// How many requests its model has, from any pipeline.
    pub fn load(&self) -> u64 {
        let stats = self.loaded.model.stats();
        stats.running + stats.waiting
    }

    pub fn is_out(&self) -> bool {
        self.loaded.model.breaker().is_open
    }

    /// For a request that it has found wrong or too long. That is its own fault only if another version would not.
    pub fn is_alone_in_refusing(&self, request: &Request) -> bool {
        self.mark.is_some() && self.understudy.as_ref().is_some_and(|other| other.model.prepare(request).is_ok())
    }
}
