//! The lines that one result adds to an export, in the layouts that TRL's trainers read. It does no I/O.

use fatwood_engine::{Input, Message, Role};
use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};

use super::{Format, Prompts, Selection};
use crate::learning::feedback::Lesson;
use crate::manifest::Name;
use crate::pipeline::result_id;
use crate::record::Judged;

pub struct Rows {
    pub lines: Vec<u8>,
    pub count: u64,
    pub prompts: Option<Prompts>,
}

/// Why a result has no rows.
pub enum Skip {
    Unselected,
    Unsuitable,
    Incomplete,
}

/// Feedback, as `jsonl` shows it.
#[derive(Serialize)]
pub struct Opinion {
    score: Option<f64>,
    correction: Option<String>,
    comment: Option<String>,
    time_ms: i64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row<'a> {
    Conversation { messages: Vec<Message> },
    Completion { prompt: Side<'a>, completion: Side<'a> },
    Preference { prompt: Side<'a>, chosen: Side<'a>, rejected: Side<'a> },
    Verdict { prompt: Side<'a>, completion: Side<'a>, label: bool },
}

/// A prompt, or an answer to it.
#[derive(Serialize)]
#[serde(untagged)]
enum Side<'a> {
    Chat(Vec<Message>),
    Raw(&'a str),
}

/// Of a result's value.
#[derive(Deserialize)]
struct Heading {
    id: String,
    pipeline: Name,
    model: Name,
    version: String,
}

/// The fields that `jsonl` adds to a result's.
#[derive(Serialize)]
struct Addendum {
    key: Option<String>,
    time_ms: i64,
    feedback: Option<Box<Opinion>>,
}

pub fn of_judged(judged: &Judged, selection: &Selection) -> Result<Rows, Skip> {
    if !selection.has_result(judged.time_ms, &judged.model, &judged.version) {
        return Err(Skip::Unselected);
    }
    let lesson = Lesson::of(judged).ok_or(Skip::Incomplete)?;
    let prompts = if matches!(lesson.input, Input::Chat(_)) { Prompts::Chat } else { Prompts::Raw };
    if selection.prompts.is_some_and(|wanted| wanted != prompts) {
        return Err(Skip::Unselected);
    }
    let (rows, mut lines) = (of_lesson(&lesson, selection), Vec::new());
    for row in &rows {
        serde_json::to_writer(&mut lines, row).expect("a row has only string keys");
        lines.push(b'\n');
    }
    if rows.is_empty() {
        Err(Skip::Unsuitable)
    } else {
        Ok(Rows { lines, count: rows.len() as u64, prompts: Some(prompts) })
    }
}

fn of_lesson<'a>(lesson: &'a Lesson, selection: &Selection) -> Vec<Row<'a>> {
    let said = |text: &str| vec![Message::new(Role::Assistant, text)];
    let prompt = || match &lesson.input {
        Input::Chat(messages) => Side::Chat(messages.clone()),
        Input::Completion(text) | Input::Text(text) => Side::Raw(text),
    };
    let answer = |text| if matches!(lesson.input, Input::Chat(_)) { Side::Chat(said(text)) } else { Side::Raw(text) };
    let is_exempt = selection.format == Format::Sft && lesson.correction.is_some();
    match selection.format {
        _ if !is_exempt && !selection.has_score(lesson.score) => Vec::new(),
        Format::Sft => Vec::from_iter(lesson.answer(selection.example_score()).map(|text| match prompt() {
            Side::Chat(messages) => Row::Conversation { messages: [messages, said(text)].concat() },
            prompt => Row::Completion { prompt, completion: answer(text) },
        })),
        Format::Dpo => Vec::from_iter(lesson.preference().map(|(chosen, rejected)| Row::Preference {
            prompt: prompt(),
            chosen: answer(chosen),
            rejected: answer(rejected),
        })),
        Format::Kto | Format::Jsonl => {
            let row = |(text, label)| Row::Verdict { prompt: prompt(), completion: answer(text), label };
            lesson.verdicts().into_iter().map(row).collect()
        }
    }
}

/// `None` unless it is a result of `pipeline`, with which others may share the topic.
pub fn of_result(
    record: &Record,
    pipeline: &Name,
    selection: &Selection,
    opinion: impl FnOnce(&str) -> Option<Box<Opinion>>,
) -> Option<Result<Rows, Skip>> {
    let (id, value) = (result_id(record)?, str::from_utf8(record.value.as_deref()?).ok()?);
    let heading = serde_json::from_str(value).ok().filter(|it: &Heading| it.id == id && it.pipeline == *pipeline)?;
    let feedback = opinion(id);
    if !selection.has_result(record.timestamp, &heading.model, &heading.version) {
        return Some(Err(Skip::Unselected));
    } else if !selection.has_score(feedback.as_ref().and_then(|feedback| feedback.score)) {
        return Some(Err(Skip::Unsuitable));
    }
    // Spliced as text, so that the result's numbers stay as they were written.
    let key = record.key.as_deref().map(|key| String::from_utf8_lossy(key).into_owned());
    let addendum = serde_json::to_string(&Addendum { key, time_ms: record.timestamp, feedback }).ok()?;
    let line = format!("{},{}\n", value.strip_suffix('}')?.replace(['\r', '\n'], ""), addendum.strip_prefix('{')?);
    Some(Ok(Rows { lines: line.into_bytes(), count: 1, prompts: None }))
}

impl Opinion {
    pub fn of(judged: Judged) -> Option<Box<Opinion>> {
        let (says_anything, Judged { score, correction, comment, feedback, .. }) = (judged.says_anything(), judged);
        says_anything.then(|| Box::new(Opinion { score, correction, comment, time_ms: feedback.time_ms }))
    }
}
