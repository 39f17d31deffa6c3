//! Brings lineages in line with a manifest.

use super::{Lineage, Standing, VariantId, Version};
use crate::cluster::catalog::{Catalog, Change, Milestone, Model, Pipeline};
use crate::manifest::{ModelSource, Name};

const DECLARED: &str = "the manifest declares it";
const UNDECLARED: &str = "the manifest no longer declares it";
const REPLACED: &str = "its model's name has gone to other weights";

/// A model that a manifest gives a part of the keys, with its weight.
type Arm<'a> = (&'a Model, u32);

impl Catalog {
    /// Plans the lineages of this catalog, which a manifest has made of `before`.
    pub(in crate::cluster::catalog) fn follow_manifest(&self, before: &Catalog) -> Vec<Change> {
        let mut changes = Vec::new();
        for pipeline in self.pipelines.values().filter(|pipeline| pipeline.aide.is_none()) {
            // One that is given another input has a new id, and keeps its versions.
            let old = before.pipelines.get(&pipeline.name).filter(|old| old.aide.is_none());
            let (was, arms) = (old.map(|old| before.arms(old)).unwrap_or_default(), self.arms(pipeline));
            let earlier = old.map(|old| before.lineage_or_seed(old)).unwrap_or_default();
            let mut lineage = earlier.clone();
            let is_same =
                |(old, new): (&Arm, &Arm)| old.0.name == new.0.name && old.0.answers_as(new.0) && old.1 == new.1;
            let is_dropped = |shadow: &Name| {
                earlier.find_live().is_some_and(|live| live.model.name == *shadow)
                    && pipeline.spec.variants.iter().all(|variant| variant.model != *shadow)
            };
            let drops_live_shadow = old.is_some_and(|old| old.spec.shadow_models().any(is_dropped));
            if drops_live_shadow || was.len() != arms.len() || !was.iter().zip(&arms).all(is_same) {
                lineage.declare(&arms);
            }
            lineage.follow_models(self);
            // An earlier release cannot read a lineage, so none is stored before a change calls for it.
            let is_due = pipeline.spec.marks_variants() || old.is_some_and(|old| before.lineages.contains_key(&old.id));
            if lineage != earlier || is_due && !self.lineages.contains_key(&pipeline.id) {
                let is_new = |it: &&Version| earlier.candidates().all(|known| known.id != it.id);
                let announce = |it: &Version| {
                    Milestone::CandidateAdded { model: it.model.name.clone(), variant: it.id }
                        .of(&pipeline.name, DECLARED)
                };
                changes.extend(lineage.candidates().filter(is_new).map(announce));
                changes.push(lineage.put(pipeline));
            }
        }
        changes
    }

    /// Plans lineages for the pipelines that a release without them has stored.
    pub fn seed_lineages(&self) -> Vec<Change> {
        let lacks_one = |it: &&Pipeline| it.aide.is_none() && !self.lineages.contains_key(&it.id);
        let unseeded = self.pipelines.values().filter(lacks_one).filter(|it| it.spec.first_model().is_some());
        unseeded.map(|pipeline| self.lineage_or_seed(pipeline).put(pipeline)).collect()
    }

    pub(super) fn lineage_or_seed(&self, pipeline: &Pipeline) -> Lineage {
        self.lineages.get(&pipeline.id).cloned().unwrap_or_else(|| {
            let mut lineage = Lineage::default();
            lineage.declare(&self.arms(pipeline));
            lineage
        })
    }

    /// A weight means nothing while there is only one.
    fn arms(&self, pipeline: &Pipeline) -> Vec<Arm<'_>> {
        let is_alone = pipeline.spec.arms().count() == 1;
        pipeline.spec.arms().map(|(name, weight)| (&self.models[name], if is_alone { 1 } else { weight })).collect()
    }
}

impl Lineage {
    /// The first is live. A tuned candidate stays for as long as the version that it has beaten does.
    fn declare(&mut self, arms: &[Arm]) {
        let (was_live, mut ids) = (self.find_live().map(|live| live.id), Vec::<VariantId>::new());
        for &(model, weight) in arms {
            let may_be = |it: &&Version| !ids.contains(&it.id) && it.model.answers_as(model);
            let known = self.versions.iter().filter(may_be).find(|it| it.model.name == model.name);
            let is_stand_in = |it: &&Version| it.run.is_none() && it.model.owner.is_some();
            let known = known.or_else(|| self.versions.iter().filter(may_be).find(is_stand_in)).map(|it| it.id);
            let id = known.unwrap_or_else(|| self.add(model, None, DECLARED));
            if ids.is_empty() {
                self.enthrone(id, DECLARED);
            } else {
                self.get_mut(id).stand(Standing::Candidate, DECLARED);
            }
            let version = self.get_mut(id);
            (version.model, version.weight) = (model.clone(), Some(weight));
            ids.push(id);
        }
        if let Some(live) = was_live.filter(|_| arms.is_empty()) {
            self.get_mut(live).stand(Standing::Former, UNDECLARED);
        }
        let keeps_tuned = was_live == ids.first().copied();
        self.withdraw_candidates(|it| !(ids.contains(&it.id) || keeps_tuned && it.weight.is_none()), UNDECLARED);
    }

    /// A version that answers does so by its model's name. So other weights under that name are another version.
    fn follow_models(&mut self, catalog: &Catalog) {
        for Version { id, model, standing, weight, .. } in Vec::from_iter(self.serving().cloned()) {
            match catalog.models.get(&model.name) {
                Some(now) if now.answers_as(&model) => self.get_mut(id).model = now.clone(),
                Some(now) if standing == Standing::Live => {
                    let heir = self.add(now, weight, DECLARED);
                    self.enthrone(heir, DECLARED);
                    self.withdraw_candidates(|it| it.weight.is_none(), "the version that it had beaten has gone");
                }
                _ => self.withdraw_candidates(|it| it.id == id, REPLACED),
            }
        }
    }
}

impl Model {
    /// Whether both have the same weights, whatever they are called and however a server is reached.
    pub fn answers_as(&self, other: &Model) -> bool {
        let [own, other] = [self, other].map(|model| Model { owner: None, ..model.renamed(self.name.clone()) });
        match (&own.spec.source, &other.spec.source) {
            (ModelSource::Remote(own), ModelSource::Remote(other)) => {
                (&own.url, &own.name, own.task) == (&other.url, &other.name, other.task)
            }
            _ => own == other,
        }
    }

    /// A server goes on knowing it by the name that it had.
    pub(super) fn renamed(&self, name: Name) -> Model {
        let mut model = Model { name, ..self.clone() };
        if let ModelSource::Remote(endpoint) = &mut model.spec.source {
            endpoint.name.get_or_insert_with(|| self.name.to_string());
        }
        model
    }
}
