//! Bounds the memory of requests and responses, so that no client can take what another needs.
//!
//! Each connection has an allowance of its own, enough for what clients send by default. Anything more is borrowed
//! from pools that all connections share. When stalled clients have emptied the pools, the others carry on with less
//! read-ahead and smaller fetches, and only an unusually large request waits.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::kafka::wire::MAX_FRAME_BYTES;

/// What a connection can always use for requests, and again for a response.
pub const OWN_BYTES: usize = 2 << 20;
/// The most that one connection reads ahead. A larger request is read only when the earlier ones are answered.
const READ_AHEAD_BYTES: usize = 16 << 20;
/// The most records in one response, with a loan.
pub const RESPONSE_BYTES: usize = 8 << 20;
const SHARED_REQUEST_BYTES: usize = 256 << 20;
const SHARED_RESPONSE_BYTES: usize = 64 << 20;

const _: () = assert!(MAX_FRAME_BYTES <= SHARED_REQUEST_BYTES);

/// The pools.
pub struct Budget {
    requests: Arc<Semaphore>,
    responses: Arc<Semaphore>,
}

/// One connection's access to memory for requests.
pub struct Allowance {
    read_ahead: Arc<Semaphore>,
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

/// Room for one request, given back on drop.
pub struct Reservation {
    _read_ahead: OwnedSemaphorePermit,
    _memory: OwnedSemaphorePermit,
}

/// Raises a response's room from [`OWN_BYTES`] to [`RESPONSE_BYTES`]. Given back on drop.
pub struct Loan {
    _memory: OwnedSemaphorePermit,
}

impl Budget {
    pub fn new() -> Budget {
        Budget { requests: pool(SHARED_REQUEST_BYTES), responses: pool(SHARED_RESPONSE_BYTES) }
    }

    pub fn allowance(&self) -> Allowance {
        Allowance { read_ahead: pool(READ_AHEAD_BYTES), own: pool(OWN_BYTES), shared: Arc::clone(&self.requests) }
    }

    pub fn try_lend(&self) -> Option<Loan> {
        let memory = Arc::clone(&self.responses).try_acquire_many_owned(RESPONSE_BYTES as u32).ok()?;
        Some(Loan { _memory: memory })
    }
}

impl Allowance {
    /// Reserves a whole request at once: requests that took their memory piece by piece could deadlock.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let read_ahead = take(&self.read_ahead, bytes.min(READ_AHEAD_BYTES)).await;
        let memory = tokio::select! {
            biased;
            memory = take(&self.own, bytes), if bytes <= OWN_BYTES => memory,
            memory = take(&self.shared, bytes) => memory,
        };
        Reservation { _read_ahead: read_ahead, _memory: memory }
    }
}

fn pool(bytes: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(bytes))
}

async fn take(pool: &Arc<Semaphore>, bytes: usize) -> OwnedSemaphorePermit {
    Arc::clone(pool).acquire_many_owned(bytes as u32).await.expect("pools are never closed")
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn reserve_now(allowance: &Allowance, bytes: usize) -> Option<Reservation> {
        allowance.reserve(bytes).now_or_never()
    }

    #[test]
    fn stalled_clients_that_hold_the_pool_delay_only_large_requests() {
        let budget = Budget::new();
        let stalled: Vec<_> = (0..4).map(|_| reserve_now(&budget.allowance(), 64 << 20).unwrap()).collect();

        let other = budget.allowance();
        assert!(reserve_now(&other, OWN_BYTES).is_some());
        assert!(reserve_now(&other, OWN_BYTES + 1).is_none());
        drop(stalled);
        assert!(reserve_now(&other, MAX_FRAME_BYTES).is_some());
    }

    #[test]
    fn one_connection_cannot_read_ahead_past_its_share() {
        let allowance = Budget::new().allowance();
        let held: Vec<_> = std::iter::from_fn(|| reserve_now(&allowance, 1 << 20)).collect();
        assert_eq!(held.len(), READ_AHEAD_BYTES >> 20);
    }

    #[test]
    fn loans_run_out_and_come_back() {
        let budget = Budget::new();
        let mut loans: Vec<_> = std::iter::from_fn(|| budget.try_lend()).collect();
        assert_eq!(loans.len(), SHARED_RESPONSE_BYTES / RESPONSE_BYTES);
        loans.pop();
        assert!(budget.try_lend().is_some());
    }
}
