//! `fatwood pipeline`

use std::io::{Write, stdout};

use anyhow::Result;

use super::remote::Remote;
use crate::manifest::Name;

#[derive(clap::Subcommand)]
pub enum Pipeline {
    /// Stop answering records, which wait in the input until the pipeline resumes
    Pause(Target),
    /// Carry on from where a pipeline was paused
    Resume(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The pipeline
    name: Name,

    #[command(flatten)]
    node: Remote,
}

impl Pipeline {
    pub fn run(self) -> Result<()> {
        let (Target { name, node }, verb, done, already) = match self {
            Pipeline::Pause(target) => (target, "pause", "is paused", "was paused already"),
            Pipeline::Resume(target) => (target, "resume", "has resumed", "was not paused"),
        };
        let outcome = if node.steer(&name, verb)?.changes.is_empty() { already } else { done };
        Ok(writeln!(stdout(), "Pipeline {name} {outcome}.")?)
    }
}
