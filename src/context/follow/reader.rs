//! Reads one partition for a clerk: from this node's replica while that keeps up, and otherwise from the leader.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::Fold;
use super::clerk::{Job, Stretch};
use super::follower::{Hindered, RETRY_DELAY, Shared};
use super::ledger::Place;
use super::survey::{AwaitStable, Survey, TakeSurvey};
use crate::cluster::catalog::PartitionId;
use crate::context::store::Fault;
use crate::partition::orders::Order;
use crate::partition::{Mark, OrderError, Partition};

const STRETCH_BYTES: usize = 1 << 20;
/// How long this node's replica gets to have what the leader is known to have.
const REPLICA_PATIENCE: Duration = Duration::from_millis(250);

pub struct Reader<'a, F: Fold> {
    pub shared: &'a Shared<F>,
    pub id: PartitionId,
    pub jobs: &'a Sender<Job>,
    /// Bounds the stretches in memory, however many partitions there are.
    pub room: &'a Arc<Semaphore>,
    pub beginning: &'a OnceCell<Mark>,
}

struct Read {
    batches: Vec<Batch>,
    /// Taken afterwards, with its witness at their end.
    survey: Survey,
    room: OwnedSemaphorePermit,
}

impl<F: Fold> Reader<'_, F> {
    /// Ends only if the store is found to be outdated.
    pub async fn run(self, stored: Option<Place>) -> Result<(), Fault> {
        let mut place = self.resume(stored).await?;
        drop(self.jobs.send(Job::Begin(self.id, place)));
        loop {
            let Some(Read { batches, survey, room }) = self.endure(self.read(place.next).await).await.flatten() else {
                continue;
            };
            place.check_complete(&survey)?;
            place.next = survey.witness.next;
            let stretch = Stretch { partition: self.id, batches, witness: survey.witness, _room: room };
            drop(self.jobs.send(Job::Apply(stretch)));
        }
    }

    async fn resume(&self, stored: Option<Place>) -> Result<Place, Fault> {
        let stored = stored.filter(|place| place.next > Offset::ZERO);
        let order = match stored {
            Some(place) => TakeSurvey { at: Mark::At(place.witness.next), confirms: true },
            None => {
                let begin = self.beginning.get_or_init(|| F::begin(&self.shared.assignment, &self.shared.ground));
                TakeSurvey { at: *begin.await, confirms: false }
            }
        };
        loop {
            if let Some(survey) = self.endure(self.shared.ground.courier.send(self.id, order).await).await {
                return stored
                    .map_or(Ok(Place::begin(&survey)), |place| place.check_resumable(&survey).map(|()| place));
            }
        }
    }

    /// Shows an error in the follower's health, and pauses after it.
    async fn endure<T>(&self, outcome: Result<T, OrderError>) -> Option<T> {
        let health = outcome.as_ref().err().map(|error| self.shared.health_after(self.id, error));
        self.shared.hinder(Hindered::Reader(self.id), health);
        if outcome.is_err() {
            sleep(RETRY_DELAY).await;
        }
        outcome.ok()
    }

    /// `None` if it is time to choose the source again.
    async fn read(&self, next: Offset) -> Result<Option<Read>, OrderError> {
        let holds_next = |local: &Partition| (local.start_offset()..=local.end_offset()).contains(&next);
        if let Some(local) = self.shared.ground.partitions.get(self.id).filter(holds_next) {
            let has_records = tokio::select! {
                biased;
                stable = local.await_stable(next) => stable.is_ok(),
                () = self.overdue(next) => false,
            };
            // What has expired or is damaged here, the leader may still have.
            if has_records && let Ok(read) = self.read_local(&local, next).await {
                return Ok(Some(read));
            }
        }
        let courier = &self.shared.ground.courier;
        if !courier.send(self.id, AwaitStable(next)).await? {
            return Ok(None);
        }
        let room = self.take_room().await;
        let (from, batches) = courier.read_stretch(self.id, next).await?;
        let survey = courier.send(self.id, survey_after(&batches, from)).await?;
        Ok(Some(Read { batches, survey, room }))
    }

    async fn read_local(&self, local: &Partition, next: Offset) -> Result<Read, OrderError> {
        let room = self.take_room().await;
        let batches = local.read_committed(next, STRETCH_BYTES).await?;
        let survey = survey_after(&batches, next).carry_out(local).await?;
        Ok(Read { batches, survey, room })
    }

    async fn overdue(&self, next: Offset) {
        let mut goal = self.shared.goal.subscribe();
        drop(goal.wait_for(|goal| goal.0.get(&self.id).is_some_and(|reach| reach.next > next)).await);
        sleep(REPLICA_PATIENCE).await;
    }

    async fn take_room(&self) -> OwnedSemaphorePermit {
        self.room.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

fn survey_after(batches: &[Batch], from: Offset) -> TakeSurvey {
    TakeSurvey { at: Mark::At(batches.last().map_or(from, Batch::next_offset)), confirms: false }
}
