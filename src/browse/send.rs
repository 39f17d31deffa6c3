//! Writes records, to a topic or to a pipeline's input.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::{BatchBuilder, record_bytes_max};
use futures::StreamExt;
use rand::seq::IteratorRandom;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::outcome::Trail;
use super::token::Token;
use super::{BrowseError, Browser, Draft, Ticket, partition_in};
use crate::cluster::catalog::{CatalogError, Kind, PartitionId, Topic};
use crate::cluster::now_ms;
use crate::manifest::KeyError;
use crate::partition::{OrderError, partition_of};

const PATIENCE: Duration = Duration::from_secs(30);
/// Partitions that one request writes at once.
const WRITES_MAX: usize = 16;

#[derive(Serialize)]
pub struct Receipt {
    partition: u32,
    offset: Offset,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<Ticket>,
}

/// What became of a request whose records were all fit to be sent.
pub struct Delivery {
    /// For each record that is known to be committed.
    pub receipts: Vec<Option<Receipt>>,
    /// Why some are not.
    pub failure: Option<BrowseError>,
}

/// A batch, and where its records are in the request.
#[derive(Default)]
struct Parcel {
    batch: BatchBuilder,
    positions: Vec<usize>,
}

type Parcels = BTreeMap<PartitionId, Vec<Parcel>>;

impl Browser {
    /// Returns once the records are committed. After an error here, none was written.
    pub async fn send(&self, topic: &str, drafts: Vec<Draft>) -> Result<Delivery, BrowseError> {
        let count = drafts.len();
        Ok(self.deliver(self.pack(&self.topic(topic).await?, drafts)?, count).await)
    }

    /// Sends to the pipeline's input, and gives a ticket for each outcome.
    pub async fn submit(&self, pipeline: &str, drafts: Vec<Draft>) -> Result<Delivery, BrowseError> {
        let catalog = self.catalog_with(Kind::Pipeline, pipeline).await?;
        let (pipeline, topics) = (&catalog.pipelines[pipeline], &catalog.topics);
        let (topic, compacts) =
            (&topics[&pipeline.spec.input], topics[&pipeline.spec.output].settings.cleanup.compacts());
        let is_dropped = |draft: &Draft| draft.value.is_none() && !(compacts && draft.key.is_some());
        let drops = Vec::from_iter(drafts.iter().map(is_dropped));
        let parcels = self.pack(topic, drafts)?;

        // An outcome cannot be written before its record, so it will lie beyond these ends.
        let sinks_of = |input| Vec::from_iter(pipeline.sinks().map(|sink| topics[sink].sink_for(input)));
        let sinks = BTreeSet::from_iter(parcels.keys().copied().flat_map(sinks_of));
        let bounds = self.bounds(sinks.into_iter().collect()).await;
        let sent_ms = now_ms();
        let mut delivery = self.deliver(parcels, drops.len()).await;
        for (receipt, is_dropped) in delivery.receipts.iter_mut().zip(drops) {
            let Some(Receipt { partition, offset, ticket }) = receipt else { continue };
            let input = PartitionId { topic: topic.id, index: *partition };
            let ends = sinks_of(input).into_iter().filter_map(|sink| Some((sink, bounds.get(&sink)?.1.end)));
            *ticket = Some(Token(Trail::new(pipeline.id, (input, *offset), is_dropped, sent_ms, ends)));
        }
        Ok(delivery)
    }

    /// Records without a key all go to one partition, and so keep their order.
    fn pack(&self, topic: &Topic, drafts: Vec<Draft>) -> Result<Parcels, BrowseError> {
        if topic.name.is_internal() {
            return Err(CatalogError::Internal(topic.name.clone()).into());
        }
        let (mut parcels, limit) = (Parcels::new(), topic.settings.max_batch_bytes);
        let (any, timestamp) = (self.any_partition(topic), now_ms());
        for (position, Draft { key, value, headers, partition }) in drafts.into_iter().enumerate() {
            let (key, value) = (key.as_deref(), value.as_deref());
            if key.is_none() && topic.settings.cleanup.compacts() {
                let problem = format!("topic {:?} is compacted, so a record needs one", topic.name);
                return Err(CatalogError::from(KeyError::new("key", problem)).into());
            }
            let index = partition.or(key.map(|key| partition_of(key, topic.settings.partitions))).unwrap_or(any);
            let queue = parcels.entry(partition_in(topic, index)?).or_default();
            let has_room =
                |last: &mut Parcel| last.batch.size_bytes() + record_bytes_max(key, value, &headers) <= limit;
            let mut parcel = queue.pop_if(has_room).unwrap_or_default();
            parcel.batch.push(timestamp, key, value, &headers);
            parcel.positions.push(position);
            let bytes = parcel.batch.size_bytes();
            if bytes > limit {
                return Err(BrowseError::TooLarge { topic: topic.name.clone(), bytes, limit });
            }
            queue.push(parcel);
        }
        Ok(parcels)
    }

    /// One that has a leader, if any has.
    fn any_partition(&self, topic: &Topic) -> u32 {
        let picture = self.metadata.view().picture();
        let led = topic.partitions().filter(|&id| self.leader_of(&picture, id).is_some());
        led.choose(&mut rand::rng()).map_or(0, |id| id.index)
    }

    async fn deliver(&self, parcels: Parcels, count: usize) -> Delivery {
        let mut delivery = Delivery { receipts: (0..count).map(|_| None).collect(), failure: None };
        let deadline = Instant::now() + PATIENCE;
        let writes = Vec::from_iter(parcels.into_iter().map(|(id, queue)| self.write_in_order(id, queue, deadline)));
        let mut writes = futures::stream::iter(writes).buffer_unordered(WRITES_MAX);
        while let Some((receipts, failure)) = writes.next().await {
            receipts.into_iter().for_each(|(position, receipt)| delivery.receipts[position] = Some(receipt));
            // A doubt is kept before a refusal, which would say that nothing more was stored.
            if failure.is_some() && !matches!(delivery.failure, Some(BrowseError::InDoubt(_))) {
                delivery.failure = failure;
            }
        }
        delivery
    }

    /// Stops at the first failure, so that no record overtakes one that is sent again.
    async fn write_in_order(
        &self,
        id: PartitionId,
        queue: Vec<Parcel>,
        deadline: Instant,
    ) -> (Vec<(usize, Receipt)>, Option<BrowseError>) {
        let mut receipts = Vec::new();
        for Parcel { batch, positions } in queue {
            let failure = match timeout_at(deadline, self.scribe.write(id, batch)).await {
                Ok(Ok(first)) => {
                    let receipt = |delta: i64| Receipt { partition: id.index, offset: first + delta, ticket: None };
                    receipts.extend(positions.into_iter().zip((0..).map(receipt)));
                    continue;
                }
                Ok(Err(OrderError::Unknown(reason))) => BrowseError::InDoubt(reason),
                Ok(Err(refusal)) => BrowseError::Refused(refusal),
                Err(_) => BrowseError::InDoubt(format!("it was not committed within {PATIENCE:?}")),
            };
            return (receipts, Some(failure));
        }
        (receipts, None)
    }
}
