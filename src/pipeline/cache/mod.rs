//! Answers that are kept so that an equal request need not reach the model.
//!
//! A request's `key` leads to its `entry` on the `shelf`, which is at most two `volume`s of sled. Only the `keeper`'s
//! thread touches those. This file lets equal requests that are under way together share one answer.
//!
//! With `similar`, a miss goes on to `consult` a `sketch` of the question: a digest of all that must be equal, and the
//! `embedder`'s vectors for the pieces whose `wording` may differ.
//!
//! Nothing depends on the cache: whatever goes wrong in it is a miss.

mod consult;
mod embedder;
mod entry;
mod keeper;
mod key;
mod metrics;
mod shelf;
mod sketch;
#[cfg(test)]
mod tests;
mod volume;
mod wording;

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

pub use self::consult::consult;
use self::embedder::Rests;
use self::keeper::{Conditions, Keeper};
pub use self::key::Key;
use self::metrics::Metrics;
pub use self::shelf::CACHE_SIZE_MIN;
use self::shelf::Ttls;
use self::sketch::Sketch;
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
    flights: Mutex<HashMap<FlightId, watch::Receiver<Option<Hit>>>>,
    rests: Rests,
    metrics: Metrics,
}

pub enum Found<'a> {
    Hit(Hit),
    Miss(Vacancy<'a>),
}

#[derive(Clone)]
pub struct Hit {
    pub answer: Answer,
    /// Present if it answers another question, which is so much like this one.
    pub similarity: Option<f64>,
}

/// A place for an answer. If it is dropped unfilled, each request that waited for it asks the model itself.
pub struct Vacancy<'a> {
    cache: &'a Cache,
    key: Key,
    flight: Option<Flight<'a>>,
    sketch: Option<Sketch>,
}

/// Held by the first of some equal requests.
struct Flight<'a> {
    cache: &'a Cache,
    id: FlightId,
    hit: watch::Sender<Option<Hit>>,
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
        let keeper = Keeper::new(folder, bytes_max, Box::new(conditions), metrics.clone());
        Cache { keeper, has_leftovers: folder.exists(), flights: Mutex::default(), rests: Rests::default(), metrics }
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
            Err(mut first) => match first.wait_for(Option::is_some).await.ok().and_then(|hit| hit.clone()) {
                Some(hit) => return Found::Hit(hit),
                None => None,
            },
        };
        let kept = self.keeper.with_shelf(move |shelf| shelf.get(&key, ttl, now_ms())).await.flatten();
        Vacancy { cache: self, key, flight, sketch: None }.unless(kept, None)
    }

    /// Writes out the newest answers. From then on every request is a miss.
    pub async fn close(&self) {
        self.keeper.close().await;
    }

    /// Fails with where to wait, if an equal request is under way.
    fn join(&self, id: FlightId) -> Result<Flight<'_>, watch::Receiver<Option<Hit>>> {
        match self.flights.lock().entry(id) {
            Occupied(first) => Err(first.get().clone()),
            Vacant(place) => {
                let (hit, receiver) = watch::channel(None);
                place.insert(receiver);
                Ok(Flight { cache: self, id, hit })
            }
        }
    }
}

impl<'a> Vacancy<'a> {
    pub async fn fill(self, answer: &Answer) {
        self.land(answer, None);
        let (key, body, sketch) = (self.key, entry::encode(answer), self.sketch);
        self.cache.keeper.with_shelf(move |shelf| shelf.put(&key, body, sketch, now_ms())).await;
    }

    /// A hit is not kept again under this question, or an answer could creep from one to the next without end.
    async fn or_similar(self, sketch: Sketch, above: f64, ttl: Duration) -> Found<'a> {
        let (pipeline, sought) = (self.key.pipeline, sketch.clone());
        let kept =
            self.cache.keeper.with_shelf(move |shelf| shelf.get_similar(pipeline, &sought, above, ttl, now_ms()));
        let (body, similarity) = kept.await.flatten().unzip();
        Vacancy { sketch: Some(sketch), ..self }.unless(body, similarity)
    }

    fn unless(self, kept: Option<Vec<u8>>, similarity: Option<f64>) -> Found<'a> {
        let Some(answer) = kept.and_then(|body| entry::decode(&body)) else { return Found::Miss(self) };
        self.land(&answer, similarity);
        Found::Hit(Hit { answer, similarity })
    }

    /// Hands the answer to the equal requests that wait.
    fn land(&self, answer: &Answer, similarity: Option<f64>) {
        if let Some(flight) = &self.flight {
            flight.hit.send_replace(Some(Hit { answer: answer.clone(), similarity }));
        }
    }
}

impl Found<'_> {
    pub fn hit(&self) -> Option<&Hit> {
        if let Found::Hit(hit) = self { Some(hit) } else { None }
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
