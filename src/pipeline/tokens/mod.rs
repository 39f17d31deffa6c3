//! A pipeline's `token_output`: the chunks of each answer, as they are generated.
//!
//! The model's thread adds text to a spool, and never waits. Each runner's outlet has one write under way at most, and
//! what has gathered meanwhile, from all its records, shares the next.

mod outlet;
mod spool;

use std::collections::HashMap;
use std::sync::Arc;

use fatwood_storage::batch::Record;
use parking_lot::Mutex;

use self::outlet::{Envelope, Outlet};
use self::spool::Slot;
use super::errand::Errand;
use super::failure::{Failure, FailureKind, Halt};
use super::outcome::OutcomeId;
use super::site::Site;
use super::tap::Tap;
use crate::cluster::catalog::{PartitionId, Topic};
use crate::manifest::PipelineSpec;
use crate::models::Listener;
use crate::partition::{Epoch, Scribe, Source};

/// One for all of a pipeline's runners on a node.
pub struct Tokens {
    site: Site,
    scribe: Scribe,
    topic: Topic,
    withholds: bool,
    /// That of each source's latest runner.
    outlets: Mutex<HashMap<(Source, PartitionId), Arc<Outlet>>>,
}

/// One record's text as it is generated: its chunks, and the pieces for a caller who waits for it.
pub struct Stream {
    chunks: Chunks,
    tap: Option<Box<Tap>>,
}

enum Chunks {
    /// The pipeline has no `token_output`.
    Off,
    /// The topic cannot take this record's chunks.
    Unfit(Failure),
    Open(Flow),
}

struct Flow {
    outlet: Arc<Outlet>,
    envelope: Arc<Envelope>,
    slot: Slot,
    withholds: bool,
}

impl Tokens {
    pub fn new(site: &Site, spec: &PipelineSpec, topic: &Topic) -> Tokens {
        Tokens {
            site: site.clone(),
            scribe: Scribe::new(site.metadata.clone(), site.courier.clone()),
            topic: topic.clone(),
            withholds: withholds(spec),
            outlets: Mutex::default(),
        }
    }

    fn outlet(&self, runner: (Source, Epoch), id: OutcomeId) -> Arc<Outlet> {
        let partition = self.topic.sink_for(PartitionId { index: id.partition, ..runner.0.input });
        let start = || Arc::new(Outlet::start(&self.site.courier, &self.scribe, runner, &self.topic, partition));
        let mut outlets = self.outlets.lock();
        if !outlets.contains_key(&(runner.0, partition)) {
            // Each redrive is a new source.
            outlets.retain(|(source, _), outlet| source.pipeline == id.pipeline || Arc::strong_count(outlet) > 1);
        }
        let outlet = outlets.entry((runner.0, partition)).or_insert_with(start);
        if !outlet.serves(runner) {
            *outlet = start();
        }
        outlet.clone()
    }
}

impl Stream {
    pub async fn open(
        tokens: Option<&Tokens>,
        id: OutcomeId,
        record: &Record,
        runner: (Source, Epoch),
    ) -> Result<Stream, Halt> {
        let stream = |chunks| Ok(Stream { chunks, tap: None });
        let Some(tokens) = tokens else { return stream(Chunks::Off) };
        let envelope = match Envelope::new(&tokens.topic, id, record) {
            Ok(envelope) => Arc::new(envelope),
            Err(failure) => return stream(Chunks::Unfit(failure)),
        };
        let outlet = tokens.outlet(runner, id);
        let slot = outlet.admit(envelope.clone()).await?;
        stream(Chunks::Open(Flow { outlet, envelope, slot, withholds: tokens.withholds }))
    }

    /// Also speaks to the record's caller, if one listens.
    pub fn tap(&mut self, Errand { stage, id, record, .. }: &Errand) {
        let tap = Tap::open(stage.site.metadata.peers(), *id, record);
        self.tap = tap.filter(|_| !withholds(&stage.pipeline.spec)).map(Box::new);
    }

    /// Fails if the record can have no chunks, so that the model is spared.
    pub fn check(&self) -> Result<(), Failure> {
        if let Chunks::Unfit(failure) = &self.chunks { Err(failure.clone()) } else { Ok(()) }
    }

    /// Starts an attempt. There is no listener if its text must be checked before anyone reads it.
    pub fn begin(&mut self) -> Option<Listener> {
        let chunks = self.flow().filter(|flow| !flow.withholds).map(|flow| flow.outlet.begin(flow.slot));
        match (chunks, self.tap.as_mut().map(|tap| tap.begin())) {
            (Some(chunks), Some(caller)) => Some(Arc::new(move |piece| {
                caller(piece);
                chunks(piece);
            })),
            (chunks, caller) => chunks.or(caller),
        }
    }

    pub fn attempt(&self) -> Option<u64> {
        self.flow().and_then(|flow| flow.outlet.attempt(flow.slot))
    }

    /// Sends what is left of the text, or says why there is none, and waits until every chunk has committed.
    pub async fn close(self, ending: Result<&str, FailureKind>) -> Result<(), Halt> {
        let Some(flow) = self.flow() else { return Ok(()) };
        Ok(flow.outlet.finish(flow.slot, &flow.envelope, ending).await?)
    }

    fn flow(&self) -> Option<&Flow> {
        if let Chunks::Open(flow) = &self.chunks { Some(flow) } else { None }
    }
}

/// Whether a text must be checked before anyone reads it.
fn withholds(spec: &PipelineSpec) -> bool {
    spec.guards_output() || spec.reject.is_some()
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.outlet.abandon(self.slot);
    }
}
