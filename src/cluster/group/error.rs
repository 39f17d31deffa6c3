//! Why a group refused a request, or could not start.

use fatwood_storage::{Damage, LogError};

use super::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("this node does not lead the Raft group")]
    NotLeader,
    #[error("the Raft group has stopped")]
    Stopped,
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Why a group's folder could not be brought into service.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("entry {index} is missing from the log, and with it acknowledged writes; restore the folder from a backup")]
    MissingEntry { index: u64 },
    #[error(
        "{} is damaged in entries {:?}, which say what has been written and answered since the last checkpoint; \
         restore the file from a backup, or delete the topic",
        .0.file.display(), .0.indexes
    )]
    CannotReplay(Damage),
    #[error("the Raft group stopped while starting: {0}")]
    Raft(String),
}

impl StartError {
    /// Whether the files are at fault, so that trying again cannot help, but a fresh copy can.
    pub fn is_damage(&self) -> bool {
        use {LogError::*, StartError::*};
        matches!(self, MissingEntry { .. } | CannotReplay(_) | Log(Damaged(_) | DamagedFile { .. }))
    }

    pub(super) fn raft(error: impl std::error::Error) -> StartError {
        StartError::Raft(error.to_string())
    }
}
