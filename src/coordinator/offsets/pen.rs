//! Appends to the offsets topic, only ever right after what the table reflects. So nothing is stored that was decided
//! without knowing of another coordinator's write, or of one of its own that had seemed to fail.

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder};

use super::CHUNK_BYTES;
use super::record::Encoded;
use crate::cluster::now_ms;
use crate::coordinator::GroupError;
use crate::partition::Tenure;

#[derive(Default)]
pub struct Pen {
    /// A write has failed, and may yet turn up in the log.
    in_doubt: bool,
}

impl Pen {
    /// `next` is the first record that the table does not reflect.
    pub async fn write(
        &mut self,
        tenure: &Tenure,
        mut next: Offset,
        mut records: impl Iterator<Item = Encoded>,
    ) -> Result<(), GroupError> {
        self.in_doubt = true;
        while let Some(batch) = next_batch(&mut records) {
            tenure.check()?;
            let count = i64::from(batch.record_count());
            next = tenure.partition.append_at(next, batch).await? + count;
        }
        self.in_doubt = false;
        Ok(tenure.check()?)
    }

    /// Once this succeeds, the log has all of this pen's writes that it ever will.
    pub async fn settle(&mut self, tenure: &Tenure) -> Result<(), GroupError> {
        if self.in_doubt {
            tenure.partition.flush().await?;
            self.in_doubt = false;
        }
        Ok(())
    }
}

fn next_batch(records: &mut impl Iterator<Item = Encoded>) -> Option<Batch> {
    let (mut batch, timestamp) = (BatchBuilder::new(), now_ms());
    while batch.size_bytes() < CHUNK_BYTES
        && let Some((key, value)) = records.next()
    {
        batch.push(timestamp, Some(&key), Some(&value), &[]);
    }
    (!batch.is_empty()).then(|| batch.finish())
}
