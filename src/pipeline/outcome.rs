//! The record that settles an input: a result, or a dead letter.

use std::time::Instant;
use std::{fmt, io};

use bytes::Bytes;
use fatwood_engine::{FinishReason, Input, Message, Output, Response, Sampling};
use fatwood_storage::Offset;
use fatwood_storage::batch::{self, Header, Record};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::failure::{Failure, FailureKind};
use super::stage::Stage;
use super::timeline::Timeline;
use super::window::Sink;
use crate::cluster::catalog::PipelineId;
use crate::manifest::{Included, Name};
use crate::partition::Incarnation;
use crate::record::Decoded;
use crate::telemetry::traces::TRACEPARENT;

pub const ID_HEADER: &str = "fatwood.id";
pub const ERROR_KIND_HEADER: &str = "fatwood.error.kind";

/// Names one input record within one pipeline, and so is the same on every attempt.
#[derive(Clone, Copy)]
pub struct OutcomeId {
    pub pipeline: PipelineId,
    pub partition: u32,
    pub offset: Offset,
    /// After a recovery, an offset may have been another record's before.
    pub incarnation: Option<Incarnation>,
}

impl OutcomeId {
    /// The seed of a request that names none. It is small enough for every JSON reader to keep it exact.
    pub fn seed(self) -> u64 {
        let digest = Sha256::digest(self.to_string());
        u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]).into()
    }
}

impl fmt::Display for OutcomeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.pipeline, self.partition, self.offset)?;
        self.incarnation.map_or(Ok(()), |incarnation| write!(f, "-{incarnation}"))
    }
}

/// What the model was asked, kept for the result.
pub struct Question {
    pub decoded: Decoded,
    pub input: Input,
    pub sampling: Option<Sampling>,
    pub truncated: bool,
}

pub struct Outcome {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    /// `None` for a result.
    pub failure: Option<FailureKind>,
}

impl Outcome {
    /// The result for `record`, or a dead letter if the output topic has no room for it. A `traceparent` takes the
    /// place of the record's own, in a result only.
    pub fn answer(
        stage: &Stage,
        id: OutcomeId,
        record: Record,
        question: &Question,
        response: &Response,
        timeline: &Timeline,
        traceparent: Option<String>,
    ) -> Outcome {
        let output = stage.sink(Sink::Output);
        // A larger record would leave no room for its headers, were it to become another pipeline's dead letter.
        let limit = output.settings.max_batch_bytes.min(batch::MAX_RECORD_BYTES);
        let mut value = Capped { kept: Vec::new(), limit, excess: 0 };
        serde_json::to_writer(&mut value, &ResultValue::new(stage, id, question, response, timeline))
            .expect("a result has only string keys");
        let is_replaced =
            |header: &Header| header.key == ID_HEADER || traceparent.is_some() && header.key == TRACEPARENT;
        let kept = record.headers.iter().filter(|header| !is_replaced(header)).cloned();
        let traceparent = traceparent.as_ref().map(|value| header(TRACEPARENT, value));
        let result = Outcome {
            key: record.key.clone(),
            value: Some(value.kept.into()),
            headers: kept.chain(traceparent).chain([header(ID_HEADER, id)]).collect(),
            failure: None,
        };
        let bytes = batch::HEADER_BYTES + result.bytes() + value.excess;
        if bytes <= limit {
            return result;
        }
        let problem = format!(
            "the result has {bytes} bytes, and topic {:?} takes {limit}; raise its max_batch_bytes, or set include = []",
            output.name
        );
        Outcome::dead_letter(stage, id, record, Failure::new(FailureKind::TooLarge, problem))
    }

    /// Deletes the key's result from a compacted output.
    pub fn tombstone(stage: &Stage, id: OutcomeId, record: Record) -> Outcome {
        let kept = record.headers.iter().filter(|header| header.key != ID_HEADER).cloned();
        let headers = kept.chain([header(ID_HEADER, id)]).collect();
        let tombstone = Outcome { key: record.key.clone(), value: None, headers, failure: None };
        let (bytes, output) = (batch::HEADER_BYTES + tombstone.bytes(), stage.sink(Sink::Output));
        let limit = output.settings.max_batch_bytes.min(batch::MAX_RECORD_BYTES);
        if bytes <= limit {
            return tombstone;
        }
        let problem = format!("the tombstone has {bytes} bytes, and topic {:?} takes {limit}", output.name);
        Outcome::dead_letter(stage, id, record, Failure::new(FailureKind::TooLarge, problem))
    }

    pub fn dead_letter(stage: &Stage, id: OutcomeId, record: Record, failure: Failure) -> Outcome {
        let Record { key, value, mut headers, .. } = record;
        headers.extend([
            header(ID_HEADER, id),
            header(ERROR_KIND_HEADER, failure.kind.as_str()),
            header("fatwood.error.message", failure.message),
            header("__connect.errors.topic", &stage.input.name),
            header("__connect.errors.partition", id.partition),
            header("__connect.errors.offset", id.offset),
        ]);
        Outcome { key, value, headers, failure: Some(failure.kind) }
    }

    pub fn sink(&self) -> Sink {
        if self.failure.is_some() { Sink::DeadLetters } else { Sink::Output }
    }

    /// The most that this adds to a batch.
    pub fn bytes(&self) -> usize {
        batch::record_bytes_max(self.key.as_deref(), self.value.as_deref(), &self.headers)
    }
}

/// Keeps what is written up to a limit, and counts the rest. Escaping can make a text six times as long.
struct Capped {
    kept: Vec<u8>,
    limit: usize,
    excess: usize,
}

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (kept, excess) = bytes.split_at(bytes.len().min(self.limit - self.kept.len()));
        self.kept.extend_from_slice(kept);
        self.excess += excess.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn header(key: &'static str, value: impl ToString) -> Header {
    Header { key: key.into(), value: Some(value.to_string().into()) }
}

#[derive(Serialize)]
struct ResultValue<'a> {
    id: String,
    pipeline: &'a Name,
    source: Source<'a>,
    model: &'a Name,
    version: &'a str,
    #[serde(flatten)]
    answer: Answer<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    usage: Usage,
    timing_ms: Timing,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Asked<'a>>,
}

#[derive(Serialize)]
struct Source<'a> {
    topic: &'a Name,
    partition: u32,
    offset: Offset,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer<'a> {
    Text { text: &'a str, finish_reason: FinishReason },
    Scores { label: Option<&'a str>, scores: Scores<'a> },
    Embedding { embedding: &'a [f32] },
}

struct Scores<'a>(&'a [(String, f32)]);

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
}

/// Counted from when the runner read the record.
#[derive(Serialize)]
struct Timing {
    queued: u128,
    first_token: u128,
    total: u128,
}

/// A request body that asks the same again.
#[derive(Serialize)]
struct Asked<'a> {
    #[serde(flatten)]
    input: AskedInput<'a>,
    #[serde(flatten)]
    sampling: Option<&'a Sampling>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum AskedInput<'a> {
    Messages(&'a [Message]),
    Prompt(&'a str),
    Input(&'a str),
}

impl<'a> ResultValue<'a> {
    fn new(
        stage: &'a Stage,
        id: OutcomeId,
        question: &'a Question,
        response: &'a Response,
        timeline: &Timeline,
    ) -> ResultValue<'a> {
        let spec = &stage.pipeline.spec;
        let (answer, completion_tokens) = match &response.output {
            Output::Text { text, tokens, finish_reason } => {
                (Answer::Text { text, finish_reason: *finish_reason }, tokens.len())
            }
            Output::Scores(scores) => {
                let label = scores.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(label, _)| label.as_str());
                (Answer::Scores { label, scores: Scores(scores) }, 0)
            }
            Output::Embedding(embedding) => (Answer::Embedding { embedding }, 0),
        };
        let input = match &question.input {
            Input::Chat(messages) => AskedInput::Messages(messages),
            Input::Completion(prompt) => AskedInput::Prompt(prompt),
            Input::Text(text) => AskedInput::Input(text),
        };
        let asked = Asked { input, sampling: question.sampling.as_ref() };
        let until = |moment: Instant| moment.duration_since(timeline.read).as_millis();
        ResultValue {
            id: id.to_string(),
            pipeline: &stage.pipeline.name,
            source: Source { topic: &spec.input, partition: id.partition, offset: id.offset },
            model: &spec.model,
            version: &stage.model.version,
            answer,
            truncated: question.truncated,
            usage: Usage { prompt_tokens: response.prompt_tokens, completion_tokens },
            timing_ms: Timing {
                queued: until(response.started),
                first_token: until(response.first_token),
                total: until(timeline.concluded),
            },
            input: spec.include.contains(&Included::Input).then_some(&question.decoded),
            request: spec.include.contains(&Included::Request).then_some(asked),
        }
    }
}

impl Serialize for Scores<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(label, score)| (label, score)))
    }
}
