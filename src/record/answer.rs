//! What a model has generated, as a result holds it.

use fatwood_engine::{FinishReason, Output, TokenLogprob, ToolCall};
use serde::{Deserialize, Serialize};

/// One of the `n` answers to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// Empty if the model did nothing but call tools.
    pub text: String,
    pub finish_reason: FinishReason,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Vec<TokenLogprob>>,
}

/// These fields stand among a result's others. So a reader that knows nothing of `n` finds the first choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    #[serde(flatten)]
    pub first: Choice,
    /// All of them, if there is more than one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Choice>,
}

impl Choice {
    /// `None` unless it is a text.
    pub fn of(output: &Output) -> Option<Choice> {
        let Output::Text { text, finish_reason, tool_calls, logprobs, .. } = output else { return None };
        let (text, tool_calls, logprobs) = (text.clone(), tool_calls.clone(), logprobs.clone());
        Some(Choice { text, finish_reason: *finish_reason, tool_calls, logprobs })
    }
}

impl Generated {
    /// `None` unless they are texts.
    pub fn of<'a>(outputs: impl IntoIterator<Item = &'a Output>) -> Option<Generated> {
        let mut choices: Vec<_> = outputs.into_iter().map(Choice::of).collect::<Option<_>>()?;
        let first = if choices.len() > 1 { choices[0].clone() } else { choices.pop()? };
        Some(Generated { first, choices })
    }

    pub fn into_choices(self) -> Vec<Choice> {
        if self.choices.is_empty() { vec![self.first] } else { self.choices }
    }
}
