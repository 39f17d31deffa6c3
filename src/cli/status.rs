//! `fatwood status`

use std::io::{Write, stdout};

use anyhow::Result;

use super::remote::Remote;

#[derive(clap::Args)]
pub struct Status {
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let status = self.node.status()?;
        let text = if self.json { serde_json::to_string_pretty(&status)? } else { status.to_string() };
        Ok(writeln!(stdout(), "{}", text.trim_end())?)
    }
}
