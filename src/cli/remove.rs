//! `fatwood cluster remove`

use std::io::{Write, stderr, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::remote::Remote;
use crate::cluster::NodeId;
use crate::http::Departure;

/// How long the command goes on while no node answers it.
const SILENCE_MAX: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Remove {
    /// As `fatwood status` shows it
    id: u64,

    #[command(flatten)]
    node: Remote,
}

impl Remove {
    pub fn run(self) -> Result<()> {
        let id = NodeId(self.id);
        let mut departure = self.node.remove(id)?;
        let warning = match departure.staying.len() {
            1 => Some("one node remains, so records are only as safe as its disk"),
            2 => Some("two nodes remain, of which one votes: the cluster stops if that one is lost"),
            _ => None,
        };
        if let Some(warning) = warning {
            let _ = writeln!(stderr(), "warning: {warning}. It takes three to survive the loss of any node.");
        }
        let mut said = String::new();
        while !departure.gone {
            let progress = match &departure.obstacle {
                Some(obstacle) => format!("Node {id} cannot leave yet: {obstacle}."),
                None => format!("Node {id} is leaving. Replicas left to move: {}.", departure.replicas),
            };
            if progress != said {
                let _ = writeln!(stderr(), "{progress}");
                said = progress;
            }
            departure = self.follow(id, &departure)?;
        }
        Ok(writeln!(stdout(), "Node {id} is removed. Wipe its data folder, which holds the cluster's key.")?)
    }

    /// The node that was asked may be the one that leaves, so the others are asked when it no longer answers.
    fn follow(&self, id: NodeId, last: &Departure) -> Result<Departure> {
        let others = last.staying.iter().filter_map(|http| self.node.at(http).ok());
        let (remotes, deadline) =
            (Vec::from_iter([self.node.clone()].into_iter().chain(others)), Instant::now() + SILENCE_MAX);
        while Instant::now() < deadline {
            let mut answers = remotes.iter().filter_map(|remote| remote.departure(id).ok());
            // A loopback address leads somewhere else from here than from the node that advertised it.
            if let Some(departure) = answers.find(|departure| departure.cluster == last.cluster) {
                return Ok(departure);
            }
            sleep(RETRY_DELAY);
        }
        bail!("no node answers any more, but node {id} goes on leaving; to follow it, repeat this with another --url")
    }
}
