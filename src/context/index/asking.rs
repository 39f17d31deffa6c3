//! Has a search's models do their part: on this node if it has them, or else on another.

use std::sync::Arc;

use fatwood_engine::{Input, Output, Request};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::terms::SearchError;
use crate::cluster::catalog::PipelineId;
use crate::cluster::peers::{Call, Lane};
use crate::cluster::{Metadata, unblock};
use crate::context::rerank::{self, RerankError};
use crate::manifest::Name;
use crate::models::{AskError, LoadedModel, Roster, Served, is_needed};
use crate::telemetry::Health;

#[derive(Clone)]
pub struct Models {
    metadata: Metadata,
    roster: Arc<Roster>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Favour {
    pub model: Name,
    pub query: String,
    pub priority: i32,
    pub job: Job,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Job {
    /// Gives the query's vector, by the weights of this generation.
    Embed(PipelineId),
    /// Gives a score for each of these passages.
    Rank(Vec<String>),
}

impl Call for Favour {
    const NAME: &'static str = "context.favour";
    const LANE: Lane = Lane::Data;
    type Answer = Result<Vec<f32>, SearchError>;
}

impl Models {
    /// Also does other nodes' favours from now on.
    pub fn start(metadata: Metadata, roster: Arc<Roster>) -> Models {
        let models = Models { metadata, roster };
        let own = models.clone();
        models.metadata.peers().answer(move |_, favour: Favour| {
            let own = own.clone();
            async move { own.ask_here(&favour).await }
        });
        models
    }

    pub async fn ask(&self, favour: Favour) -> Result<Vec<f32>, SearchError> {
        let setback = match self.ask_here(&favour).await {
            Err(setback @ SearchError::Unavailable(_)) => setback,
            outcome => return outcome,
        };
        let (catalog, picture) = (self.metadata.catalog(), self.metadata.view().picture());
        let hosts = catalog.nodes.iter().filter(|(_, it)| is_needed(&catalog, &favour.model, &it.profile.labels));
        let others = hosts.map(|(&node, _)| node).filter(|&node| node != picture.node && picture.heard(node).is_some());
        let mut others = Vec::from_iter(others);
        others.shuffle(&mut rand::rng());
        for node in others {
            match self.metadata.peers().call(node, favour.clone()).await {
                Ok(Err(SearchError::Unavailable(_))) | Err(_) => {}
                Ok(outcome) => return outcome,
            }
        }
        Err(setback)
    }

    async fn ask_here(&self, favour: &Favour) -> Result<Vec<f32>, SearchError> {
        let Favour { model: name, query, priority, job } = favour;
        let model = self.find(favour)?;
        let Job::Rank(passages) = job else { return embed(name, model, query, *priority).await };
        let passages = Vec::from_iter(passages.iter().map(String::as_str));
        rerank::scores(name, &model, query, &passages, *priority).await.map_err(|error| match error {
            RerankError::Ask(error) => blame(name, error),
            error => SearchError::Invalid(error.to_string()),
        })
    }

    fn find(&self, Favour { model: name, job, .. }: &Favour) -> Result<Served, SearchError> {
        let catalog = self.metadata.catalog();
        let loaded = match job {
            Job::Embed(id) => {
                let generation = catalog.generations().find(|generation| generation.id == *id);
                generation.ok_or(Health::Starting).and_then(|generation| self.roster.embedder(&catalog, generation))
            }
            Job::Rank(_) => self.roster.get(name),
        };
        let state = match loaded {
            Ok(LoadedModel { model, .. }) => match model.outage() {
                None => return Ok(model),
                Some(outage) => outage,
            },
            Err(Health::Failed { .. }) => "could not be loaded; `fatwood status` says why".to_owned(),
            Err(_) => "is not loaded on any node that is up".to_owned(),
        };
        Err(SearchError::Unavailable(format!("the model {name:?} {state}")))
    }
}

async fn embed(name: &Name, model: Served, query: &str, priority: i32) -> Result<Vec<f32>, SearchError> {
    let request = Request { input: Input::Text(query.to_owned()), sampling: Default::default(), truncate: true };
    let own = model.clone();
    let prepared = unblock(move || own.prepare(&request)).await;
    let prepared = prepared.map_err(|error| SearchError::Invalid(format!("the query cannot be embedded: {error}")))?;
    match model.ask(&prepared, priority, None).await.map_err(|error| blame(name, error))?.response.output {
        Output::Embedding(vector) => Ok(vector),
        _ => Err(SearchError::Failed(format!("the model {name:?} does not embed"))),
    }
}

fn blame(name: &Name, error: AskError) -> SearchError {
    let message = format!("asking the model {name:?}: {error}");
    match error {
        AskError::Stopped | AskError::Interrupted | AskError::Superseded => SearchError::Unavailable(message),
        AskError::TooLong(_) | AskError::Refused(_) => SearchError::Invalid(message),
        AskError::Failed(_) => SearchError::Failed(message),
    }
}
