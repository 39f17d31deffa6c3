//! `fatwood consume`

use std::borrow::Cow;
use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use serde::Serialize;

use super::remote::Remote;
use super::tail::{Position, Tail};
use crate::manifest::Name;

#[derive(clap::Args)]
pub struct Consume {
    topic: Name,

    /// Stop at the topic's end, or where an open transaction begins, in place of waiting for more
    #[arg(long)]
    exit: bool,

    /// Where to begin
    #[arg(long, default_value = "earliest")]
    from: Position,

    /// Print each record as JSON, with its place, key and headers
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

/// Bytes that are not UTF-8 show as U+FFFD.
#[derive(Serialize)]
struct Envelope<'a> {
    partition: u32,
    offset: Offset,
    timestamp: i64,
    key: Option<Cow<'a, str>>,
    /// Pairs, since a name may be repeated.
    headers: Vec<(Cow<'a, str>, Option<Cow<'a, str>>)>,
    value: Option<Cow<'a, str>>,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let client = self.node.kafka(&self.node.status()?).await?;
        let mut tail = Tail::open(client, &self.topic, self.from).await?;
        let mut output = BufWriter::new(stdout().lock());
        while !(self.exit && tail.has_caught_up()) {
            for (partition, record) in tail.poll().await? {
                let record = record?;
                if self.json {
                    output.write_all(&serde_json::to_vec(&Envelope::new(partition, &record))?)?;
                } else {
                    output.write_all(record.value.as_deref().unwrap_or_default())?;
                }
                output.write_all(b"\n")?;
            }
            output.flush()?;
        }
        Ok(())
    }
}

impl<'a> Envelope<'a> {
    fn new(partition: u32, record: &'a Record) -> Envelope<'a> {
        let text = String::from_utf8_lossy;
        let pair = |header: &'a Header| (text(&header.key), header.value.as_deref().map(text));
        Envelope {
            partition,
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.as_deref().map(text),
            headers: record.headers.iter().map(pair).collect(),
            value: record.value.as_deref().map(text),
        }
    }
}
