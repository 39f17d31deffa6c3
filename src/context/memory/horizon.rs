//! The time before which no record can want a turn any more.
//!
//! A record sees the turns of the `ttl` before its own timestamp. So this is not simply that long ago: it stays behind
//! while records wait in the input, whether for a busy model, a pause or a node that was down.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use fatwood_storage::Offset;
use futures::{StreamExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::catalog::PipelineId;
use crate::cluster::{now_ms, unblock};
use crate::context::follow::Ground;
use crate::partition::orders::Order;
use crate::partition::{OrderError, Partition};

/// For records that are still on their way, or stamped out of order. No more than the `ttl` itself is granted.
const SLACK_MS_MAX: i64 = 60_000;
const QUESTIONS_AT_ONCE: usize = 8;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Survey {
    pub ground: Ground,
    pub pipeline: PipelineId,
    pub ttl_ms: i64,
}

/// The last one that a survey has found.
pub struct Horizon {
    survey: Survey,
    known_ms: Arc<AtomicI64>,
    asking: Option<AbortOnDropHandle<()>>,
}

/// Asks an input for the earliest timestamp among the first records that a pipeline has yet to settle.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindOldestOpen(PipelineId);

impl Survey {
    /// `None` if a partition of the input has no leader, or the pipeline is gone.
    pub async fn find_ms(&self) -> Option<i64> {
        let (Ground { metadata, courier, .. }, now_ms) = (&self.ground, now_ms());
        let catalog = metadata.catalog();
        let pipeline = catalog.pipelines.values().find(|pipeline| pipeline.id == self.pipeline)?;
        let partitions = stream::iter(catalog.topics[&pipeline.spec.input].partitions());
        let answers = partitions.map(|id| courier.send(id, FindOldestOpen(self.pipeline)));
        let earlier =
            |oldest_ms: i64, open_ms: Option<i64>| future::ok(open_ms.map_or(oldest_ms, |it| it.min(oldest_ms)));
        let oldest_ms = answers.buffer_unordered(QUESTIONS_AT_ONCE).try_fold(now_ms, earlier).await.ok()?;
        Some(self.behind(oldest_ms))
    }

    fn behind(&self, time_ms: i64) -> i64 {
        time_ms.saturating_sub(self.ttl_ms).saturating_sub(self.ttl_ms.min(SLACK_MS_MAX))
    }
}

impl Horizon {
    pub fn new(survey: Survey) -> Horizon {
        Horizon { survey, known_ms: Arc::new(AtomicI64::new(i64::MIN)), asking: None }
    }

    pub fn known_ms(&self) -> i64 {
        self.known_ms.load(Ordering::Relaxed)
    }

    /// Never waits. If it may have passed this time by now, the input's leaders are asked, so that it is known later.
    pub fn ask_about(&mut self, time_ms: i64) {
        if time_ms < self.survey.behind(now_ms()) && self.asking.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            let (survey, known_ms) = (self.survey.clone(), self.known_ms.clone());
            let asking = async move { known_ms.store(survey.find_ms().await.unwrap_or(i64::MIN), Ordering::Relaxed) };
            self.asking = Some(AbortOnDropHandle::new(tokio::spawn(asking)));
        }
    }
}

impl Order for FindOldestOpen {
    const NAME: &'static str = "order.find_oldest_open";
    type Answer = Option<i64>;

    async fn carry_out(self, input: &Partition) -> Result<Option<i64>, OrderError> {
        let from = input.progress(self.0).map_or(Offset::ZERO, |it| it.watermark).max(input.start_offset());
        if from >= input.stable_offset() {
            return Ok(None);
        }
        let batches = input.read_committed(from, READ_BYTES).await?;
        let oldest = move || {
            let records = batches.into_iter().flat_map(|batch| batch.records()).map_while(Result::ok);
            records.filter(|it| it.offset >= from && it.timestamp >= 0).map(|it| it.timestamp).min()
        };
        Ok(unblock(oldest).await)
    }
}
