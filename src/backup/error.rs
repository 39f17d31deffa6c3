//! Why a node could not give a backup, what can be wrong with one, and why it could not be stored or opened.

use std::io;
use std::path::PathBuf;

use super::format::VERSION;
use crate::cluster::{DecodeError, MetadataError};
use crate::coordinator::TransactionError;
use crate::partition::OrderError;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("this node is serving {0} backups already; try again when one has ended")]
    Busy(usize),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("cannot back up {place}: {cause}; try again when `fatwood status` shows it to have a leader")]
    Unled { place: String, cause: OrderError },
    #[error("cannot hold transactions still: {0}; try again when `fatwood status` shows every topic to have a leader")]
    Unpaused(#[from] TransactionError),
    #[error("topics, pipelines or the coordinator kept changing while the logs were cut; try again")]
    Restless,
    #[error("{place} was deleted before it had been copied; try again")]
    Deleted { place: String },
    #[error("no replica can give {place}: {reasons}")]
    Unreadable { place: String, reasons: String },
    #[error("its receiver has gone, or has stopped reading")]
    Abandoned,
}

/// Each reads on from the name of the file.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a Fatwood backup, or its first bytes are damaged")]
    Foreign,
    #[error("has format version {0}, but this program reads only up to {VERSION}; upgrade Fatwood")]
    Newer(u32),
    #[error("is cut short: it ends after {0} bytes")]
    Truncated(u64),
    #[error("is damaged: the frame at byte {0} fails its checksum")]
    Checksum(u64),
    #[error("is damaged: the frame at byte {0} does not belong there")]
    Misplaced(u64),
    #[error("cannot be used: {0}")]
    Decode(#[from] DecodeError),
    #[error("is incomplete, because the backup failed: {0}")]
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} is not empty: it holds {found:?}; choose an empty or new folder", folder.display())]
    Occupied { folder: PathBuf, found: String },
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} {fault}", file.display())]
    File { file: PathBuf, fault: Fault },
    #[error("{} is of a backup that was interrupted or is still running; it cannot be restored", .0.display())]
    Unfinished(PathBuf),
    /// What the node said.
    #[error("no backup was made: {0}")]
    Failed(String),
    #[error("no backup was made, because what the node sent {0}; try again")]
    Broken(Fault),
}

impl StoreError {
    pub fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> StoreError {
        |cause| StoreError::Io { path: path.into(), cause }
    }
}
