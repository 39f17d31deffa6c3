//! One attempt at a request, on this node's engine or on a server.

use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::{Input, Model, Output, Request, RequestError, SamplingOptions, Task};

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
    Local(fatwood_engine::Prepared),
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
            Backend::Local(model) => model.prepare(request).map(Form::Local),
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
            (Backend::Local(model), Form::Local(prepared)) => {
                let response = model.reserve_for(priority).await.submit_with(prepared.clone(), listener).await?;
                let completion_tokens =
                    if let Output::Text { tokens, .. } = &response.output { tokens.len() } else { 0 };
                Ok(Answer { response, completion_tokens })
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
