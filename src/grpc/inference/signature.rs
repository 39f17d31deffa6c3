//! The tensors that each kind of target takes and gives. The names are those of Triton's vLLM backend, where it has one.

use fatwood_engine::Task;
use tonic::Status;

use super::tensor::Datatype;
use crate::calls::{Target, TargetKind};
use crate::manifest::Format;

/// A dimension of any size.
const ANY: i64 = -1;

#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub kind: TargetKind,
    /// `None` for a pipeline without a model.
    pub task: Option<Task>,
    takes_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputName {
    Text,
    Value,
    Key,
    Stream,
    Sampling,
    ExcludeInput,
    /// These three ask for outputs that come anyway.
    ReturnFinishReason,
    ReturnInputTokens,
    ReturnOutputTokens,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputName {
    Text,
    FinishReason,
    Label,
    Scores,
    Labels,
    Embedding,
    Truncated,
    InputTokens,
    OutputTokens,
    Id,
    Result,
}

impl Signature {
    pub fn of(target: &Target) -> Result<Signature, Status> {
        if target.model.is_some() && target.task.is_none() {
            return Err(Status::unavailable(format!("no node has the model of {:?} loaded yet", target.name)));
        }
        // A prompt over JSON reads fields of its own.
        let has_place_for_text = target.format == Format::Text || target.format == Format::Json && !target.has_prompt;
        let takes_text = target.task.is_some() && has_place_for_text;
        Ok(Signature { kind: target.kind, task: target.task, takes_text })
    }

    pub fn main_input(self) -> InputName {
        if self.takes_text { InputName::Text } else { InputName::Value }
    }

    pub fn inputs(self) -> impl Iterator<Item = InputName> + Clone {
        use InputName::*;
        let generating: &[InputName] = match self.task {
            Some(Task::Generate) => {
                &[Stream, Sampling, ExcludeInput, ReturnFinishReason, ReturnInputTokens, ReturnOutputTokens]
            }
            _ => &[],
        };
        let own = [self.takes_text.then_some(Text), Some(Value), (self.kind == TargetKind::Pipeline).then_some(Key)];
        own.into_iter().flatten().chain(generating.iter().copied())
    }

    pub fn outputs(self) -> impl Iterator<Item = OutputName> + Clone {
        use OutputName::*;
        let own: &[OutputName] = match self.task {
            Some(Task::Generate) => &[Text, FinishReason, InputTokens, OutputTokens],
            Some(Task::Classify) => &[Label, Scores, Labels, Truncated, InputTokens],
            Some(Task::Embed) => &[Embedding, Truncated, InputTokens],
            None => &[],
        };
        own.iter().copied().chain([Result, Id])
    }

    /// For a request that names none. A model's whole result would only repeat the others, at greater length.
    pub fn usual_outputs(self) -> impl Iterator<Item = OutputName> {
        self.outputs().filter(move |&name| name != OutputName::Result || self.task.is_none())
    }
}

impl InputName {
    pub fn as_str(self) -> &'static str {
        match self {
            InputName::Text => "text_input",
            InputName::Value => "value",
            InputName::Key => "key",
            InputName::Stream => "stream",
            InputName::Sampling => "sampling_parameters",
            InputName::ExcludeInput => "exclude_input_in_output",
            InputName::ReturnFinishReason => "return_finish_reason",
            InputName::ReturnInputTokens => "return_num_input_tokens",
            InputName::ReturnOutputTokens => "return_num_output_tokens",
        }
    }

    pub fn datatype(self) -> Datatype {
        match self {
            InputName::Text | InputName::Value | InputName::Key | InputName::Sampling => Datatype::Bytes,
            _ => Datatype::Bool,
        }
    }

    /// Any other has one element, which holds for the whole batch.
    pub fn is_batch(self) -> bool {
        matches!(self, InputName::Text | InputName::Value)
    }

    pub fn shape(self) -> Vec<i64> {
        vec![if self.is_batch() { ANY } else { 1 }]
    }
}

impl OutputName {
    pub fn as_str(self) -> &'static str {
        match self {
            OutputName::Text => "text_output",
            OutputName::FinishReason => "finish_reason",
            OutputName::Label => "label",
            OutputName::Scores => "scores",
            OutputName::Labels => "labels",
            OutputName::Embedding => "embedding",
            OutputName::Truncated => "truncated",
            OutputName::InputTokens => "num_input_tokens",
            OutputName::OutputTokens => "num_output_tokens",
            OutputName::Id => "id",
            OutputName::Result => "result",
        }
    }

    pub fn datatype(self) -> Datatype {
        match self {
            OutputName::Scores | OutputName::Embedding => Datatype::Fp32,
            OutputName::InputTokens | OutputName::OutputTokens => Datatype::Uint32,
            OutputName::Truncated => Datatype::Bool,
            _ => Datatype::Bytes,
        }
    }

    /// The width is the number of labels, or the size of an embedding.
    pub fn shape(self, width: Option<usize>) -> Vec<i64> {
        let width = width.map_or(ANY, |width| width as i64);
        match self {
            OutputName::Scores | OutputName::Embedding => vec![ANY, width],
            OutputName::Labels => vec![width],
            _ => vec![ANY],
        }
    }
}
