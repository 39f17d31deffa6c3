//! The record that settles an input: a result, or a dead letter.

use std::fmt;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{self, Header, Record};
use sha2::{Digest, Sha256};

use super::failure::{Failure, FailureKind};
use super::pending::Sink;
use super::stage::Stage;
use super::tap::CALLER_HEADER;
use crate::cluster::catalog::{PipelineId, Topic, VariantId};
use crate::partition::Incarnation;
use crate::record::schemas::Part;
use crate::telemetry::traces::TRACEPARENT;

pub const ID_HEADER: &str = "fatwood.id";
pub const VARIANT_HEADER: &str = "fatwood.variant";
pub const ERROR_KIND_HEADER: &str = "fatwood.error.kind";
pub const ERROR_MESSAGE_HEADER: &str = "fatwood.error.message";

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

/// A result's value, and where it goes.
pub struct Product {
    pub sink: Sink,
    pub value: Bytes,
}

pub struct Outcome {
    pub sink: Sink,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    /// `None` for a result.
    pub failure: Option<FailureKind>,
    pub input_timestamp: i64,
}

impl Outcome {
    /// A `traceparent` takes the place of the record's own.
    pub fn result(
        stage: &Stage,
        id: OutcomeId,
        record: Record,
        product: Product,
        variant: Option<VariantId>,
        traceparent: Option<String>,
    ) -> Outcome {
        Outcome::fitting(stage, id, record, product.sink, Some(product.value), variant, traceparent)
    }

    /// Deletes the key's result from a compacted output.
    pub fn tombstone(stage: &Stage, id: OutcomeId, record: Record) -> Outcome {
        Outcome::fitting(stage, id, record, Sink::OUTPUT, None, None, None)
    }

    /// A dead letter if the sink cannot take it.
    fn fitting(
        stage: &Stage,
        id: OutcomeId,
        record: Record,
        sink: Sink,
        value: Option<Bytes>,
        variant: Option<VariantId>,
        traceparent: Option<String>,
    ) -> Outcome {
        let is_replaced = |header: &Header| {
            header.key == ID_HEADER
                || header.key == VARIANT_HEADER
                || header.key == CALLER_HEADER
                || traceparent.is_some() && header.key == TRACEPARENT
                // It would have readers take another value for one of that schema.
                || header.key == Part::Value.header() && value != record.value
        };
        let kept = record.headers.iter().filter(|header| !is_replaced(header)).cloned();
        let traceparent = traceparent.as_ref().map(|value| header(TRACEPARENT, value));
        let headers = kept.chain(traceparent).chain(identity(id, variant)).collect();
        let (key, input_timestamp) = (record.key.clone(), record.timestamp);
        let mut outcome = Outcome { sink, key, value, headers, failure: None, input_timestamp };
        let addressed = stage.indexer.as_ref().map_or(Ok(()), |indexer| indexer.address(&mut outcome, id.partition));
        let (bytes, topic) = (batch::HEADER_BYTES + outcome.bytes(), stage.sink(sink));
        match addressed.and(check_key(topic, &record)).and_then(|()| check_size(stage, topic, bytes)) {
            Ok(()) => outcome,
            Err(failure) => Outcome::dead_letter(stage, id, record, failure, None),
        }
    }

    /// `blamed` is the version whose fault it is.
    pub fn dead_letter(
        stage: &Stage,
        id: OutcomeId,
        record: Record,
        failure: Failure,
        blamed: Option<VariantId>,
    ) -> Outcome {
        let Record { key, value, mut headers, timestamp: input_timestamp, .. } = record;
        headers.extend(identity(id, blamed));
        headers.extend([
            header(ERROR_KIND_HEADER, failure.kind.as_str()),
            header(ERROR_MESSAGE_HEADER, failure.message),
            header("__connect.errors.topic", &stage.input.name),
            header("__connect.errors.partition", id.partition),
            header("__connect.errors.offset", id.offset),
        ]);
        Outcome { sink: Sink::DEAD_LETTERS, key, value, headers, failure: Some(failure.kind), input_timestamp }
    }

    /// The most that this adds to a batch.
    pub fn bytes(&self) -> usize {
        batch::record_bytes_max(self.key.as_deref(), self.value.as_deref(), &self.headers)
    }
}

/// The version that gave a result, or is to blame for a dead letter.
pub fn variant_of(outcome: &Record) -> Option<VariantId> {
    let mark = own_headers(outcome).iter().find(|header| header.key == VARIANT_HEADER)?;
    str::from_utf8(mark.value.as_deref()?).ok()?.parse().ok().map(VariantId)
}

/// From its id on. Those before are its input's, which may have been another pipeline's outcome.
pub fn own_headers(outcome: &Record) -> &[Header] {
    outcome.headers.iter().rposition(|header| header.key == ID_HEADER).map_or(&[], |own| &outcome.headers[own..])
}

fn identity(id: OutcomeId, variant: Option<VariantId>) -> impl Iterator<Item = Header> {
    [header(ID_HEADER, id)].into_iter().chain(variant.map(|variant| header(VARIANT_HEADER, variant)))
}

pub fn check_key(output: &Topic, record: &Record) -> Result<(), Failure> {
    if record.key.is_none() && output.settings.cleanup.compacts() {
        return Err(Failure::new(FailureKind::Request, "the record has no key, and the output topic is compacted"));
    }
    Ok(())
}

/// A larger record would leave no room for its headers, were it to become another pipeline's dead letter.
pub fn bytes_max(output: &Topic) -> usize {
    output.settings.max_batch_bytes.min(batch::MAX_RECORD_BYTES)
}

pub fn check_size(stage: &Stage, output: &Topic, bytes: usize) -> Result<(), Failure> {
    let (name, limit) = (&output.name, bytes_max(output));
    if bytes > limit {
        let spec = &stage.pipeline.spec;
        let remedy = match (spec.first_model(), spec.memory) {
            // A topic of vectors already takes the most that any can.
            _ if stage.indexer.is_some() => "divide the document, or raise chunk_tokens",
            (None, _) => "raise its max_batch_bytes",
            (Some(_), Some(_)) => r#"raise its max_batch_bytes, or set include = ["request"]"#,
            (Some(_), None) => "raise its max_batch_bytes, or set include = []",
        };
        let problem = format!("the result has {bytes} bytes, and topic {name:?} takes {limit}; {remedy}");
        return Err(Failure::new(FailureKind::TooLarge, problem));
    }
    Ok(())
}

fn header(key: &'static str, value: impl ToString) -> Header {
    Header { key: key.into(), value: Some(value.to_string().into()) }
}
