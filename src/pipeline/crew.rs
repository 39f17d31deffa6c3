//! The runners of one pipeline, each started again whenever it fails.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::runner::{Runner, RunnerError};
use super::stage::Stage;
use crate::cluster::catalog::PartitionId;
use crate::partition::Partitions;
use crate::telemetry::Health;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(250);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);

pub struct Crew {
    pub stage: Arc<Stage>,
    tasks: JoinSet<Infallible>,
    health: Vec<watch::Receiver<Health>>,
}

impl Crew {
    pub fn start(stage: Stage, partitions: &Partitions) -> Crew {
        let mut crew = Crew { stage: Arc::new(stage), tasks: JoinSet::new(), health: Vec::new() };
        for input in crew.stage.input.partitions() {
            let (report, health) = watch::channel(Health::Starting);
            crew.tasks.spawn(keep_running(crew.stage.clone(), partitions.clone(), input, report));
            crew.health.push(health);
        }
        crew
    }

    /// That of the runner that is worst off.
    pub fn health(&self) -> Health {
        self.health.iter().map(|health| health.borrow().clone()).max().unwrap_or(Health::Running)
    }

    pub fn running(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.health).filter(|(_, health)| *health.borrow() == Health::Running).map(|(index, _)| index)
    }

    /// Resolves once every runner has started or failed to.
    pub fn started(&self) -> impl Future<Output = ()> + use<> {
        let runners = self.health.clone();
        async move {
            for mut runner in runners {
                // An error means that the crew was stopped meanwhile.
                let _ = runner.wait_for(|health| *health != Health::Starting).await;
            }
        }
    }

    /// Work under way is abandoned. Whatever starts next does it again.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}

async fn keep_running(
    stage: Arc<Stage>,
    partitions: Partitions,
    input: PartitionId,
    health: watch::Sender<Health>,
) -> Infallible {
    let mut pause = RETRY_PAUSE_MIN;
    loop {
        let began = Instant::now();
        let attempt = async {
            let runner = Runner::start(stage.clone(), &partitions, input).await?;
            health.send_replace(Health::Running);
            runner.run().await
        };
        let cause = match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(Err::<Infallible, RunnerError>(error)) => error.to_string(),
            Err(_) => "the runner crashed; the node's log says where".to_owned(),
        };
        pause = if began.elapsed() > RETRY_PAUSE_MAX { RETRY_PAUSE_MIN } else { RETRY_PAUSE_MAX.min(pause * 2) };
        tracing::warn!(pipeline = %stage.pipeline.name, partition = input.index, "restarting in {pause:?}: {cause}");
        health.send_replace(Health::Failed { error: format!("partition {}: {cause}", input.index) });
        tokio::time::sleep(pause).await;
    }
}
