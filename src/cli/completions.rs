//! `fatwood completions`

use std::io::{Write, stdout};

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to read them
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut commands: clap::Command) -> Result<()> {
        // Not straight to the output, where the generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands, "fatwood", &mut script);
        Ok(stdout().write_all(&script)?)
    }
}
