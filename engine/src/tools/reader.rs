//! Tells an answer's calls from its prose.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::dialect::{Dialect, HERMES_CLOSER, name_after};
use super::offer::{ToolCall, ToolChoice, Tools};
use crate::text::Tokenizer;
use crate::types::TokenId;

const ID_LENGTH: usize = 24;

pub struct CallReader {
    dialect: Dialect,
    tools: Tools,
    /// Whether calls can only be the whole answer.
    is_anchored: bool,
    /// The dialect's special tokens, which would otherwise add no text.
    marks: Vec<(TokenId, &'static str)>,
}

#[derive(Deserialize)]
struct Written<'a> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

impl CallReader {
    /// Under a response format, an opener within the JSON is only a part of it.
    pub fn new(dialect: Dialect, tools: Tools, has_format: bool, tokenizer: &Tokenizer) -> Self {
        let special = |mark| Some((tokenizer.id_of(mark).filter(|&id| tokenizer.is_special(id))?, mark));
        let marks = [dialect.opener(), HERMES_CLOSER].into_iter().filter_map(special).collect();
        Self { dialect, tools, is_anchored: has_format || dialect == Dialect::Llama, marks }
    }

    pub fn mark(&self, token: TokenId) -> Option<&'static str> {
        self.marks.iter().find(|(id, _)| *id == token).map(|(_, mark)| *mark)
    }

    /// Where the calls begin, in a text whose first `searched` bytes had none.
    pub fn opening(&self, text: &str, searched: usize) -> Option<usize> {
        let opener = self.dialect.opener();
        if self.is_anchored {
            let trimmed = text.trim_start();
            return trimmed.starts_with(opener).then_some(text.len() - trimmed.len());
        }
        let from = text.floor_char_boundary(searched.saturating_sub(opener.len()));
        Some(from + text[from..].find(opener)?)
    }

    /// The text without an end that may grow into an opener, or be the space before one.
    pub fn surely_prose<'a>(&self, text: &'a str) -> &'a str {
        let opener = self.dialect.opener();
        (1..opener.len()).rev().find_map(|end| text.strip_suffix(&opener[..end])).unwrap_or(text).trim_end()
    }

    /// Reads the text from an opener on, and gives its prose and its calls. `origin` tells the answer from all others.
    ///
    /// A call that `is_cut` short is dropped. Anything else that is no call of an offered function is prose, less
    /// the markup.
    pub fn read(&self, tail: &str, is_cut: bool, origin: impl Iterator<Item = u64> + Clone) -> (String, Vec<ToolCall>) {
        let (mut prose, mut calls) = match self.dialect {
            Dialect::Hermes => self.read_hermes(tail, is_cut),
            Dialect::Llama => self.read_llama(tail, is_cut),
            Dialect::Mistral => self.read_mistral(tail, is_cut),
        };
        let markup = if self.dialect == Dialect::Llama { &[][..] } else { &[self.dialect.opener(), HERMES_CLOSER] };
        while let Some(mark) = markup.iter().find(|mark| prose.contains(**mark)) {
            prose = prose.replace(mark, "");
        }
        if !self.tools.parallel || matches!(self.tools.choice, ToolChoice::Named(_)) {
            calls.truncate(1);
        }
        for (call, place) in calls.iter_mut().zip(0..) {
            call.id = format!("call_{}", name_after(origin.clone().chain([place]), ID_LENGTH));
        }
        (prose, calls)
    }

    fn read_hermes(&self, mut rest: &str, is_cut: bool) -> (String, Vec<ToolCall>) {
        let (mut parts, mut calls) = (Vec::new(), Vec::new());
        while let Some((before, body)) = rest.split_once(self.dialect.opener()) {
            parts.push(before);
            rest = if let Some((call, after)) = self.call(body) {
                calls.push(call);
                after.trim_start().strip_prefix(HERMES_CLOSER).unwrap_or(after)
            } else {
                let (inside, after) = body.split_once(HERMES_CLOSER).unwrap_or((if is_cut { "" } else { body }, ""));
                parts.push(inside);
                after
            };
        }
        parts.extend((!is_cut).then_some(rest));
        (Vec::from_iter(parts.into_iter().map(str::trim).filter(|part| !part.is_empty())).join("\n"), calls)
    }

    fn read_llama(&self, tail: &str, is_cut: bool) -> (String, Vec<ToolCall>) {
        let (mut rest, mut calls) = (tail, Vec::new());
        while let Some((call, after)) = self.call(rest) {
            calls.push(call);
            rest = after.trim_start_matches(|letter: char| letter == ';' || letter.is_whitespace());
        }
        let packed = rest.replace(char::is_whitespace, "");
        let begins = |head: &str| packed.starts_with(head) || head.starts_with(&packed);
        let is_call = self.tools.callable().any(|function| begins(&format!(r#"{{"name":"{}""#, function.name)));
        (if is_cut && is_call { String::new() } else { rest.to_owned() }, calls)
    }

    fn read_mistral(&self, tail: &str, is_cut: bool) -> (String, Vec<ToolCall>) {
        let body = tail[self.dialect.opener().len()..].trim_start();
        let (mut rest, mut calls) = (body, Vec::new());
        while let Some((call, after)) = rest.strip_prefix(['[', ',']).and_then(|item| self.call(item)) {
            calls.push(call);
            rest = after.trim_start();
        }
        let prose = if is_cut { "" } else { rest.strip_prefix(']').unwrap_or(rest) };
        (prose.trim().to_owned(), calls)
    }

    /// The call that the text begins with, without its id, and the rest of the text.
    fn call<'a>(&self, text: &'a str) -> Option<(ToolCall, &'a str)> {
        let mut values = serde_json::Deserializer::from_str(text.trim_start()).into_iter::<Written>();
        let Written { name, arguments } = values.next()?.ok()?;
        let arguments = match arguments.map(RawValue::get) {
            // Without markup, an object that only has a name is more likely an answer.
            None => (self.dialect != Dialect::Llama).then(|| "{}".to_owned())?,
            // Some models quote them.
            Some(json) => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
        };
        let is_object = serde_json::from_str::<&RawValue>(&arguments).is_ok_and(|json| json.get().starts_with('{'));
        let is_offered = self.tools.callable().any(|function| function.name == name);
        let rest = &text.trim_start()[values.byte_offset()..];
        (is_object && is_offered).then_some((ToolCall { id: String::new(), name, arguments }, rest))
    }
}
