//! What a transactional producer asks of the coordinator, and what operators ask about it.

use std::collections::HashMap;
use std::time::Duration;

use fatwood_storage::batch::Verdict;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::limits::{TRANSACTION_TIMEOUT_MS_MAX, TRANSACTIONAL_ID_BYTES_MAX};
use super::transactions::{Action, Receipt, Witness};
use super::{Coordinator, GroupError, Producer, TransactionError, TransactionSummary};
use crate::cluster::catalog::PartitionId;
use crate::cluster::now_ms;
use crate::partition::Serial;

/// How long a request waits for a transaction's markers. A client that is told to try again backs off for longer.
const PATIENCE: Duration = Duration::from_secs(2);
/// Within clients' timeouts. Not every client tries a commit again.
const PAUSE_PATIENCE: Duration = Duration::from_secs(25);
const PAUSE_RETRY_DELAY: Duration = Duration::from_millis(10);
/// Past this many producers, a connection starts afresh.
const LINE_PRODUCERS_MAX: usize = 1000;

/// One connection's part in transactions. See [`Witness`].
pub struct Line {
    connected_ms: i64,
    last_serials: Mutex<HashMap<i64, Serial>>,
}

impl Line {
    pub fn connected_now() -> Line {
        Line { connected_ms: now_ms(), last_serials: Mutex::default() }
    }

    fn note(&self, producer: Producer, serial: Option<Serial>) {
        let mut last_serials = self.last_serials.lock();
        if last_serials.len() >= LINE_PRODUCERS_MAX {
            last_serials.clear();
        }
        last_serials.extend(serial.map(|serial| (producer.id, serial)));
    }
}

impl Coordinator {
    /// Fences whichever producer had the id, and aborts its transaction.
    pub async fn init_producer(
        &self,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Producer>,
    ) -> Result<Producer, TransactionError> {
        if !(1..=TRANSACTIONAL_ID_BYTES_MAX).contains(&id.len()) {
            return Err(TransactionError::InvalidId);
        } else if !(1..=TRANSACTION_TIMEOUT_MS_MAX).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }
        self.attend().await?;
        let spare_id = self.metadata.next_producer_id().await;
        let spare_id = spare_id.map_err(|error| TransactionError::Unavailable(error.to_string()))?;
        self.transact(id, Action::Init { timeout_ms, claimed, spare_id }).await?.outcome
    }

    /// Opens a transaction if there is none. Adding no partition does only that.
    pub async fn add_partitions(
        &self,
        line: &Line,
        id: &str,
        producer: Producer,
        partitions: Vec<PartitionId>,
    ) -> Result<(), TransactionError> {
        self.attend().await?;
        let Receipt { outcome, serial, .. } = self.transact(id, Action::Add { producer, partitions }).await?;
        outcome.map(|_| line.note(producer, serial))
    }

    /// Returns once the verdict is stored. Unless a partition is down, each has its marker by then too.
    pub async fn end_transaction(
        &self,
        line: &Line,
        id: &str,
        producer: Producer,
        verdict: Verdict,
    ) -> Result<(), TransactionError> {
        self.attend().await?;
        let last_serial = line.last_serials.lock().get(&producer.id).copied();
        let witness = Witness { connected_ms: line.connected_ms, last_serial };
        let Receipt { outcome, serial, delivered } =
            self.transact(id, Action::End { producer, verdict, witness }).await?;
        match (&outcome, delivered) {
            // Only a client that is still listening will ask again.
            (Err(TransactionError::Doubtful), _) => line.note(producer, serial),
            (Ok(_), Some(delivered)) => drop(timeout_at(Instant::now() + PATIENCE, delivered.cancelled()).await),
            _ => {}
        }
        outcome.map(drop)
    }

    /// One for each id, which is `None` if there is no such id.
    pub async fn describe_transactions(&self, ids: Vec<String>) -> Result<Vec<Option<TransactionSummary>>, GroupError> {
        self.attend().await?;
        let describe =
            self.offsets.reserve().await?.read(move |table| {
                ids.iter().map(|id| Some(TransactionSummary::of(id, table.book.get(id)?))).collect()
            });
        describe.await
    }

    /// All ids, or none on a node that knows another to be the coordinator: Kafka's clients add all answers up.
    pub async fn transaction_summaries(&self) -> Result<Vec<TransactionSummary>, GroupError> {
        if self.is_unused().await {
            return Ok(Vec::new());
        }
        let own = async {
            self.take_seat().await?;
            let all = self
                .offsets
                .reserve()
                .await?
                .read(|table| table.book.all().map(|(id, account)| TransactionSummary::of(id, account)).collect());
            all.await
        };
        self.unless_elsewhere(own.await)
    }

    /// Tries again while the account is busy, for a while.
    async fn transact(&self, id: &str, action: Action) -> Result<Receipt, GroupError> {
        let began = Instant::now();
        loop {
            let receipt = self.offsets.reserve().await?.transact(None, id.to_owned(), action.clone()).await?;
            match (&receipt.outcome, receipt.delivered.clone()) {
                (Err(TransactionError::Busy), Some(delivered)) if began.elapsed() < PATIENCE => {
                    drop(timeout_at(began + PATIENCE, delivered.cancelled()).await);
                }
                (Err(TransactionError::Paused), _) if began.elapsed() < PAUSE_PATIENCE => {
                    sleep(PAUSE_RETRY_DELAY).await
                }
                _ => return Ok(receipt),
            }
        }
    }
}

impl From<GroupError> for TransactionError {
    fn from(error: GroupError) -> TransactionError {
        match error {
            GroupError::Transaction(error) => error,
            GroupError::NotCoordinator => TransactionError::NotCoordinator,
            GroupError::Unavailable(reason) => TransactionError::Unavailable(reason),
            other => TransactionError::Unavailable(other.to_string()),
        }
    }
}
