//! `fatwood serve`

use std::io::{Write, stdout};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::MetadataError;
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
        let work = async |node: &mut Node| {
            start(node, &manifest).await?;
            std::future::pending().await
        };
        serve(&settings, work).await
    }
}

/// Runs a node until a signal comes, it fails, or `work` ends.
pub async fn serve(settings: &Settings, work: impl AsyncFnOnce(&mut Node) -> Result<()>) -> Result<()> {
    telemetry::start_logging();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut node = Node::open(settings).await?;
    let failure = node.failure();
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
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    node.shutdown().await;
    outcome
}

pub async fn start(node: &mut Node, manifest: &Manifest) -> Result<()> {
    node.start(manifest).await?;
    // A node serves whether or not anyone reads this.
    let _ = writeln!(stdout(), "Fatwood is ready: Kafka on {}, HTTP on http://{}", node.kafka, node.http);
    Ok(())
}
