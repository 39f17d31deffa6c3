//! What leaders do for pipelines, whether or not they run them. None of it waits for a model, and none of it acts on a
//! catalog that may be stale.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::redrive;
use super::site::Site;
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, Pipeline, PipelineId, Topic};
use crate::cluster::peers::Call;
use crate::manifest::{Manifest, Name};
use crate::partition::orders::{ClaimInput, Order};
use crate::partition::{Partition, Partitions};

/// How soon a node takes up the partitions that it has come to lead.
const PERIOD: Duration = Duration::from_secs(1);
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

/// Asks a node for the input partitions whose runners it has started from exactly this pipeline.
#[derive(Serialize, Deserialize)]
pub struct RollCall(pub Pipeline);

impl Call for RollCall {
    const NAME: &'static str = "pipeline.roll_call";
    type Answer = Vec<u32>;
}

pub async fn keep_up(site: Site) {
    let mut catalog = site.metadata.watch();
    loop {
        let mut outcome = tend_partitions(&site).await;
        if site.metadata.leads() {
            outcome = outcome.and(redrive::end_finished(&site).await).and(release_former_sinks(&site).await);
        }
        if let Err(error) = outcome {
            tracing::debug!("{error}");
        }
        tokio::select! {
            Ok(()) = catalog.changed() => {}
            () = sleep(PERIOD) => {}
        }
    }
}

/// In the partitions that this node leads, fixes where new pipelines, redrives and pushes start, and forgets those that are
/// gone, whose watermarks would hold back retention for ever.
pub async fn tend_partitions(site: &Site) -> Result<(), MetadataError> {
    let catalog = site.metadata.catalog();
    let strangers = strangers(&catalog, &site.partitions);
    if strangers.is_empty() && unclaimed(&catalog, &site.partitions).is_empty() {
        return Ok(());
    }
    // A stranger was made before its state was seen, so one that is missing after this has been deleted.
    site.metadata.sync().await?;
    let catalog = site.metadata.catalog();
    let claims = unclaimed(&catalog, &site.partitions).into_iter().map(|(input, pipeline, claim)| async move {
        if let Err(error) = claim.carry_out(&input).await {
            tracing::warn!(%pipeline, partition = %input.id(), "cannot fix its start yet: {error}");
        }
    });
    let deleted = strangers.into_iter().filter(|&(_, id)| !knows(&catalog, id));
    let forgettings = deleted.map(|(partition, id)| async move {
        if let Err(error) = partition.forget(id).await {
            tracing::warn!(partition = %partition.id(), "a deleted pipeline's progress stays for now: {error}");
        }
    });
    tokio::join!(join_all(claims), join_all(forgettings));
    Ok(())
}

/// Returns once retention waits for the manifest's mirrors in every partition that they push, whoever leads it.
pub async fn hold_pushed(site: &Site, manifest: &Manifest) -> Result<(), String> {
    let catalog = &*site.metadata.catalog();
    let pushed =
        manifest.mirrors.keys().filter_map(|name| catalog.mirrors.get(name)).flat_map(|it| catalog.pushed_by(it));
    let unheld =
        pushed.filter(|&(input, id, _)| site.partitions.get(input).is_none_or(|own| own.progress(id).is_none()));
    let claims = Vec::from_iter(unheld.map(|(input, pipeline, start)| async move {
        let claimed = site.courier.send(input, ClaimInput { pipeline, start }).await;
        claimed.map_err(|error| format!("a mirror has no start in {} yet: {error}", catalog.partition_name(input)))
    }));
    try_join_all(claims).await.map(drop)
}

/// Lets go of the topics that a pipeline wrote before an edit, once each partition of its input has a runner from after
/// the edit. Those have retired them, and no earlier runner can write again.
pub async fn release_former_sinks(site: &Site) -> Result<(), MetadataError> {
    let (metadata, catalog) = (&site.metadata, site.metadata.catalog());
    for pipeline in catalog.pipelines.values().filter(|pipeline| !pipeline.former_sinks.is_empty()) {
        let ask = |node| timeout(ANSWER_PATIENCE, metadata.peers().call(node, RollCall(pipeline.clone())));
        let answers = join_all(Vec::from_iter(metadata.view().picture().all_heard().map(|(node, _)| ask(node)))).await;
        let started = BTreeSet::from_iter(answers.into_iter().flatten().flatten().flatten());
        // The input may have grown, with runners from before the edit.
        let covers = |now: &Catalog| {
            let input = now.topics.get(&pipeline.spec.input);
            input.is_some_and(|input| input.partitions().all(|id| started.contains(&id.index)))
        };
        if covers(&catalog) {
            let release = |now: &Catalog| if covers(now) { now.release_former_sinks(pipeline) } else { Vec::new() };
            metadata.update(|now| Ok((release(now), ()))).await?;
        }
    }
    Ok(())
}

fn led<'a>(topic: &Topic, partitions: &'a Partitions) -> impl Iterator<Item = Partition> + use<'a> {
    topic.partitions().filter_map(|id| partitions.get(id)).filter(|partition| partition.serving().is_some())
}

fn unclaimed<'a>(catalog: &'a Catalog, partitions: &Partitions) -> Vec<(Partition, &'a Name, ClaimInput)> {
    let mut unclaimed = Vec::new();
    let mut note = |reader: &'a Name, (input, id, start)| {
        let input = partitions.get(input).filter(|input| input.serving().is_some() && input.progress(id).is_none());
        unclaimed.extend(input.map(|input| (input, reader, ClaimInput { pipeline: id, start })));
    };
    for pipeline in catalog.pipelines.values() {
        catalog.read_by(pipeline).into_iter().for_each(|read| note(&pipeline.name, read));
    }
    for mirror in catalog.mirrors.values() {
        catalog.pushed_by(mirror).for_each(|read| note(&mirror.name, read));
    }
    unclaimed
}

/// The pipelines that have state in a partition, and are either deleted or newer than `catalog`.
fn strangers(catalog: &Catalog, partitions: &Partitions) -> Vec<(Partition, PipelineId)> {
    let mut strangers = Vec::new();
    for partition in catalog.topics.values().flat_map(|topic| led(topic, partitions)) {
        let unknown = partition.pipelines().into_iter().filter(|&id| !knows(catalog, id));
        strangers.extend(unknown.map(|id| (partition.clone(), id)));
    }
    strangers
}

fn knows(catalog: &Catalog, id: PipelineId) -> bool {
    let redrives = catalog.redrives.values().filter_map(|redrives| Some(redrives.current.as_ref()?.id));
    let flows = catalog.flows().map(|flow| flow.id);
    catalog.pipelines.values().map(|pipeline| pipeline.id).chain(redrives).chain(flows).any(|known| known == id)
}
