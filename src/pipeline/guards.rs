//! Runs a pipeline's classifiers over a record's input or output.

use std::ops::Range;
use std::sync::Arc;

use fatwood_engine::{Input, Output, Request, RequestError};
use futures::future::try_join_all;

use super::failure::{Failure, FailureKind, Setback};
use super::stage::Stage;
use super::{retry, workshop};
use crate::manifest::{Guard, Side};
use crate::models::{Prepared, Served};

/// A text that a classifier cannot read at once is cut in pieces that share this much, so no phrase hides in a cut.
const OVERLAP_BYTES: usize = 128;
/// Its halves might be no shorter than it is.
const PIECE_BYTES_MIN: usize = 24;

/// Fails with a rejection if any guard of that side objects to any part of the text.
pub async fn check(stage: &Stage, side: Side, text: impl FnOnce() -> String, priority: i32) -> Result<(), Setback> {
    let guards = Vec::from_iter(stage.pipeline.spec.guards.iter().filter(|guard| guard.check.contains(&side)));
    // A replay's guard is its judge, which rejects nothing.
    if guards.is_empty() || stage.pipeline.rerun().is_some() {
        return Ok(());
    }
    let text = Arc::<str>::from(text());
    try_join_all(guards.into_iter().map(|guard| check_all(stage, guard, side, &text, priority))).await.map(drop)
}

async fn check_all(stage: &Stage, guard: &Guard, side: Side, text: &Arc<str>, priority: i32) -> Result<(), Setback> {
    let Guard { model: name, label, above, .. } = guard;
    let model = stage.model(name).model;
    let mut pieces = Vec::from_iter((!text.trim().is_empty()).then_some(0..text.len()));
    while let Some(piece) = pieces.pop() {
        let (own_model, own_text, own_piece) = (model.clone(), text.clone(), piece.clone());
        let Some(prepared) = workshop::attempt(move || prepare(&own_model, &own_text[own_piece])).await? else {
            pieces.extend(halves(text, piece));
            continue;
        };
        let scores = match retry::ask(stage, &model, &prepared, priority, || None).await?.response.output {
            Output::Scores(scores) => scores,
            _ => Vec::new(),
        };
        let missing = || Failure::new(FailureKind::Model, format!("the guard {name:?} has no label {label:?}"));
        let &(_, score) = scores.iter().find(|(scored, _)| scored == label).ok_or_else(missing)?;
        if score.is_nan() || f64::from(score) > *above {
            let reason = format!("the guard {name:?} gave the {} {label:?} at {score:.3}, above {above}", side.name());
            return Err(Failure::new(FailureKind::Rejected, reason).into());
        }
    }
    Ok(())
}

/// `None` if the text is too long for the model, and long enough to be cut.
fn prepare(model: &Served, text: &str) -> Result<Option<Prepared>, Failure> {
    let request = Request { input: Input::Text(text.to_owned()), sampling: Default::default(), truncate: false };
    match model.prepare(&request) {
        Err(RequestError::TooLong { .. }) if text.len() >= PIECE_BYTES_MIN => Ok(None),
        prepared => Ok(Some(prepared?)),
    }
}

/// The second half first, since they are taken from the end.
fn halves(text: &str, Range { start, end }: Range<usize>) -> [Range<usize>; 2] {
    let (middle, reach) = (start.midpoint(end), (OVERLAP_BYTES / 2).min((end - start) / 8));
    [text.floor_char_boundary(middle - reach)..end, start..text.ceil_char_boundary(middle + reach)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_are_shorter_overlap_and_keep_characters_whole() {
        for text in ["a", "한", "👩a"].into_iter().flat_map(|unit| (1..700).map(move |count| unit.repeat(count))) {
            if text.len() >= PIECE_BYTES_MIN {
                let [second, first] = halves(&text, 0..text.len());
                assert_eq!((first.start, second.end), (0, text.len()));
                assert!(first.end - second.start >= OVERLAP_BYTES.min(text.len() / 8 * 2));
                assert!(text[first].len() < text.len() && text[second].len() < text.len());
            }
        }
    }
}
