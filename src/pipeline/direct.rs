//! A request that goes straight to a model, by the recipe of a pipeline that sets nothing. Nothing of it is kept.

use std::sync::LazyLock;

use bytes::Bytes;
use fatwood_engine::{FinishReason, Listener, Output, Request, Task};
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::failure::Failure;
use super::recipe::Recipe;
use super::result::Scores;
use super::workshop::contain;
use crate::cluster::unblock;
use crate::manifest::{Name, PipelineSpec};
use crate::models::{Answer, AskError, LoadedModel};
use crate::record::Generated;

/// Apart from the pipelines' own, so that callers cannot hold those up.
static THREADS: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub struct Direct {
    pub name: Name,
    pub loaded: LoadedModel,
    pub priority: i32,
    /// For a request that names none.
    pub seed: u64,
}

pub enum DirectError {
    Failed(Failure),
    Unanswered(AskError),
}

/// A pipeline's result, without what it says of the record.
#[derive(Serialize)]
struct ResultValue<'a> {
    id: &'a str,
    model: &'a Name,
    version: &'a str,
    #[serde(flatten)]
    found: Found<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    usage: Usage,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Found<'a> {
    Text(Option<Generated>),
    Scores { label: Option<&'a str>, scores: Scores<'a> },
    Embedding { embedding: &'a [f32] },
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
}

/// Runs `work` away from the runtime's threads. It keeps its turn to its end, even if its caller leaves.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = THREADS.acquire().await;
    unblock(move || (work(), turn).0).await
}

/// The priority of a record with these headers.
pub fn priority(headers: &[Header]) -> Result<i32, Failure> {
    let claim = recipe(Task::Generate).claim(&Record { headers: headers.to_vec(), ..record(Bytes::new()) })?;
    Ok(claim.map_or(0, |claim| claim.priority))
}

impl Direct {
    /// Gives the result of a request body. Dropping the future cancels the request.
    pub async fn answer(self, id: String, body: Bytes, listener: Option<Listener>) -> Result<Bytes, DirectError> {
        let (model, seed) = (self.loaded.model.clone(), self.seed);
        let prepare = move || {
            let recipe = recipe(model.task());
            let request = recipe.request(&recipe.read(&record(body))?, seed)?;
            Ok((model.prepare(&request)?, request))
        };
        let (prepared, request) = aside(|| contain(prepare)).await.map_err(DirectError::Failed)?;
        let answer =
            self.loaded.model.ask(&prepared, self.priority, listener).await.map_err(DirectError::Unanswered)?;
        let truncated = prepared.truncated();
        aside(move || contain(|| self.write(&id, &request, &answer, truncated))).await.map_err(DirectError::Failed)
    }

    fn write(&self, id: &str, request: &Request, answer: &Answer, truncated: bool) -> Result<Bytes, Failure> {
        let conform = |output: &Output| match (&request.sampling.response_format, output) {
            // As with OpenAI, the caller sees by the reason that its JSON is cut.
            (None, _) | (_, Output::Text { finish_reason: FinishReason::ToolCalls | FinishReason::Length, .. }) => {
                Ok(None)
            }
            (Some(format), _) => recipe(Task::Generate).conform(format, output).map(Some),
        };
        let json = answer.outputs().map(conform).collect::<Result<Vec<_>, _>>()?.swap_remove(0);
        let found = match &answer.response.output {
            Output::Text { .. } => Found::Text(Generated::of(answer.outputs())),
            Output::Scores(scores) => Found::Scores {
                label: scores.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(label, _)| label.as_str()),
                scores: Scores(scores),
            },
            Output::Embedding(embedding) => Found::Embedding { embedding },
        };
        let usage = Usage { prompt_tokens: answer.response.prompt_tokens, completion_tokens: answer.completion_tokens };
        let value = ResultValue { id, model: &self.name, version: &self.loaded.version, found, json, truncated, usage };
        Ok(serde_json::to_vec(&value).expect("a result has only string keys").into())
    }
}

fn recipe(task: Task) -> &'static Recipe {
    static RECIPES: LazyLock<[Recipe; 3]> = LazyLock::new(|| {
        let name: Name = "direct".parse().expect("it is a valid name");
        let spec = PipelineSpec { model: Some(name.clone()), ..PipelineSpec::between(name.clone(), name.clone()) };
        let recipe = |task| Recipe::new(&name, &spec, Some(task)).expect("the defaults suit every task");
        [Task::Generate, Task::Classify, Task::Embed].map(recipe)
    });
    match task {
        Task::Generate => &RECIPES[0],
        Task::Classify => &RECIPES[1],
        Task::Embed => &RECIPES[2],
    }
}

fn record(value: Bytes) -> Record {
    Record { offset: Offset::ZERO, timestamp: 0, key: None, value: Some(value), headers: Vec::new() }
}
