//! The records of one input partition that a runner has read and not yet settled, as a plain state machine.
//!
//! Outcomes finish in any order and leave as soon as they can. The one thing that holds an outcome back is an
//! earlier one with the same key, which must have committed or travel in the same entry.
//!
//! A window goes by its first record, which is *held* until the window closes. The others just pass, since the watermark
//! cannot reach them before the first has committed.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bytes::Bytes;
use fatwood_storage::Offset;

/// A place in [`Pipeline::sinks`](crate::cluster::catalog::Pipeline::sinks).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sink(pub usize);

impl Sink {
    pub const DEAD_LETTERS: Sink = Sink(0);
    pub const OUTPUT: Sink = Sink(1);

    /// `place` is among the pipeline's outputs.
    pub fn of_output(place: usize) -> Sink {
        Sink(Sink::OUTPUT.0 + place)
    }
}

pub struct Pending<T> {
    open: BTreeMap<Offset, Open<T>>,
    /// Those that are yet to be admitted.
    held: BTreeSet<Offset>,
    admitted: u64,
    /// The last open record of each key.
    newest: HashMap<Bytes, Offset>,
    /// For each sink, the finished outcomes that wait for nothing.
    ready: Vec<BTreeSet<Offset>>,
    /// Drops that no watermark has passed yet, in runs that none can part: each one's last offset, and its length.
    drops: VecDeque<(Offset, u64)>,
    next: Offset,
}

struct Open<T> {
    /// Its place among those that were admitted. Only windows come out of the order of their offsets.
    rank: u64,
    key: Option<Bytes>,
    /// Whether an earlier record with this key is still open.
    behind: bool,
    /// The next record with this key.
    follower: Option<Offset>,
    /// Present from when the outcome finishes until it is sent.
    finished: Option<Finished<T>>,
}

pub struct Finished<T> {
    pub sink: Sink,
    pub bytes: usize,
    pub outcome: T,
}

/// Everything below `watermark` is settled or needs no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance {
    pub watermark: Offset,
    /// Drops since the previous advance.
    pub dropped: u64,
}

impl<T> Pending<T> {
    pub fn new(watermark: Offset, sinks: usize) -> Pending<T> {
        Pending {
            open: BTreeMap::new(),
            held: BTreeSet::new(),
            admitted: 0,
            newest: HashMap::new(),
            ready: vec![BTreeSet::new(); sinks],
            drops: VecDeque::new(),
            next: watermark,
        }
    }

    /// The next record was settled by an earlier runner.
    pub fn pass(&mut self, offset: Offset) {
        assert!(offset >= self.next, "records arrive in order");
        self.next = offset.next();
    }

    /// The next record needs no outcome, and is counted.
    pub fn discard(&mut self, offset: Offset) {
        self.pass(offset);
        let unsettled = self.open.last_key_value().map(|(offset, _)| offset).max(self.held.last()).copied();
        let run = self.drops.pop_back_if(|(last, _)| unsettled < Some(*last));
        self.drops.push_back((offset, 1 + run.map_or(0, |(_, length)| length)));
    }

    /// The next record will be admitted later.
    pub fn hold(&mut self, offset: Offset) {
        self.pass(offset);
        self.held.insert(offset);
    }

    /// The next record needs an outcome, or one that was held.
    pub fn admit(&mut self, offset: Offset, key: Option<Bytes>) {
        if !self.held.remove(&offset) {
            self.pass(offset);
        }
        self.admitted += 1;
        let earlier = key.clone().and_then(|key| self.newest.insert(key, offset));
        if let Some(earlier) = earlier {
            self.record(earlier).follower = Some(offset);
        }
        let (rank, behind) = (self.admitted, earlier.is_some());
        self.open.insert(offset, Open { rank, key, behind, follower: None, finished: None });
    }

    pub fn finish(&mut self, offset: Offset, finished: Finished<T>) {
        self.record(offset).finished = Some(finished);
        self.offer(offset);
    }

    /// The outcomes for one entry to `sink`, in the order of admission. They hold at most `bytes_max`, or are a single one.
    pub fn take(&mut self, sink: Sink, bytes_max: usize) -> Vec<(Offset, T)> {
        let mut taken = Vec::new();
        let mut bytes = 0;
        while let Some(head) = self.ready[sink.0].first().copied() {
            let mut next = Some(head);
            while let Some(offset) = next {
                let record = self.record(offset);
                let fits = |one: &mut Finished<T>| one.sink == sink && (bytes == 0 || bytes + one.bytes <= bytes_max);
                let Some(finished) = record.finished.take_if(fits) else { break };
                bytes += finished.bytes;
                taken.push((record.rank, offset, finished.outcome));
                next = record.follower;
            }
            if next == Some(head) {
                break;
            }
            self.ready[sink.0].remove(&head);
        }
        taken.sort_by_key(|&(rank, ..)| rank);
        taken.into_iter().map(|(_, offset, outcome)| (offset, outcome)).collect()
    }

    /// The entry that held these outcomes has committed.
    pub fn commit(&mut self, offsets: impl IntoIterator<Item = Offset>) {
        for offset in offsets {
            let record = self.open.remove(&offset).expect("only open records are sent");
            assert!(!record.behind, "a key's outcomes commit in order");
            match (record.follower, record.key) {
                (Some(follower), _) => {
                    self.record(follower).behind = false;
                    self.offer(follower);
                }
                (None, Some(key)) => drop(self.newest.remove(&key)),
                (None, None) => {}
            }
        }
    }

    pub fn watermark(&self) -> Offset {
        self.open.keys().next().into_iter().chain(self.held.first()).copied().min().unwrap_or(self.next)
    }

    /// Whether every outcome that was admitted has committed.
    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// The progress to commit. A drop is reported once, by the first advance that passes it.
    pub fn advance(&mut self) -> Advance {
        let watermark = self.watermark();
        let passed = self.drops.partition_point(|&(last, _)| last < watermark);
        Advance { watermark, dropped: self.drops.drain(..passed).map(|(_, length)| length).sum() }
    }

    fn offer(&mut self, offset: Offset) {
        if let Open { behind: false, finished: Some(Finished { sink, .. }), .. } = *self.record(offset) {
            self.ready[sink.0].insert(offset);
        }
    }

    fn record(&mut self, offset: Offset) -> &mut Open<T> {
        self.open.get_mut(&offset).expect("the record is open")
    }
}
