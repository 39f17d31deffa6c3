//! `fatwood cluster recover`

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Recover {}

impl Recover {
    pub fn run(self) -> Result<()> {
        bail!("this release cannot recover from a minority")
    }
}
