//! The one way in which a door asks a pipeline or a model, and waits for the answer.
//!
//! A call `begin`s by finding its `target`, and giving its body the `shape` that this takes. For a pipeline it joins a
//! `line`, which appends its records and follows the sinks for their outcomes. For one of the `models` it is put to a
//! node that has it. Streamed text comes to one of this node's `ears`, whose `transcript` is squared with the result.

mod begin;
mod call;
mod ears;
mod error;
mod ledger;
mod line;
mod metrics;
mod models;
mod relay;
mod reply;
mod shape;
mod target;
mod traits;
mod transcript;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use fatwood_engine::Task;
use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use self::call::{Ask, Call, Event, INPUTS_MAX, Input, Piece};
use self::ears::Ears;
pub use self::error::{CallError, CallErrorKind};
use self::ledger::Ledger;
use self::line::Lines;
use self::metrics::Metrics;
use self::models::Consult;
use self::relay::{Cargo, Conversation};
pub use self::reply::{Findings, Reply, Usage};
use self::target::Callee;
pub use self::target::{Target, TargetKind, may_ask};
use self::traits::Inquirer;
use crate::auth::Pass;
use crate::cluster::MetadataError;
use crate::cluster::catalog::Catalog;
use crate::manifest::Name;
use crate::models::Roster;
use crate::pipeline::{Site, direct};
use crate::telemetry::traces::Pace;

const SAMPLE: &[u8] = br#"{"input": "Hello"}"#;
/// Up to here, reading or writing JSON takes less time than handing it to another thread.
const CONVERTED_HERE_BYTES_MAX: usize = 64 << 10;

/// What calls need of the node they are on.
pub struct Parts {
    pub site: Site,
    pub roster: Arc<Roster>,
    /// Ends every wait.
    pub stop: CancellationToken,
}

#[derive(Clone)]
pub struct Calls(Arc<Shared>);

struct Shared {
    parts: Arc<Parts>,
    lines: Arc<Lines>,
    ears: Arc<Ears>,
    ledger: Arc<Ledger>,
    inquirer: Inquirer,
    /// Each with the version that it was measured on.
    embedding_sizes: Mutex<HashMap<Name, (Arc<str>, usize)>>,
    metrics: Metrics,
    new_traces: Pace,
}

/// Keeps a door's work on a large request or answer off the threads that serve the log.
pub async fn convert<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= CONVERTED_HERE_BYTES_MAX { work() } else { direct::aside(work).await }
}

impl Calls {
    /// Also serves other nodes' calls from now on.
    pub fn start(parts: Parts, registry: &mut Registry) -> Calls {
        let parts = Arc::new(parts);
        Conversation::<Consult>::accept(&parts);
        Calls(Arc::new(Shared {
            lines: Lines::start(&parts),
            ears: Ears::start(parts.site.metadata.peers()),
            ledger: Arc::default(),
            inquirer: Inquirer::start(&parts),
            embedding_sizes: Mutex::default(),
            metrics: Metrics::register(registry),
            new_traces: Pace::default(),
            parts,
        }))
    }

    /// All that this user may call: pipelines and then models, each by name.
    pub async fn targets(&self, pass: &Pass) -> Vec<Target> {
        self.0.parts.site.metadata.catch_up().await;
        let catalog = self.0.parts.site.metadata.catalog();
        let callees = Callee::all(&catalog).filter(|callee| callee.admits(pass));
        let descriptions = Vec::from_iter(callees.map(|callee| self.describe(&catalog, callee)));
        join_all(descriptions).await
    }

    pub async fn target(&self, pass: &Pass, name: &str) -> Result<Target, CallError> {
        let catalog = self.catalog_for(pass, name).await?;
        Ok(self.describe(&catalog, Callee::find(pass, &catalog, name)?).await)
    }

    /// `None` unless the target embeds, and is ready. The first time, this has its model embed a word.
    pub async fn embedding_size(&self, target: &Target) -> Option<usize> {
        let (model, version) =
            (target.model.clone().filter(|_| target.task == Some(Task::Embed))?, target.version.clone()?);
        let known = self.0.embedding_sizes.lock().get(&model).filter(|(of, _)| *of == version).map(|&(_, size)| size);
        if known.is_some() {
            return known;
        }
        let bodies = vec![(String::new(), Cargo { bytes: Bytes::from_static(SAMPLE) })];
        let consult = Consult { model: model.clone(), bodies, priority: i32::MAX, seed: 0, streams: false };
        let share = self.0.ledger.admit(&target.name, None, 0).ok()?;
        let value = consult.put(&self.0.parts, None, &share).await.ok()?.pop()?;
        let size = Reply { id: String::new(), value }.read::<Findings>().ok()?.embedding?.len();
        let (catalog, mut sizes) = (self.0.parts.site.metadata.catalog(), self.0.embedding_sizes.lock());
        sizes.retain(|name, _| catalog.models.contains_key(name));
        sizes.insert(model, (version, size));
        Some(size)
    }

    /// Asks the metadata's leader only before a refusal, so that this is no part of a call's path.
    async fn catalog_for(&self, pass: &Pass, name: &str) -> Result<Arc<Catalog>, CallError> {
        let (metadata, catalog) = (&self.0.parts.site.metadata, self.0.parts.site.metadata.catalog());
        match Callee::find(pass, &catalog, name) {
            Ok(Callee::Pipeline(pipeline)) if pipeline.paused => _ = metadata.catch_up().await,
            Ok(_) => return Ok(catalog),
            Err(error) => {
                if !metadata.catch_up().await && error.kind == CallErrorKind::Unknown {
                    return Err(CallError::new(CallErrorKind::Unavailable, MetadataError::NoMajority));
                }
            }
        }
        Ok(metadata.catalog())
    }

    async fn describe(&self, catalog: &Catalog, callee: Callee<'_>) -> Target {
        let traits = match callee.model(catalog).and_then(|name| catalog.models.get(name)) {
            Some(model) => self.0.inquirer.inquire(model).await,
            None => None,
        };
        callee.describe(catalog, &self.0.parts.site.metadata.view().picture(), traits)
    }
}
