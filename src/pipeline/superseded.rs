//! Replicas are compacted at different times, so a runner may find a record that the one before it never saw. If a
//! later record with its key has been settled, its outcome would come last, and bring an old value back.

use std::collections::HashMap;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError};
use sha2::{Digest, Sha256};

use super::intake::IntakeError;
use crate::cluster::unblock;
use crate::partition::{OffsetSet, Partition};

const READ_BYTES: usize = 1 << 20;

/// `settled`, and the records from `watermark` on that one of those supersedes.
pub async fn add_to(settled: &OffsetSet, input: &Partition, watermark: Offset) -> Result<OffsetSet, IntakeError> {
    let mut search = Search { settled: settled.clone(), newest: HashMap::new(), is_marking: false };
    let Some(end) = settled.end().filter(|&end| end > watermark) else { return Ok(search.settled) };
    input.await_stable(end + -1).await?;
    for is_marking in [false, true] {
        search.is_marking = is_marking;
        let mut next = watermark.max(input.start_offset());
        while next < end {
            let batches = input.read_committed(next, READ_BYTES).await?;
            next = batches.last().map_or(end, Batch::next_offset);
            search = unblock(move || search.read(&batches).map(|()| search)).await?;
        }
    }
    search.settled.remove_below(watermark);
    Ok(search.settled)
}

/// A first pass learns the settled keys, and a second marks what they supersede.
struct Search {
    settled: OffsetSet,
    /// By the key's digest. The runner's span bounds their number.
    newest: HashMap<[u8; 32], Offset>,
    is_marking: bool,
}

impl Search {
    fn read(&mut self, batches: &[Batch]) -> Result<(), BatchError> {
        for record in batches.iter().flat_map(Batch::records) {
            let record = record?;
            let Some(key) = record.key.map(|key| <[u8; 32]>::from(Sha256::digest(key))) else { continue };
            if !self.is_marking && self.settled.contains(record.offset) {
                self.newest.insert(key, record.offset);
            } else if self.is_marking && self.newest.get(&key) > Some(&record.offset) {
                self.settled.insert(record.offset);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::TopicSettings;
    use crate::partition::fixture::{Fixture, keyed_batch};

    #[tokio::test]
    async fn a_record_counts_as_settled_once_a_later_one_with_its_key_is() {
        let node = Fixture::open().await;
        let input = node.create_topic("table", TopicSettings::default()).await.remove(0);
        for key in ["a", "a", "b", "a", "c", "a"] {
            input.append(keyed_batch(&[(key, Some("value"))])).await.await.unwrap();
        }
        let settled = add_to(&OffsetSet::from_iter([Offset(3), Offset(4)]), &input, Offset(1)).await.unwrap();
        assert_eq!(settled, OffsetSet::from_iter([1, 3, 4].map(Offset)));
    }
}
