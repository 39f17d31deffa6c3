//! Spreads a step's masks over threads. A GPU runs a large batch in less time than one thread takes for its masks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::grammar::Lane;
use super::{Cursor, Grammar};

const LANES_MAX: usize = 8;
/// A thread takes about as long to start as a few masks do.
const MASKS_PER_THREAD_MIN: usize = 8;

static NEXT_LANE: AtomicUsize = AtomicUsize::new(0);

/// Those of one replica.
pub struct Lanes {
    first: usize,
    count: usize,
    arrivals: usize,
}

impl Lanes {
    /// Half of the processors are left to the log and the pipelines.
    pub fn for_this_machine() -> Self {
        Self::new(thread::available_parallelism().map_or(1, |count| (count.get() / 2).clamp(1, LANES_MAX)))
    }

    pub fn new(count: usize) -> Self {
        Self { first: NEXT_LANE.fetch_add(count, Ordering::Relaxed), count, arrivals: 0 }
    }

    pub fn cursor(&mut self, grammar: Arc<Grammar>) -> Cursor {
        self.arrivals += 1;
        Cursor::new(grammar, Lane(self.first + self.arrivals % self.count))
    }

    /// Has each cursor work out its mask.
    pub fn look_ahead<'a>(cursors: impl Iterator<Item = &'a mut Cursor>) {
        let mut lanes = BTreeMap::<Lane, Vec<&mut Cursor>>::new();
        cursors.for_each(|cursor| lanes.entry(cursor.lane()).or_default().push(cursor));
        let work = |lane: &mut Vec<&mut Cursor>| lane.iter_mut().for_each(|cursor| cursor.look_ahead());
        thread::scope(|scope| {
            let mut lanes = lanes.values_mut();
            let own = lanes.next();
            for lane in lanes.filter(|lane| lane.len() >= MASKS_PER_THREAD_MIN) {
                _ = thread::Builder::new().name("masks".into()).spawn_scoped(scope, || work(lane));
            }
            own.into_iter().for_each(work);
        });
        // Those that are too short for a thread, or did not get one.
        lanes.values_mut().for_each(work);
    }
}
