//! The one way in which a door asks a pipeline or a model, and waits for the answer.

mod call;
mod error;
mod reply;
mod target;

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use self::call::{Ask, Call, Event, INPUTS_MAX, Input, Piece};
pub use self::error::{CallError, CallErrorKind};
pub use self::reply::{Findings, Reply, Usage};
pub use self::target::{Target, TargetKind};
use crate::auth::Pass;
use crate::models::Roster;
use crate::pipeline::Site;

/// What calls need of the node they are on.
#[derive(Clone)]
pub struct Parts {
    pub site: Site,
    pub roster: Arc<Roster>,
    /// Ends every wait.
    pub stop: CancellationToken,
}

#[derive(Clone)]
pub struct Calls(#[expect(dead_code)] Arc<Parts>);

impl Calls {
    /// Also serves other nodes' calls from now on.
    pub fn start(parts: Parts, _: &mut Registry) -> Calls {
        Calls(Arc::new(parts))
    }

    /// All that this user may call: pipelines and then models, each by name.
    pub async fn targets(&self, _: &Pass) -> Vec<Target> {
        Vec::new()
    }

    pub async fn target(&self, _: &Pass, name: &str) -> Result<Target, CallError> {
        Err(CallError::new(CallErrorKind::Unknown, format!("no pipeline or model {name:?}")))
    }

    /// `None` unless the target embeds, and is ready. The first time, this has its model embed a word.
    pub async fn embedding_size(&self, _: &Target) -> Option<usize> {
        None
    }

    /// Checks the user's rights and quotas, and charges those. A pipeline's records are committed when this returns.
    pub async fn begin(&self, _: &Pass, ask: Ask) -> Result<Call, CallError> {
        Err(CallError::new(CallErrorKind::Unknown, format!("no pipeline or model {:?}", ask.target)))
    }
}
