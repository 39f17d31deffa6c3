//! What templates see of a window.

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use serde::Serialize;
use serde_json::value::to_raw_value;

use super::Window;
use crate::pipeline::failure::Failure;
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

impl Member {
    fn of(recipe: &Recipe, record: &Record) -> Result<Member, Failure> {
        let reading = recipe.read(record)?;
        let (key, headers) = (reading.scope().get("key"), reading.scope().get("headers"));
        Ok(Member { value: reading.decoded, key, headers, timestamp: record.timestamp })
    }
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
    let records = members.iter().map(|(_, record)| Member::of(recipe, record)).collect::<Result<Vec<_>, _>>()?;
    let offsets = members.iter().map(|&(offset, _)| offset).collect();

    let mut background = Background::default();
    background.add_serialized(Names::RECORDS, &records)?;
    background.add_serialized(Names::WINDOW, &Bounds { start: window.start_ms, end: window.end_ms, offsets })?;
    Ok(background)
}

/// How many JSON values the record adds to `records`. There it lies two levels deeper than alone, and one that is too deep
/// for that fails here, without its neighbours.
pub fn count_values(recipe: &Recipe, record: &Record) -> Result<usize, Failure> {
    let json = to_raw_value(&[Member::of(recipe, record)?]).map_err(DecodeError::from)?;
    let may_be_deep = json.get().bytes().filter(|byte| matches!(byte, b'[' | b'{')).count() >= BRACKETS_SAFE;
    let alone = Decoded::Json(json);
    if may_be_deep {
        alone.to_template_value()?;
    }
    Ok(alone.values())
}
