//! Answers that are kept so that an equal request need not reach the model.
//!
//! A request's `key` leads to its `entry` on the `shelf`, which is at most two `volume`s of sled. Only the `keeper`'s
//! thread touches those. This file lets equal requests that are under way together share one answer.
//!
//! Nothing depends on the cache: whatever goes wrong in it is a miss.

mod entry;
mod keeper;
mod key;
mod metrics;
mod shelf;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use self::keeper::{Conditions, Keeper};
pub use self::key::Key;
use self::metrics::Metrics;
pub use self::shelf::CACHE_SIZE_MIN;
use self::shelf::Ttls;
use crate::cluster::catalog::Catalog;
use crate::cluster::{Metadata, now_ms};
use crate::models::Answer;
use crate::partition::Partitions;

const FOLDER: &str = "cache";

/// With the priority, so that an urgent record never waits for one that others may overtake.
type FlightId = (Key, i32);

/// One for all of a node's pipelines.
pub struct Cache {
    keeper: Keeper,
    has_leftovers: bool,
    flights: Mutex<HashMap<FlightId, watch::Receiver<Option<Answer>>>>,
}

pub enum Found<'a> {
    Hit(Answer),
    Miss(Vacancy<'a>),
}

/// A place for an answer. If it is dropped unfilled, each request that waited for it asks the model itself.
pub struct Vacancy<'a> {
    cache: &'a Cache,
    key: Key,
    flight: Option<Flight<'a>>,
}

/// Held by the first of some equal requests.
struct Flight<'a> {
    cache: &'a Cache,
    id: FlightId,
    answer: watch::Sender<Option<Answer>>,
}

impl Cache {
    /// Opens nothing, and starts no thread.
    pub fn new(data: &Path, bytes_max: u64, metadata: Metadata, log: Partitions, registry: &mut Registry) -> Cache {
        let conditions = move || Conditions { ttls: ttls(&metadata.catalog()), disk: log.disk() };
        Cache::at(&data.join(FOLDER), bytes_max, conditions, Metrics::register(registry))
    }

    fn at(
        folder: &Path,
        bytes_max: u64,
        conditions: impl Fn() -> Conditions + Send + 'static,
        metrics: Metrics,
    ) -> Cache {
        let keeper = Keeper::new(folder, bytes_max, Box::new(conditions), metrics);
        Cache { keeper, has_leftovers: folder.exists(), flights: Mutex::default() }
    }

    /// Begins to work once a pipeline has a cache, or there is an old one to remove.
    pub fn follow(&self, catalog: &Catalog) {
        if self.has_leftovers || !ttls(catalog).is_empty() {
            self.keeper.wake();
        }
    }

    /// Cancel-safe.
    pub async fn look_up(&self, key: Key, ttl: Duration, priority: i32) -> Found<'_> {
        let flight = match self.join((key, priority)) {
            Ok(flight) => Some(flight),
            Err(mut first) => match first.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone()) {
                Some(answer) => return Found::Hit(answer),
                None => None,
            },
        };
        let kept = self.keeper.with_shelf(move |shelf| shelf.get(&key, ttl, now_ms())).await.flatten();
        match kept.and_then(|body| entry::decode(&body)) {
            Some(answer) => {
                flight.iter().for_each(|flight| flight.land(&answer));
                Found::Hit(answer)
            }
            None => Found::Miss(Vacancy { cache: self, key, flight }),
        }
    }

    /// Writes out the newest answers. From then on every request is a miss.
    pub async fn close(&self) {
        self.keeper.close().await;
    }

    /// Fails with where to wait, if an equal request is under way.
    fn join(&self, id: FlightId) -> Result<Flight<'_>, watch::Receiver<Option<Answer>>> {
        match self.flights.lock().entry(id) {
            Occupied(first) => Err(first.get().clone()),
            Vacant(place) => {
                let (answer, receiver) = watch::channel(None);
                place.insert(receiver);
                Ok(Flight { cache: self, id, answer })
            }
        }
    }
}

impl Vacancy<'_> {
    pub async fn fill(self, answer: &Answer) {
        self.flight.iter().for_each(|flight| flight.land(answer));
        let (key, body) = (self.key, entry::encode(answer));
        self.cache.keeper.with_shelf(move |shelf| shelf.put(&key, body, now_ms())).await;
    }
}

impl Flight<'_> {
    fn land(&self, answer: &Answer) {
        self.answer.send_replace(Some(answer.clone()));
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.cache.flights.lock().remove(&self.id);
    }
}

fn ttls(catalog: &Catalog) -> Ttls {
    catalog.pipelines.values().filter_map(|pipeline| Some((pipeline.id, pipeline.spec.cache.as_ref()?.ttl.0))).collect()
}
