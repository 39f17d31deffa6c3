//! The JSON of a completion, with or without a chat.

use std::collections::HashSet;

use fatwood_engine::{FinishReason, TokenLogprob, ToolCall};
use serde::{Serialize, Serializer};

use super::{Endpoint, Heading, to_json};
use crate::calls::{self, CallError, Findings, Reply};
use crate::record::{Choice, Generated};

/// What the results of one call say together.
pub struct Completed<'a> {
    /// Prompt by prompt, each with the id of its result.
    pub choices: Vec<(&'a str, Choice)>,
    /// That of the model that gave the first.
    pub version: Option<String>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
}

/// A whole completion, or a chunk of one.
#[derive(Serialize)]
pub struct Envelope<'a, C> {
    pub id: &'a str,
    pub object: &'static str,
    pub created: i64,
    pub model: &'a str,
    pub system_fingerprint: Option<&'a str>,
    pub choices: &'a [C],
    /// Null in the earlier chunks of a stream that ends with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Option<Usage>>,
}

#[derive(Serialize)]
struct ChatChoice<'a> {
    index: usize,
    message: Message<'a>,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: FinishReason,
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Option<&'a str>,
    refusal: (),
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tool_calls: &'a [ToolCall],
}

#[derive(Serialize)]
pub struct ChatLogprobs<'a> {
    pub content: &'a [TokenLogprob],
    pub refusal: (),
}

#[derive(Serialize)]
pub struct TextChoice<'a> {
    pub index: usize,
    /// That of its prompt's result.
    pub id: &'a str,
    pub text: &'a str,
    pub logprobs: Option<TextLogprobs<'a>>,
    pub finish_reason: Option<FinishReason>,
}

#[derive(Serialize)]
pub struct TextLogprobs<'a> {
    tokens: Vec<&'a str>,
    token_logprobs: Vec<f32>,
    top_logprobs: Vec<Likeliest<'a>>,
    text_offset: Vec<usize>,
}

struct Likeliest<'a>(&'a TokenLogprob);

pub fn whole(heading: &Heading, replies: &[Reply]) -> Result<Vec<u8>, CallError> {
    let completed = Completed::read(replies)?;
    let choices = completed.choices.iter().enumerate();
    Ok(if heading.endpoint == Endpoint::Chat {
        let choices = choices.map(|(index, (_, choice))| ChatChoice::of(index, choice));
        completed.write(heading, "chat.completion", choices)
    } else {
        let choices = choices.map(|(index, (id, choice))| TextChoice {
            index,
            id,
            text: &choice.text,
            logprobs: choice.logprobs.as_deref().map(|tokens| TextLogprobs::of(tokens, &mut 0)),
            finish_reason: Some(choice.finish_reason),
        });
        completed.write(heading, "text_completion", choices)
    })
}

/// An answer that only calls tools has none.
pub fn content(choice: &Choice) -> Option<&str> {
    Some(choice.text.as_str()).filter(|text| !text.is_empty() || choice.tool_calls.is_empty())
}

impl<'a> Completed<'a> {
    pub fn read(replies: &'a [Reply]) -> Result<Completed<'a>, CallError> {
        let mut completed = Completed { choices: Vec::new(), version: None, usage: Usage::default() };
        for reply in replies {
            let (findings, generated) = (reply.read::<Findings>()?, reply.read::<Generated>()?);
            completed.choices.extend(generated.into_choices().into_iter().map(|choice| (reply.id.as_str(), choice)));
            completed.version.get_or_insert(findings.version);
            completed.usage.count(findings.usage);
        }
        Ok(completed)
    }

    fn write(&self, heading: &Heading, object: &'static str, choices: impl Iterator<Item: Serialize>) -> Vec<u8> {
        let Heading { id, created, model, .. } = heading;
        let (system_fingerprint, usage) = (self.version.as_deref(), Some(Some(self.usage)));
        let choices = Vec::from_iter(choices);
        to_json(&Envelope { id, object, created: *created, model, system_fingerprint, choices: &choices[..], usage })
    }
}

impl Usage {
    pub fn count(&mut self, more: calls::Usage) {
        self.prompt_tokens += more.prompt_tokens;
        self.completion_tokens += more.completion_tokens;
        self.total_tokens = self.prompt_tokens + self.completion_tokens;
    }
}

impl<'a> ChatChoice<'a> {
    fn of(index: usize, choice: &'a Choice) -> ChatChoice<'a> {
        ChatChoice {
            index,
            message: Message {
                role: "assistant",
                content: content(choice),
                refusal: (),
                tool_calls: &choice.tool_calls,
            },
            logprobs: choice.logprobs.as_deref().map(|content| ChatLogprobs { content, refusal: () }),
            finish_reason: choice.finish_reason,
        }
    }
}

impl<'a> TextLogprobs<'a> {
    /// `offset` counts the characters that the choice's tokens have begun so far.
    pub fn of(tokens: &'a [TokenLogprob], offset: &mut usize) -> TextLogprobs<'a> {
        let advance = |token: &TokenLogprob| {
            let start = *offset;
            *offset += token.bytes.iter().filter(|byte| !(0x80..0xc0).contains(*byte)).count();
            start
        };
        TextLogprobs {
            tokens: tokens.iter().map(|it| it.token.as_str()).collect(),
            token_logprobs: tokens.iter().map(|it| it.logprob).collect(),
            top_logprobs: tokens.iter().map(Likeliest).collect(),
            text_offset: tokens.iter().map(advance).collect(),
        }
    }
}

/// The token that was chosen is always among them. Parts of characters read alike, and only the first such is kept.
impl Serialize for Likeliest<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let TokenLogprob { token, logprob, top_logprobs, .. } = self.0;
        let all = top_logprobs.iter().map(|it| (&it.token, &it.logprob)).chain([(token, logprob)]);
        let mut seen = HashSet::new();
        serializer.collect_map(all.filter(|(token, _)| seen.insert(*token)))
    }
}
