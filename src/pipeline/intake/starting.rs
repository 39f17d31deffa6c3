//! Sets a drafted record on its way to its outcome.

use std::time::Instant;

use fatwood_storage::batch::Record;
use futures::FutureExt;
use futures::future::{self, BoxFuture};

use super::draft::{Draft, Fate};
use super::{Arrival, Intake};
use crate::pipeline::budget::Room;
use crate::pipeline::errand::{Errand, Held};
use crate::pipeline::failure::Halt;
use crate::pipeline::outcome::OutcomeId;
use crate::pipeline::quarantine::Isolation;
use crate::pipeline::timeline::Timeline;
use crate::pipeline::{feedback, journey, workshop};

impl Intake {
    pub(super) async fn start(&self, record: Record, draft: Draft, room: Room) -> Arrival {
        let (offset, key) = (record.offset, record.key.clone());
        let sighting = self.sightings.lock().of(offset);
        let (id, mut timeline, fate) = match draft {
            Draft::Settled => return Arrival::Settled(offset),
            Draft::Dropped => return Arrival::Dropped(offset),
            Draft::Due(id, timeline, fate) => (id, timeline, fate),
            Draft::Suspect(isolation, id) => return self.run_alone(&isolation, id, record, room).await,
        };
        timeline.arrived = sighting.map_or(timeline.read, |seen| seen.min(timeline.read));
        let errand = Errand::begin(self.stage.clone(), id, record, timeline, room);
        // Its postmark orders feedback, so none waits for an earlier one with its key.
        let key = key.filter(|_| self.stage.joiner.is_none());
        Arrival::Started { offset, origin: id.partition, key, outcome: self.set_off(errand, fate) }
    }

    pub(super) fn set_off(&self, mut errand: Errand, fate: Fate) -> BoxFuture<'static, Result<Option<Held>, Halt>> {
        let runner = (self.feed.source, self.epoch);
        match fate {
            Fate::Feedback(remark) => feedback::join(Box::new(errand), remark).boxed(),
            Fate::Tombstone => future::ok(Some(errand.pass_on())).boxed(),
            Fate::Failed(failure) => journey::refuse(errand, failure, runner).boxed(),
            Fate::Shaped(product) => future::ok(Some(errand.succeed(product))).boxed(),
            Fate::Waiting { claim, .. } => {
                errand.line_up(&claim, self.feed.is_redrive);
                journey::travel(Box::new(errand), claim, runner, !self.feed.is_redrive).boxed()
            }
        }
    }

    /// Arrives only once its outcome is known.
    fn run_alone<'a>(
        &'a self,
        isolation: &'a Isolation,
        id: OutcomeId,
        record: Record,
        room: Room,
    ) -> BoxFuture<'a, Arrival> {
        Box::pin(async move {
            let solitude = match isolation.seclude(record.offset).await {
                Ok(solitude) => solitude,
                Err(verdict) => {
                    let timeline = Timeline::prepared_since(Instant::now());
                    return self.start(record, Draft::Due(id, timeline, Fate::Failed(verdict)), room).await;
                }
            };
            // The whole node stands still for this record, so it cannot be left to wait for its tenant's allowance.
            let waiver = self.stage.gate.waive_limits();
            let intake = self.clone();
            let (draft, record) = workshop::run(move || (intake.draft(id, &record), record)).await;
            let mut arrival = self.start(record, draft, room).await;
            if let Arrival::Started { outcome, .. } = &mut arrival {
                *outcome = future::ready(outcome.as_mut().await).boxed();
            }
            drop(waiver);
            solitude.finish();
            arrival
        })
    }
}
