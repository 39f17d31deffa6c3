//! What can be told of a record with the processor alone: whether it is due, and what it must wait for.

use std::sync::Arc;
use std::time::Instant;

use fatwood_storage::Offset;
use fatwood_storage::batch::{BatchError, Record};

use super::Intake;
use super::reading::READ_BYTES;
use crate::pipeline::budget::{Charge, detach, size_of_record};
use crate::pipeline::failure::Failure;
use crate::pipeline::feedback::Remark;
use crate::pipeline::gate::Claim;
use crate::pipeline::indexing::Indexer;
use crate::pipeline::outcome::{OutcomeId, Product, check_key};
use crate::pipeline::pending::Sink;
use crate::pipeline::quarantine::Isolation;
use crate::pipeline::stage::Stage;
use crate::pipeline::timeline::Timeline;
use crate::pipeline::{redrive, workshop};

/// Records are decoded and sorted this many at a time.
pub const CHUNK_RECORDS: usize = 256;

pub type Records = Box<dyn Iterator<Item = Result<Record, BatchError>> + Send>;

pub struct Chunk {
    pub drafts: Vec<(Record, Draft)>,
    /// Or the offset of the next, if that names a schema which this node may only not have heard of yet.
    pub rest: Result<Records, Offset>,
}

/// A record after the steps that need only the processor.
pub enum Draft {
    Settled,
    Dropped,
    Due(OutcomeId, Timeline, Fate),
    /// In an isolation, even those steps wait until it is alone.
    Suspect(Arc<Isolation>, OutcomeId),
}

pub enum Fate {
    /// One for a compacted output.
    Tombstone,
    Feedback(Box<Remark>),
    Failed(Failure),
    Shaped(Product),
    Waiting {
        claim: Claim,
        /// What its frames stand for, and what it is expected to look up.
        grown_bytes: usize,
    },
}

impl Draft {
    pub fn charge(&self, record: &Record) -> Charge {
        match self {
            Draft::Settled | Draft::Dropped => Charge::default(),
            Draft::Due(id, ..) | Draft::Suspect(_, id) => Charge::of(id.partition, self.bytes(record)),
        }
    }

    /// The record's size, or that of what it turns into.
    fn bytes(&self, record: &Record) -> usize {
        size_of_record(record).max(match self {
            Draft::Due(_, _, Fate::Shaped(product)) => product.value.len(),
            Draft::Due(_, _, Fate::Waiting { grown_bytes, .. }) => *grown_bytes,
            _ => 0,
        })
    }
}

impl Intake {
    /// The catalog has every schema that was registered before a record below `synced` was written.
    pub(super) async fn draft_chunk(&self, mut records: Records, synced: Offset) -> Result<Chunk, BatchError> {
        let intake = self.clone();
        let drafting = workshop::run(move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK_RECORDS && bytes < READ_BYTES {
                let Some(mut record) = records.next().transpose()? else { break };
                if record.offset >= synced && intake.stage.recipe.lacks_schema_of(&record) {
                    return Ok(Chunk { drafts: chunk, rest: Err(record.offset) });
                }
                let draft = intake.triage(&mut record);
                bytes += draft.bytes(&record);
                if matches!(draft, Draft::Due(_, _, Fate::Waiting { .. } | Fate::Feedback(_))) {
                    detach(&mut record);
                }
                chunk.push((record, draft));
            }
            Ok(Chunk { drafts: chunk, rest: Ok(records) })
        });
        drafting.await
    }

    /// A dead letter becomes the record that it was, but keeps its offset.
    fn triage(&self, record: &mut Record) -> Draft {
        let id =
            if self.feed.is_redrive { redrive::revive(record, self.stage.pipeline.id) } else { Some(self.id(record)) };
        match (id.filter(|_| !self.settled.contains(record.offset)), &self.isolation) {
            (None, _) => Draft::Settled,
            (Some(id), Some(isolation)) => Draft::Suspect(isolation.clone(), id),
            (Some(id), None) => self.draft(id, record),
        }
    }

    pub(super) fn draft(&self, id: OutcomeId, record: &Record) -> Draft {
        let (read, output) = (Instant::now(), self.stage.sink(Sink::OUTPUT));
        if record.value.is_none() {
            let passes_on =
                record.key.is_some() && output.settings.cleanup.compacts() && self.stage.pipeline.rerun().is_none();
            return if passes_on {
                Draft::Due(id, Timeline::prepared_since(read), Fate::Tombstone)
            } else {
                Draft::Dropped
            };
        }
        match workshop::contain(|| self.sort(record)).unwrap_or_else(|failure| Some(Fate::Failed(failure))) {
            Some(fate) => Draft::Due(id, Timeline::prepared_since(read), fate),
            None => Draft::Dropped,
        }
    }

    /// `None` if the filter drops it.
    fn sort(&self, record: &Record) -> Result<Option<Fate>, Failure> {
        let Stage { recipe, pipeline, .. } = &*self.stage;
        if let Some(joiner) = &self.stage.joiner {
            return Ok(joiner.read(&self.stage, record)?.map(Fate::Feedback));
        }
        if !self.stage.takes_turns() {
            let reading = recipe.read(record)?;
            return recipe.keeps(&reading)?.then(|| recipe.shape(record, &reading).map(Fate::Shaped)).transpose();
        }
        let claim = if self.stage.indexer.is_some() { Some(Indexer::claim(record)?) } else { recipe.claim(record)? };
        if claim.is_some() && pipeline.spec.routes.is_empty() {
            // Known now, so the model is spared.
            check_key(self.stage.sink(Sink::OUTPUT), record)?;
        }
        let grown_bytes = || recipe.unframed_bytes(record) + self.stage.enricher.expected_bytes();
        Ok(claim.map(|claim| Fate::Waiting { claim, grown_bytes: grown_bytes() }))
    }

    pub(super) fn id(&self, record: &Record) -> OutcomeId {
        let (offset, incarnation) = (record.offset, self.input.incarnation(record.offset));
        OutcomeId { pipeline: self.stage.pipeline.id, partition: self.input.id().index, offset, incarnation }
    }
}
