//! What can go wrong with a log's files.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use crate::batch::BatchError;
use crate::{MAX_ENTRY_BYTES, Offset, format};

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// Nothing was stored, and the same call may be tried again.
    #[error("no space left to write {path}; free some disk space or shorten retention")]
    DiskFull { path: PathBuf },
    /// The log has stopped.
    #[error("cannot sync {path}: {cause}; check the disk")]
    Sync { path: PathBuf, cause: io::Error },
    #[error("the log in {folder} takes no writes until it is reopened, after this failure: {cause}")]
    Stopped { folder: PathBuf, cause: String },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("{path} is damaged: it fails its checksum; restore it from a backup")]
    DamagedFile { path: PathBuf },
    #[error(
        "{path} has format version {version}, but this program reads only up to {known}; upgrade Fatwood",
        known = format::VERSION
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("offset {offset} is outside the log, which runs from {start} to {next}")]
    OffsetOutOfRange { offset: Offset, start: Offset, next: Offset },
    #[error("entry {index} at offset {offset} does not follow the log, which expects {next_index} at {next_offset}")]
    OutOfOrder { index: u64, offset: Offset, next_index: u64, next_offset: Offset },
    #[error("entry {index} has {bytes} bytes, over the limit of {MAX_ENTRY_BYTES}")]
    EntryTooLarge { index: u64, bytes: usize },
    #[error("cannot read the stored batch at offset {offset}: {cause}")]
    Batch { offset: Offset, cause: BatchError },
}

impl LogError {
    /// Whether this user lacks the permission, which says nothing about the file.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, LogError::Io { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied)
    }
}

/// Entries that were once durable and can no longer be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{file} is damaged or incomplete: offsets {offsets} (entries {indexes:?}) cannot be read; \
     continue from offset {after}, or restore the file from a backup",
    offsets = format_args!("{}..{}", offsets.start, offsets.end),
    after = offsets.end
)]
pub struct Damage {
    pub file: PathBuf,
    pub indexes: Range<u64>,
    /// Empty if none of the entries held records.
    pub offsets: Range<Offset>,
}
