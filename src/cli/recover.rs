//! `fatwood cluster recover`

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::node::{Given, Recovery};

#[derive(clap::Args)]
pub struct Recover {
    /// The stopped node's folder [default: ./fatwood-data]
    #[arg(long, env = "FATWOOD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,

    /// The node's config file, which may name its folder
    #[arg(long, env = "FATWOOD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Go on without asking
    #[arg(long)]
    yes: bool,
}

impl Recover {
    pub fn run(self) -> Result<()> {
        let recovery = Recovery::plan(&Given::data_folder(self.data, self.config.as_deref())?)?;
        let node = recovery.node();
        // A broken pipe would otherwise pass for success.
        writeln!(stdout(), "{recovery}")
            .ok()
            .context("nothing was changed, because the report could not be written")?;
        if !self.yes {
            confirm()?;
        }
        recovery.carry_out()?;
        Ok(writeln!(stdout(), "Node {node} is recovered. Start it with `fatwood serve`.")?)
    }
}

fn confirm() -> Result<()> {
    if !stdin().is_terminal() {
        bail!("nothing was changed, because there is no terminal to ask on; to accept these losses, add --yes");
    }
    write!(stderr(), "This cannot be undone. Type yes to recover: ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(answer.trim().eq_ignore_ascii_case("yes"), "nothing was changed");
    Ok(())
}
