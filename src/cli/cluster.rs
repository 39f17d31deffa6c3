//! `fatwood cluster`

use std::io::{Write, stderr, stdout};
use std::time::Duration;

use anyhow::Result;

use super::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Print a token with which nodes can join: `fatwood serve --join TOKEN`
    Token(Token),
    /// Move a node's replicas to the others and remove it, whether it runs or not
    Remove(super::remove::Remove),
    /// Restart a cluster that has lost its majority for good from one stopped node, after saying what may be lost
    Recover(super::recover::Recover),
}

#[derive(clap::Args)]
pub struct Token {
    /// How long it can be used, up to 30d
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration, value_name = "DURATION")]
    ttl: Duration,

    /// Print JSON, with the address in it and when it expires
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        match self {
            Cluster::Token(token) => token.run(),
            Cluster::Remove(remove) => remove.run(),
            Cluster::Recover(recover) => recover.run(),
        }
    }
}

impl Token {
    fn run(self) -> Result<()> {
        let given = self.node.token(self.ttl)?;
        if given.address.is_loopback() {
            let _ = writeln!(
                stderr(),
                "note: this token leads to {}, which only this machine can reach. \
                 For other boxes, restart the node with --peer set to an address that they can.",
                given.address
            );
        }
        let text = if self.json { serde_json::to_string_pretty(&given)? } else { given.token };
        Ok(writeln!(stdout(), "{text}")?)
    }
}
