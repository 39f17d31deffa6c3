//! Finds what a pipeline made of one record, by searching its sinks from where they ended when the record was sent.

use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Record};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::errand::Errand;
use super::growth::Vigil;
use super::page::stand;
use super::shown::Cut;
use super::token::Token;
use super::visit::{Place, visit};
use super::{BrowseError, Browser, Shown, Unread};
use crate::cluster::catalog::{Catalog, Kind, PartitionId, Pipeline, PipelineId, TopicId};
use crate::manifest::Name;
use crate::partition::Partitions;
use crate::pipeline::{ERROR_KIND_HEADER, ID_HEADER, OutcomeId};

/// How long a node searches one sink before it says how far it has come.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(1);
/// An outcome has the time of its runner's node, which may be this far behind the sender's.
const CLOCK_SKEW_MS: i64 = 60_000;
/// A pipeline has up to 34, and each edit can add more.
const SINKS_MAX: usize = 64;

pub type Ticket = Token<Trail>;

/// A record that was sent, and how far the search for its outcome has come.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trail {
    pipeline: PipelineId,
    record: (PartitionId, Offset),
    is_dropped: bool,
    sent_ms: i64,
    sinks: Vec<(PartitionId, Place)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Result,
    DeadLetter,
    Dropped,
    Pending,
}

#[derive(Serialize)]
pub struct Verdict {
    outcome: Fate,
    record: Option<Shown>,
    /// The one that holds `record`.
    topic: Option<Name>,
    pub ticket: Ticket,
    unread: Vec<UnreadSink>,
}

#[derive(Serialize)]
struct UnreadSink {
    topic: Option<Name>,
    #[serde(flatten)]
    unread: Unread,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Seek {
    sink: PartitionId,
    from: Place,
    /// Without an incarnation.
    id: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sought {
    /// It stays before an outcome that was found, so that the same ticket finds it again.
    next: Place,
    found: Option<(Fate, Shown)>,
    unread: Option<Unread>,
    /// Whether the search has stopped at an open transaction, with more beyond it.
    #[serde(default)]
    is_held_back: bool,
    /// Whether it has come to the partition's end.
    #[serde(default)]
    is_complete: bool,
}

impl Ticket {
    /// Those that it has the search look in. A client may have written it.
    pub fn sinks(&self) -> impl Iterator<Item = TopicId> {
        self.0.sinks.iter().map(|(sink, _)| sink.topic)
    }
}

impl Trail {
    pub(super) fn new(
        pipeline: PipelineId,
        record: (PartitionId, Offset),
        is_dropped: bool,
        sent_ms: i64,
        ends: impl Iterator<Item = (PartitionId, Offset)>,
    ) -> Trail {
        let sinks = ends.map(|(sink, end)| (sink, Place::At(end))).collect();
        Trail { pipeline, record, is_dropped, sent_ms, sinks }
    }

    /// Adds the sinks whose ends were not noted: they had no leader then, or an edit has brought them in since.
    fn update(&mut self, catalog: &Catalog, pipeline: &Pipeline) {
        self.sinks.retain(|(sink, _)| !catalog.has_deleted(sink.topic));
        for sink in pipeline.sinks().map(|name| catalog.topics[name].sink_for(self.record.0)) {
            if self.sinks.iter().all(|&(known, _)| known != sink) {
                self.sinks.push((sink, Place::Time(self.sent_ms.saturating_sub(CLOCK_SKEW_MS))));
            }
        }
        self.sinks.drain(..self.sinks.len().saturating_sub(SINKS_MAX));
    }
}

impl Browser {
    pub async fn outcome(&self, name: &str, ticket: Ticket, wait: Duration) -> Result<Verdict, BrowseError> {
        let (deadline, mut catalog) = (Instant::now() + wait, self.catalog_with(Kind::Pipeline, name).await?);
        let mut verdict = Verdict { outcome: Fate::Pending, record: None, topic: None, ticket, unread: Vec::new() };
        loop {
            let pipeline = catalog.pipeline(name)?;
            let trail = &mut verdict.ticket.0;
            if trail.pipeline != pipeline.id {
                return Err(BrowseError::ForeignTicket(pipeline.name.clone()));
            }
            trail.update(&catalog, pipeline);
            // Of a window's records, only the last has an outcome under its own id.
            let may_drop = trail.is_dropped || pipeline.spec.filter.is_some() && pipeline.spec.window.is_none();
            let mut vigil = Vigil { ends: Vec::new(), is_partial: may_drop, version: catalog.version };
            // Asked before the search: an outcome commits before the watermark passes its record.
            let has_passed = may_drop && self.has_passed(trail).await;
            let is_absent = trail.is_dropped || self.search(&catalog, &mut verdict, &mut vigil).await;
            // An edit meanwhile may have sent it to a sink that was not searched.
            if has_passed && is_absent && self.is_current(&catalog).await {
                verdict.outcome = Fate::Dropped;
            }
            // What is lost is said only once, so that is not kept for later.
            let has_gap = verdict.unread.iter().any(|sink| sink.unread.offsets.is_some());
            if verdict.outcome != Fate::Pending || has_gap || !self.keep(vigil, deadline).await {
                return Ok(verdict);
            }
            catalog = self.metadata.catalog();
        }
    }

    async fn is_current(&self, catalog: &Catalog) -> bool {
        self.metadata.catch_up().await;
        self.metadata.catalog().version == catalog.version
    }

    /// A record that is dropped leaves no trace in a sink.
    async fn has_passed(&self, trail: &Trail) -> bool {
        let (input, offset) = trail.record;
        let bounds = self.bounds(vec![input]).await;
        bounds.get(&input).and_then(|(_, bounds)| bounds.watermarks.get(&trail.pipeline)) > Some(&offset)
    }

    /// True if every sink has been read to its end, in vain.
    async fn search(&self, catalog: &Catalog, verdict: &mut Verdict, vigil: &mut Vigil) -> bool {
        let Trail { pipeline, record: (input, offset), sinks, .. } = &mut verdict.ticket.0;
        let id = OutcomeId { pipeline: *pipeline, partition: input.index, offset: *offset, incarnation: None };
        let seek = |(sink, from)| self.ask_leader(sink, Seek { sink, from, id: id.to_string() });
        let answers = join_all(sinks.clone().into_iter().map(seek)).await;

        verdict.unread.clear();
        let is_absent = answers.iter().all(|answer| answer.as_ref().is_ok_and(|sought| sought.is_complete));
        for ((sink, place), answer) in sinks.iter_mut().zip(answers) {
            let sought = answer.unwrap_or_else(|error| Sought::failed(*sink, *place, error));
            let topic = catalog.topic_by_id(sink.topic).map(|topic| topic.name.clone());
            *place = sought.next;
            if let Some((fate, record)) = sought.found {
                (verdict.outcome, verdict.record, verdict.topic) = (fate, Some(record), topic);
            } else if let (None, Place::At(end)) = (&sought.unread, sought.next) {
                vigil.ends.push((*sink, end));
                let reason = "an open transaction holds them back, and the outcome may be among them";
                let unread = sought.is_held_back.then(|| Unread::for_now(sink.index, reason));
                verdict.unread.extend(unread.map(|unread| UnreadSink { topic, unread }));
            } else {
                vigil.is_partial = true;
                verdict.unread.extend(sought.unread.map(|unread| UnreadSink { topic, unread }));
            }
        }
        is_absent
    }
}

impl Sought {
    fn failed(sink: PartitionId, next: Place, reason: impl ToString) -> Sought {
        let unread = Some(Unread::for_now(sink.index, reason));
        Sought { next, found: None, unread, is_held_back: false, is_complete: false }
    }
}

impl Errand for Seek {
    const NAME: &'static str = "browse.seek";
    type Answer = Sought;

    async fn run(self, partitions: &Partitions) -> Sought {
        // Taken first, so that a busy sink can be read to the end that it had when the search was asked for.
        let end = partitions.get(self.sink).map_or(Offset(i64::MAX), |sink| sink.end_offset());
        let (sink, footing) = match stand(partitions, self.sink, self.from).await {
            Ok(standing) => standing,
            Err(error) => return Sought::failed(self.sink, self.from, error),
        };
        let (partition, deadline, mut next) = (self.sink.index, Instant::now() + SEARCH_TIME_MAX, footing.at);
        let (mut found, mut unread) = (None, None);
        while next < footing.held.end && found.is_none() && unread.is_none() && Instant::now() < deadline {
            let id = self.id.clone();
            let visit = match visit(&sink, next, move |batch| find(&batch, &id, partition)).await {
                Ok(visit) => visit,
                Err(error) => return Sought::failed(self.sink, Place::At(next), error),
            };
            match visit.found {
                Ok(outcome) => found = outcome,
                Err(reason) => unread = Some(Unread { partition, offsets: Some(next..visit.offsets.end), reason }),
            }
            next = if found.is_some() { next } else { visit.offsets.end };
        }
        let is_held_back = next < sink.end_offset() && sink.stable_offset() <= next;
        let is_complete = found.is_none() && unread.is_none() && next >= end;
        Sought { next: Place::At(next), found, unread, is_held_back, is_complete }
    }
}

fn find(batch: &Batch, id: &str, partition: u32) -> Result<Option<(Fate, Shown)>, BatchError> {
    for record in batch.records() {
        let record = record?;
        if let Some(fate) = fate_of(&record, id) {
            return Ok(Some((fate, Shown::new(partition, &record, Cut::OUTCOME))));
        }
    }
    Ok(None)
}

/// An outcome keeps its input's headers, which may be those of another outcome. Its own begin at the last id.
pub(super) fn fate_of(record: &Record, id: &str) -> Option<Fate> {
    let own = &record.headers[record.headers.iter().rposition(|header| header.key == ID_HEADER)?..];
    let incarnation = own[0].value.as_ref()?.strip_prefix(id.as_bytes())?;
    let fate = if own.iter().any(|header| header.key == ERROR_KIND_HEADER) { Fate::DeadLetter } else { Fate::Result };
    matches!(incarnation, [] | [b'-', ..]).then_some(fate)
}
