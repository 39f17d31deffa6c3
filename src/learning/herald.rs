//! Has the metadata's leader write the catalog's bulletins to `fatwood.events`, each once.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use fatwood_storage::batch::{BatchBuilder, Record};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::cluster::catalog::{Bulletin, Change, Milestone};
use crate::cluster::{Metadata, NodeId, time_at};
use crate::manifest::Name;
use crate::partition::{Courier, Mark, Scan, Scribe};
use crate::telemetry::EVENTS_TOPIC;

/// How soon a node that has come to lead takes over, and how soon it tries again.
const PERIOD: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct Told<'a> {
    #[serde(flatten)]
    milestone: &'a Milestone,
    pipeline: &'a Name,
    reason: &'a str,
    node: NodeId,
    serial: u64,
    time: String,
}

#[derive(Deserialize)]
struct Numbered {
    serial: u64,
}

pub async fn keep(metadata: Metadata, courier: Courier, scribe: Scribe) {
    let mut catalog = metadata.watch();
    loop {
        if metadata.leads()
            && let Err(error) = tell(&metadata, &courier, &scribe).await
        {
            tracing::debug!("cannot write to {EVENTS_TOPIC} yet: {error}");
        }
        if let Ok(Err(_)) = timeout(PERIOD, catalog.changed()).await {
            return;
        }
    }
}

async fn tell(metadata: &Metadata, courier: &Courier, scribe: &Scribe) -> Result<()> {
    let catalog = metadata.catalog();
    let Some(oldest_ms) = catalog.untold().map(|(_, bulletin)| bulletin.time_ms).min() else { return Ok(()) };
    let events = catalog.topics.get(EVENTS_TOPIC).and_then(|topic| topic.partition(0)).context("no such topic")?;

    // An earlier leader may have written some, and been lost before it could note that.
    let (mut scan, mut written) = (Scan::new(courier, events, Mark::Time(oldest_ms)), BTreeSet::new());
    while let Some(marks) = scan.next(mark_of).await? {
        written.extend(marks);
    }
    let mut batch = None;
    for (serial, Bulletin { pipeline, milestone, reason, time_ms }) in catalog.untold() {
        if !written.contains(&(serial, *time_ms)) {
            let time = humantime::format_rfc3339_millis(time_at(*time_ms)).to_string();
            let told = Told { milestone, pipeline, reason, node: metadata.node(), serial, time };
            batch.get_or_insert_with(BatchBuilder::new).push(*time_ms, None, Some(&serde_json::to_vec(&told)?), &[]);
        }
    }
    if let Some(batch) = batch {
        scribe.write(events, batch).await?;
    }
    let last = catalog.untold().last().map(|(serial, _)| Change::Told { serial });
    Ok(metadata.update(|_| Ok((Vec::from_iter(last.clone()), ()))).await?)
}

/// With its time, since serial numbers repeat after a restore.
fn mark_of(record: Record) -> Option<(u64, i64)> {
    Some((serde_json::from_slice::<Numbered>(&record.value?).ok()?.serial, record.timestamp))
}
