//! Follows a pipeline's results, files those that are turns, and lets them go once the horizon has passed them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use fatwood_storage::batch::Record;
use serde::Serialize;

use super::cabinet::{Cabinet, QUEUES, Stamp, Totals};
use super::horizon::{Horizon, Survey};
use super::note::Turn;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId};
use crate::context::follow::{Assignment, Fold, Ground};
use crate::context::store::{Fault, Space, Store};
use crate::manifest::MemorySpec;
use crate::partition::Mark;

/// For one partition in one sweep, during which nothing is recalled.
const EXPIRIES_MAX: usize = 2048;

pub struct Archive {
    pub cabinet: Cabinet,
    pipeline: PipelineId,
    horizon: Horizon,
    usage: Arc<Usage>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Terms {
    pub pipeline: PipelineId,
    pub spec: MemorySpec,
}

#[derive(Clone, Default)]
pub struct Figures {
    pub totals: Totals,
    pub usage: Arc<Usage>,
}

/// In turns.
#[derive(Default)]
pub struct Usage {
    pub recalled: AtomicU64,
    pub dropped: AtomicU64,
}

impl Fold for Archive {
    const KIND: &'static str = "memory";
    const FORMAT: u32 = 1;
    const SWEPT: Space = QUEUES;
    const SWEEP_PERIOD: Option<Duration> = Some(Duration::from_secs(2));
    /// Another writer's open transaction would otherwise hide the results that follow it.
    const AWAITS_TRANSACTIONS: bool = true;
    type Terms = Terms;
    type Figures = Figures;

    fn wanted(catalog: &Catalog) -> Vec<Assignment<Terms>> {
        let assignment = |pipeline: &Pipeline| {
            let terms = Terms { pipeline: pipeline.id, spec: pipeline.spec.memory? };
            let mut topics = Vec::from_iter(catalog.result_topics(pipeline).into_iter().map(|topic| topic.id));
            topics.sort_unstable();
            Some(Assignment { id: pipeline.name.to_string(), name: pipeline.name.clone(), topics, terms })
        };
        catalog.pipelines.values().filter_map(assignment).collect()
    }

    async fn begin(assignment: &Assignment<Terms>, ground: &Ground) -> Mark {
        assignment.terms.survey(ground).find_ms().await.map_or(Mark::START, |time_ms| Mark::Time(time_ms.max(0)))
    }

    fn open(assignment: &Assignment<Terms>, ground: &Ground, store: &Store) -> Result<Archive, Fault> {
        let terms = assignment.terms;
        Ok(Archive {
            pipeline: terms.pipeline,
            cabinet: Cabinet::open(store, terms.spec.turns as usize, terms.ttl_ms())?,
            horizon: Horizon::new(terms.survey(ground)),
            usage: Arc::default(),
        })
    }

    fn apply(&mut self, store: &mut Store, partition: PartitionId, record: &Record) -> Result<(), Fault> {
        let Some(turn) = Turn::read(record, self.pipeline) else { return Ok(()) };
        let stamp = Stamp { partition, offset: record.offset, written_ms: record.timestamp };
        self.cabinet.file(store, turn, stamp, self.horizon.known_ms())
    }

    fn sweep(&mut self, store: &mut Store, queue_key: &[u8]) -> Result<(), Fault> {
        let partition = postcard::from_bytes(queue_key)?;
        if let Some(oldest_ms) = self.cabinet.expire(store, partition, self.horizon.known_ms(), EXPIRIES_MAX)? {
            self.horizon.ask_about(oldest_ms);
        }
        Ok(())
    }

    fn figures(&self) -> Figures {
        Figures { totals: self.cabinet.totals, usage: self.usage.clone() }
    }
}

impl Terms {
    fn ttl_ms(&self) -> i64 {
        self.spec.ttl.0.as_millis().try_into().unwrap_or(i64::MAX)
    }

    fn survey(&self, ground: &Ground) -> Survey {
        Survey { ground: ground.clone(), pipeline: self.pipeline, ttl_ms: self.ttl_ms() }
    }
}
