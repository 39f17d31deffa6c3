//! Tables: the latest value of each key in a topic, on every node.

mod latest;
mod metrics;
mod rows;

use std::sync::Arc;
use std::time::Instant;

use fatwood_storage::Offset;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

use self::metrics::Metrics;
pub use self::rows::{Counts, Row};
use self::rows::{Rows, Undecodable};
use super::follow::{Ended, Follower, Followers, Ground, Standing};
use crate::manifest::{Name, TableSpec};
use crate::record::DecodeError;
use crate::telemetry::Health;

#[derive(Clone)]
pub struct Tables {
    followers: Followers<Rows>,
    metrics: Arc<Metrics>,
}

/// As it was defined when it was taken. Once that changes, it answers [`Ended`].
#[derive(Clone)]
pub struct Table {
    follower: Follower<Rows>,
    metrics: Arc<Metrics>,
}

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("the table cannot be read: {0}")]
    Ended(#[from] Ended),
    #[error("the row in table {table}, from partition {partition} at offset {offset}, cannot be decoded: {cause}")]
    Undecodable { table: Name, partition: u32, offset: Offset, cause: DecodeError },
}

/// One node's copy of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableCopy {
    #[serde(flatten)]
    pub health: Health,
    #[serde(flatten)]
    pub counts: Counts,
    /// In offsets.
    pub lag: u64,
    /// On disk.
    pub bytes: u64,
}

impl Tables {
    pub fn start(ground: &Ground, registry: &mut Registry) -> Tables {
        Tables { followers: Followers::start(ground), metrics: Arc::new(Metrics::register(registry)) }
    }

    pub fn get(&self, name: &str) -> Option<Table> {
        self.followers.get(name).map(|follower| Table { follower, metrics: self.metrics.clone() })
    }

    /// This node's, by name.
    pub fn copies(&self) -> Vec<(Name, TableCopy)> {
        let copy = |follower: Follower<Rows>| {
            let Standing { health, lag, bytes } = follower.standing();
            (follower.assignment().name.clone(), TableCopy { health, counts: follower.figures(), lag, bytes })
        };
        self.followers.all().into_iter().map(copy).collect()
    }

    pub async fn shutdown(&self) {
        self.followers.shutdown().await;
    }
}

impl Table {
    pub fn spec(&self) -> &TableSpec {
        &self.follower.assignment().terms
    }

    /// See [`Follower::fresh`].
    pub async fn fresh(&self) -> Result<(), Ended> {
        self.follower.fresh().await
    }

    pub fn standing(&self) -> Standing {
        self.follower.standing()
    }

    /// Sees every row that was committed before the call, and waits for as long as that takes.
    pub async fn row(&self, key: &[u8]) -> Result<Option<Row>, RowError> {
        let (began, key, metrics) = (Instant::now(), key.to_vec(), self.metrics.clone());
        let look = self.follower.read(move |rows, store| {
            let began = Instant::now();
            rows.get(store, &key).inspect(|_| metrics.read.observe(began.elapsed().as_secs_f64()))
        });
        let found = look.await?;
        self.metrics.lookup.observe(began.elapsed().as_secs_f64());
        match &found {
            Some(Ok(_)) => self.metrics.found.inc(),
            Some(Err(_)) => self.metrics.undecodable.inc(),
            None => self.metrics.missing.inc(),
        };
        found.transpose().map_err(|Undecodable { partition, offset, cause }| RowError::Undecodable {
            table: self.follower.assignment().name.clone(),
            partition,
            offset,
            cause,
        })
    }
}
