//! `fatwood delete`

use std::io::{Write, stdout};

use anyhow::Result;

use super::remote::Remote;
use crate::manifest::Name;

#[derive(clap::Args)]
pub struct Delete {
    #[arg(value_parser = ["topic", "model", "pipeline", "mirror", "table", "index"])]
    kind: String,

    name: Name,

    #[command(flatten)]
    node: Remote,
}

impl Delete {
    pub fn run(self) -> Result<()> {
        let deleted = self.node.delete(&self.kind, &self.name)?;
        Ok(deleted.changes.iter().try_for_each(|change| writeln!(stdout(), "{change}"))?)
    }
}
