//! Follows the committed records of every partition of a topic.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fatwood_storage::Offset;
use fatwood_storage::batch::{BatchError, Record};

use crate::kafka::client::Client;
use crate::manifest::Name;

const POLL_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Position {
    Earliest,
    Latest,
}

pub struct Tail {
    client: Client,
    topic: Name,
    /// For each partition, from its next offset to where it ended when the tail was opened.
    unread: Vec<Range<Offset>>,
}

impl Tail {
    pub async fn open(mut client: Client, topic: &Name, from: Position) -> Result<Tail> {
        let mut unread = Vec::new();
        for partition in 0..client.partitions(topic.as_str(), false).await? {
            let held = client.bounds(topic.as_str(), partition).await?;
            unread.push(match from {
                Position::Earliest => held,
                Position::Latest => held.end..held.end,
            });
        }
        Ok(Tail { client, topic: topic.clone(), unread })
    }

    /// Whether everything that could be read at first has been.
    pub fn has_caught_up(&self) -> bool {
        self.unread.iter().all(Range::is_empty)
    }

    /// The next records, each with its partition. Waits a while if there are none.
    pub async fn poll(&mut self) -> Result<impl Iterator<Item = (u32, Result<Record, BatchError>)> + use<>> {
        let from: Vec<(u32, Offset)> = (0..).zip(self.unread.iter().map(|unread| unread.start)).collect();
        let fetched = self.client.fetch(self.topic.as_str(), &from, POLL_WAIT).await?;
        let mut batches = Vec::new();
        for (partition, batch) in
            fetched.into_iter().flat_map(|(at, batches)| batches.into_iter().map(move |b| (at, b)))
        {
            self.unread[partition as usize].start = batch.next_offset();
            batches.push((partition, batch));
        }
        // A deletion may have left the start inside a batch.
        Ok(batches.into_iter().flat_map(move |(partition, batch)| {
            let first = from[partition as usize].1;
            let records = batch.records().filter(move |record| !matches!(record, Ok(it) if it.offset < first));
            records.map(move |record| (partition, record))
        }))
    }
}
