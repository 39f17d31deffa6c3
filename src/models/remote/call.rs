//! A request as an OpenAI-compatible server takes it.

use bytes::Bytes;
use fatwood_engine::{
    Input, JsonSchema, Logprobs, Message, Penalties, Request, RequestError, ResponseFormat, Sampling, SamplingOptions,
    Task, Tools,
};
use serde::Serialize;

const MAX_TOKENS_DEFAULT: u32 = 1024;

#[derive(Clone)]
pub struct Call {
    /// Below the endpoint.
    pub(super) route: &'static str,
    pub(super) body: Bytes,
    /// `None` for an embedding.
    pub sampling: Option<Sampling>,
    pub(super) dimensions: Option<u32>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(flatten)]
    subject: Subject<'a>,
    #[serde(flatten)]
    generation: Option<Generation<'a>>,
    /// llama.cpp's server ignores `response_format` in a raw completion, and reads this.
    #[serde(skip_serializing_if = "Option::is_none")]
    json_schema: Option<&'a JsonSchema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dimensions: Option<u32>,
}

/// An input, under its name in a request body.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject<'a> {
    Messages(&'a [Message]),
    Prompt(&'a str),
    Input(&'a str),
}

#[derive(Serialize)]
struct Generation<'a> {
    max_tokens: u32,
    temperature: f64,
    top_p: f64,
    /// Some servers refuse the field, so it is sent only if it is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    top_k: Option<u32>,
    seed: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stop: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: &'a Option<ResponseFormat>,
    #[serde(flatten)]
    penalties: &'a Penalties,
    #[serde(flatten)]
    tools: &'a Option<Tools>,
    #[serde(flatten)]
    chat_logprobs: Option<Logprobs>,
    /// As a completion asks for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    n: Option<u32>,
    /// Even without a listener: it gives the time of the first token, and lets the server notice a cancellation.
    stream: bool,
    stream_options: StreamOptions,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

impl Call {
    /// `model` is the server's name for it.
    pub(super) fn new(model: &str, task: Task, request: &Request) -> Result<Call, RequestError> {
        request.sampling.check()?;
        let wrong = |given| Err(RequestError::WrongInput { task, given });
        let route = match (&request.input, task == Task::Generate) {
            (Input::Chat(_), true) => "chat/completions",
            (Input::Completion(_), true) if request.sampling.tools.is_some() => return wrong("tools without messages"),
            (Input::Completion(_), true) => "completions",
            (Input::Text(_), false) => "embeddings",
            (Input::Chat(_), false) => return wrong("messages"),
            (Input::Completion(_), false) => return wrong("a prompt to complete"),
            (Input::Text(_), true) => return wrong("an input to classify or embed"),
        };
        let sampling = (task == Task::Generate).then(|| resolve(&request.sampling));
        let (subject, dimensions) = (Subject::of(&request.input), request.sampling.dimensions);
        let generation = sampling.as_ref().map(|sampling| Generation::of(sampling, &subject));
        let raw_format = request.sampling.response_format.as_ref().filter(|_| matches!(subject, Subject::Prompt(_)));
        let body = Body { model, subject, generation, json_schema: raw_format.map(ResponseFormat::schema), dimensions };
        let body = serde_json::to_vec(&body).expect("a request has only string keys").into();
        Ok(Call { route, body, sampling, dimensions })
    }
}

impl Subject<'_> {
    pub fn of(input: &Input) -> Subject<'_> {
        match input {
            Input::Chat(messages) => Subject::Messages(messages),
            Input::Completion(prompt) => Subject::Prompt(prompt),
            Input::Text(text) => Subject::Input(text),
        }
    }
}

/// Nothing is left to the server's defaults, so that a result's `request` is what was asked.
fn resolve(options: &SamplingOptions) -> Sampling {
    Sampling {
        max_tokens: options.max_tokens.unwrap_or(MAX_TOKENS_DEFAULT),
        temperature: options.temperature.unwrap_or(0.0),
        top_p: options.top_p.unwrap_or(1.0),
        top_k: options.top_k.unwrap_or(0),
        // Servers read it as a signed number.
        seed: options.seed & i64::MAX as u64,
        stop: options.stop.clone(),
        response_format: options.response_format.clone(),
        penalties: options.penalties.clone(),
        tools: options.tools.clone(),
        logprobs: options.logprobs,
        n: options.n.unwrap_or(1),
    }
}

impl<'a> Generation<'a> {
    fn of(sampling: &'a Sampling, subject: &Subject) -> Generation<'a> {
        let is_chat = matches!(subject, Subject::Messages(_));
        Generation {
            max_tokens: sampling.max_tokens,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            top_k: Some(sampling.top_k).filter(|&top_k| top_k > 0),
            seed: sampling.seed,
            stop: &sampling.stop,
            response_format: &sampling.response_format,
            penalties: &sampling.penalties,
            tools: &sampling.tools,
            chat_logprobs: sampling.logprobs.filter(|_| is_chat),
            logprobs: sampling.logprobs.filter(|_| !is_chat).map(|logprobs| logprobs.top),
            n: Some(sampling.n).filter(|&n| n > 1),
            stream: true,
            stream_options: StreamOptions { include_usage: true },
        }
    }
}
