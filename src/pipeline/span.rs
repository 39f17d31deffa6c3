//! What a traced record's span says, in OpenTelemetry's terms. It holds nothing of the record's key, value or answer.

use std::time::Instant;

use fatwood_engine::{Input, Output};
use fatwood_storage::batch::Record;
use opentelemetry::{Array, KeyValue, Value};

use super::failure::FailureKind;
use super::outcome::OutcomeId;
use super::question::Question;
use super::stage::Stage;
use super::timeline::Timeline;
use crate::coordinator::PIPELINE_GROUP_PREFIX;
use crate::manifest::Name;
use crate::models::Answer;
use crate::record::Choice;
use crate::telemetry::traces::{Span, Trace};

pub struct RecordSpan {
    pub trace: Trace,
    /// The live one, until the record has been given to any.
    pub model: Option<Name>,
    attributes: Vec<KeyValue>,
}

impl RecordSpan {
    pub fn new(trace: Trace, stage: &Stage, id: OutcomeId, record: &Record) -> RecordSpan {
        let pipeline = &stage.pipeline;
        let mut attributes = vec![
            KeyValue::new("messaging.system", "kafka"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.destination.name", stage.input.name.to_string()),
            KeyValue::new("messaging.destination.partition.id", id.partition.to_string()),
            KeyValue::new("messaging.kafka.offset", id.offset.0),
            KeyValue::new("messaging.consumer.group.name", format!("{PIPELINE_GROUP_PREFIX}{}", pipeline.name)),
            KeyValue::new("messaging.message.body.size", record.value.as_ref().map_or(0, |value| value.len() as i64)),
            KeyValue::new("fatwood.pipeline", pipeline.name.to_string()),
        ];
        let model = stage.cast().live().map(|live| live.name().clone());
        if model.is_some() {
            attributes.extend([
                KeyValue::new("gen_ai.provider.name", "fatwood"),
                KeyValue::new("gen_ai.response.id", id.to_string()),
            ]);
        }
        RecordSpan { trace, model, attributes }
    }

    pub fn note_answer(&mut self, question: &Question, answer: &Answer) {
        let Answer { response, completion_tokens, .. } = answer;
        let mut note = |key: &'static str, value: Value| self.attributes.push(KeyValue::new(key, value));
        let operation = match (&response.output, &question.request.input) {
            (Output::Text { .. }, Input::Chat(_)) => "chat",
            (Output::Text { .. }, _) => "text_completion",
            (Output::Scores(_), _) => "classification",
            (Output::Embedding(_), _) => "embeddings",
        };
        note("fatwood.model.version", question.model.version.clone().into());
        note("gen_ai.operation.name", operation.into());
        note("gen_ai.usage.input_tokens", Value::I64(response.prompt_tokens as i64));
        if let Some(sampling) = question.prepared.sampling() {
            note("gen_ai.request.max_tokens", Value::I64(sampling.max_tokens.into()));
            note("gen_ai.request.temperature", sampling.temperature.into());
            note("gen_ai.request.top_p", sampling.top_p.into());
        }
        if let Output::Text { .. } = &response.output {
            let reasons = answer.outputs().filter_map(Choice::of).map(|choice| choice.finish_reason.as_str().into());
            note("gen_ai.usage.output_tokens", Value::I64(*completion_tokens as i64));
            note("gen_ai.response.finish_reasons", Value::Array(Array::String(reasons.collect())));
        }
    }

    /// A failure gives only its kind, because its message may quote the record.
    pub fn finish(mut self, stage: &Stage, timeline: &Timeline, failure: Option<FailureKind>, committed: Instant) {
        let error = failure.map(FailureKind::as_str);
        self.attributes.extend(error.map(|kind| KeyValue::new("error.type", kind)));
        self.attributes.extend(self.model.map(|model| KeyValue::new("gen_ai.request.model", model.to_string())));
        let (name, time) = (format!("process {}", stage.input.name), timeline.arrived..committed);
        let steps = timeline.steps(committed).map(|(step, time)| (step.as_str(), time));
        self.trace.finish(Span { name, time, attributes: self.attributes, error }, steps);
    }
}
