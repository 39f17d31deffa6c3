//! An answer as bytes.

use std::time::Instant;

use fatwood_engine::{FinishReason, Output, Response};
use serde::{Deserialize, Serialize};

use crate::models::Answer;

#[derive(Serialize, Deserialize)]
struct Entry {
    prompt_tokens: usize,
    completion_tokens: usize,
    content: Content,
}

#[derive(Serialize, Deserialize)]
enum Content {
    Text(String, FinishReason),
    Scores(Vec<(String, f32)>),
    Embedding(Vec<f32>),
}

pub fn encode(answer: &Answer) -> Vec<u8> {
    let content = match &answer.response.output {
        Output::Text { text, finish_reason, .. } => Content::Text(text.clone(), *finish_reason),
        Output::Scores(scores) => Content::Scores(scores.clone()),
        Output::Embedding(embedding) => Content::Embedding(embedding.clone()),
    };
    let (prompt_tokens, completion_tokens) = (answer.response.prompt_tokens, answer.completion_tokens);
    postcard::to_stdvec(&Entry { prompt_tokens, completion_tokens, content }).expect("every length is known")
}

/// Like a server's answer, it has no token ids.
pub fn decode(body: &[u8]) -> Option<Answer> {
    let Entry { prompt_tokens, completion_tokens, content } = postcard::from_bytes(body).ok()?;
    let output = match content {
        Content::Text(text, finish_reason) => Output::Text { text, tokens: Vec::new(), finish_reason },
        Content::Scores(scores) => Output::Scores(scores),
        Content::Embedding(embedding) => Output::Embedding(embedding),
    };
    let now = Instant::now();
    Some(Answer {
        response: Response { output, prompt_tokens, started: now, first_token: now, log_probability: None },
        completion_tokens,
    })
}
