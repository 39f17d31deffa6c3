//! The models that have answered for a pipeline, and those that do now.
//!
//! The manifest decides whenever what it declares changes. In between, promotions and rollbacks do.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Catalog, Change, Milestone, Model, Pipeline};
use crate::cluster::now_ms;
use crate::manifest::Name;

/// Numbers a pipeline's versions from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VariantId(pub u32);

/// Oldest first. Exactly one is live.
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
    /// Its part of the keys, while it is live or a candidate.
    pub weight: u32,
    /// When it got its standing, and why.
    pub since_ms: i64,
    pub reason: String,
    /// The one that was live when it came.
    pub parent: Option<VariantId>,
    /// The tuning run that made it.
    pub run: Option<u32>,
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

    pub fn live(&self) -> &Version {
        self.versions.iter().find(|it| it.standing == Standing::Live).expect("a lineage has a live version")
    }

    /// The live version and the candidates.
    pub fn serving(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(|it| matches!(it.standing, Standing::Live | Standing::Candidate))
    }

    pub fn next_id(&self) -> VariantId {
        VariantId(self.versions.last().map_or(1, |last| last.id.0 + 1))
    }

    fn add(&mut self, model: &Model, standing: Standing, weight: u32, reason: &str) -> &mut Version {
        let parent = self.versions.iter().find(|it| it.standing == Standing::Live).map(|live| live.id);
        let (id, model, reason) = (self.next_id(), model.clone(), reason.to_owned());
        self.versions.push(Version { id, model, standing, weight, since_ms: now_ms(), reason, parent, run: None });
        self.versions.last_mut().expect("one has just been added")
    }

    fn declare(&mut self, declared: &[(Model, u32)]) {
        for version in self.versions.iter_mut() {
            version.standing = match version.standing {
                Standing::Live | Standing::Former => Standing::Former,
                Standing::Candidate | Standing::Withdrawn => Standing::Withdrawn,
            };
        }
        for (place, (model, weight)) in declared.iter().enumerate() {
            let standing = if place == 0 { Standing::Live } else { Standing::Candidate };
            self.add(model, standing, *weight, "the manifest declares it");
        }
    }
}

impl Catalog {
    /// `None` for an aide, and for a pipeline without a model.
    pub fn lineage(&self, pipeline: &Pipeline) -> Option<&Lineage> {
        self.lineages.get(&pipeline.id)
    }

    /// The one that answers most of its records.
    pub fn live_model<'a>(&'a self, pipeline: &'a Pipeline) -> Option<&'a Name> {
        self.lineage(pipeline).map(|it| &it.live().model.name).or(pipeline.spec.first_model())
    }

    /// Those that its manifest names, and those that have taken their place.
    pub fn models_of<'a>(&'a self, pipeline: &'a Pipeline) -> impl Iterator<Item = &'a Name> {
        let serving = self.lineage(pipeline).into_iter().flat_map(Lineage::serving);
        pipeline.spec.models().chain(serving.map(|version| &version.model.name))
    }

    /// Plans for the `model` that a tuning `run` has made to be the newest candidate.
    pub fn add_candidate(&self, pipeline: &Pipeline, model: Model, run: u32, reason: &str) -> Vec<Change> {
        let mut lineage = self.lineage(pipeline).cloned().unwrap_or_default();
        let version = lineage.add(&model, Standing::Candidate, 0, reason);
        version.run = Some(run);
        let added = Milestone::CandidateAdded { model: model.name.clone(), variant: version.id };
        vec![Change::PutModel(model), Change::PutLineage(pipeline.id, lineage), added.of(&pipeline.name, reason)]
    }

    /// Plans the lineages of this catalog, which a manifest has made of `before`.
    pub(super) fn follow_manifest(&self, before: &Catalog) -> Vec<Change> {
        let follow = |pipeline: &Pipeline| {
            let (declared, mut lineage) = (self.declared(pipeline), before.lineage(pipeline).cloned());
            let old = before.pipelines.get(&pipeline.name).filter(|old| old.id == pipeline.id);
            let was = old.map(|old| before.declared(old)).unwrap_or_default();
            if declared.is_empty() || pipeline.aide.is_some() || lineage.is_some() && was == declared {
                return None;
            }
            lineage.get_or_insert_default().declare(&declared);
            Some(Change::PutLineage(pipeline.id, lineage?))
        };
        self.pipelines.values().filter_map(follow).collect()
    }

    fn declared(&self, pipeline: &Pipeline) -> Vec<(Model, u32)> {
        pipeline.spec.arms().map(|(name, weight)| (self.models[name].clone(), weight)).collect()
    }
}

impl fmt::Display for VariantId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
