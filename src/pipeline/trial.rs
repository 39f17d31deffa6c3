//! Loads the models of a change before it is stored, each on a node that will need it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::cluster::catalog::{Catalog, Model, Profile};
use crate::cluster::peers::Call;
use crate::cluster::view::{Phase, Picture};
use crate::cluster::{Metadata, NodeId};
use crate::models::{Hold, Key, ModelError, Roster, is_needed};

/// How long a model that was tried for another node stays loaded, for the change to arrive.
const HOLD_TIME: Duration = Duration::from_secs(60);
/// How long a node that could try a model is waited for, in case it has only stalled.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    #[error(transparent)]
    Here(#[from] ModelError),
    #[error("on node {node}: {reason}")]
    There { node: NodeId, reason: String },
}

pub struct Tried {
    /// `None` if no node that may run the model is up.
    pub task: Option<Task>,
    _hold: Option<Hold>,
}

#[derive(Serialize, Deserialize)]
struct TryModel {
    model: Model,
    /// All that the node will need.
    wanted: Vec<Model>,
}

impl Call for TryModel {
    const NAME: &'static str = "pipeline.try_model";
    type Answer = Result<Task, String>;
}

pub struct Trials {
    metadata: Metadata,
    roster: Arc<Roster>,
}

impl Trials {
    /// Also tries models for other nodes from now on.
    pub fn start(metadata: Metadata, roster: Arc<Roster>) -> Trials {
        let own = roster.clone();
        metadata.peers().answer(move |_, TryModel { model, wanted }| {
            let (roster, wanted) = (own.clone(), HashSet::from_iter(wanted.iter().map(Key::from)));
            async move {
                let (loaded, hold) = roster.try_out(Key::from(&model), &wanted).await.map_err(|e| e.to_string())?;
                tokio::spawn(async move {
                    sleep(HOLD_TIME).await;
                    drop(hold);
                });
                Ok(loaded.model.task())
            }
        });
        Trials { metadata, roster }
    }

    pub async fn try_model(&self, model: &Model, planned: &Catalog) -> Result<Tried, TrialError> {
        if is_needed(planned, &model.name, self.roster.labels()) {
            let (loaded, hold) = self.roster.try_out(model.into(), &self.roster.wanted(planned)).await?;
            return Ok(Tried { task: Some(loaded.model.task()), _hold: Some(hold) });
        }
        let judges = planned.staying().filter(|(_, profile)| is_needed(planned, &model.name, &profile.labels));
        let Some((node, profile)) = self.first_up(&Vec::from_iter(judges)).await else {
            return Ok(Tried { task: None, _hold: None });
        };
        let wanted = planned.models.values().filter(|model| is_needed(planned, &model.name, &profile.labels));
        let trial = TryModel { model: model.clone(), wanted: wanted.cloned().collect() };
        let answer = self.metadata.peers().call(node, trial).await.unwrap_or_else(|error| Err(error.to_string()));
        Ok(Tried { task: Some(answer.map_err(|reason| TrialError::There { node, reason })?), _hold: None })
    }

    async fn first_up<'a>(&self, nodes: &[(NodeId, &'a Profile)]) -> Option<(NodeId, &'a Profile)> {
        if nodes.is_empty() {
            return None;
        }
        let is_up = |picture: &Picture, node| picture.heard(node).is_some_and(|it| it.phase != Phase::Stopping);
        let found = self.metadata.view().wait_for(|picture| nodes.iter().find(|(node, _)| is_up(picture, *node)));
        timeout(ABSENCE_PATIENCE, found).await.ok().copied()
    }
}
