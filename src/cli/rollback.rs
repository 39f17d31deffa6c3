//! `fatwood rollback`

use anyhow::Result;

use super::promote::tell;
use super::remote::Remote;
use crate::manifest::Name;

#[derive(clap::Args)]
pub struct Rollback {
    pipeline: Name,

    /// Print JSON in place of sentences
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

impl Rollback {
    pub fn run(self) -> Result<()> {
        tell(&self.pipeline, &self.node.order(&format!("pipelines/{}/rollback", self.pipeline))?, self.json)
    }
}
