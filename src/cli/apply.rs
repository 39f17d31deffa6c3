//! `fatwood apply`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use super::remote::Remote;
use crate::manifest::Manifest;

#[derive(clap::Args)]
pub struct Apply {
    manifest: PathBuf,

    /// Print the changes without making them
    #[arg(long)]
    dry_run: bool,

    /// Print the changes as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

impl Apply {
    pub fn run(self) -> Result<()> {
        let applied = self.node.apply(&Manifest::read(&self.manifest)?, self.dry_run)?;
        if self.json {
            return Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(&applied)?)?);
        }
        applied.changes.iter().try_for_each(|change| writeln!(stdout(), "{change}"))?;
        if applied.changes.is_empty() {
            writeln!(stdout(), "No changes.")?;
        } else if self.dry_run {
            writeln!(stdout(), "A dry run: nothing was changed.")?;
        }
        Ok(())
    }
}
