//! `fatwood verify`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::node::{Given, Verification};

#[derive(clap::Args)]
pub struct Verify {
    /// The stopped node's folder [default: ./fatwood-data]
    #[arg(long, env = "FATWOOD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,

    /// The node's config file, which may name its folder
    #[arg(long, env = "FATWOOD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let folder = Given::data_folder(self.data, self.config.as_deref())?;
        let found = Verification::of(&folder)?;
        let report = if self.json { serde_json::to_string_pretty(&found)? } else { found.to_string() };
        let written = writeln!(stdout(), "{report}");
        // First, since a broken pipe passes for success.
        ensure!(found.is_sound(), "{} did not pass the check", folder.display());
        Ok(written?)
    }
}
