//! Records for people: pages of a topic, a live tail, records sent, and what a pipeline made of them.
//!
//! Any node can be asked. It sends an `errand` to each node that leads some of the partitions, where records are read
//! and cut to size, and merges what comes back. It keeps nothing between requests: a [`Cursor`] or a [`Ticket`] does.
//!
//! Only committed records are read: a partition ends at its stable offset, and markers and aborted batches are empty.

mod bounds;
mod cursor;
mod draft;
mod errand;
mod error;
mod follow;
mod growth;
mod outcome;
mod page;
mod send;
mod sheaf;
mod shown;
mod sweep;
#[cfg(test)]
mod tests;
mod token;
mod visit;
mod whole;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::bounds::Bounds;
pub use self::cursor::{Cursor, Page};
pub use self::draft::Draft;
pub use self::error::{BrowseError, Unread};
pub use self::follow::{Berth, Follower, Lapse, News, Outset, Tenancy};
pub use self::outcome::{Fate, Ticket, Verdict};
pub use self::page::Opening;
pub use self::send::{Delivery, Receipt};
pub use self::shown::Shown;
use crate::cluster::catalog::{Catalog, Kind, PartitionId, Topic};
use crate::cluster::{Metadata, MetadataError};
use crate::partition::{Partitions, Scribe};

#[derive(Clone)]
pub struct Browser {
    metadata: Metadata,
    partitions: Partitions,
    scribe: Scribe,
    /// Ends every wait.
    stop: CancellationToken,
}

impl Browser {
    /// Also runs other nodes' errands from now on.
    pub fn start(metadata: Metadata, partitions: Partitions, scribe: Scribe, stop: CancellationToken) -> Browser {
        let browser = Browser { metadata, partitions, scribe, stop };
        browser.take::<bounds::Measure>();
        browser.take::<follow::Glean>();
        browser.take::<growth::AwaitGrowth>();
        browser.take::<outcome::Seek>();
        browser.take::<page::Gather>();
        browser.take::<whole::Fetch>();
        browser
    }

    pub async fn topic(&self, name: &str) -> Result<Topic, BrowseError> {
        Ok(self.catalog_with(Kind::Topic, name).await?.topics[name].clone())
    }

    /// Without a majority, what this node last knew will do, unless that lacks `name`.
    async fn catalog_with(&self, kind: Kind, name: &str) -> Result<Arc<Catalog>, BrowseError> {
        let is_current = self.metadata.catch_up().await;
        let catalog = self.metadata.catalog();
        match catalog.find(kind, name) {
            Ok(_) => Ok(catalog),
            Err(unknown) if is_current => Err(unknown.into()),
            Err(_) => Err(MetadataError::NoMajority.into()),
        }
    }
}

fn partition_in(topic: &Topic, index: u32) -> Result<PartitionId, BrowseError> {
    let missing = || BrowseError::NoPartition { topic: topic.name.clone(), index, count: topic.settings.partitions };
    topic.partition(index).ok_or_else(missing)
}
