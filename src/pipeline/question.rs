//! What a model is asked about one record.

use fatwood_engine::{Function, Input, Message, Output, Request, Role, ToolCall};

use super::cache::Key;
use super::recipe::Reading;
use crate::context::memory::Note;
use crate::manifest::{Format, Name};
use crate::models::{Answer, LoadedModel, Prepared};
use crate::record::prose;

pub struct Question {
    pub reading: Reading,
    pub request: Request,
    pub prepared: Prepared,
    /// Present if the record is part of a conversation.
    pub memory: Option<Note>,
    /// The version that prepared it, which answers it even if another has taken its place by then.
    pub model: LoadedModel,
    pub model_name: Name,
    /// `None` unless the pipeline has a cache, and an equal request would get the same answer.
    pub key: Option<Key>,
}

impl Question {
    /// All that the record has put in the request.
    pub fn text(&self, system: Option<&str>) -> String {
        match &self.request.input {
            Input::Completion(text) | Input::Text(text) => text.clone(),
            Input::Chat(messages) => {
                let is_recalled = |place, it| self.memory.as_ref().is_some_and(|note| note.has_recalled(place, it));
                let own = messages.iter().enumerate().filter_map(|(place, it)| (!is_recalled(place, it)).then_some(it));
                let own = own.filter(|it| it.role != Role::System || Some(it.content.as_str()) != system);
                let functions = self.request.sampling.tools.iter().flat_map(|tools| tools.functions.iter());
                Vec::from_iter(functions.map(described).chain(own.flat_map(said))).join("\n")
            }
        }
    }
}

/// All that the model has written, in every choice.
pub fn written(answer: &Answer) -> String {
    let mut parts = Vec::new();
    for output in answer.outputs() {
        if let Output::Text { text, tool_calls, .. } = output {
            parts.push(text.clone());
            parts.extend(tool_calls.iter().map(arguments));
        }
    }
    parts.join("\n")
}

fn said(message: &Message) -> impl Iterator<Item = String> {
    let calls = message.tool_calls.iter().flat_map(|call| [call.name.clone(), arguments(call)]);
    message.name.iter().chain([&message.content]).cloned().chain(calls)
}

fn described(function: &Function) -> String {
    prose(Format::Json, &serde_json::to_vec(function).expect("a function has only string keys"))
}

/// With their escapes undone, if they are JSON.
fn arguments(call: &ToolCall) -> String {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
    prose(if is_json { Format::Json } else { Format::Text }, call.arguments.as_bytes())
}
