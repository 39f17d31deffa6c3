//! A result, read back from its topic.

use std::collections::BTreeMap;

use fatwood_engine::ToolCall;
use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cluster::catalog::{Occasion, PipelineId, Rerun};
use crate::context::memory::Note;
use crate::manifest::{Format, Name};
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::{ID_HEADER, parse_id, variant_of};
use crate::record::{Background, Decoded};

/// What a result says of its answer, under the same names.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answered {
    pub id: String,
    pub model: Name,
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<BTreeMap<String, f32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedding: Option<Vec<f32>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    pub usage: Usage,
    pub timing_ms: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

pub struct Retained {
    pub original: Answered,
    /// A request body.
    pub request: Box<RawValue>,
    pub has_input: bool,
    pub memory: Option<Note>,
    /// Its `context`, which it has only beside its input.
    pub background: Background,
}

#[derive(Deserialize)]
struct Asked<'a> {
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    context: Option<&'a RawValue>,
    request: Option<Box<RawValue>>,
    memory: Option<Note>,
}

#[derive(Deserialize)]
struct Signed {
    model: Name,
}

impl Answered {
    /// Whether one of these pipelines wrote the record. Ids before the last are from further upstream.
    pub fn is_by(record: &Record, pipelines: &[PipelineId]) -> bool {
        let id = record.headers.iter().rfind(|header| header.key == ID_HEADER).and_then(|it| it.value.as_deref());
        let author = id.and_then(|id| parse_id(str::from_utf8(id).ok()?)).map(|id| id.pipeline);
        author.is_some_and(|author| pipelines.contains(&author))
    }
}

impl Retained {
    /// Also gives the result's `input`, as its pipeline had read it in this `format`.
    pub fn read(value: &[u8], format: Format) -> Result<(Retained, Decoded), Failure> {
        let foreign = |error| Failure::new(FailureKind::Decode, format!("this is not a model's result: {error}"));
        let original = serde_json::from_slice(value).map_err(foreign)?;
        let Asked { input, context, request, memory } = serde_json::from_slice(value).map_err(foreign)?;
        let json = input.map_or("null", RawValue::get);
        let decoded = match serde_json::from_str(json).ok().filter(|_| format == Format::Text) {
            Some(text) => Decoded::Text(text),
            None => Decoded::new(Format::Json, json.as_bytes())?,
        };
        let request = request.ok_or_else(|| Retained::lacks("request"))?;
        let background = context.map(Background::read).transpose()?.unwrap_or_default();
        Ok((Retained { original, request, has_input: input.is_some(), memory, background }, decoded))
    }

    pub fn lacks(part: &str) -> Failure {
        Failure::new(FailureKind::Request, format!("the result has no {part}: its pipeline's include left that out"))
    }
}

/// Whether the record is one to ask again.
pub fn takes(rerun: &Rerun, record: &Record) -> bool {
    if !Answered::is_by(record, &[rerun.results_of]) {
        return false;
    }
    let passed_over = if let Occasion::Shadow { passes_over } = &rerun.occasion { passes_over.as_ref() } else { None };
    // One that is marked is from a version that all tenants share, whoever else has that model.
    let is_unmarked = variant_of(record).is_none();
    let mut shunned = rerun.private.iter().filter(|_| is_unmarked).chain(passed_over).peekable();
    let signed = shunned.peek().and_then(|_| serde_json::from_slice::<Signed>(record.value.as_deref()?).ok());
    signed.is_none_or(|signed| shunned.all(|model| *model != signed.model))
}
