//! `fatwood serve`

use std::io::{Write, stdout};

use anyhow::Result;

use crate::manifest::Manifest;
use crate::node::{Given, Node};
use crate::service::Service;

#[derive(clap::Args)]
#[group(skip)]
pub struct Serve {
    #[command(flatten)]
    settings: Given,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let service = Service::begin(self.settings).await?;
        let manifest = service.settings().manifest()?;
        let work = async |node: &mut Node| {
            start(node, &manifest).await?;
            std::future::pending().await
        };
        service.run(work).await
    }
}

pub async fn start(node: &mut Node, manifest: &Manifest) -> Result<()> {
    node.start(manifest).await?;
    let grpc = node.grpc.map(|address| format!(", gRPC on {address}")).unwrap_or_default();
    // A node serves whether or not anyone reads this.
    let _ = writeln!(stdout(), "Fatwood is ready: Kafka on {}, HTTP on {}{grpc}", node.kafka, node.url());
    Ok(())
}
