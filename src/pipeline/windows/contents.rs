//! What templates see of a window.

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use serde::Serialize;

use super::Window;
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::recipe::Recipe;
use crate::record::{Background, DecodeError, Decoded, Names};

/// JSON with fewer brackets than this is nowhere near the limit on nesting.
const BRACKETS_SAFE: usize = 120;

#[derive(Serialize)]
struct Member {
    value: Decoded,
    key: minijinja::Value,
    headers: minijinja::Value,
    timestamp: i64,
}

#[derive(Serialize)]
struct Bounds {
    start: i64,
    end: i64,
    offsets: Vec<Offset>,
}

/// `members` are each with its offset in the pipeline's input. They are seen in the order of their timestamps.
pub fn background<'a>(
    recipe: &Recipe,
    window: &Window,
    members: impl Iterator<Item = (Offset, &'a Record)>,
) -> Result<Background, Failure> {
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|&(offset, record)| (record.timestamp, offset));
    let describe = |&(_, record): &(Offset, &Record)| {
        let reading = recipe.read(record)?;
        let (key, headers) = (reading.scope().get("key"), reading.scope().get("headers"));
        Ok(Member { value: reading.decoded, key, headers, timestamp: record.timestamp })
    };
    let records = members.iter().map(describe).collect::<Result<Vec<_>, Failure>>()?;
    let offsets = members.iter().map(|&(offset, _)| offset).collect();

    let mut background = Background::default();
    let too_large = |error| Failure::new(FailureKind::TooLarge, format!("its window's records together: {error}"));
    background.add_serialized(Names::RECORDS, &records).map_err(too_large)?;
    background.add_serialized(Names::WINDOW, &Bounds { start: window.start_ms, end: window.end_ms, offsets })?;
    Ok(background)
}

/// In `records` a value lies two levels deeper than alone. One that is too deep for that must not fail its neighbours.
pub fn check_depth(value: &Decoded) -> Result<(), DecodeError> {
    let Decoded::Json(json) = value else { return Ok(()) };
    if json.get().bytes().filter(|byte| matches!(byte, b'[' | b'{')).count() < BRACKETS_SAFE {
        return Ok(());
    }
    Background::default().add_serialized(Names::RECORDS, &[[value]])
}
