//! Keeps a line's board up to date: one follower for each sink, however many callers wait, and one for the watermark.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::Offset;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::board::{Audit, Board, Shift};
use super::queries::{FollowSink, FollowWatermark};
use crate::calls::relay::{Conversation, Query};
use crate::calls::{CallError, CallErrorKind, Parts};
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline};
use crate::cluster::now_ms;
use crate::cluster::view::Picture;
use crate::manifest::Name;
use crate::partition::orders::FindHeld;
use crate::partition::{Mark, OrderError, Source};

/// Many elections long.
const SILENCE_MAX: Duration = Duration::from_secs(30);
/// Unless the view shows a new leader sooner.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// An outcome has the time of its runner's node, which may be this far behind this one's.
const CLOCK_SKEW_MS: i64 = 60_000;

pub struct Watch {
    pub parts: Arc<Parts>,
    pub pipeline: Name,
    pub source: Source,
    pub board: Mutex<Board>,
    /// Told when the board has new waiters or sinks.
    changed: Notify,
    overdue: Notify,
}

impl Watch {
    pub fn new(parts: Arc<Parts>, pipeline: Name, source: Source) -> Watch {
        Watch { parts, pipeline, source, board: Mutex::default(), changed: Notify::new(), overdue: Notify::new() }
    }

    pub async fn keep(self: Arc<Self>) {
        let hear = |watermark| self.change(|board| board.hear_watermark(watermark));
        let watermarks = self.follow(self.source.input, || Some(FollowWatermark(self.source)), hear);
        tokio::join!(self.keep_shifts(), self.keep_auditing(), watermarks);
    }

    /// Notes where the sinks stand. The outcomes of what is appended next lie beyond that.
    pub async fn begin_append(&self) -> Result<(), CallError> {
        if self.board.lock().sinks().is_empty() {
            let catalog = self.parts.site.metadata.catalog();
            let sinks = self.sinks_in(&catalog, self.pipeline_in(&catalog)?);
            let unled = |error| CallError::new(CallErrorKind::Unavailable, format!("cannot read a sink: {error}"));
            let marks = try_join_all(sinks.iter().map(|&sink| self.recent_end(sink))).await.map_err(unled)?;
            self.change(|board| sinks.into_iter().zip(marks).for_each(|(sink, mark)| board.add_sink(sink, mark)));
        }
        self.board.lock().begin_append();
        Ok(())
    }

    pub fn end_append(&self, enrol: impl FnOnce(&mut Board)) {
        self.change(enrol);
        self.changed.notify_one();
    }

    fn change(&self, change: impl FnOnce(&mut Board)) {
        let mut board = self.board.lock();
        change(&mut board);
        if board.overdue().is_some() {
            self.overdue.notify_one();
        }
    }

    /// A replica here spares the round trip, unless it is so far behind that reading from its end would take longer.
    async fn recent_end(&self, sink: PartitionId) -> Result<Mark, OrderError> {
        let (site, picture) = (&self.parts.site, self.parts.site.metadata.view().picture());
        let is_in_sync = picture.leader(sink).is_some_and(|(_, claim)| claim.in_sync.contains(&picture.node));
        match site.partitions.get(sink).filter(|_| is_in_sync) {
            Some(replica) => Ok(Mark::At(replica.end_offset())),
            None => Ok(Mark::At(site.courier.send(sink, FindHeld).await?.end)),
        }
    }

    /// Fails if waiting is of no use.
    fn pipeline_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Pipeline, CallError> {
        let (name, Source { pipeline: id, input }) = (&self.pipeline, self.source);
        let is_it = |it: &&Pipeline| it.id == id && catalog.topics[&it.spec.input].id == input.topic;
        match catalog.pipelines.get(name).filter(is_it) {
            _ if self.parts.stop.is_cancelled() => Err(CallError::stopping()),
            None => Err(CallError::new(CallErrorKind::Unknown, format!("the pipeline {name:?} has been deleted"))),
            Some(pipeline) if pipeline.paused => Err(CallError::paused(name)),
            Some(pipeline) => Ok(pipeline),
        }
    }

    /// With those from before an edit, which a runner may still write.
    fn sinks_in(&self, catalog: &Catalog, pipeline: &Pipeline) -> Vec<PartitionId> {
        let topics = pipeline.sinks().chain(&pipeline.former_sinks).filter_map(|name| catalog.topics.get(name));
        topics.map(|topic| topic.sink_for(self.source.input)).collect()
    }

    /// A sink that an edit has brought in may hold outcomes already, so it is read from the time of the oldest call.
    fn follow_catalog(&self, catalog: &Catalog) {
        self.change(|board| match self.pipeline_in(catalog) {
            Err(error) => board.fail_all(&error),
            Ok(_) if board.sinks().is_empty() => {}
            Ok(pipeline) => {
                let from = Mark::Time(board.since_ms().unwrap_or_else(now_ms) - CLOCK_SKEW_MS);
                self.sinks_in(catalog, pipeline).into_iter().for_each(|sink| board.add_sink(sink, from));
                board.retain_sinks(|sink| !catalog.has_deleted(sink.topic));
            }
        });
    }

    async fn keep_shifts(self: &Arc<Self>) {
        let (metadata, stop) = (&self.parts.site.metadata, &self.parts.stop);
        let (mut catalog, mut followers) = (metadata.watch(), HashMap::new());
        loop {
            let is_stopped = stop.is_cancelled();
            self.follow_catalog(&metadata.catalog());
            let shifts = self.board.lock().shifts();
            followers.retain(|&sink, (shift, _)| shifts.contains(&(sink, *shift)));
            for (sink, shift) in shifts {
                let follow = || AbortOnDropHandle::new(tokio::spawn(self.clone().follow_sink(sink, shift)));
                followers.entry(sink).or_insert_with(|| (shift, follow()));
            }
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                () = self.changed.notified() => {}
                () = stop.cancelled(), if !is_stopped => {}
            }
        }
    }

    async fn follow_sink(self: Arc<Self>, sink: PartitionId, shift: Shift) {
        let query = || {
            let (from, lowest) = self.board.lock().place(sink)?;
            Some(FollowSink { sink, from, source: self.source, lowest })
        };
        self.follow(sink, query, |heard| self.change(|board| board.hear(sink, shift, heard))).await;
    }

    /// Puts the query to each leader of the partition in turn.
    async fn follow<Q: Query>(&self, partition: PartitionId, query: impl Fn() -> Option<Q>, hear: impl Fn(Q::Said)) {
        let metadata = &self.parts.site.metadata;
        let leader_in = |picture: &Picture| picture.leader(partition).map(|(node, claim)| (node, claim.term));
        let mut silent_since = Instant::now();
        while let Some(query) = query() {
            let (leader, mut has_spoken) = (leader_in(&metadata.view().picture()), false);
            let replaced = || metadata.view().wait_for(|picture| (leader_in(picture) != leader).then_some(()));
            let converse = async {
                let mut conversation = Conversation::open(&self.parts, leader?.0, query).await.ok()?;
                while let Some(said) = conversation.next().await {
                    has_spoken = true;
                    hear(said);
                }
                Some(())
            };
            tokio::select! {
                _ = converse => {}
                () = replaced() => {}
            }
            if has_spoken {
                silent_since = Instant::now();
            } else if silent_since.elapsed() > SILENCE_MAX {
                let name = metadata.catalog().partition_name(partition);
                let problem = format!("the partition {name} has had no leader that can be read for {SILENCE_MAX:?}");
                self.board.lock().fail_all(&CallError::new(CallErrorKind::Unavailable, problem));
                silent_since = Instant::now();
            }
            drop(timeout(RETRY_DELAY, replaced()).await);
        }
    }

    async fn keep_auditing(&self) {
        loop {
            let overdue = self.board.lock().overdue();
            let Some(watermark) = overdue else {
                self.overdue.notified().await;
                continue;
            };
            match self.take_stock().await {
                Some((ends, verdict)) => self.change(|board| board.begin_audit(Audit { watermark, ends, verdict })),
                None => sleep(RETRY_DELAY).await,
            }
        }
    }

    /// Where the sinks end now, and what to say of a record that has no outcome in them.
    async fn take_stock(&self) -> Option<(Vec<(PartitionId, Offset)>, CallError)> {
        let site = &self.parts.site;
        // An edit that this node has not heard of may have brought in a sink.
        site.metadata.catch_up().await.then_some(())?;
        let catalog = site.metadata.catalog();
        self.follow_catalog(&catalog);
        self.changed.notify_one();
        let sinks = self.board.lock().sinks();
        let held = try_join_all(sinks.iter().map(|&sink| site.courier.send(sink, FindHeld))).await.ok()?;
        let verdict = match self.pipeline_in(&catalog).ok()?.spec.filter {
            Some(_) => CallError::new(CallErrorKind::Dropped, "the pipeline's filter has dropped the record"),
            None => CallError::new(
                CallErrorKind::Dropped,
                "the pipeline has passed the record, and no sink has its outcome",
            ),
        };
        Some((sinks.into_iter().zip(held.into_iter().map(|held| held.end)).collect(), verdict))
    }
}
