//! Loads the models of a change before it is stored, each on a node that will need it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::{Catalog, Model};
use crate::cluster::peers::Call;
use crate::cluster::view::Phase;
use crate::cluster::{Metadata, NodeId};
use crate::models::{Key, Lease, ModelError, Roster, is_needed};

/// How long a model that was tried for another node stays loaded, for the change to arrive.
const LEASE_TIME: Duration = Duration::from_secs(60);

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
    _lease: Option<Lease>,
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
                let (loaded, lease) = roster.try_out(Key::from(&model), &wanted).await.map_err(|e| e.to_string())?;
                tokio::spawn(async move {
                    tokio::time::sleep(LEASE_TIME).await;
                    drop(lease);
                });
                Ok(loaded.model.task())
            }
        });
        Trials { metadata, roster }
    }

    pub async fn try_model(&self, model: &Model, planned: &Catalog) -> Result<Tried, TrialError> {
        if is_needed(planned, &model.name, self.roster.labels()) {
            let (loaded, lease) = self.roster.try_out(model.into(), &self.roster.wanted(planned)).await?;
            return Ok(Tried { task: Some(loaded.model.task()), _lease: Some(lease) });
        }
        let (picture, mut unreached) = (self.metadata.view().picture(), None);
        for (node, profile) in planned.staying() {
            let is_up = picture.heard(node).is_some_and(|report| report.phase != Phase::Stopping);
            let needs = |model: &&Model| is_needed(planned, &model.name, &profile.labels);
            if is_up && needs(&model) {
                let wanted = planned.models.values().filter(needs).cloned().collect();
                let blame = |reason| TrialError::There { node, reason };
                match self.metadata.peers().call(node, TryModel { model: model.clone(), wanted }).await {
                    Ok(task) => return Ok(Tried { task: Some(task.map_err(blame)?), _lease: None }),
                    Err(error) => unreached = Some(blame(error.to_string())),
                }
            }
        }
        unreached.map_or(Ok(Tried { task: None, _lease: None }), Err)
    }
}
