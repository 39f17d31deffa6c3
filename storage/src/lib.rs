//! One partition's files: Kafka record batches, and the segment log that holds them.
//!
//! All I/O is blocking. The crate knows no network, no Raft library and no model. `docs/storage.md` has the formats.

pub mod batch;
mod disk;
mod error;
mod folder;
mod format;
mod log;
mod offset;
mod tally;

/// The CRC-32 of all our own files.
pub use crc32fast::hash as checksum;
pub use error::{Damage, LogError};
pub use folder::{DataFolder, FolderError};
pub use log::{
    Compaction, CompactionRules, Entry, Flaw, FlawKind, Keep, Log, LogOptions, MAX_ENTRY_BYTES, Place, Recovery,
    Removed, Retention, SegmentAudit, Slot, Step, StoppedLog, TailCache,
};
pub use offset::Offset;
pub use tally::{SYNC_BOUNDS_SECONDS, Tally, tally};
