//! The room for the records that a pipeline has read and not yet settled. The rest of its backlog stays on disk.

use std::sync::Arc;

use bytes::Bytes;
use fatwood_storage::batch::{Header, Record, record_bytes_max};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};

const SHARED_BYTES: u32 = 112 << 20;
/// Divided among the partitions, so that one whose records must wait for long does not hold up the others.
const RESERVED_BYTES: u32 = 16 << 20;
/// What a record is charged besides its own bytes, for its tokens and its answer.
const RECORD_OVERHEAD_BYTES: usize = 8 << 10;
/// A record's text is held as it came, decoded, in the request, and in the result.
const RECORD_COPIES: usize = 4;
/// A runner that is reading also holds a batch and records that are not charged yet, so runners take turns.
const READERS_MAX: usize = 8;

pub struct Budget {
    shared: Arc<Semaphore>,
    reserves: Vec<Arc<Semaphore>>,
    reserve_bytes: u32,
    readers: Semaphore,
    /// How many runners wait for a turn to read.
    queued: watch::Sender<usize>,
}

/// Is free again once it is dropped.
pub type Room = OwnedSemaphorePermit;

/// What a record takes until its outcome commits.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    partition: u32,
    pub bytes: u32,
}

impl Charge {
    pub fn of(partition: u32, record_bytes: usize) -> Charge {
        let bytes = (RECORD_OVERHEAD_BYTES + RECORD_COPIES * record_bytes).min(SHARED_BYTES as usize);
        Charge { partition, bytes: bytes as u32 }
    }
}

/// Counts a runner among those that wait for a turn.
struct Queued<'a>(&'a watch::Sender<usize>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Budget {
    pub fn new(partitions: u32) -> Budget {
        let (reserve_bytes, pool) =
            (RESERVED_BYTES / partitions, |bytes: u32| Arc::new(Semaphore::new(bytes as usize)));
        Budget {
            shared: pool(SHARED_BYTES),
            reserves: (0..partitions).map(|_| pool(reserve_bytes)).collect(),
            reserve_bytes,
            readers: Semaphore::new(READERS_MAX),
            queued: watch::Sender::new(0),
        }
    }

    /// First come, first served. A runner that cannot go on gives its turn up once that [is wanted](Self::turn_is_wanted).
    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        if let Ok(turn) = self.readers.try_acquire() {
            return turn;
        }
        self.queued.send_modify(|count| *count += 1);
        let _queued = Queued(&self.queued);
        self.readers.acquire().await.expect("the semaphores are never closed")
    }

    pub async fn turn_is_wanted(&self) {
        drop(self.queued.subscribe().wait_for(|&count| count > 0).await);
    }

    /// Takes the room from `spare`, or else gives that up and waits. A runner asks in input order, and its oldest record
    /// never waits for a later one, so the room always comes.
    pub async fn hold(&self, charge: Charge, spare: &mut Option<Room>) -> Room {
        if let Some(room) = spare.as_mut().and_then(|spare| spare.split(charge.bytes as usize)) {
            return room;
        }
        *spare = None;
        self.hold_with_more(charge, 0).await
    }

    /// Waits for room for a record, and for up to `more_bytes` beside it.
    pub async fn hold_with_more(&self, Charge { partition, bytes }: Charge, more_bytes: u32) -> Room {
        let reserve = &self.reserves[partition as usize % self.reserves.len()];
        // Most of a reserve may be held for long, by records that wait for a limit.
        let of_reserve = (bytes + more_bytes).min(self.reserve_bytes / 4).max(bytes);
        let held = tokio::select! {
            biased;
            held = self.shared.clone().acquire_many_owned(SHARED_BYTES.min(bytes + more_bytes)) => held,
            held = reserve.clone().acquire_many_owned(of_reserve), if bytes <= self.reserve_bytes => held,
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
        let budget = Budget::new(2);
        let record =
            Record { offset: Offset(0), timestamp: 0, key: None, value: Some("x".into()), headers: Vec::new() };
        let take_all = |partition| {
            let take = || {
                tokio::task::unconstrained(budget.hold_with_more(Charge::of(partition, size_of_record(&record)), 0))
                    .now_or_never()
            };
            Vec::from_iter(std::iter::from_fn(take))
        };
        let (first, second) = (take_all(0), take_all(1));
        assert!(first.len() > 10_000 && (1000..1024).contains(&second.len()), "{} and {}", first.len(), second.len());
        drop((first, second));
        assert_eq!(budget.drain().now_or_never(), Some(()));
    }

    #[tokio::test]
    async fn a_turn_is_wanted_only_while_a_runner_waits_for_one() {
        let budget = Budget::new(1);
        let mut turns = Vec::from_iter((0..READERS_MAX).map(|_| budget.turn_to_read().now_or_never().unwrap()));
        assert_eq!(budget.turn_is_wanted().now_or_never(), None);
        let mut late = Box::pin(budget.turn_to_read());
        assert!(late.as_mut().now_or_never().is_none());
        assert_eq!(budget.turn_is_wanted().now_or_never(), Some(()));
        turns.pop();
        turns.extend(late.now_or_never());
        assert_eq!((turns.len(), budget.turn_is_wanted().now_or_never()), (READERS_MAX, None));
    }
}
