//! One of a server's answers to a request, put together from its pieces.

use std::collections::BTreeMap;

use fatwood_engine::{Candidate, FinishReason, Output, Piece, Sampling, TokenLogprob, ToolCall, Tools};
use serde::Deserialize;

use crate::models::answer::{Fault, Listener};

const CALLS_MAX: usize = 128;
/// What servers give for a token that cannot occur, unless they give null.
const LOGPROB_MIN: f32 = -9999.0;

/// A choice as a whole body or one event has it.
#[derive(Deserialize)]
pub struct Fragment {
    pub index: Option<usize>,
    text: Option<String>,
    delta: Option<Content>,
    message: Option<Content>,
    logprobs: Option<Logprobs>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Content {
    content: Option<String>,
    tool_calls: Option<Vec<CallFragment>>,
}

#[derive(Deserialize)]
struct CallFragment {
    index: Option<usize>,
    id: Option<String>,
    function: Option<Invocation>,
}

#[derive(Default, Deserialize)]
struct Invocation {
    name: Option<String>,
    arguments: Option<String>,
}

/// A chat has `content`, and a completion the other three.
#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Scored>>,
    tokens: Option<Vec<String>>,
    token_logprobs: Option<Vec<Option<f32>>>,
    top_logprobs: Option<Vec<Option<BTreeMap<String, f32>>>>,
}

#[derive(Deserialize)]
struct Scored {
    token: String,
    logprob: Option<f32>,
    bytes: Option<Vec<u8>>,
    top_logprobs: Option<Vec<Scored>>,
}

#[derive(Default)]
pub struct Choice {
    text: String,
    calls: BTreeMap<usize, ToolCall>,
    logprobs: Vec<TokenLogprob>,
    /// How many of them a listener has heard.
    heard: usize,
    finish_reason: Option<FinishReason>,
}

impl Choice {
    /// Gives about how many bytes it has grown by.
    pub fn add(&mut self, fragment: Fragment, asked: &Sampling, listener: Option<&Listener>) -> Result<usize, Fault> {
        let Fragment { index, text, delta, message, logprobs, finish_reason } = fragment;
        let Content { content, tool_calls } = delta.or(message).unwrap_or_default();
        let (text, tool_calls) = (content.or(text).unwrap_or_default(), tool_calls.unwrap_or_default());
        let known = self.logprobs.len();
        // Those of a call's own tokens would show its markup.
        if let Some((logprobs, wanted)) =
            logprobs.zip(asked.logprobs).filter(|_| !text.is_empty() || tool_calls.is_empty())
        {
            self.logprobs.extend(logprobs.entries(wanted.top as usize));
        }
        if !text.is_empty() {
            let piece = Piece { choice: index.unwrap_or(0), text: &text, logprobs: &self.logprobs[self.heard..] };
            listener.into_iter().for_each(|listener| listener(piece));
            self.heard = self.logprobs.len();
            self.text.push_str(&text);
        }
        let calls = tool_calls.into_iter().map(|call| self.add_call(call)).sum::<Result<usize, _>>()?;
        self.finish_reason = match finish_reason.as_deref() {
            None | Some("") => self.finish_reason,
            Some("stop" | "eos" | "eos_token" | "stop_sequence" | "tool_calls") => Some(FinishReason::Stop),
            Some("length") => Some(FinishReason::Length),
            Some("content_filter") => {
                return Err(Fault::Refused("the server's content filter ended the answer".into()));
            }
            Some(other) => return Err(Fault::Failed(format!("the server ended the answer with {other:?}"))),
        };
        let weigh =
            |it: &TokenLogprob| it.top_logprobs.iter().fold(it.bytes.len() + 1, |sum, it| sum + it.bytes.len() + 1);
        Ok(text.len() + calls + self.logprobs[known..].iter().map(weigh).sum::<usize>())
    }

    /// A call without an index comes whole.
    fn add_call(&mut self, CallFragment { index, id, function }: CallFragment) -> Result<usize, Fault> {
        let index = index.unwrap_or(self.calls.len());
        if index >= CALLS_MAX {
            return Err(Fault::Failed(format!("the server's answer has more than {CALLS_MAX} tool calls")));
        }
        let Invocation { name, arguments } = function.unwrap_or_default();
        let [id, name, arguments] = [id, name, arguments].map(Option::unwrap_or_default);
        let bytes = id.len() + name.len() + arguments.len();
        let blank = || ToolCall { id: String::new(), name: String::new(), arguments: String::new() };
        let call = self.calls.entry(index).or_insert_with(blank);
        call.arguments.push_str(&arguments);
        // Some servers repeat these in every piece.
        for (known, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if known.is_empty() {
                *known = given;
            }
        }
        Ok(bytes)
    }

    /// A server may pass over a field that it does not know, and its answer is then not the one that was asked for.
    pub fn finish(mut self, place: usize, asked: &Sampling) -> Result<Output, Fault> {
        let ignored = |field| Err(Fault::DeadEnd(format!("the server has ignored {field}")));
        // Only this tells a whole answer from one that was cut short.
        let unfinished = || Fault::Failed("the server's answer ended without a finish_reason".to_owned());
        let is_cut = self.finish_reason.ok_or_else(unfinished)? == FinishReason::Length;
        let mut tool_calls = Vec::from_iter(self.calls.into_values());
        tool_calls.retain(|call| !is_cut || serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok());
        tool_calls.truncate(if asked.tools.as_ref().is_some_and(|tools| !tools.parallel) { 1 } else { CALLS_MAX });
        for (index, call) in tool_calls.iter_mut().enumerate() {
            if !asked.tools.iter().flat_map(Tools::callable).any(|function| function.name == call.name) {
                return Err(Fault::DeadEnd("the server's answer calls a function that it may not".to_owned()));
            }
            if call.id.is_empty() {
                call.id = format!("call_{:x}_{place}_{index}", asked.seed);
            }
            if call.arguments.is_empty() {
                call.arguments.push_str("{}");
            }
        }
        if tool_calls.is_empty() && !is_cut && asked.tools.as_ref().is_some_and(Tools::is_forced) {
            return ignored("tool_choice");
        }
        self.logprobs.truncate(self.heard);
        if asked.logprobs.is_some() && self.logprobs.is_empty() && !self.text.is_empty() {
            return ignored("logprobs");
        }
        let finish_reason = match is_cut {
            true => FinishReason::Length,
            false if tool_calls.is_empty() => FinishReason::Stop,
            false => FinishReason::ToolCalls,
        };
        let logprobs = asked.logprobs.map(|_| self.logprobs);
        Ok(Output::Text { text: self.text, tokens: Vec::new(), finish_reason, tool_calls, logprobs })
    }
}

impl Logprobs {
    fn entries(self, top: usize) -> impl Iterator<Item = TokenLogprob> {
        let bare = |(token, logprob)| Scored { token, logprob, bytes: None, top_logprobs: None };
        let mut rivals = self.top_logprobs.into_iter().flatten();
        let listed = self.tokens.into_iter().flatten().zip(self.token_logprobs.into_iter().flatten()).map(move |own| {
            let rivals = rivals.next().flatten().into_iter().flatten().map(|(token, logprob)| (token, Some(logprob)));
            Scored { top_logprobs: Some(rivals.map(bare).collect()), ..bare(own) }
        });
        self.content.into_iter().flatten().chain(listed).map(move |mut scored| {
            let mut top_logprobs =
                Vec::from_iter(scored.top_logprobs.take().into_iter().flatten().map(Candidate::from));
            top_logprobs.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
            top_logprobs.truncate(top);
            let Candidate { token, logprob, bytes } = scored.into();
            TokenLogprob { token, logprob, bytes, top_logprobs }
        })
    }
}

impl From<Scored> for Candidate {
    fn from(Scored { token, logprob, bytes, .. }: Scored) -> Candidate {
        let bytes = bytes.unwrap_or_else(|| token.clone().into_bytes());
        Candidate { token, logprob: logprob.unwrap_or(LOGPROB_MIN).clamp(LOGPROB_MIN, 0.0), bytes }
    }
}
