//! A replica together with the term in which it was found to serve, for answers that hold only in that term.

use fatwood_storage::Offset;

use super::{Partition, PartitionError, Partitions};
use crate::cluster::Term;
use crate::cluster::catalog::PartitionId;

#[derive(Clone)]
pub struct Tenure {
    pub partition: Partition,
    pub term: Term,
}

impl Partitions {
    pub fn tenure(&self, id: PartitionId) -> Result<Tenure, PartitionError> {
        let tenure = self.get(id).and_then(|partition| Some(Tenure { term: partition.serving()?, partition }));
        tenure.ok_or(PartitionError::NotLeader)
    }
}

impl Tenure {
    /// Whether it lasts, as far as this node knows.
    pub fn check(&self) -> Result<(), PartitionError> {
        if self.partition.serving() == Some(self.term) { Ok(()) } else { Err(PartitionError::NotLeader) }
    }

    /// Asks a majority whether it lasts. If so, gives an end that covers all that was committed before the call.
    pub async fn confirm(&self) -> Result<Offset, PartitionError> {
        self.partition.confirm().await?;
        let end = self.partition.end_offset();
        self.check().map(|()| end)
    }

    pub async fn ended(&self) {
        self.partition.deposed(self.term).await;
    }
}
