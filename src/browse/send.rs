//! Writes one record, to a topic or to a pipeline's input.

use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::{BatchBuilder, Header, MAX_HEADERS};
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::outcome::Trail;
use super::token::Token;
use super::{BrowseError, Browser, Ticket, partition_in};
use crate::cluster::catalog::{CatalogError, Kind, PartitionId, Topic};
use crate::cluster::now_ms;
use crate::manifest::KeyError;
use crate::partition::{OrderError, partition_of};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    key: Option<String>,
    /// It must be given even if it is null, so that no slip sends a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<String>,
    #[serde(default)]
    headers: Vec<DraftHeader>,
    partition: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftHeader {
    name: String,
    value: Option<String>,
}

#[derive(Serialize)]
pub struct Receipt {
    partition: u32,
    offset: Offset,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<Ticket>,
}

impl Browser {
    /// Returns once the record is committed.
    pub async fn send(&self, topic: &str, draft: Draft) -> Result<Receipt, BrowseError> {
        let (partition, batch) = self.prepare(&self.topic(topic).await?, draft)?;
        Ok(Receipt { partition: partition.index, offset: self.write(partition, batch).await?, ticket: None })
    }

    /// Sends to the pipeline's input, and gives a ticket for the outcome.
    pub async fn submit(&self, pipeline: &str, draft: Draft) -> Result<Receipt, BrowseError> {
        let catalog = self.catalog_with(Kind::Pipeline, pipeline).await?;
        let pipeline = &catalog.pipelines[pipeline];
        let is_passed_on = draft.key.is_some() && catalog.topics[&pipeline.spec.output].settings.cleanup.compacts();
        let is_dropped = draft.value.is_none() && !is_passed_on;
        let (input, batch) = self.prepare(&catalog.topics[&pipeline.spec.input], draft)?;
        // The outcome cannot be written before its record, so it will lie beyond these ends.
        let sinks = self.bounds(pipeline.sinks().map(|sink| catalog.topics[sink].sink_for(input)).collect()).await;
        let ends = sinks.into_iter().map(|(sink, (_, bounds))| (sink, bounds.end));
        let sent_ms = now_ms();
        let offset = self.write(input, batch).await?;
        let trail = Trail::new(pipeline.id, (input, offset), is_dropped, sent_ms, ends);
        Ok(Receipt { partition: input.index, offset, ticket: Some(Token(trail)) })
    }

    fn prepare(&self, topic: &Topic, draft: Draft) -> Result<(PartitionId, BatchBuilder), BrowseError> {
        if topic.name.is_internal() {
            return Err(CatalogError::Internal(topic.name.clone()).into());
        }
        if draft.key.is_none() && topic.settings.cleanup.compacts() {
            let problem = format!("topic {:?} is compacted, so a record needs one", topic.name);
            return Err(CatalogError::from(KeyError::new("key", problem)).into());
        }
        if draft.headers.len() > MAX_HEADERS {
            return Err(BrowseError::Headers(draft.headers.len()));
        }
        let (key, value) = (draft.key.as_deref().map(str::as_bytes), draft.value.as_deref().map(str::as_bytes));
        let header = |DraftHeader { name, value }| Header { key: name.into(), value: value.map(Into::into) };
        let mut batch = BatchBuilder::new();
        batch.push(now_ms(), key, value, &Vec::from_iter(draft.headers.into_iter().map(header)));
        let (bytes, limit) = (batch.size_bytes(), topic.settings.max_batch_bytes);
        if bytes > limit {
            return Err(BrowseError::TooLarge { topic: topic.name.clone(), bytes, limit });
        }
        let index = draft.partition.or(key.map(|key| partition_of(key, topic.settings.partitions)));
        Ok((partition_in(topic, index.unwrap_or_else(|| self.any_partition(topic)))?, batch))
    }

    /// One that has a leader, if any has.
    fn any_partition(&self, topic: &Topic) -> u32 {
        let picture = self.metadata.view().picture();
        let led = topic.partitions().filter(|&id| self.leader_of(&picture, id).is_some());
        led.choose(&mut rand::rng()).map_or(0, |id| id.index)
    }

    async fn write(&self, partition: PartitionId, batch: BatchBuilder) -> Result<Offset, BrowseError> {
        match timeout(PATIENCE, self.scribe.write(partition, batch)).await {
            Ok(Ok(offset)) => Ok(offset),
            Ok(Err(OrderError::Unknown(reason))) => Err(BrowseError::InDoubt(reason)),
            Ok(Err(refusal)) => Err(BrowseError::Refused(refusal)),
            Err(_) => Err(BrowseError::InDoubt(format!("it was not committed within {PATIENCE:?}"))),
        }
    }
}
