//! The most recent entries of many logs, under one byte budget. The oldest append goes first, whichever log it is in.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::read::{Reader, Target};
use super::{Entry, frame};
use crate::{LogError, tally};

/// What an append costs in bookkeeping and allocator headers.
const CHUNK_OVERHEAD_BYTES: usize = 192;

#[derive(Clone)]
pub struct TailCache {
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    budget_bytes: usize,
    used_bytes: usize,
    /// Each log's chunks are consecutive, and reach to its end.
    tails: HashMap<TailId, VecDeque<Chunk>>,
    /// The owner of every chunk, oldest first.
    by_age: BTreeMap<u64, TailId>,
    last_serial: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TailId(u64);

/// One append. Its entries are slices of one allocation that holds nothing else, so they are charged and freed as one.
struct Chunk {
    serial: u64,
    cost_bytes: usize,
    entries: Vec<Entry>,
}

impl TailCache {
    pub fn new(budget_bytes: usize) -> TailCache {
        TailCache { contents: Arc::new(Mutex::new(Contents { budget_bytes, ..Contents::default() })) }
    }

    pub fn used_bytes(&self) -> usize {
        self.contents.lock().used_bytes
    }

    pub(super) fn tail(self) -> Tail {
        let id = TailId(self.contents.lock().next_serial());
        Tail { cache: self, id }
    }
}

impl Contents {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn evict_oldest(&mut self) {
        let (_, owner) = self.by_age.pop_first().expect("used bytes belong to a chunk");
        let chunks = self.tails.get_mut(&owner).expect("a chunk has an owner");
        self.used_bytes -= chunks.pop_front().expect("a log's chunks age in order").cost_bytes;
        // A log that once filled the cache must not keep a queue of that size.
        if chunks.len() < chunks.capacity() / 4 {
            chunks.shrink_to(chunks.len() * 2);
        }
    }

    fn clear(&mut self, id: TailId) {
        for chunk in self.tails.remove(&id).unwrap_or_default() {
            self.by_age.remove(&chunk.serial);
            self.used_bytes -= chunk.cost_bytes;
        }
    }
}

/// One log's share of the cache.
pub struct Tail {
    cache: TailCache,
    id: TailId,
}

impl Tail {
    /// Takes the entries of one append, as [`frame::stored`] gives them.
    pub fn push(&self, entries: Vec<Entry>) {
        let entries_bytes: usize = entries.iter().map(|entry| frame::size_bytes(entry) + size_of::<Entry>()).sum();
        let cost_bytes = CHUNK_OVERHEAD_BYTES + entries_bytes;
        let mut contents = self.cache.contents.lock();
        if cost_bytes > contents.budget_bytes {
            return contents.clear(self.id);
        }
        while contents.used_bytes + cost_bytes > contents.budget_bytes {
            contents.evict_oldest();
        }
        let serial = contents.next_serial();
        contents.used_bytes += cost_bytes;
        contents.by_age.insert(serial, self.id);
        contents.tails.entry(self.id).or_default().push_back(Chunk { serial, cost_bytes, entries });
    }

    pub fn clear(&self) {
        self.cache.contents.lock().clear(self.id);
    }

    /// Feeds `reader` from `target` on. Returns false, having fed nothing, if the cache does not reach back that far.
    pub fn read(&self, target: Target, reader: &mut impl Reader) -> Result<bool, LogError> {
        let starts_in_time = |entry: &Entry| match target {
            Target::Index(index) => entry.index <= index,
            Target::Offset(offset) => entry.base_offset <= offset,
            Target::Time(_) => false,
        };
        let contents = self.cache.contents.lock();
        let Some(chunks) = contents.tails.get(&self.id) else { return Ok(false) };
        let Some(first) = chunks.partition_point(|chunk| starts_in_time(&chunk.entries[0])).checked_sub(1) else {
            return Ok(false);
        };
        tally::CACHE_HITS.add(1);
        let passed = chunks[first].entries.partition_point(starts_in_time) - 1;
        for entry in chunks.range(first..).flat_map(|chunk| &chunk.entries).skip(passed) {
            if !reader.entry(entry)? {
                break;
            }
        }
        Ok(true)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}
