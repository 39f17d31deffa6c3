//! openraft's log, on the segment log: the one copy of a record serves both Raft and consumers.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use fatwood_storage::Slot;
use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;

use super::disk::Disk;
use super::{LogId, Types, checkpoint, format};

/// How much is read from the disk at a time, when entries are replayed or sent.
pub(super) const READ_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct LogStore {
    disk: Disk,
    memory: Arc<Mutex<Memory>>,
}

struct Memory {
    vote: Option<VoteOf<Types>>,
    /// Raft sees nothing up to this entry, though consumers may. It is not stored: a start takes the checkpoint's.
    purged: Option<LogId>,
    /// The end of the log, so that applying reads nothing back. Proposers bound it, by what they have in flight.
    unapplied: VecDeque<EntryOf<Types>>,
}

impl LogStore {
    pub fn new(disk: Disk, vote: Option<VoteOf<Types>>, purged: Option<LogId>) -> LogStore {
        LogStore { disk, memory: Arc::new(Mutex::new(Memory { vote, purged, unapplied: VecDeque::new() })) }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn purged(&self) -> Option<LogId> {
        self.memory.lock().purged
    }

    /// Lets go of the entries below `index`, which have been applied.
    pub fn release_below(&self, index: u64) {
        let unapplied = &mut self.memory.lock().unapplied;
        while unapplied.pop_front_if(|entry| entry.log_id.index < index).is_some() {}
    }

    /// The part of `range` that the log holds and Raft has not purged.
    fn visible(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let log = self.disk.log();
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        start.max(self.purged().next_index()).max(log.first_index())..end.min(log.next_index())
    }

    /// The first entries of a visible range: at least one, unless it is empty.
    async fn read_some(&self, range: Range<u64>) -> io::Result<Vec<EntryOf<Types>>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(entries) = self.read_unapplied(&range) {
            return Ok(entries);
        }
        let stored = self.disk.run(move |log| log.entries(range, READ_BYTES_MAX)).await?;
        Ok(stored.into_iter().map(format::decode_entry).collect::<Result<_, _>>()?)
    }

    fn read_unapplied(&self, range: &Range<u64>) -> Option<Vec<EntryOf<Types>>> {
        let unapplied = &self.memory.lock().unapplied;
        let first = unapplied.front()?.log_id.index;
        let (start, end) = (range.start.checked_sub(first)? as usize, (range.end - first) as usize);
        (end <= unapplied.len()).then(|| unapplied.range(start..end).cloned().collect())
    }

    fn read_all(&self, range: Range<u64>) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send + use<> {
        let chunks = stream::try_unfold((self.clone(), range), async |(store, rest)| {
            let entries = store.read_some(rest.clone()).await?;
            let Some(next) = entries.last().map(|entry| entry.log_id.index + 1) else { return io::Result::Ok(None) };
            Ok(Some((stream::iter(entries.into_iter().map(Ok)), (store, next..rest.end))))
        });
        chunks.try_flatten()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read_all(self.visible(range)).try_collect().await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read_all(self.visible(range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read_some(self.visible(start..end)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.purged();
        let last = self.disk.log().last().map(|(index, term)| LogId::new_term_index(term, index));
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let bytes = format::encode_vote(vote);
        // openraft takes a saved vote to mean that every earlier append is on the disk too.
        self.disk.run(move |log| log.sync().and_then(|()| log.save(Slot::Vote, &bytes))).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.memory.lock().unapplied.extend(entries.iter().cloned());
        let stored = format::encode_entries(entries, self.disk.log().next_offset());
        Ok(self.disk.write_then_sync(move |log| log.append(&stored), flushed).await?)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let cut = self.visible(last.next_index()..);
        self.memory.lock().unapplied.retain(|entry| entry.log_id.index < cut.start);
        if !cut.is_empty() {
            self.disk.run(move |log| log.truncate_from(cut.start)).await?;
        }
        Ok(())
    }

    /// Only moves a pointer, unless a peer's checkpoint has overtaken the log: then the log starts again after it.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let next_index = last.index + 1;
        if next_index > self.disk.log().next_index() {
            let next_offset = checkpoint::load(&self.disk).await?.map(|checkpoint| checkpoint.snapshot.next_offset);
            self.disk.run(move |log| log.reset(next_index, next_offset.unwrap_or_default())).await?;
        }
        self.memory.lock().purged = Some(last);
        self.release_below(next_index);
        Ok(())
    }
}
