//! The models that have answered for a pipeline, and those that do now.
//!
//! The manifest decides whenever what it has `declared` changes. In between, `steering` does: promotions and rollbacks.

mod declared;
mod steering;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::steering::{Move, SteerError};
use super::{Catalog, Change, Milestone, Model, Pipeline};
use crate::cluster::now_ms;
use crate::manifest::{Name, PipelineSpec, Rollout};

/// Past it the oldest that answer nothing are forgotten.
const VERSIONS_MAX: usize = 32;

/// Numbers a pipeline's versions from 1. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VariantId(pub u32);

/// Oldest first. Exactly one is live, unless the pipeline has lost its model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    versions: Vec<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub id: VariantId,
    /// As it was when it last answered. Its name may have gone to other weights since.
    pub model: Model,
    pub standing: Standing,
    /// Its part of the keys while it answers. `None` for a tuned candidate, which has the canary's share.
    pub weight: Option<u32>,
    /// When it got its standing, and why.
    pub since_ms: i64,
    pub reason: String,
    /// The one that was live when it came.
    pub parent: Option<VariantId>,
    /// The tuning run that made it.
    pub run: Option<u32>,
    /// The one whose place it last took.
    pub replaced: Option<VariantId>,
    /// Whether a rollback has made it live. No rule then takes it away, or an outage would undo version after version.
    pub is_restored: bool,
    /// The most candidates there have been at once while it was one. They share the risk of a wrong promotion.
    pub entrants: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Live,
    Candidate,
    /// It was live, and a rollback may restore it.
    Former,
    Withdrawn,
}

impl Lineage {
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    pub fn get(&self, id: VariantId) -> Option<&Version> {
        self.versions.iter().find(|it| it.id == id)
    }

    pub fn live(&self) -> &Version {
        self.find_live().expect("the catalog gives out only lineages with a live version")
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(|it| it.standing == Standing::Candidate)
    }

    /// The live version and the candidates.
    pub fn serving(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(|it| it.serves())
    }

    /// The part of the keys that a version answers, from 0 to 1.
    pub fn share(&self, version: &Version, spec: &PipelineSpec) -> f64 {
        let has_canary = self.candidates().any(|it| it.weight.is_none());
        let canary = spec.rollout.as_ref().filter(|_| has_canary).map_or(0.0, Rollout::canary);
        let total: u32 = self.serving().filter_map(|it| it.weight).sum();
        match version.weight {
            _ if !version.serves() => 0.0,
            None => canary,
            Some(_) if total == 0 => {
                if version.standing == Standing::Live {
                    1.0 - canary
                } else {
                    0.0
                }
            }
            Some(weight) => (1.0 - canary) * f64::from(weight) / f64::from(total),
        }
    }

    /// The one before the live one.
    pub fn predecessor(&self) -> Option<&Version> {
        let replaced = self.find_live()?.replaced.and_then(|id| self.get(id));
        let formers = self.versions.iter().filter(|it| it.standing == Standing::Former);
        replaced.filter(|it| it.standing != Standing::Withdrawn).or(formers.max_by_key(|it| it.since_ms))
    }

    pub fn next_id(&self) -> VariantId {
        VariantId(self.versions.last().map_or(1, |last| last.id.0 + 1))
    }

    fn find_live(&self) -> Option<&Version> {
        self.versions.iter().find(|it| it.standing == Standing::Live)
    }

    fn get_mut(&mut self, id: VariantId) -> &mut Version {
        self.versions.iter_mut().find(|it| it.id == id).expect("the id is from this lineage")
    }

    /// It comes as a candidate.
    fn add(&mut self, model: &Model, weight: Option<u32>, reason: &str) -> VariantId {
        let id = self.next_id();
        self.versions.push(Version {
            id,
            model: model.clone(),
            standing: Standing::Candidate,
            weight,
            since_ms: now_ms(),
            reason: reason.to_owned(),
            parent: self.find_live().map(|live| live.id),
            run: None,
            replaced: None,
            is_restored: false,
            entrants: 0,
        });
        id
    }

    fn withdraw_candidates(&mut self, which: impl Fn(&Version) -> bool, reason: &str) {
        let candidates = self.versions.iter_mut().filter(|it| it.standing == Standing::Candidate && which(it));
        candidates.for_each(|candidate| candidate.stand(Standing::Withdrawn, reason));
    }

    /// Makes it live in place of the one that is, which a rollback can restore.
    fn enthrone(&mut self, id: VariantId, reason: &str) {
        let replaced = self.find_live().map(|live| live.id);
        if replaced != Some(id) {
            if let Some(replaced) = replaced {
                self.get_mut(replaced).stand(Standing::Former, &format!("version {id} has taken its place"));
            }
            let version = self.get_mut(id);
            version.stand(Standing::Live, reason);
            version.replaced = replaced;
        }
    }

    /// Tidies it, as the change that stores it.
    fn put(mut self, pipeline: &Pipeline) -> Change {
        let entrants = self.candidates().count() as u32;
        for candidate in self.versions.iter_mut().filter(|it| it.standing == Standing::Candidate) {
            candidate.entrants = candidate.entrants.max(entrants);
        }
        // The next id follows from the last.
        let needed = [self.versions.last(), self.predecessor()].map(|version| version.map(|it| it.id));
        let excess = self.versions.len().saturating_sub(VERSIONS_MAX);
        self.versions.extract_if(.., |it| !it.serves() && !needed.contains(&Some(it.id))).take(excess).for_each(drop);
        Change::PutLineage(pipeline.id, self)
    }
}

impl Version {
    pub fn serves(&self) -> bool {
        matches!(self.standing, Standing::Live | Standing::Candidate)
    }

    fn stand(&mut self, standing: Standing, reason: &str) {
        if self.standing != standing {
            (self.standing, self.since_ms, self.reason) = (standing, now_ms(), reason.to_owned());
            (self.is_restored, self.entrants) = (false, 0);
        }
    }
}

impl Catalog {
    /// `None` for an aide, and for a pipeline without a model.
    pub fn lineage(&self, pipeline: &Pipeline) -> Option<&Lineage> {
        self.lineages.get(&pipeline.id).filter(|lineage| lineage.find_live().is_some())
    }

    /// The one that answers unless a candidate or a tenant's own does.
    pub fn live_model<'a>(&'a self, pipeline: &'a Pipeline) -> Option<&'a Name> {
        self.lineage(pipeline).map(|it| &it.live().model.name).or(pipeline.spec.first_model())
    }

    /// Those that its manifest names, and those that have taken their place.
    pub fn models_of<'a>(&'a self, pipeline: &'a Pipeline) -> impl Iterator<Item = &'a Name> {
        let serving = self.lineage(pipeline).into_iter().flat_map(Lineage::serving);
        pipeline.spec.models().chain(serving.map(|version| &version.model.name))
    }

    /// Plans for the `model` that a tuning `run` has made to be the newest candidate, in place of an earlier run's.
    pub fn add_candidate(&self, pipeline: &Pipeline, model: Model, run: u32, reason: &str) -> Vec<Change> {
        let mut lineage = self.lineage_or_seed(pipeline);
        let superseded = format!("version {} has taken its place", lineage.next_id());
        lineage.withdraw_candidates(|it| it.weight.is_none(), &superseded);
        let variant = lineage.add(&model, None, reason);
        lineage.get_mut(variant).run = Some(run);
        let added = Milestone::CandidateAdded { model: model.name.clone(), variant }.of(&pipeline.name, reason);
        vec![Change::PutModel(model), lineage.put(pipeline), added]
    }
}

impl VariantId {
    fn model_name(self, pipeline: &Name) -> String {
        format!("{pipeline}.v{self}")
    }
}

impl fmt::Display for VariantId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
