//! The task that owns this node's replica of the offsets topic. On the coordinator it writes commits, changes of
//! members, deletions and snapshots. On every replica it reads what is committed, and deletes what a snapshot has
//! superseded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::batch::{Batch, BatchBuilder};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::expiry::{COMMIT_SLACK, Erasure, Note};
use super::reader::Reader;
use super::record::{self, Encoded};
use super::{CHUNK_BYTES, QUEUED_REQUESTS_MAX, Request};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Metadata, now_ms};
use crate::coordinator::consumers::Consumers;
use crate::coordinator::limits::OFFSETS_BYTES_MAX;
use crate::coordinator::office::Office;
use crate::coordinator::roll::Roll;
use crate::coordinator::sessions::{Sessions, Sitting};
use crate::coordinator::{GroupError, Outcomes, Position};
use crate::partition::{Partition, Tenure};

/// A follower's table is at most this far behind, so it has little to read when it takes over.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

/// What a round of commits comes to. Where two name the same group and partition, the later one stands.
type Changes = BTreeMap<(Arc<str>, PartitionId), Position>;

pub struct Writer {
    metadata: Metadata,
    office: Office,
    sessions: Arc<Sessions>,
    requests: mpsc::Receiver<Request>,
    reader: Reader,
    /// A write has failed and may yet turn up in the log, so the table may be about to change.
    in_doubt: bool,
    /// Kept so that a lasting failure is logged once, and not at each client's every retry.
    failure: Option<GroupError>,
}

impl Writer {
    pub(super) fn new(
        metadata: Metadata,
        office: Office,
        sessions: Arc<Sessions>,
        requests: mpsc::Receiver<Request>,
    ) -> Writer {
        Writer { metadata, office, sessions, requests, reader: Reader::default(), in_doubt: false, failure: None }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        let mut upkeep = interval(UPKEEP_PERIOD);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut round = Vec::new();
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                _ = upkeep.tick() => if let Err(error) = self.keep_up().await { self.report(&error) },
                count = self.requests.recv_many(&mut round, QUEUED_REQUESTS_MAX) => match count {
                    0 => return,
                    _ => self.serve(round).await,
                },
            }
        }
    }

    /// Writes the round's commits together, then deletes, and then answers its reads. A caller that has gone needs no
    /// answer.
    async fn serve(&mut self, round: Vec<Request>) {
        let loaded = self.load().await;
        let mut room_bytes = OFFSETS_BYTES_MAX.saturating_sub(self.reader.table.size_bytes());
        let (mut changes, mut commits, mut erasures, mut reads) = (Changes::new(), Vec::new(), Vec::new(), Vec::new());
        for request in round {
            match request {
                Request::Read(read) => reads.push(read),
                Request::Glance(read) => read(loaded.clone().map(|_| &self.reader.table)),
                Request::Erase { erasure, answer } => erasures.push((erasure, answer)),
                // Its sender was a member then, and its partitions may have gone to others since.
                Request::Commit { sitting, answer, .. } if loaded.as_ref().is_ok_and(|(_, now)| *now != sitting) => {
                    let _ = answer.send(Err(GroupError::NotCoordinator));
                }
                Request::Commit { group, positions, answer, .. } => {
                    let growth_bytes = self.reader.table.growth_bytes(&group, &positions);
                    let Some(left_bytes) = room_bytes.checked_sub(growth_bytes) else {
                        let _ = answer.send(Err(GroupError::OffsetsFull));
                        continue;
                    };
                    room_bytes = left_bytes;
                    let group = Arc::<str>::from(group);
                    changes.extend(positions.into_iter().map(|(id, position)| ((Arc::clone(&group), id), position)));
                    commits.push(answer);
                }
            }
        }

        if commits.is_empty() && erasures.is_empty() && reads.is_empty() {
            return;
        }
        let tenure = loaded.map(|(tenure, _)| tenure);
        let written = match &tenure {
            Ok(tenure) => self.save_and_confirm(tenure, changes).await,
            Err(error) => Err(error.clone()),
        };
        written.as_ref().err().into_iter().for_each(|error| self.report(error));
        for answer in commits {
            let _ = answer.send(written.clone());
        }
        for (erasure, answer) in erasures {
            let _ = answer.send(match written.clone().and(tenure.clone()) {
                Ok(tenure) => self.erase(&tenure, &erasure).await,
                Err(error) => Err(error),
            });
        }
        // A write that a full disk refuses need not stop anyone from reading.
        let readable = match (written, tenure) {
            (Err(_), Ok(tenure)) if !reads.is_empty() => confirm(&tenure).await,
            (written, _) => written,
        };
        reads.into_iter().for_each(|read| read(readable.clone().map(|()| &self.reader.table)));
    }

    /// The tenure is taken first, so the table then holds all that earlier coordinators committed.
    async fn load(&mut self) -> Result<(Tenure, Sitting), GroupError> {
        let tenure = self.office.tenure()?;
        self.catch_up(&tenure.partition).await?;
        let sitting = self.sessions.open(&tenure, |now| Consumers::restore(now, self.reader.table.members()));
        Ok((tenure, sitting))
    }

    /// Success shows that the tenure lasted, so that the table is current.
    async fn save_and_confirm(&mut self, tenure: &Tenure, changes: Changes) -> Result<(), GroupError> {
        if self.save(tenure, changes, Vec::new()).await? { Ok(()) } else { confirm(tenure).await }
    }

    /// Stores `changes`, what has changed in the roll, and new notes on the groups in `emptied`. Returns whether any
    /// of that needed a write.
    async fn save(&mut self, tenure: &Tenure, mut changes: Changes, emptied: Vec<String>) -> Result<bool, GroupError> {
        let (members, notes) =
            self.sessions.ask(|roll, _| Ok((roll.consumers.begin_save(), self.notes(roll, &changes, emptied))))?;
        if !self.in_doubt {
            changes.retain(|(group, partition), position| self.reader.table.get(group, *partition) != Some(position));
        }
        let mut records = Vec::from_iter(notes.iter().map(|(group, note)| record::note(group, note)));
        records.extend(members.iter().map(|(key, member)| record::member(key, member.as_ref())));
        let is_needed = !records.is_empty() || !changes.is_empty();
        if is_needed {
            let positions = changes.iter().map(|((group, id), position)| record::position(group, *id, position));
            self.write(tenure, records.into_iter().chain(positions)).await?;
        }
        // If the tenure has just ended, the roll has gone and the write stands.
        let _ = self.sessions.ask(|roll, _| {
            roll.consumers.finish_save();
            roll.arrivals.finish_save();
            Ok(())
        });
        Ok(is_needed)
    }

    /// The notes that are out of date, of the groups that have been joined, committed to or left.
    fn notes(&self, roll: &mut Roll, changes: &Changes, emptied: Vec<String>) -> BTreeMap<String, Note> {
        let (table, now_ms) = (&self.reader.table, now_ms());
        let has_room = |group: &&String| table.size_bytes() < OFFSETS_BYTES_MAX || table.has(group);
        let joined = Vec::from_iter(roll.arrivals.begin_save().filter(has_room).cloned());
        let committed = BTreeSet::from_iter(changes.keys().map(|(group, _)| &**group));
        let used = joined.iter().chain(&emptied).map(|group| (group.as_str(), Duration::ZERO));
        let used = used.chain(committed.into_iter().map(|group| (group, COMMIT_SLACK)));
        let notes = used.map(|(group, slack)| (group, Note::of(group, table, roll, now_ms, slack)));
        let news = notes.filter(|(group, note)| self.in_doubt || table.note(group) != Some(note));
        news.map(|(group, note)| (group.to_owned(), note)).collect()
    }

    async fn erase(&mut self, tenure: &Tenure, erasure: &Erasure) -> Result<Outcomes, GroupError> {
        let catalog = self.metadata.catalog();
        let (records, outcomes) = self.sessions.ask(|roll, _| erasure.plan(&self.reader.table, roll, &catalog))?;
        if !records.is_empty() {
            self.write(tenure, records.into_iter()).await?;
        }
        Ok(outcomes)
    }

    async fn write(&mut self, tenure: &Tenure, records: impl Iterator<Item = Encoded>) -> Result<(), GroupError> {
        self.in_doubt = true;
        append(tenure, records).await?;
        (self.in_doubt, self.failure) = (false, None);
        self.catch_up(&tenure.partition).await
    }

    async fn keep_up(&mut self) -> Result<(), GroupError> {
        let Some(replica) = self.office.replica() else {
            self.reader = Reader::default();
            return Ok(());
        };
        self.catch_up(&replica).await?;
        if replica.start_offset() < self.reader.floor {
            replica.trim(self.reader.floor).await?;
        }
        let (tenure, _) = self.load().await?;
        let occupied = self.reader.table.occupied().iter();
        let emptied = self.sessions.ask(|roll, _| Ok(occupied.filter(|group| !roll.has(group)).cloned().collect()))?;
        self.save(&tenure, Changes::new(), emptied).await?;
        if self.reader.snapshot_is_due() { self.snapshot(&tenure).await } else { Ok(()) }
    }

    /// Writes the whole table again. A failed write that turns up ahead of it is undone, which its sender must expect.
    async fn snapshot(&mut self, tenure: &Tenure) -> Result<(), GroupError> {
        append(tenure, self.reader.table.records().chain([record::snapshot_end(self.reader.next)])).await?;
        self.catch_up(&tenure.partition).await
    }

    async fn catch_up(&mut self, replica: &Partition) -> Result<(), GroupError> {
        self.reader.catch_up(replica).await?;
        self.reader.forget_deleted(self.metadata.catalog());
        Ok(())
    }

    fn report(&mut self, error: &GroupError) {
        let is_expected = *error == GroupError::NotCoordinator || *error == GroupError::stopping();
        if !is_expected && self.failure.replace(error.clone()).as_ref() != Some(error) {
            tracing::error!("consumers cannot commit offsets: {error}");
        }
    }
}

async fn append(tenure: &Tenure, mut records: impl Iterator<Item = Encoded>) -> Result<(), GroupError> {
    while let Some(batch) = next_batch(&mut records) {
        tenure.check()?;
        tenure.partition.append(batch).await.await?;
    }
    Ok(tenure.check()?)
}

/// Success shows that no other coordinator has taken a commit since the tenure began.
async fn confirm(tenure: &Tenure) -> Result<(), GroupError> {
    Ok(tenure.confirm().await.map(drop)?)
}

fn next_batch(records: &mut impl Iterator<Item = Encoded>) -> Option<Batch> {
    let (mut batch, timestamp) = (BatchBuilder::new(), now_ms());
    while batch.size_bytes() < CHUNK_BYTES
        && let Some((key, value)) = records.next()
    {
        batch.push(timestamp, Some(&key), Some(&value), &[]);
    }
    (!batch.is_empty()).then(|| batch.finish())
}
