//! One attempt at a request, on this node's engine or on a server.

use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::{Input, Model, Output, Request, RequestError, SamplingOptions, Task};
use futures::future::try_join_all;

use super::answer::{Answer, Fault, Listener};
use super::breaker::Health;
use super::remote::{self, Remote};

const PROBE_TEXT: &str = "Hello";
/// One for the prompt's step, and one for a step of decoding.
const PROBE_TOKENS: u32 = 2;

#[derive(Clone)]
pub enum Backend {
    Local(Model),
    Remote(Arc<Remote>),
}

/// A request in the form that its backend takes.
pub enum Form {
    Local { prepared: fatwood_engine::Prepared, dimensions: Option<u32> },
    Remote(remote::Call),
}

impl Backend {
    pub fn task(&self) -> Task {
        match self {
            Backend::Local(model) => model.task(),
            Backend::Remote(remote) => remote.task(),
        }
    }

    pub fn prepare(&self, request: &Request) -> Result<Form, RequestError> {
        match self {
            Backend::Local(model) => {
                Ok(Form::Local { prepared: model.prepare(request)?, dimensions: request.sampling.dimensions })
            }
            Backend::Remote(remote) => remote.prepare(request).map(Form::Remote),
        }
    }

    /// What is left of a pause that the server has asked for.
    pub fn pause(&self) -> Option<Duration> {
        if let Backend::Remote(remote) = self { remote.pause() } else { None }
    }

    /// How long a request may be told to pause before that is looked into.
    pub fn patience(&self) -> Duration {
        if let Backend::Remote(remote) = self { remote.patience() } else { Duration::MAX }
    }

    pub async fn attempt(&self, form: &Form, priority: i32, listener: Option<Listener>) -> Result<Answer, Fault> {
        match (self, form) {
            (Backend::Local(model), Form::Local { prepared, dimensions }) => {
                let mut answer = ask_engine(model, prepared, priority, listener).await?;
                if let (Output::Embedding(embedding), Some(dimensions)) = (&mut answer.response.output, dimensions) {
                    shorten(embedding, *dimensions as usize)?;
                }
                Ok(answer)
            }
            (Backend::Remote(remote), Form::Remote(call)) => remote.ask(call, priority, listener).await,
            _ => Err(fatwood_engine::ModelError::WrongModel.into()),
        }
    }

    /// Asks something tiny, ahead of every other request.
    pub async fn probe(&self) -> Result<Health, Fault> {
        let sampling = SamplingOptions { max_tokens: Some(PROBE_TOKENS), ..Default::default() };
        let request = |input| Request { input, sampling: sampling.clone(), truncate: true };
        match self {
            Backend::Remote(remote) => remote.probe(PROBE_TEXT, request).await,
            Backend::Local(model) => {
                let input = if model.task() == Task::Generate { Input::Completion } else { Input::Text };
                // A tokenizer that makes nothing of the text is no sign of a broken model.
                let Ok(form) = self.prepare(&request(input(PROBE_TEXT.to_owned()))) else { return Ok(Health::Sound) };
                self.attempt(&form, i32::MAX, None).await.map(|_| Health::Sound)
            }
        }
    }
}

/// Each choice is a request of its own. They share their steps, and the pages of their prompt.
async fn ask_engine(
    model: &Model,
    prepared: &fatwood_engine::Prepared,
    priority: i32,
    listener: Option<Listener>,
) -> Result<Answer, Fault> {
    let ask = |choice| {
        let listener = listener.clone();
        async move { model.reserve_for(priority).await.submit_with(prepared.choice(choice), listener).await }
    };
    let (response, others) = match prepared.sampling().map_or(1, |sampling| sampling.n as usize) {
        1 => (ask(0).await?, Vec::new()),
        choices => {
            let mut responses = try_join_all((0..choices).map(ask)).await?;
            (responses.remove(0), responses.into_iter().map(|response| response.output).collect())
        }
    };
    let answer = Answer { response, others, completion_tokens: 0 };
    let count = |output: &Output| if let Output::Text { tokens, .. } = output { tokens.len() } else { 0 };
    Ok(Answer { completion_tokens: answer.outputs().map(count).sum(), ..answer })
}

/// Keeps the first numbers, and scales them back to the embedding's length.
fn shorten(embedding: &mut Vec<f32>, dimensions: usize) -> Result<(), Fault> {
    let length = |numbers: &[f32]| numbers.iter().map(|number| number * number).sum::<f32>().sqrt();
    let too_many = || format!("dimensions is {dimensions}, but this model's embeddings have {}", embedding.len());
    let kept = embedding.get(..dimensions).ok_or_else(|| Fault::DeadEnd(too_many()))?;
    let scale = Some(length(embedding) / length(kept)).filter(|scale| scale.is_finite()).unwrap_or(1.0);
    *embedding = kept.iter().map(|number| number * scale).collect();
    Ok(())
}
