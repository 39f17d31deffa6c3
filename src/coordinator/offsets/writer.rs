//! The task that owns this node's replica of the offsets topic. On the coordinator it writes commits, changes of
//! members and transactions, deletions and snapshots. On every replica it reads what is committed, and deletes what a
//! snapshot has superseded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::agenda::{Agenda, Changes};
use super::expiry::{COMMIT_SLACK, Erasure, Note};
use super::pen::Pen;
use super::reader::Reader;
use super::record::{self, Encoded};
use super::{QUEUED_REQUESTS_MAX, Request};
use crate::cluster::{Metadata, now_ms};
use crate::coordinator::consumers::Consumers;
use crate::coordinator::limits::OFFSETS_BYTES_MAX;
use crate::coordinator::office::Office;
use crate::coordinator::roll::Roll;
use crate::coordinator::sessions::{Sessions, Sitting};
use crate::coordinator::transactions::{Desk, Moment, Receipt, Round};
use crate::coordinator::{GroupError, Outcomes};
use crate::partition::{Partition, Serial, Tenure};

/// A follower's table is at most this far behind, so it has little to read when it takes over.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

pub struct Writer {
    metadata: Metadata,
    office: Office,
    sessions: Arc<Sessions>,
    desk: Desk,
    requests: mpsc::Receiver<Request>,
    reader: Reader,
    pen: Pen,
    /// The last sitting, and the serial at which it began.
    seated: Option<(Sitting, Serial)>,
    /// Kept so that a lasting failure is logged once, and not at each client's every retry.
    failure: Option<GroupError>,
}

impl Writer {
    pub(super) fn new(
        metadata: Metadata,
        office: Office,
        sessions: Arc<Sessions>,
        desk: Desk,
        requests: mpsc::Receiver<Request>,
    ) -> Writer {
        let (reader, pen) = Default::default();
        Writer { metadata, office, sessions, desk, requests, reader, pen, seated: None, failure: None }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        let mut upkeep = interval(UPKEEP_PERIOD);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut requests = Vec::new();
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                _ = upkeep.tick() => if let Err(error) = self.keep_up().await { self.report(&error) },
                count = self.requests.recv_many(&mut requests, QUEUED_REQUESTS_MAX) => match count {
                    0 => return,
                    _ => self.serve(requests).await,
                },
            }
        }
    }

    /// Writes the commits and transactions together, then deletes, and then answers the reads.
    async fn serve(&mut self, requests: Vec<Request>) {
        let (tenure, sitting, mut round) = match self.load().await {
            Ok(loaded) => loaded,
            Err(error) => {
                self.report(&error);
                return requests.into_iter().for_each(|request| request.refuse(error.clone()));
            }
        };
        let agenda = Agenda::draw_up(requests, &self.reader.table, sitting, &mut round);
        if agenda.is_empty() {
            return;
        }
        let Agenda { changes, commits, receipts, erasures, reads, .. } = agenda;
        // Either shows that the tenure lasted, so that the table is current.
        let written = match self.save(&tenure, changes, &round, Vec::new()).await {
            Ok(false) => confirm(&tenure).await,
            saved => saved.map(drop),
        };
        written.as_ref().err().into_iter().for_each(|error| self.report(error));
        commits.into_iter().for_each(|answer| drop(answer.send(written.clone())));
        for (id, receipt, answer) in receipts {
            let delivered = self.desk.deliver(&self.reader.table.book, &id);
            drop(answer.send(written.clone().map(|()| Receipt { delivered, ..receipt })));
        }
        for (erasure, answer) in erasures {
            drop(answer.send(match written.clone() {
                Ok(()) => self.erase(&tenure, &erasure).await,
                Err(error) => Err(error),
            }));
        }
        // A write that a full disk refuses need not stop anyone from reading.
        let readable = match written {
            Err(_) if !reads.is_empty() => self.refresh(&tenure).await.and(confirm(&tenure).await),
            written => written,
        };
        reads.into_iter().for_each(|read| read(readable.clone().map(|()| &self.reader.table)));
    }

    /// The tenure is taken first, so the table then holds all that earlier coordinators committed.
    async fn load(&mut self) -> Result<(Tenure, Sitting, Round), GroupError> {
        let tenure = self.office.tenure().inspect_err(|_| self.desk.clear())?;
        self.refresh(&tenure).await?;
        self.sessions.open(&tenure, |now| Consumers::restore(now, self.reader.table.members()));
        let (sitting, may_commit) = self.sessions.with_pauses(|pauses, now| pauses.may_commit(now))?;
        let (serial, incarnation) = (Serial(self.reader.next.0), tenure.partition.incarnation(self.reader.next));
        self.seated.take_if(|(last, _)| *last != sitting);
        let (_, first_serial) = *self.seated.get_or_insert((sitting, serial));
        let round = self
            .desk
            .begin(&self.reader.table.book, Moment { now_ms: now_ms(), serial, first_serial, incarnation, may_commit });
        Ok((tenure, sitting, round))
    }

    async fn refresh(&mut self, tenure: &Tenure) -> Result<(), GroupError> {
        self.pen.settle(tenure).await?;
        self.catch_up(&tenure.partition).await
    }

    /// Stores `changes`, the round, what has changed in the roll, and new notes on the groups in `emptied`. Returns
    /// whether any of that needed a write.
    async fn save(
        &mut self,
        tenure: &Tenure,
        mut changes: Changes,
        round: &Round,
        emptied: Vec<String>,
    ) -> Result<bool, GroupError> {
        let in_transactions = round.changes.values().filter_map(|change| change.commits()).flatten();
        let groups = changes.keys().map(|(group, _)| &**group).chain(in_transactions.map(|(group, _)| group.as_str()));
        let (members, notes) = self
            .sessions
            .ask(|roll, _| Ok((roll.consumers.begin_save(), self.notes(roll, groups.collect(), emptied))))?;
        changes.retain(|(group, partition), position| self.reader.table.get(group, *partition) != Some(position));
        let mut records = Vec::from_iter(notes.iter().map(|(group, note)| record::note(group, note)));
        records.extend(members.iter().map(|(key, member)| record::member(key, member.as_ref())));
        let is_needed = !records.is_empty() || !changes.is_empty() || !round.changes.is_empty();
        if is_needed {
            let positions = changes.iter().map(|((group, id), position)| record::position(group, *id, position));
            let accounts = round.changes.iter().map(|(id, it)| record::account(id, &it.account, it.commits()));
            self.write(tenure, records.into_iter().chain(positions).chain(accounts)).await?;
            self.desk.finish(&self.reader.table.book, round);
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
    fn notes(&self, roll: &mut Roll, committed: BTreeSet<&str>, emptied: Vec<String>) -> BTreeMap<String, Note> {
        let (table, now_ms) = (&self.reader.table, now_ms());
        let has_room = |group: &&String| table.size_bytes() < OFFSETS_BYTES_MAX || table.has(group);
        let joined = Vec::from_iter(roll.arrivals.begin_save().filter(has_room).cloned());
        let used = joined.iter().chain(&emptied).map(|group| (group.as_str(), Duration::ZERO));
        let used = used.chain(committed.into_iter().map(|group| (group, COMMIT_SLACK)));
        let notes = used.map(|(group, slack)| (group, Note::of(group, table, roll, now_ms, slack)));
        let news = notes.filter(|(group, note)| table.note(group) != Some(note));
        news.map(|(group, note)| (group.to_owned(), note)).collect()
    }

    async fn erase(&mut self, tenure: &Tenure, erasure: &Erasure) -> Result<Outcomes, GroupError> {
        self.refresh(tenure).await?;
        let catalog = self.metadata.catalog();
        let (records, outcomes) = self.sessions.ask(|roll, _| erasure.plan(&self.reader.table, roll, &catalog))?;
        if !records.is_empty() {
            self.write(tenure, records.into_iter()).await?;
        }
        Ok(outcomes)
    }

    async fn write(&mut self, tenure: &Tenure, records: impl Iterator<Item = Encoded>) -> Result<(), GroupError> {
        self.pen.write(tenure, self.reader.next, records).await?;
        self.failure = None;
        self.catch_up(&tenure.partition).await
    }

    async fn keep_up(&mut self) -> Result<(), GroupError> {
        let Some(replica) = self.office.replica() else {
            self.reader = Reader::default();
            self.desk.clear();
            return Ok(());
        };
        self.catch_up(&replica).await?;
        if replica.start_offset() < self.reader.floor {
            replica.trim(self.reader.floor).await?;
        }
        let (tenure, _, mut round) = self.load().await?;
        round.handle_timeouts(&self.reader.table.book);
        let occupied = self.reader.table.occupied().iter();
        let emptied = self.sessions.ask(|roll, _| Ok(occupied.filter(|group| !roll.has(group)).cloned().collect()))?;
        let saved = self.save(&tenure, Changes::new(), &round, emptied).await;
        self.desk.tend(&self.reader.table.book, now_ms());
        saved?;
        if self.reader.snapshot_is_due() { self.snapshot(&tenure).await } else { Ok(()) }
    }

    /// Writes the whole table again.
    async fn snapshot(&mut self, tenure: &Tenure) -> Result<(), GroupError> {
        let Reader { table, next, .. } = &self.reader;
        self.pen.write(tenure, *next, table.records().chain([record::snapshot_end(*next)])).await?;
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

/// Success shows that no other coordinator has taken a commit since the tenure began.
async fn confirm(tenure: &Tenure) -> Result<(), GroupError> {
    Ok(tenure.confirm().await.map(drop)?)
}
