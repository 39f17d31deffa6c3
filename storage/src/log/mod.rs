//! The segment log, which is also the Raft log.
//!
//! A log is a folder of segments. The last is *active* and takes appends. The others are *sealed*: they were synced in
//! full before their successor was created, so only the active one can have a torn tail.

mod cache;
mod compaction;
mod frame;
mod index;
mod ledger;
mod read;
mod recovery;
mod retention;
mod scan;
mod segment;
mod slot;
mod stopped;
mod successor;
#[cfg(test)]
mod tests;
mod void;
mod write;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

pub use cache::TailCache;
pub use compaction::{Compaction, CompactionRules, Step};
pub use frame::MAX_ENTRY_BYTES;
pub use recovery::Recovery;
pub use retention::{Keep, Removed, Retention};
pub use segment::Place;
pub use slot::Slot;
pub use stopped::{Flaw, FlawKind, SegmentAudit, StoppedLog};

use crate::batch::Batch;
use crate::{LogError, Offset, disk};
use ledger::Ledger;
use segment::{Active, Sealed, SegmentId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    /// The offset of the batch's first record. Without a batch, the offset that the next record will get.
    pub base_offset: Offset,
    /// Opaque to the log, but must not begin with 0xFF. One that was read shares a larger buffer, so copy what must be
    /// kept for long.
    pub note: Bytes,
    pub batch: Option<Batch>,
}

impl Entry {
    pub fn next_offset(&self) -> Offset {
        self.base_offset + self.batch.as_ref().map_or(0, |batch| batch.offset_count().into())
    }

    /// The size of the note and the batch.
    pub fn size_bytes(&self) -> usize {
        self.note.len() + self.batch.as_ref().map_or(0, |batch| batch.bytes().len())
    }
}

#[derive(Clone)]
pub struct LogOptions {
    /// An append that finds the active segment this large starts a new one.
    pub segment_bytes: u64,
    /// Logs that are given clones of one cache share its budget.
    pub cache: TailCache,
}

impl Default for LogOptions {
    fn default() -> Self {
        LogOptions { segment_bytes: 128 << 20, cache: TailCache::new(32 << 20) }
    }
}

/// A handle on one log. An append, a sync and any number of reads run at once, without waiting for each other's I/O.
#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
}

/// Locks are taken in the order of these fields.
struct Shared {
    folder: PathBuf,
    segment_bytes: AtomicU64,
    /// Held for a step of compaction, and to take sealed segments away. It counts the times that all were replaced.
    rewriting: Mutex<u64>,
    /// Held to change the end of the log.
    appending: Mutex<()>,
    /// Held to write an index file or to remove a segment.
    upkeep: Mutex<()>,
    /// Held to sync the active segment. Linux reports a lost write to only one of two concurrent syncs.
    syncing: Mutex<()>,
    /// Shared by reads from the disk, and exclusive while entries are taken away.
    reading: RwLock<()>,
    /// Held to write a slot.
    saving: Mutex<()>,
    /// Never held across I/O.
    state: Mutex<State>,
    tail: cache::Tail,
    /// The failure after which the files may differ from `state`.
    stopped: OnceLock<String>,
}

/// Segments are numbered from the oldest, so the active one is number `sealed.len()`.
struct State {
    sealed: VecDeque<Sealed>,
    active: Active,
    ledger: Ledger,
}

impl State {
    fn id(&self, number: usize) -> SegmentId {
        self.sealed.get(number).map_or(self.active.id, |sealed| sealed.id)
    }

    fn start(&self) -> Place {
        self.id(0).start
    }

    fn end(&self) -> Place {
        self.active.index.end.place
    }

    fn size_bytes(&self) -> u64 {
        self.sealed.iter().map(|sealed| sealed.end.position).sum::<u64>() + self.active.index.end.position
    }
}

impl Log {
    /// Opens the log in `folder`, creating it if need be. Every entry that it then holds is durable.
    pub fn open(folder: &Path, options: LogOptions) -> Result<(Log, Recovery), LogError> {
        disk::remove_folder(&successor::folder_beside(folder))?;
        let (state, recovery) = recovery::recover(folder)?;
        let shared = Shared {
            folder: folder.into(),
            segment_bytes: options.segment_bytes.into(),
            rewriting: Mutex::default(),
            appending: Mutex::default(),
            upkeep: Mutex::default(),
            syncing: Mutex::default(),
            reading: RwLock::default(),
            saving: Mutex::default(),
            state: Mutex::new(state),
            tail: options.cache.tail(),
            stopped: OnceLock::new(),
        };
        Ok((Log { shared: Arc::new(shared) }, recovery))
    }

    pub fn folder(&self) -> &Path {
        &self.shared.folder
    }

    pub fn segment_bytes(&self) -> u64 {
        self.shared.segment_bytes.load(Ordering::Relaxed)
    }

    /// Takes the place of [`LogOptions::segment_bytes`].
    pub fn set_segment_bytes(&self, bytes: u64) {
        self.shared.segment_bytes.store(bytes, Ordering::Relaxed);
    }

    /// The index and the term of the last entry, or `None` if the log holds none.
    pub fn last(&self) -> Option<(u64, u64)> {
        let state = self.shared.state.lock();
        let end = if state.active.is_empty() { state.sealed.back()?.end } else { state.active.index.end };
        Some((state.end().index - 1, end.term))
    }

    /// Equal to [`Log::next_index`] if the log is empty.
    pub fn first_index(&self) -> u64 {
        self.shared.state.lock().start().index
    }

    pub fn next_index(&self) -> u64 {
        self.shared.state.lock().end().index
    }

    /// The greatest index that a crash cannot take back.
    pub fn synced_index(&self) -> Option<u64> {
        self.shared.state.lock().active.synced.place.index.checked_sub(1)
    }

    pub fn start_offset(&self) -> Offset {
        self.shared.state.lock().start().offset
    }

    pub fn next_offset(&self) -> Offset {
        self.shared.state.lock().end().offset
    }

    /// The size of all segment files.
    pub fn size_bytes(&self) -> u64 {
        self.shared.state.lock().size_bytes()
    }

    /// Whether a failure has ended all writes until the log is reopened. Reads go on.
    pub fn is_stopped(&self) -> bool {
        self.shared.stopped.get().is_some()
    }

    /// Runs a step that writes, unless the log has stopped. A failed sync stops it: the kernel may have dropped the
    /// unwritten pages, so a second attempt could report a success that is none.
    fn writing<T>(&self, step: impl FnOnce() -> Result<T, LogError>) -> Result<T, LogError> {
        if let Some(cause) = self.shared.stopped.get() {
            return Err(LogError::Stopped { folder: self.shared.folder.clone(), cause: cause.clone() });
        }
        step().inspect_err(|error| {
            if matches!(error, LogError::Sync { .. }) {
                self.stop(error);
            }
        })
    }

    fn stop(&self, cause: &LogError) {
        self.shared.stopped.get_or_init(|| cause.to_string());
    }
}
