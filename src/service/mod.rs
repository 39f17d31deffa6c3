//! A node as a process that is looked after: its signals, what it tells systemd, the watchdog, and reloads.

mod herald;
mod reload;
mod signals;
mod watchdog;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use self::herald::{Herald, Stage};
use self::reload::Reloader;
use self::signals::Signals;
use crate::cluster::MetadataError;
use crate::node::{Given, Node, Settings, Vitals};
use crate::telemetry;

pub struct Service {
    given: Given,
    settings: Arc<Settings>,
    signals: Arc<Signals>,
    herald: Arc<Herald>,
}

impl Service {
    /// Takes over the process's signals and its log.
    pub async fn begin(given: Given) -> Result<Service> {
        let herald = Herald::new();
        let signals = Signals::catch(herald.clone()).await?;
        let settings = Arc::new(given.clone().resolve()?);
        telemetry::start_logging(settings.log_format);
        herald.enter(Stage::Starting);
        Ok(Service { given, settings, signals, herald })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Runs a node until a signal comes, it fails, or `work` ends. `work` must start it.
    pub async fn run(self, work: impl AsyncFnOnce(&mut Node) -> Result<()>) -> Result<()> {
        let outcome = self.open_and_run(work).await;
        self.herald.enter(Stage::Stopped(outcome.as_ref().err().map(ToString::to_string)));
        outcome
    }

    async fn open_and_run(&self, work: impl AsyncFnOnce(&mut Node) -> Result<()>) -> Result<()> {
        let vitals = Arc::new(Vitals::new(&self.settings.data));
        watchdog::start(vitals.clone(), self.herald.clone())?;
        let mut node = Node::open(&self.settings).await?;
        vitals.attach(&node);

        let (failure, stop, attend) = (node.failure(), self.signals.stop_gently(), self.attend(&node));
        let outcome = tokio::select! {
            outcome = work(&mut node) => outcome,
            error = failure => match error {
                // It was asked for, so systemd has nothing to restart.
                MetadataError::Removed(_) if node.has_started() => {
                    tracing::info!("{error}");
                    Ok(())
                }
                error => Err(error.into()),
            },
            () = stop => Ok(()),
            () = attend => unreachable!("a node is attended to until it stops"),
        };
        self.herald.enter(Stage::Stopping(Instant::now()));
        node.shutdown().await;
        outcome
    }

    /// Tells systemd when the node has started. From then on it keeps the status true, and reloads when asked.
    fn attend(&self, node: &Node) -> impl Future<Output = ()> + use<> {
        let (herald, signals, observer) = (self.herald.clone(), self.signals.clone(), node.observer());
        let (given, running) = (self.given.clone(), self.settings.clone());
        let reloader = Reloader { given, running, deployer: node.deployer(), tls: node.tls.clone() };
        let stranded = node.stranded();
        async move {
            // Whoever starts a cluster's nodes one after the other waits for this one before starting those it needs.
            tokio::select! {
                _ = observer.started.wait() => {}
                () = stranded => herald.release(),
            }
            observer.started.wait().await;
            herald.observe(&observer);
            herald.enter(Stage::Serving(None));
            let reload = async {
                loop {
                    signals.reload().await;
                    herald.enter(Stage::Reloading);
                    let remark = reloader.reload().await;
                    herald.observe(&observer);
                    herald.enter(Stage::Serving(remark));
                }
            };
            tokio::join!(reload, herald.follow(&observer));
        }
    }
}
