//! What has become of a pipeline's feedback. It is read from the logs, so every node gives the same counts.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::Desk;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, Topic};
use crate::manifest::Name;
use crate::partition::orders::{FindHeld, FindProgress, FindSettled};
use crate::partition::{Courier, Mark, OffsetSet, OrderError, Scan, Source};
use crate::pipeline::{ERROR_KIND_HEADER, UNKNOWN_ID};

/// How long a joiner that gets no further is waited for.
const STALL_PATIENCE: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    pub joined: u64,
    /// This and the next are the dead letters that no redrive has had.
    pub unknown: u64,
    pub malformed: u64,
    pub waiting: u64,
    /// The pipeline to pause or redrive.
    pub joiner: Name,
    pub topics: Topics,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Topics {
    pub feedback: Name,
    pub judged: Name,
    pub dead_letter: Name,
}

/// By partition of dead letters, so that each is read once.
pub(super) type Tallies = Mutex<HashMap<PartitionId, Tally>>;

#[derive(Default)]
pub(super) struct Tally {
    offsets: Range<Offset>,
    unknown: u64,
    malformed: u64,
}

impl Desk {
    pub async fn counts(&self, catalog: &Catalog, joiner: &Pipeline) -> Result<Counts, OrderError> {
        let Topics { feedback, judged, dead_letter } = Topics::of(joiner);
        // Asked first, so that with none waiting the other counts are complete.
        let inputs = held(&self.courier, &catalog.topics[&feedback]).await?;
        let waiting = waiting(&self.courier, catalog, joiner, &inputs).await?;
        let judged = held(&self.courier, &catalog.topics[&judged]).await?;
        let joined = judged.into_iter().map(|(_, offsets)| offsets.end.0 as u64).sum();

        let (mut unknown, mut malformed) = (0, 0);
        let letters = held(&self.courier, &catalog.topics[&dead_letter]).await?;
        let mut tallies = self.tallies.lock().await;
        tallies.retain(|partition, _| !catalog.has_deleted(partition.topic));
        for (partition, offsets) in letters {
            let from = offsets.start.max(catalog.redriven_until(joiner.id, partition));
            let tally = tallies.entry(partition).or_default();
            tally.cover(&self.courier, partition, from..offsets.end).await?;
            (unknown, malformed) = (unknown + tally.unknown, malformed + tally.malformed);
        }
        Ok(Counts { joined, unknown, malformed, waiting, joiner: joiner.name.clone(), topics: Topics::of(joiner) })
    }
}

/// Waits for the feedback that has been sent so far to be joined, for as long as that gets on. Gives how much is left.
pub async fn catch_up(courier: &Courier, catalog: &Catalog, pipeline: &Pipeline) -> Result<u64, OrderError> {
    let Some(joiner) = catalog.joiner_of(&pipeline.name) else { return Ok(0) };
    let inputs = held(courier, &catalog.topics[&joiner.spec.input]).await?;
    let (mut least, mut since) = (u64::MAX, Instant::now());
    loop {
        let left = waiting(courier, catalog, joiner, &inputs).await?;
        if left < least {
            (least, since) = (left, Instant::now());
        }
        if left == 0 || joiner.paused || since.elapsed() > STALL_PATIENCE {
            return Ok(left);
        }
        sleep(POLL_PERIOD).await;
    }
}

pub async fn held(courier: &Courier, topic: &Topic) -> Result<Vec<(PartitionId, Range<Offset>)>, OrderError> {
    let find = |partition| async move { courier.send(partition, FindHeld).await.map(|held| (partition, held)) };
    try_join_all(Vec::from_iter(topic.partitions().map(find))).await
}

/// The joiner's lag, less what it has settled beyond a piece that waits.
async fn waiting(
    courier: &Courier,
    catalog: &Catalog,
    joiner: &Pipeline,
    inputs: &[(PartitionId, Range<Offset>)],
) -> Result<u64, OrderError> {
    let sinks = &Vec::from_iter(joiner.sinks().map(|sink| &catalog.topics[sink]));
    let count = |(input, held): (PartitionId, Range<Offset>)| async move {
        let progress = courier.send(input, FindProgress { pipeline: joiner.id }).await?;
        let (mut from, mut settled) = (progress.map_or(held.start, |it| it.watermark), OffsetSet::default());
        for sink in if from < held.end { &sinks[..] } else { &[] } {
            let known = courier.send(sink.sink_for(input), FindSettled(Source { pipeline: joiner.id, input })).await?;
            from = from.max(known.floor);
            settled.union_with(&known.offsets);
        }
        let gaps = if from < held.end { settled.gaps(from..held.end) } else { Vec::new() };
        Ok::<_, OrderError>(gaps.into_iter().map(|gap| (gap.end - gap.start) as u64).sum::<u64>())
    };
    Ok(try_join_all(Vec::from_iter(inputs.iter().cloned().map(count))).await?.into_iter().sum())
}

impl Topics {
    fn of(joiner: &Pipeline) -> Topics {
        let (feedback, judged) = (joiner.spec.input.clone(), joiner.spec.output.clone());
        Topics { feedback, judged, dead_letter: joiner.dead_letter.clone() }
    }
}

impl Tally {
    async fn cover(&mut self, courier: &Courier, partition: PartitionId, to: Range<Offset>) -> Result<(), OrderError> {
        if self.offsets.start != to.start {
            *self = Tally { offsets: to.start..to.start, ..Tally::default() };
        }
        let is_unknown = |letter: Record| {
            let kind = letter.headers.into_iter().rfind(|header| header.key == ERROR_KIND_HEADER)?;
            Some(kind.value? == UNKNOWN_ID)
        };
        let mut scan = Scan::new(courier, partition, Mark::At(self.offsets.end)).until(to.end);
        while let (Some(letters), Mark::At(next)) = (scan.next(is_unknown).await?, scan.mark()) {
            let unknown = letters.iter().filter(|&&is_unknown| is_unknown).count();
            self.unknown += unknown as u64;
            self.malformed += (letters.len() - unknown) as u64;
            self.offsets.end = next;
        }
        Ok(())
    }
}
