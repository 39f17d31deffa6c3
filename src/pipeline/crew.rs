//! One pipeline on a node that can run it: a post for each partition of its input.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::post::{Duty, Post};
use super::site::Site;
use super::stage::Stage;
use crate::partition::Source;
use crate::telemetry::Health;

pub struct Crew {
    pub stage: Arc<Stage>,
    tasks: JoinSet<Infallible>,
    /// By partition.
    duties: Vec<watch::Receiver<Duty>>,
}

impl Crew {
    pub fn start(stage: Stage, site: &Site) -> Crew {
        let mut crew = Crew { stage: Arc::new(stage), tasks: JoinSet::new(), duties: Vec::new() };
        for input in crew.stage.input.partitions() {
            let (duty, watched) = watch::channel(Duty::Starting);
            let source = Source { pipeline: crew.stage.pipeline.id, input };
            crew.tasks.spawn(Post { site: site.clone(), stage: crew.stage.clone(), source, duty }.keep());
            crew.duties.push(watched);
        }
        crew
    }

    /// That of the partition that is worst off, of those that no other node works.
    pub fn health(&self) -> Health {
        let healths = self.duties.iter().enumerate().map(|(index, duty)| match &*duty.borrow() {
            Duty::Running | Duty::Relieved => Health::Running,
            Duty::Starting => Health::Starting,
            Duty::Waiting(reason) => Health::Waiting { reason: format!("partition {index} {reason}") },
            Duty::Failed(cause) => Health::Failed { error: format!("partition {index}: {cause}") },
        });
        healths.chain(self.stage.outage().map(|error| Health::Failed { error })).max().unwrap_or(Health::Running)
    }

    pub fn running(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.duties).filter(|(_, duty)| *duty.borrow() == Duty::Running).map(|(index, _)| index)
    }

    /// Resolves once every runner that belongs here has started or failed to.
    pub fn started(&self) -> impl Future<Output = ()> + use<> {
        let duties = self.duties.clone();
        async move {
            for mut duty in duties {
                // An error means that the crew was stopped meanwhile.
                let _ = duty.wait_for(|duty| *duty != Duty::Starting).await;
            }
        }
    }

    /// Work under way is abandoned. Whatever starts next does it again.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}
