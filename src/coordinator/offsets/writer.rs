//! The task that owns this node's replica of the offsets topic. On the coordinator it writes commits and snapshots,
//! and on every replica it reads what is committed and deletes what a snapshot has superseded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::batch::{Batch, BatchBuilder};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::reader::Reader;
use super::record::{self, Encoded};
use super::{CHUNK_BYTES, QUEUED_REQUESTS_MAX, Request};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Metadata, now_ms};
use crate::coordinator::limits::OFFSETS_BYTES_MAX;
use crate::coordinator::office::Office;
use crate::coordinator::{GroupError, Position};
use crate::partition::{Partition, Tenure};

/// A follower's table is at most this far behind, so it has little to read when it takes over.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

/// What a round of commits comes to. Where two name the same group and partition, the later one stands.
type Changes = BTreeMap<(Arc<str>, PartitionId), Position>;

pub struct Writer {
    metadata: Metadata,
    office: Office,
    requests: mpsc::Receiver<Request>,
    reader: Reader,
    /// A write has failed and may yet turn up in the log, so the table may be about to change.
    in_doubt: bool,
    /// Kept so that a lasting failure is logged once, and not at each client's every retry.
    failure: Option<GroupError>,
}

impl Writer {
    pub(super) fn new(metadata: Metadata, office: Office, requests: mpsc::Receiver<Request>) -> Writer {
        Writer { metadata, office, requests, reader: Reader::default(), in_doubt: false, failure: None }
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

    /// Writes the round's commits together, and then answers its reads. A caller that has gone needs no answer.
    async fn serve(&mut self, round: Vec<Request>) {
        let tenure = self.load().await;
        let mut room_bytes = OFFSETS_BYTES_MAX.saturating_sub(self.reader.table.size_bytes());
        let (mut changes, mut commits, mut reads) = (Changes::new(), Vec::new(), Vec::new());
        for request in round {
            match request {
                Request::Read { group, answer } => reads.push((group, answer)),
                Request::List { active, answer } => {
                    let _ = answer.send(tenure.clone().map(|_| self.reader.table.list(active)));
                }
                // Its sender was a member then, and its partitions may have gone to others since.
                Request::Commit { term, answer, .. } if tenure.as_ref().is_ok_and(|now| now.term != term) => {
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

        if commits.is_empty() && reads.is_empty() {
            return;
        }
        let written = match &tenure {
            Ok(tenure) => self.write(tenure, changes).await,
            Err(error) => Err(error.clone()),
        };
        written.as_ref().err().into_iter().for_each(|error| self.report(error));
        for answer in commits {
            let _ = answer.send(written.clone());
        }
        // A write that a full disk refuses need not stop anyone from reading.
        let readable = match (written, tenure) {
            (Err(_), Ok(tenure)) if !reads.is_empty() => confirm(&tenure).await,
            (written, _) => written,
        };
        for (group, answer) in reads {
            let _ = answer.send(readable.clone().map(|()| self.reader.table.positions(&group)));
        }
    }

    /// The tenure is taken first, so the table then holds all that earlier coordinators committed.
    async fn load(&mut self) -> Result<Tenure, GroupError> {
        let tenure = self.office.tenure()?;
        self.catch_up(&tenure.partition).await?;
        Ok(tenure)
    }

    /// Success also shows that the tenure lasted, so that the table is current.
    async fn write(&mut self, tenure: &Tenure, mut changes: Changes) -> Result<(), GroupError> {
        if !self.in_doubt {
            changes.retain(|(group, partition), position| self.reader.table.get(group, *partition) != Some(position));
        }
        if changes.is_empty() {
            return confirm(tenure).await;
        }
        self.in_doubt = true;
        let records = changes.iter().map(|((group, id), position)| record::position(group, *id, position));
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
        if self.reader.snapshot_is_due() { self.snapshot().await } else { Ok(()) }
    }

    /// Writes the whole table again. A failed write that turns up ahead of it is undone, which its sender must expect.
    async fn snapshot(&mut self) -> Result<(), GroupError> {
        let tenure = self.load().await?;
        let positions = self.reader.table.all().map(|(group, id, position)| record::position(group, id, position));
        append(&tenure, positions.chain([record::snapshot_end(self.reader.next)])).await?;
        self.catch_up(&tenure.partition).await
    }

    async fn catch_up(&mut self, replica: &Partition) -> Result<(), GroupError> {
        self.reader.catch_up(replica).await?;
        self.reader.forget_deleted(self.metadata.catalog());
        Ok(())
    }

    fn report(&mut self, error: &GroupError) {
        if *error != GroupError::NotCoordinator && self.failure.replace(error.clone()).as_ref() != Some(error) {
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
