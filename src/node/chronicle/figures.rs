//! Writes each pipeline's figures every ten seconds. The metadata's leader does it for the whole cluster.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio::time::sleep;

use super::{Desk, Entry, METRICS_TOPIC};
use crate::cluster::now_ms;
use crate::http::{PipelineStatus, RecentWork};
use crate::manifest::Name;
use crate::pipeline::RECENT_SECONDS;

const PERIOD_MS: i64 = RECENT_SECONDS * 1000;
/// In the middle of a second, nodes whose clocks differ a little still agree on which seconds are over.
const PHASE_MS: i64 = 500;

#[derive(Serialize)]
struct Figures {
    pipeline: Name,
    state: &'static str,
    lag: i64,
    #[serde(flatten)]
    recent: RecentWork,
}

pub(super) async fn keep(desk: Desk) {
    let metadata = &desk.observer.metadata;
    loop {
        sleep(Duration::from_millis((PERIOD_MS + PHASE_MS - now_ms() % PERIOD_MS) as u64)).await;
        if !metadata.leads() || metadata.catalog().pipelines.is_empty() {
            continue;
        }
        let time = SystemTime::now();
        let entry = |PipelineStatus { name, health, lag, recent, .. }| Entry {
            key: Some(name.clone()),
            time,
            body: Figures { pipeline: name, state: health.state(), lag, recent },
        };
        let entries = Vec::from_iter(desk.observer.status().await.pipelines.into_iter().map(entry));
        if !entries.is_empty()
            && let Err(error) = desk.write(METRICS_TOPIC, &entries).await
        {
            tracing::debug!("cannot write to {METRICS_TOPIC}: {error}");
        }
    }
}
