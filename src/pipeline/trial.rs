//! Loads the models of a change before it is stored, each on a node that will need it, and a new version of a model
//! on every node that serves the old.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::cluster::catalog::{Catalog, Model, Profile};
use crate::cluster::peers::Call;
use crate::cluster::view::{Phase, Picture};
use crate::cluster::{Metadata, NodeId};
use crate::manifest::ModelSource;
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
    pub skills: Option<Skills>,
    _hold: Option<Hold>,
}

/// What a model does, which its pipelines' keys must suit.
#[derive(Serialize, Deserialize)]
pub struct Skills {
    pub task: Task,
    pub labels: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct TryModel {
    model: Model,
    /// All that the node will need.
    wanted: Vec<Model>,
    warms: bool,
}

/// For a node that does not serve the model, it does nothing: no new version can make things worse there.
#[derive(Serialize, Deserialize)]
struct TryVersion(TryModel);

impl Call for TryModel {
    const NAME: &'static str = "pipeline.trial";
    type Answer = Result<Skills, String>;
}

impl Call for TryVersion {
    const NAME: &'static str = "pipeline.try_version";
    type Answer = Result<(), String>;
}

pub struct Trials {
    metadata: Metadata,
    roster: Arc<Roster>,
}

impl Trials {
    /// Also tries models for other nodes from now on.
    pub fn start(metadata: Metadata, roster: Arc<Roster>) -> Trials {
        let own = roster.clone();
        metadata.peers().answer(move |_, trial: TryModel| trial.run_for_another(own.clone()));
        let own = roster.clone();
        metadata.peers().answer(move |_, TryVersion(trial)| {
            let (is_served, roster) = (own.get(&trial.model.name).is_ok(), own.clone());
            async move { if is_served { trial.run_for_another(roster).await.map(drop) } else { Ok(()) } }
        });
        Trials { metadata, roster }
    }

    /// `old` is the model that has its name now.
    pub async fn try_model(&self, model: &Model, old: Option<&Model>, planned: &Catalog) -> Result<Tried, TrialError> {
        let is_new_version = old.is_some_and(|old| Key::from(old) != Key::from(model));
        // Nothing but a request shows that an endpoint is right. But an outage must not stop an unrelated change.
        let warms = is_new_version || (old.is_none() && model.spec.source.is_remote());
        let trial = |profile: &Profile| {
            let wanted = planned.models.values().filter(|model| is_needed(planned, &model.name, &profile.labels));
            TryModel { model: model.clone(), wanted: wanted.cloned().collect(), warms }
        };
        let judges = planned.staying().filter(|(_, profile)| is_needed(planned, &model.name, &profile.labels));
        let judges = Vec::from_iter(judges);

        let tried = if is_needed(planned, &model.name, self.roster.labels()) {
            let (skills, hold) = try_out(&self.roster, model, &self.roster.wanted(planned), warms).await?;
            Tried { skills: Some(skills), _hold: Some(hold) }
        } else if let Some((node, profile)) = self.first_up(&judges).await {
            let answer = self.metadata.peers().call(node, trial(profile)).await;
            let skills = answer.unwrap_or_else(|error| Err(error.to_string()));
            Tried { skills: Some(skills.map_err(|reason| TrialError::There { node, reason })?), _hold: None }
        } else {
            return Ok(Tried { skills: None, _hold: None });
        };
        if is_new_version {
            let picture = self.metadata.view().picture();
            let others = judges.iter().filter(|(node, _)| *node != picture.node && picture.is_up(*node));
            let trials = Vec::from_iter(others.map(|&(node, profile)| self.try_version(node, trial(profile))));
            try_join_all(trials).await?;
        }
        Ok(tried)
    }

    /// A node that is lost meanwhile has no say. It loads the model when it learns of the change.
    async fn try_version(&self, node: NodeId, trial: TryModel) -> Result<(), TrialError> {
        let answer = self.metadata.peers().call(node, TryVersion(trial)).await;
        answer.unwrap_or(Ok(())).map_err(|reason| TrialError::There { node, reason })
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

impl TryModel {
    async fn run_for_another(self, roster: Arc<Roster>) -> Result<Skills, String> {
        let wanted = HashSet::from_iter(self.wanted.iter().map(Key::from));
        let (skills, hold) = try_out(&roster, &self.model, &wanted, self.warms).await.map_err(|e| e.to_string())?;
        tokio::spawn(async move {
            sleep(HOLD_TIME).await;
            drop(hold);
        });
        Ok(skills)
    }
}

impl Skills {
    /// `None` unless the manifest says it all, as it does for a model on a server.
    pub fn declared(model: &Model) -> Option<Skills> {
        let ModelSource::Remote(endpoint) = &model.spec.source else { return None };
        Some(Skills { task: endpoint.task, labels: Vec::new() })
    }
}

async fn try_out(
    roster: &Roster,
    model: &Model,
    wanted: &HashSet<Key>,
    warms: bool,
) -> Result<(Skills, Hold), ModelError> {
    let (loaded, hold) = roster.try_out(model.into(), wanted).await?;
    if warms {
        loaded.warm().await?;
    }
    Ok((Skills { task: loaded.model.task(), labels: loaded.model.labels().to_vec() }, hold))
}
