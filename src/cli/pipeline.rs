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
    /// Run the dead letters again, each once; `fatwood status` shows how many are left
    Redrive(Target),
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
            Pipeline::Redrive(target) => return target.redrive(),
        };
        let outcome = if node.steer(&name, verb)?.changes.is_empty() { already } else { done };
        Ok(writeln!(stdout(), "Pipeline {name} {outcome}.")?)
    }
}

impl Target {
    fn redrive(self) -> Result<()> {
        let outcome = match self.node.redrive(&self.name)?.records {
            0 => "has no new dead letters".to_owned(),
            1 => "will run up to 1 dead letter again".to_owned(),
            records => format!("will run up to {records} dead letters again"),
        };
        Ok(writeln!(stdout(), "Pipeline {} {outcome}.", self.name)?)
    }
}
