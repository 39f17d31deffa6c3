//! Deleting the start of a log before retention would.

use fatwood_storage::{Offset, Retention};

use super::{Partition, PartitionError};
use crate::cluster::GroupError;

const KEEP_NOTHING: Retention = Retention { age: None, bytes: Some(0) };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    Done,
    /// Nothing was deleted, because a pipeline or a mirror has yet to deal with the records from here on.
    Refused {
        needed_from: Offset,
    },
}

impl Partition {
    /// Moves the start forward on every replica: to `start`, or else to the end. The disk is freed a little later.
    pub async fn delete_before(&self, start: Option<Offset>) -> Result<Deletion, PartitionError> {
        let deletion = self.writer().decide(move |sequencer| sequencer.delete_before(start)).await?;
        // An answer that wrote nothing could come from a leader that has been replaced.
        self.confirm().await.map(|()| deletion)
    }

    /// Deletes this replica's segments that end before `floor`, as far as Raft has let go of them. This is for a log
    /// whose owner knows that later records supersede them.
    pub async fn trim(&self, floor: Offset) -> Result<(), PartitionError> {
        Ok(self.group().retain(KEEP_NOTHING, Some(floor)).await?)
    }

    pub(super) async fn free_deleted(&self) -> Result<(), GroupError> {
        let start = self.state().start;
        if start <= self.group().log().start_offset() {
            return Ok(());
        }
        self.group().retain(KEEP_NOTHING, Some(start)).await
    }
}
