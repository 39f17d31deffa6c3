//! An answer as bytes.

use std::time::Instant;

use fatwood_engine::{FinishReason, Output, Response, TokenLogprob, ToolCall};
use serde::{Deserialize, Serialize};

use crate::models::Answer;
use crate::record::Choice;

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
    Choices(Vec<StoredChoice>),
}

/// A [`Choice`] leaves empty fields out, which postcard could not read back.
type StoredChoice = (String, FinishReason, Vec<ToolCall>, Option<Vec<TokenLogprob>>);

pub fn encode(answer: &Answer) -> Vec<u8> {
    let content = match &answer.response.output {
        Output::Text { .. } => {
            let fields = |it: Choice| (it.text, it.finish_reason, it.tool_calls, it.logprobs);
            Content::Choices(answer.outputs().filter_map(Choice::of).map(fields).collect())
        }
        Output::Scores(scores) => Content::Scores(scores.clone()),
        Output::Embedding(embedding) => Content::Embedding(embedding.clone()),
    };
    let (prompt_tokens, completion_tokens) = (answer.response.prompt_tokens, answer.completion_tokens);
    postcard::to_stdvec(&Entry { prompt_tokens, completion_tokens, content }).expect("every length is known")
}

/// Like a server's answer, it has no token ids.
pub fn decode(body: &[u8]) -> Option<Answer> {
    let Entry { prompt_tokens, completion_tokens, content } = postcard::from_bytes(body).ok()?;
    let mut others = Vec::new();
    let output = match content {
        Content::Text(text, finish_reason) => Output::text(text, finish_reason),
        Content::Choices(choices) => {
            let mut outputs = choices.into_iter().map(|(text, finish_reason, tool_calls, logprobs)| Output::Text {
                text,
                tokens: Vec::new(),
                finish_reason,
                tool_calls,
                logprobs,
            });
            let first = outputs.next()?;
            others.extend(outputs);
            first
        }
        Content::Scores(scores) => Output::Scores(scores),
        Content::Embedding(embedding) => Output::Embedding(embedding),
    };
    let now = Instant::now();
    Some(Answer {
        response: Response { output, prompt_tokens, started: now, first_token: now, log_probability: None },
        others,
        completion_tokens,
    })
}
