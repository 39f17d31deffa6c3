//! `fatwood serve`

use std::io::{Write, stdout};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::manifest::Manifest;
use crate::node::{Given, Node, Settings};
use crate::telemetry;

#[derive(clap::Args)]
#[group(skip)]
pub struct Serve {
    #[command(flatten)]
    settings: Given,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let settings = self.settings.resolve()?;
        let manifest = settings.apply.as_deref().map(Manifest::read).transpose()?.unwrap_or_default();
        serve(&settings, &manifest, async |_| std::future::pending().await).await
    }
}

/// Runs a node until a signal comes, it fails, or `once_ready` ends.
pub async fn serve(
    settings: &Settings,
    manifest: &Manifest,
    once_ready: impl AsyncFnOnce(&Node) -> Result<()>,
) -> Result<()> {
    telemetry::start_logging();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut node = Node::open(settings).await?;
    let failure = node.failure();
    let work = async {
        node.start(manifest).await?;
        // A node serves whether or not anyone reads this.
        let _ = writeln!(stdout(), "Fatwood is ready: Kafka on {}, HTTP on http://{}", node.kafka, node.http);
        once_ready(&node).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        error = failure => Err(error.into()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    node.shutdown().await;
    outcome
}
