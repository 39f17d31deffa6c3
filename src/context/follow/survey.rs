//! What a follower asks about a partition, of its own replica or of the leader.

use std::time::Duration;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::context::store::Floor;
use crate::partition::orders::Order;
use crate::partition::{Incarnation, Mark, OrderError, Partition};

/// The leader cannot tell that the asker has left.
const WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub floor: Floor,
    /// Every replica has been compacted this far.
    pub compacted: Offset,
    pub stable: Offset,
    pub end: Offset,
    pub witness: Witness,
}

/// Tells a log from another that was written over the same offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub next: Offset,
    /// That of the record before `next`.
    incarnation: Option<Incarnation>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TakeSurvey {
    /// Where the witness is taken.
    pub at: Mark,
    /// Whether the answer must cover all that was committed before the question.
    pub confirms: bool,
}

impl Order for TakeSurvey {
    const NAME: &'static str = "order.take_survey";
    type Answer = Survey;

    async fn carry_out(self, partition: &Partition) -> Result<Survey, OrderError> {
        if self.confirms {
            partition.confirm().await?;
        }
        let (stable, end) = (partition.stable_offset(), partition.end_offset());
        let next = match self.at {
            Mark::At(offset) => offset,
            Mark::Time(time) => partition.find_time(time).await?.map_or(stable, |(offset, _)| offset.min(stable)),
            Mark::Last(count) => Offset(stable.0 - i64::from(count)).max(Offset::ZERO),
        };
        let (tombstones, compacted) = partition.tombstones_at_risk();
        let floor = Floor { start: partition.start_offset(), tombstones };
        let witness = Witness { next, incarnation: partition.incarnation(Offset(next.0 - 1)) };
        Ok(Survey { floor, compacted, stable, end, witness })
    }
}

/// Answers whether there is a record to read at this offset, as soon as there is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AwaitStable(pub Offset);

impl Order for AwaitStable {
    const NAME: &'static str = "order.await_stable";
    type Answer = bool;

    async fn carry_out(self, partition: &Partition) -> Result<bool, OrderError> {
        Ok(timeout(WAIT_MAX, partition.await_stable(self.0)).await.ok().transpose()?.is_some())
    }
}
