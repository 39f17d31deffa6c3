//! Writes this node's events, in order. One may be written twice after a long outage, or lost in a crash.

use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Desk, EVENTS_TOPIC, Entry};
use crate::cluster::NodeId;
use crate::telemetry::{Announcement, Event};

const BATCH_EVENTS: usize = 256;
/// With this, a batch is far below the topic's limit.
const REASON_BYTES_MAX: usize = 2048;
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Told {
    #[serde(flatten)]
    event: Event,
    reason: String,
    node: NodeId,
}

/// Ends once `closing` is set and none is left.
pub(super) async fn keep(desk: Desk, closing: CancellationToken) {
    let node = desk.observer.metadata.node();
    let entry = |Announcement { event, time, mut reason }| {
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        Entry { body: Told { event, reason, node }, time, key: None }
    };
    loop {
        let is_last_call = closing.is_cancelled();
        let entries = Vec::from_iter(Announcement::take(BATCH_EVENTS).into_iter().map(entry));
        match (entries.is_empty(), is_last_call) {
            (true, true) => return,
            (true, false) => drop(closing.run_until_cancelled(Announcement::arrival()).await),
            (false, _) => {
                while let Err(error) = desk.write(EVENTS_TOPIC, &entries).await {
                    tracing::debug!("cannot write to {EVENTS_TOPIC} yet: {error}");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}
