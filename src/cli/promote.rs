//! `fatwood promote`

use std::io::{Write, stdout};

use anyhow::Result;

use super::remote::Remote;
use crate::learning::rollout::Steered;
use crate::manifest::Name;

#[derive(clap::Args)]
pub struct Promote {
    pipeline: Name,

    /// Make this version live, by its number in `fatwood versions`, in place of the newest candidate
    #[arg(long, value_name = "NUMBER")]
    variant: Option<u32>,

    /// Print JSON in place of sentences
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

impl Promote {
    pub fn run(self) -> Result<()> {
        let query = self.variant.map(|variant| format!("?variant={variant}")).unwrap_or_default();
        tell(&self.pipeline, &self.node.order(&format!("pipelines/{}/promote{query}", self.pipeline))?, self.json)
    }
}

pub(super) fn tell(pipeline: &Name, steered: &Steered, json: bool) -> Result<()> {
    let (Steered { live, retired }, mut out) = (steered, stdout());
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(steered)?)?);
    }
    for version in retired {
        writeln!(out, "Version {} ({}) no longer answers.", version.variant, version.model)?;
    }
    Ok(writeln!(out, "Version {} ({}) of pipeline {pipeline} is live.", live.variant, live.model)?)
}
