//! One result of a replay or a shadow: two answers to one request, compared.

use std::collections::HashMap;

use fatwood_engine::Task;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Example, likeness};
use crate::pipeline::{Answered, Verdict, last_turn};
use crate::record::RequestBody;

/// Embeddings that are this near differ only by rounding, as between two precisions.
const SAME_EMBEDDING: f64 = 0.999;
const EXCERPT_CHARS_MAX: usize = 500;

/// By the id of the result that each corrects.
pub type Corrections = HashMap<String, String>;

pub struct Pair {
    pub task: Task,
    /// Here and below, the original is first.
    pub answers: [Answered; 2],
    pub similarity: Option<f64>,
    /// Whether each matches the correction, and how alike they are.
    pub correction: Option<[(bool, f64); 2]>,
    pub verdict: Option<Verdict>,
    /// `None` if they agree.
    pub difference: Option<Example>,
}

#[derive(Deserialize)]
struct Beside<'a> {
    original: Answered,
    verdict: Option<Verdict>,
    #[serde(borrow)]
    request: Option<&'a RawValue>,
}

impl Pair {
    pub fn read(value: &[u8], corrections: &Corrections) -> Option<Pair> {
        let replayed: Answered = serde_json::from_slice(value).ok()?;
        let Beside { original, verdict, request } = serde_json::from_slice(value).ok()?;
        let (task, agrees, similarity) = if let Some(text) = generated(&replayed) {
            let theirs = generated(&original);
            let similarity = theirs.as_ref().map(|theirs| likeness::of_texts(theirs, &text));
            (Task::Generate, theirs == Some(text), similarity)
        } else if let Some(scores) = &replayed.scores {
            let similarity = original.scores.as_ref().map(|theirs| likeness::of_scores(theirs, scores));
            (Task::Classify, original.label == replayed.label, similarity)
        } else {
            let embeddings = original.embedding.as_ref().zip(replayed.embedding.as_ref());
            let similarity = embeddings.and_then(|(theirs, ours)| likeness::of_embeddings(theirs, ours));
            (Task::Embed, similarity >= Some(SAME_EMBEDDING), similarity)
        };
        let corrected = corrections.get(&original.id).filter(|_| task != Task::Embed);
        let question = || Some(excerpt(last_turn(&RequestBody::parse(request?, task).ok()?.input)));
        let difference = (!agrees).then(|| Example {
            id: original.id.clone(),
            similarity,
            question: question(),
            original: wording(&original).as_deref().map(excerpt),
            replayed: wording(&replayed).as_deref().map(excerpt),
            correction: corrected.map(|correction| excerpt(correction)),
            verdict,
        });
        let answers = [original, replayed];
        let correction = corrected.map(|correction| answers.each_ref().map(|answer| against(correction, answer)));
        Some(Pair { task, answers, similarity, correction, verdict, difference })
    }
}

/// For a classifier, the likeness is its score for the right label.
fn against(correction: &str, answer: &Answered) -> (bool, f64) {
    let said = wording(answer).unwrap_or_default();
    let similarity = match &answer.scores {
        Some(scores) => {
            scores.iter().find(|(label, _)| likeness::matches(label, correction)).map_or(0.0, |it| f64::from(*it.1))
        }
        None => likeness::of_texts(&said, correction),
    };
    (likeness::matches(&said, correction), similarity)
}

fn wording(answer: &Answered) -> Option<String> {
    generated(answer).or_else(|| answer.label.clone())
}

/// The text, and a line for each tool call. Their ids have no bearing.
fn generated(answer: &Answered) -> Option<String> {
    let text = Some(answer.text.clone()?).filter(|text| !text.is_empty());
    let calls = answer.tool_calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
    Some(Vec::from_iter(text.into_iter().chain(calls)).join("\n"))
}

fn excerpt(text: &str) -> String {
    text.char_indices().nth(EXCERPT_CHARS_MAX).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
