//! How full each window is. A record that does not fit is left out, so that it does not fail the others.

use std::collections::{BTreeMap, HashMap};

use super::terms::Group;
use crate::pipeline::failure::{Failure, FailureKind};
use crate::record::Decoded;

pub const WINDOW_BYTES_MAX: usize = 1 << 20;

pub struct Caps {
    records_max: usize,
    /// By the windows' starts.
    fills: BTreeMap<i64, HashMap<Group, Fill>>,
}

#[derive(Clone, Copy, Default)]
struct Fill {
    records: usize,
    bytes: usize,
    values: usize,
}

impl Caps {
    pub fn new(records_max: usize) -> Caps {
        Caps { records_max, fills: BTreeMap::new() }
    }

    /// Counts one more record, if its window has room.
    pub fn admit(&mut self, start_ms: i64, group: Group, bytes: usize, values: usize) -> Result<(), Failure> {
        let fill = self.fills.get(&start_ms).and_then(|fills| fills.get(&group)).copied().unwrap_or_default();
        let problem = if fill.records >= self.records_max {
            format!("its window has {} records already; raise window.max_records", fill.records)
        } else if fill.bytes + bytes > WINDOW_BYTES_MAX {
            format!("with its {bytes} bytes, its window would be over the limit of {WINDOW_BYTES_MAX}")
        } else if fill.values + values > Decoded::VALUES_MAX {
            format!("with its {values} JSON values, its window would be over the limit of {}", Decoded::VALUES_MAX)
        } else {
            let fill = Fill { records: fill.records + 1, bytes: fill.bytes + bytes, values: fill.values + values };
            self.fills.entry(start_ms).or_default().insert(group, fill);
            return Ok(());
        };
        Err(Failure::new(FailureKind::TooLarge, problem))
    }

    pub fn forget(&mut self, start_ms: i64) {
        self.fills.remove(&start_ms);
    }

    pub fn forget_through(&mut self, start_ms: i64) {
        while self.fills.first_key_value().is_some_and(|(&first_ms, _)| first_ms <= start_ms) {
            self.fills.pop_first();
        }
    }
}
