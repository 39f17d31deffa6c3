//! The two topics in which the appliance tells of itself: `fatwood.events` and `fatwood.metrics`.

mod events;
mod figures;
mod lookout;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use fatwood_storage::batch::BatchBuilder;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::catalog::Catalog;
use crate::http::Observer;
use crate::manifest::{Name, TopicSettings};
use crate::partition::Scribe;
use crate::telemetry::EVENTS_TOPIC;

const METRICS_TOPIC: &str = "fatwood.metrics";
/// How long the last events may hold up a stop.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Chronicle {
    closing: CancellationToken,
    events: AbortOnDropHandle<()>,
    _watchers: [AbortOnDropHandle<()>; 2],
}

#[derive(Clone)]
struct Desk {
    observer: Arc<Observer>,
    scribe: Scribe,
}

/// A record of either topic.
#[derive(Serialize)]
struct Entry<T> {
    #[serde(flatten)]
    body: T,
    #[serde(serialize_with = "rfc_3339")]
    time: SystemTime,
    #[serde(skip)]
    key: Option<Name>,
}

impl Chronicle {
    /// Makes the topics if there are none. A node serves without them, and tries again at its next start.
    pub async fn open(observer: Arc<Observer>, scribe: Scribe) -> Chronicle {
        let (desk, closing) = (Desk { observer, scribe }, CancellationToken::new());
        if let Err(error) = desk.found_topics().await {
            tracing::warn!("cannot make {EVENTS_TOPIC} and {METRICS_TOPIC}: {error}");
        }
        let watchers = [tokio::spawn(lookout::keep(desk.observer.clone())), tokio::spawn(figures::keep(desk.clone()))];
        let events = AbortOnDropHandle::new(tokio::spawn(events::keep(desk, closing.clone())));
        Chronicle { closing, events, _watchers: watchers.map(AbortOnDropHandle::new) }
    }

    /// Writes the events that are still waiting.
    pub async fn close(self) {
        self.closing.cancel();
        drop(timeout(CLOSE_PATIENCE, self.events).await);
    }
}

impl Desk {
    async fn found_topics(&self) -> Result<()> {
        let Observer { metadata, partitions, .. } = &*self.observer;
        let plan = |catalog: &Catalog| {
            let missing = [EVENTS_TOPIC, METRICS_TOPIC].into_iter().filter(|&name| !catalog.topics.contains_key(name));
            let names = missing.map(|name| name.parse().expect("the topic's name is valid"));
            let topics = names.map(|name| catalog.create_internal_topic(name, TopicSettings::default()));
            Ok((topics.collect::<Result<Vec<_>, _>>()?.concat(), ()))
        };
        let before = metadata.catalog();
        if !plan(&before)?.0.is_empty() {
            metadata.update(plan).await?;
            partitions.enforce(&before).await?;
        }
        Ok(())
    }

    async fn write(&self, topic: &str, entries: &[Entry<impl Serialize>]) -> Result<()> {
        let partition = self.observer.metadata.catalog().topics.get(topic).and_then(|topic| topic.partition(0));
        let mut batch = BatchBuilder::new();
        for entry in entries {
            let timestamp = entry.time.duration_since(UNIX_EPOCH)?.as_millis() as i64;
            let key = entry.key.as_ref().map(|key| key.as_str().as_bytes());
            batch.push(timestamp, key, Some(&serde_json::to_vec(entry)?), &[]);
        }
        self.scribe.write(partition.context("there is no such topic")?, batch).await?;
        Ok(())
    }
}

fn rfc_3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}
