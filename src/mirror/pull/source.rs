//! The far topic, as a consumer of committed records that belongs to no group.
//!
//! A consumer hides what a copy must know. It waits out every failed fetch in silence, steps back by itself after a
//! truncation or misses it, and would read on in a new topic of the same name. Each of these ends the shift here.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use krafka::admin::{AdminClient, ListOffsetsOptions, OffsetSpec, TopicPartition};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel};
use krafka::{ConsumerRecord, Kafka, KrafkaError};
use tokio::sync::OwnedSemaphorePermit;

use super::resume::Bounds;
use crate::manifest::Direction;
use crate::mirror::access;
use crate::mirror::fault::Fault;
use crate::mirror::pace::Pace;
use crate::mirror::shift::Shift;
use crate::partition::Bookmark;

/// A poll ends only when every broker has answered, so an idle one must not hold up a catch-up.
const BUSY_WAIT: Duration = Duration::from_millis(10);
const IDLE_WAIT: Duration = Duration::from_millis(500);
/// A failed fetch does not make the consumer look for the new leader. Only this does.
const METADATA_AGE: Duration = Duration::from_secs(2);
const BOUNDS_PATIENCE: Duration = Duration::from_secs(10);
/// Polls that bring nothing, though the link has seen more.
const VAIN_POLLS_MAX: u32 = 20;
/// Twice as many are decoded. It bounds what a fetch of tiny, well compressed records becomes.
const POLL_RECORDS_MAX: i32 = 50_000;
const PARTITION_BYTES_MIN: usize = 512 << 10;

pub struct Source<'a> {
    shift: &'a Shift<'a>,
    kafka: Kafka,
    consumer: Consumer,
    pace: Pace,
    /// The far leaders' epochs, from before the bounds were read.
    epochs: Vec<Option<i32>>,
    /// For each partition that the shift leads, what follows the last haul.
    nexts: Vec<Offset>,
    is_busy: bool,
    vain_polls: u32,
}

pub struct Haul {
    /// Of the partitions that have moved.
    pub stretches: Vec<Stretch>,
    pub room: Option<OwnedSemaphorePermit>,
}

pub struct Stretch {
    /// Among those that the shift leads.
    pub place: usize,
    pub records: Vec<ConsumerRecord>,
    /// Past any markers, aborted records and gaps that follow them.
    pub next: Offset,
}

impl<'a> Source<'a> {
    pub async fn open(shift: &'a Shift<'a>) -> Result<Source<'a>, Fault> {
        let kafka = access::connect(shift.crew, |builder| builder.metadata_max_age(METADATA_AGE)).await?;
        let consumer = consumer(&kafka, Pace::FIRST, shift.led.len()).await?;
        let epochs = find_epochs(shift, &consumer).await?;
        Ok(Source {
            shift,
            kafka,
            consumer,
            pace: Pace::FIRST,
            epochs,
            nexts: Vec::new(),
            is_busy: true,
            vain_polls: 0,
        })
    }

    /// Of each partition that the shift leads, given their bookmarks.
    pub async fn bounds(&self, stored: &[Option<Bookmark>]) -> Result<Vec<Bounds>, Fault> {
        let (admin, partitions) = (self.kafka.admin().default_api_timeout(BOUNDS_PATIENCE), self.partitions());
        let epochs = partitions.iter().zip(stored).filter_map(|(it, stored)| Some((it.clone(), (*stored)?.last?.1)));
        let epochs = Vec::from_iter(epochs);
        let mut epoch_ends = admin.offset_for_leader_epoch(epochs, Default::default()).await?;
        let starts = list(&admin, &partitions, OffsetSpec::Earliest, false).await?;
        let stables = list(&admin, &partitions, OffsetSpec::Latest, true).await?;
        let ends = list(&admin, &partitions, OffsetSpec::Latest, false).await?;
        self.check_topic().await?;
        let bounds = |partition| {
            let epoch_end = match epoch_ends.remove(partition) {
                Some(Err(error)) if error.is_retriable() => return Err(error.into()),
                found => found.and_then(Result::ok).map(|it| Offset(it.end_offset)).filter(|&end| end >= Offset::ZERO),
            };
            let (start, stable, end) = (starts[partition], stables[partition], ends[partition]);
            Ok(Bounds { topic: self.shift.far.id, start, stable, end, epoch_end })
        };
        partitions.iter().map(bounds).collect()
    }

    pub async fn seek(&mut self, nexts: Vec<Offset>) -> Result<(), Fault> {
        let partitions = self.partitions();
        let numbers = Vec::from_iter(partitions.iter().map(TopicPartition::partition));
        self.consumer.assign(&self.shift.far.name, numbers).await?;
        let positions = Vec::from_iter(partitions.into_iter().zip(nexts.iter().map(|next| next.0)));
        self.consumer.seek_many(positions).await?;
        self.nexts = nexts;
        Ok(())
    }

    pub async fn fetch(&mut self) -> Result<Haul, Fault> {
        let room = match self.is_busy {
            true => Some(self.shift.crew.reserve(Direction::Pull, self.pace.0).await),
            false => None,
        };
        let began = Instant::now();
        let records = match self.consumer.poll(if self.is_busy { BUSY_WAIT } else { IDLE_WAIT }).await {
            // Out of range. The next shift finds out why.
            Err(KrafkaError::NoOffset { .. }) => return Err(Fault::Outdated),
            polled => polled?,
        };
        let bytes = records.iter().map(bytes_of).sum();
        let pace = self.pace.after(bytes, began.elapsed());
        self.check_topic().await?;
        let stretches = self.sort(records).await?;
        self.is_busy = bytes >= self.pace.0 / 8;
        self.check_progress(!stretches.is_empty())?;
        if pace != self.pace {
            let former = std::mem::replace(&mut self.consumer, consumer(&self.kafka, pace, self.nexts.len()).await?);
            drop(former.close().await);
            self.pace = pace;
            self.seek(self.nexts.clone()).await?;
        }
        Ok(Haul { stretches, room })
    }

    async fn sort(&mut self, records: Vec<ConsumerRecord>) -> Result<Vec<Stretch>, Fault> {
        let mut by_partition = HashMap::<i32, Vec<ConsumerRecord>>::new();
        records.into_iter().for_each(|record| by_partition.entry(record.partition).or_default().push(record));
        let mut stretches = Vec::new();
        for (place, (partition, _)) in self.shift.led.iter().enumerate() {
            let number = partition.id().index as i32;
            let records = by_partition.remove(&number).unwrap_or_default();
            let next = Offset(self.consumer.position(&self.shift.far.name, number).await.ok_or(Fault::Outdated)?);
            let from = std::mem::replace(&mut self.nexts[place], next);
            if next < from || records.first().is_some_and(|first| first.offset < from.0) {
                return Err(Fault::Outdated);
            }
            stretches.extend((next > from).then_some(Stretch { place, records, next }));
        }
        Ok(stretches)
    }

    /// A fetch names the topic's id and the leader's epoch as the consumer knows them. So while those are the same, what
    /// it has brought continues the log that the bounds were read from.
    async fn check_topic(&self) -> Result<(), Fault> {
        if find_epochs(self.shift, &self.consumer).await? == self.epochs { Ok(()) } else { Err(Fault::Outdated) }
    }

    fn check_progress(&mut self, has_moved: bool) -> Result<(), Fault> {
        let Shift { crew, flow, led, .. } = self.shift;
        let is_behind = crew.far(flow).is_some_and(|far| {
            led.iter().zip(&self.nexts).any(|((partition, _), next)| far.ends.get(&partition.id().index) > Some(next))
        });
        self.vain_polls = if is_behind && !has_moved { self.vain_polls + 1 } else { 0 };
        if !is_behind && !has_moved {
            self.shift.note_well();
        }
        if self.vain_polls < VAIN_POLLS_MAX { Ok(()) } else { Err(Fault::Withheld) }
    }

    fn partitions(&self) -> Vec<TopicPartition> {
        let Shift { far, led, .. } = self.shift;
        led.iter().map(|(partition, _)| TopicPartition::new(&far.name, partition.id().index as i32)).collect()
    }
}

/// Fails unless the topic is still the shift's.
async fn find_epochs(Shift { far, led, .. }: &Shift<'_>, consumer: &Consumer) -> Result<Vec<Option<i32>>, Fault> {
    let known = consumer.fetch_metadata(Some(&far.name)).await?.topics.pop();
    let topic = known.filter(|topic| topic.topic_id == *far.id.as_bytes()).ok_or(Fault::Outdated)?;
    let partitions = led.iter().map(|(partition, _)| topic.partitions.get(&(partition.id().index as i32)));
    Ok(partitions.map(|partition| partition.map(|it| it.leader_epoch)).collect())
}

async fn consumer(kafka: &Kafka, Pace(bytes): Pace, partitions: usize) -> Result<Consumer, KrafkaError> {
    let share = (bytes / partitions).max(PARTITION_BYTES_MIN).min(bytes);
    let builder = kafka.consumer_without_group().enable_auto_commit(false).metrics_push(false);
    let builder = builder.isolation_level(IsolationLevel::ReadCommitted).auto_offset_reset(AutoOffsetReset::None);
    let builder =
        builder.fetch_max_bytes(bytes as i32).max_partition_fetch_bytes(share as i32).fetch_max_wait(IDLE_WAIT);
    builder.max_poll_records(POLL_RECORDS_MAX).max_buffered_records(0).build().await
}

async fn list(
    admin: &AdminClient,
    partitions: &[TopicPartition],
    spec: OffsetSpec,
    is_committed: bool,
) -> Result<HashMap<TopicPartition, Offset>, KrafkaError> {
    let asked = Vec::from_iter(partitions.iter().map(|partition| (partition.clone(), spec)));
    let listed = admin.list_offsets(asked, ListOffsetsOptions::default().read_committed(is_committed)).await?;
    listed.into_iter().map(|(partition, found)| Ok((partition, Offset(found?.offset)))).collect()
}

fn bytes_of(ConsumerRecord { key, value, headers, .. }: &ConsumerRecord) -> usize {
    let fields = [key, value].into_iter().chain(headers.iter().map(|(_, value)| value));
    fields.flatten().map(|field| field.len()).sum()
}
