//! Deleting the start of a log whose owner knows that later records supersede it.

use fatwood_storage::{Offset, Retention};

use super::{Partition, PartitionError};

impl Partition {
    /// Deletes this replica's segments that end before `floor`, as far as Raft has let go of them.
    pub async fn trim(&self, floor: Offset) -> Result<(), PartitionError> {
        Ok(self.group().retain(Retention { age: None, bytes: Some(0) }, Some(floor)).await?)
    }
}
