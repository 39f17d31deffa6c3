//! What one piece of feedback teaches. Exports and tuning runs both go by these rules.

use fatwood_engine::{Input, Message, Role};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::record::Judged;

/// The score from which an answer counts as desirable.
const PASS_MARK: f64 = 0.5;

#[derive(Clone, Debug, PartialEq)]
pub struct Lesson<'a> {
    /// What the model was asked.
    pub input: Input,
    /// The text or the label that it gave.
    pub given: &'a str,
    pub correction: Option<&'a str>,
    pub score: Option<f64>,
}

/// Of a result's request, which has one of the first three.
#[derive(Deserialize)]
struct Asked {
    messages: Option<Vec<Message>>,
    prompt: Option<String>,
    input: Option<String>,
    tools: Option<IgnoredAny>,
}

impl<'a> Lesson<'a> {
    /// `None` for an embedding, and for a result that does not have its request. Nor is there a lesson in a
    /// conversation with tools, since a row has no place for them: it would teach silence in place of a call.
    pub fn of(judged: &'a Judged) -> Option<Lesson<'a>> {
        let given = judged.text.as_deref().or(judged.label.as_deref())?;
        let Asked { messages, prompt, input, tools } = serde_json::from_str(judged.request.as_deref()?.get()).ok()?;
        let uses_tools = |message: &Message| message.role == Role::Tool || !message.tool_calls.is_empty();
        if tools.is_some() || messages.iter().flatten().any(uses_tools) {
            return None;
        }
        let input = messages.map(Input::Chat).or(prompt.map(Input::Completion)).or(input.map(Input::Text))?;
        Some(Lesson { input, given, correction: judged.correction.as_deref(), score: judged.score })
    }

    /// The text or label to learn: the correction whatever the score, or else what was given, if it scored enough.
    pub fn answer(&self, min_score: f64) -> Option<&'a str> {
        self.correction.or(self.score.is_some_and(|score| score >= min_score).then_some(self.given))
    }

    /// The chosen answer, and the rejected one.
    pub fn preference(&self) -> Option<(&'a str, &'a str)> {
        self.correction.filter(|correction| correction.trim() != self.given.trim()).map(|chosen| (chosen, self.given))
    }

    /// Answers, each with whether it is desirable. One that was corrected is not, whatever its score.
    pub fn verdicts(&self) -> Vec<(&'a str, bool)> {
        match (self.preference(), self.correction) {
            (Some((chosen, rejected)), _) => vec![(chosen, true), (rejected, false)],
            (None, Some(confirmed)) => vec![(confirmed, true)],
            (None, None) => Vec::from_iter(self.score.map(|score| (self.given, score >= PASS_MARK))),
        }
    }
}
