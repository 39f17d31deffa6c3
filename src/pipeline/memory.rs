//! The room for the records that a pipeline has read and not yet settled. The rest of its backlog stays on disk.

use std::sync::Arc;

use bytes::Bytes;
use fatwood_storage::batch::{Header, Record, record_bytes_max};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SHARED_BYTES: u32 = 112 << 20;
/// Divided among the partitions, so that one whose records must wait for long does not hold up the others.
const RESERVED_BYTES: u32 = 16 << 20;
/// What a record is charged besides its own bytes, for its tokens and its answer.
const RECORD_OVERHEAD_BYTES: usize = 8 << 10;
/// A record's text is held as it came, decoded, in the request, and in the result.
const RECORD_COPIES: usize = 4;

pub struct Memory {
    shared: Arc<Semaphore>,
    reserves: Vec<Arc<Semaphore>>,
    reserve_bytes: u32,
}

impl Memory {
    pub fn new(partitions: u32) -> Memory {
        let (reserve_bytes, pool) =
            (RESERVED_BYTES / partitions, |bytes: u32| Arc::new(Semaphore::new(bytes as usize)));
        Memory {
            shared: pool(SHARED_BYTES),
            reserves: (0..partitions).map(|_| pool(reserve_bytes)).collect(),
            reserve_bytes,
        }
    }

    /// Waits for room to hold `record` until its outcome commits. A runner asks in input order, and its oldest record
    /// never waits for a later one, so the room always comes.
    pub async fn hold(&self, partition: u32, record: &Record) -> OwnedSemaphorePermit {
        let charge = (RECORD_OVERHEAD_BYTES + RECORD_COPIES * size_of_record(record)).min(SHARED_BYTES as usize) as u32;
        let reserve = &self.reserves[partition as usize % self.reserves.len()];
        let held = tokio::select! {
            biased;
            held = self.shared.clone().acquire_many_owned(charge) => held,
            held = reserve.clone().acquire_many_owned(charge), if charge <= self.reserve_bytes => held,
        };
        held.expect("the semaphores are never closed")
    }

    /// Takes all the room for good, and so resolves when the records that hold some have let go of it.
    pub async fn drain(&self) {
        let reserves = self.reserves.iter().map(|reserve| (reserve, self.reserve_bytes));
        for (pool, bytes) in reserves.chain([(&self.shared, SHARED_BYTES)]) {
            pool.acquire_many(bytes).await.expect("the semaphores are never closed").forget();
        }
    }
}

pub fn size_of_record(record: &Record) -> usize {
    record_bytes_max(record.key.as_deref(), record.value.as_deref(), &record.headers)
}

/// A record shares its batch's bytes, and so would keep all of them for as long as it waits.
pub fn detach(record: &mut Record) {
    let headers = record.headers.iter_mut().flat_map(|Header { key, value }| [Some(key), value.as_mut()]);
    for bytes in headers.chain([record.key.as_mut(), record.value.as_mut()]).flatten() {
        *bytes = Bytes::copy_from_slice(bytes);
    }
}

#[cfg(test)]
mod tests {
    use fatwood_storage::Offset;
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_partition_that_has_filled_the_room_leaves_the_others_their_reserves() {
        let memory = Memory::new(2);
        let record =
            Record { offset: Offset(0), timestamp: 0, key: None, value: Some("x".into()), headers: Vec::new() };
        let take_all = |partition| {
            let take = || tokio::task::unconstrained(memory.hold(partition, &record)).now_or_never();
            Vec::from_iter(std::iter::from_fn(take))
        };
        let (first, second) = (take_all(0), take_all(1));
        assert!(first.len() > 10_000 && (1000..1024).contains(&second.len()), "{} and {}", first.len(), second.len());
        drop((first, second));
        assert_eq!(memory.drain().now_or_never(), Some(()));
    }
}
