//! Promotions and rollbacks.

use super::{Lineage, Standing, VariantId, Version};
use crate::cluster::catalog::{Catalog, Change, Milestone, Model, Pipeline};
use crate::manifest::{Name, PipelineSpec};

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    /// Makes a version live, and so ends the experiment.
    Promote(VariantId),
    /// The same for a shadow's model, which is no version yet.
    Adopt(Name),
    /// Takes candidates out.
    Withdraw(Vec<VariantId>),
    /// Withdraws the live version and the candidates, in favour of this one.
    Restore(VariantId),
}

/// Each continues a sentence whose subject is the pipeline.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SteerError {
    #[error("has no model, and so no versions")]
    NoModel,
    #[error("has no candidate; add one to its variants, or run `fatwood tune`")]
    NoCandidate,
    #[error("has no version before the live one")]
    NoPredecessor,
    #[error("has no version {0}; `fatwood versions` lists them")]
    Unknown(VariantId),
    #[error("has version {0} live already")]
    AlreadyLive(VariantId),
    #[error("cannot have its version {0} back as the model {1:?}, a name that is taken or too long")]
    NoName(VariantId, String),
}

impl Move {
    /// The known version that it makes live.
    pub fn heir(&self) -> Option<VariantId> {
        match self {
            Move::Promote(id) | Move::Restore(id) => Some(*id),
            Move::Adopt(_) | Move::Withdraw(_) => None,
        }
    }
}

impl Lineage {
    /// Of the `wanted` version, or else the newest candidate, or else the last shadow.
    pub fn promotion(&self, wanted: Option<VariantId>, spec: &PipelineSpec) -> Result<Move, SteerError> {
        let Some(id) = wanted.or(self.candidates().max_by_key(|it| it.since_ms).map(|it| it.id)) else {
            let shadow = spec.shadow_models().last().filter(|&model| *model != self.live().model.name);
            return shadow.cloned().map(Move::Adopt).ok_or(SteerError::NoCandidate);
        };
        match self.get(id).ok_or(SteerError::Unknown(id))?.standing {
            Standing::Live => Err(SteerError::AlreadyLive(id)),
            _ => Ok(Move::Promote(id)),
        }
    }

    /// Undoes the latest change to who answers. While candidates do, that is the experiment.
    pub fn rollback(&self, spec: &PipelineSpec) -> Result<Move, SteerError> {
        let candidates = Vec::from_iter(self.candidates().map(|it| it.id));
        match self.predecessor().filter(|_| self.candidates().all(|it| self.share(it, spec) == 0.0)) {
            Some(predecessor) => Ok(Move::Restore(predecessor.id)),
            None if candidates.is_empty() => Err(SteerError::NoPredecessor),
            None => Ok(Move::Withdraw(candidates)),
        }
    }
}

impl Catalog {
    /// What `version` answers as. If its model's name has gone, or gone to other weights, it takes one of its own.
    pub fn model_for(&self, pipeline: &Pipeline, version: &Version) -> Result<Model, SteerError> {
        if let Some(model) = self.models.get(&version.model.name).filter(|now| now.answers_as(&version.model)) {
            return Ok(model.clone());
        }
        let name = version.id.model_name(&pipeline.name);
        let is_free = self.models.get(name.as_str()).is_none_or(|holder| holder.answers_as(&version.model));
        let own = name.parse().ok().filter(|_| is_free).ok_or(SteerError::NoName(version.id, name))?;
        Ok(Model { owner: Some(pipeline.id), ..version.model.renamed(own) })
    }

    /// Plans a move that was chosen for the pipeline's lineage as it is now.
    pub fn steer(&self, pipeline: &Pipeline, chosen: &Move, reason: &str) -> Result<Vec<Change>, SteerError> {
        let before = self.lineage(pipeline).ok_or(SteerError::NoModel)?;
        let (mut lineage, mut changes) = (before.clone(), Vec::new());
        if let Some(id) = chosen.heir() {
            let model = self.model_for(pipeline, before.get(id).ok_or(SteerError::Unknown(id))?)?;
            changes.extend((!self.models.contains_key(&model.name)).then(|| Change::PutModel(model.clone())));
            lineage.withdraw_candidates(|it| it.id != id, &format!("version {id} has become live"));
            let heir = lineage.get_mut(id);
            (heir.model, heir.weight) = (model, Some(1));
        }
        let withdrawn = match chosen {
            Move::Promote(id) => {
                lineage.enthrone(*id, reason);
                Vec::new()
            }
            Move::Adopt(name) => {
                let model = self.models.get(name).ok_or(SteerError::NoCandidate)?;
                let known = before.versions.iter().find(|it| it.model == *model).map(|it| it.id);
                let id = known.unwrap_or_else(|| lineage.add(model, None, reason));
                lineage.enthrone(id, reason);
                lineage.get_mut(id).weight = Some(1);
                Vec::new()
            }
            Move::Withdraw(ids) => {
                lineage.withdraw_candidates(|it| ids.contains(&it.id), reason);
                Vec::from_iter(before.candidates().filter(|it| ids.contains(&it.id)))
            }
            Move::Restore(id) => {
                lineage.get_mut(before.live().id).stand(Standing::Withdrawn, reason);
                let heir = lineage.get_mut(*id);
                heir.stand(Standing::Live, &format!("version {} was rolled back", before.live().id));
                heir.is_restored = true;
                vec![before.live()]
            }
        };
        let (live, variant) = (lineage.live().model.name.clone(), lineage.live().id);
        let promoted = matches!(chosen, Move::Promote(_) | Move::Adopt(_))
            .then(|| Milestone::Promoted { model: live.clone(), variant });
        let rolled_back =
            |it: &Version| Milestone::RolledBack { model: it.model.name.clone(), variant: it.id, live: live.clone() };
        changes.push(lineage.put(pipeline));
        changes.extend(withdrawn.into_iter().map(rolled_back).chain(promoted).map(|it| it.of(&pipeline.name, reason)));
        Ok(changes)
    }
}
