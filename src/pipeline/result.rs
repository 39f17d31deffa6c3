//! The JSON of a model's result.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fatwood_engine::{Output, Sampling};
use fatwood_storage::Offset;
use serde::{Serialize, Serializer};

use super::cache::Hit;
use super::failure::Failure;
use super::outcome::{OutcomeId, bytes_max, check_size};
use super::question::Question;
use super::replay::{Answered, Verdict};
use super::stage::Stage;
use super::timeline::Timeline;
use crate::context::memory::Note;
use crate::manifest::{Included, Name};
use crate::models::{self, Subject};
use crate::record::{Background, Decoded, Generated, Names};

/// What came of a question.
pub struct Reply<'a> {
    pub answer: &'a models::Answer,
    /// Its text, parsed, if it has a schema.
    pub json: Option<&'a serde_json::Value>,
    /// That of its chunks, if the pipeline has a `token_output`.
    pub attempt: Option<u64>,
    /// Present if the answer is from the cache.
    pub hit: Option<&'a Hit>,
    pub verdict: Option<Verdict>,
}

/// Fails if none of the pipeline's outputs has room for it.
pub fn write(
    stage: &Stage,
    id: OutcomeId,
    question: &Question,
    reply: Reply,
    timeline: &Timeline,
) -> Result<Bytes, Failure> {
    let roomiest = stage.outputs().max_by_key(|output| bytes_max(output)).expect("a pipeline has an output");
    let mut value = Capped { kept: Vec::new(), limit: bytes_max(roomiest), excess: 0 };
    serde_json::to_writer(&mut value, &ResultValue::new(stage, id, question, reply, timeline))
        .expect("a result has only string keys");
    check_size(stage, roomiest, value.kept.len() + value.excess).map(|()| value.kept.into())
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

#[derive(Serialize)]
struct ResultValue<'a> {
    id: String,
    pipeline: &'a Name,
    source: Source<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<&'a Decoded>,
    model: &'a Name,
    version: &'a str,
    #[serde(flatten)]
    answer: Answer<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<&'a serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    similarity: Option<f32>,
    usage: Usage,
    timing_ms: Timing,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a Background>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Asked<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<&'a Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    original: Option<&'a Answered>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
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
    Text(Option<Generated>),
    Scores { label: Option<&'a str>, scores: Scores<'a> },
    Embedding { embedding: &'a [f32] },
}

/// An object in the model's order.
pub struct Scores<'a>(pub &'a [(String, f32)]);

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
}

#[derive(Serialize)]
struct Timing {
    /// How long each stage took. The first ends when the record's turn comes.
    backlog: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    enrich: Option<u128>,
    prompt: u128,
    guards: u128,
    prefill: u128,
    decode: u128,
    /// These count from that turn.
    queued: u128,
    first_token: u128,
    total: u128,
}

/// A request body that asks the same again.
#[derive(Serialize)]
struct Asked<'a> {
    #[serde(flatten)]
    input: Subject<'a>,
    #[serde(flatten)]
    sampling: Option<&'a Sampling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dimensions: Option<u32>,
}

impl<'a> ResultValue<'a> {
    fn new(
        stage: &'a Stage,
        id: OutcomeId,
        question: &'a Question,
        Reply { answer: given, json, attempt, hit, verdict }: Reply<'a>,
        timeline: &Timeline,
    ) -> ResultValue<'a> {
        let (spec, models::Answer { response, completion_tokens, .. }) = (&stage.pipeline.spec, given);
        let answer = match &response.output {
            Output::Text { .. } => Answer::Text(Generated::of(given.outputs())),
            Output::Scores(scores) => {
                let label = scores.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(label, _)| label.as_str());
                Answer::Scores { label, scores: Scores(scores) }
            }
            Output::Embedding(embedding) => Answer::Embedding { embedding },
        };
        let asked = Asked {
            input: Subject::of(&question.request.input),
            sampling: question.prepared.sampling(),
            dimensions: question.request.sampling.dimensions,
        };
        let has_input = spec.include.contains(&Included::Input);
        ResultValue {
            id: id.to_string(),
            pipeline: &stage.pipeline.name,
            source: Source { topic: &spec.input, partition: id.partition, offset: id.offset },
            window: spec.window.and(question.reading.background.get(Names::WINDOW)),
            model: &question.model_name,
            version: &question.model.version,
            answer,
            json,
            attempt,
            truncated: question.prepared.truncated(),
            cached: hit.is_some(),
            similarity: hit.and_then(|hit| hit.similarity).map(|it| it as f32),
            usage: Usage { prompt_tokens: response.prompt_tokens, completion_tokens: *completion_tokens },
            timing_ms: Timing::until_now(timeline),
            input: has_input.then_some(&question.reading.decoded),
            context: Some(&question.reading.background).filter(|it| has_input && !it.is_empty()),
            request: spec.include.contains(&Included::Request).then_some(asked),
            memory: question.memory.as_ref(),
            original: question.reading.retained.as_ref().map(|retained| &retained.original),
            verdict,
        }
    }
}

impl Timing {
    fn until_now(&Timeline { arrived, read, enriched, prepared, guarding, run, .. }: &Timeline) -> Timing {
        let now = Instant::now();
        let (started, first_token) = run.map_or((now, now), |run| (run.started, run.first_token));
        Timing {
            backlog: (read - arrived).as_millis(),
            enrich: enriched.map(|enriched| (enriched - read).as_millis()),
            prompt: (prepared - enriched.unwrap_or(read)).as_millis(),
            guards: guarding.as_millis(),
            prefill: (first_token - started).as_millis(),
            decode: run
                .filter(|run| run.generates)
                .map_or(Duration::ZERO, |run| run.finished - first_token)
                .as_millis(),
            queued: (started - read).as_millis(),
            first_token: (first_token - read).as_millis(),
            total: (now - read).as_millis(),
        }
    }
}

impl Serialize for Scores<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(label, score)| (label, score)))
    }
}
