//! `fatwood cluster`

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;

use super::remote::Remote;
use crate::cluster::NodeId;

#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Print a token with which nodes can join: `fatwood serve --join TOKEN`
    Token {
        /// How long it can be used
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration, value_name = "DURATION")]
        ttl: Duration,

        #[command(flatten)]
        node: Remote,
    },
    /// Move a node's replicas to the others and remove it, whether it runs or not
    Remove {
        /// As `fatwood status` shows it
        id: u64,

        #[command(flatten)]
        node: Remote,
    },
    /// Restart a cluster that has lost its majority for good from one stopped node, after saying what may be lost
    Recover(super::recover::Recover),
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        match self {
            Cluster::Token { ttl, node } => Ok(writeln!(stdout(), "{}", node.token(ttl)?.token)?),
            Cluster::Remove { id, node } => node.remove(NodeId(id)),
            Cluster::Recover(recover) => recover.run(),
        }
    }
}
