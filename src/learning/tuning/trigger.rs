//! Has the metadata's leader queue a run whenever a pipeline has gathered `every_examples` new ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use tokio::time::sleep;

use super::course::{Subject, is_shared};
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId};
use crate::cluster::{Metadata, now_ms};
use crate::manifest::{Method, PipelineSpec, TuneSpec};
use crate::models::Roster;
use crate::partition::orders::FindHeld;
use crate::partition::{Courier, Mark, Scan};
use crate::record::Judged;

const PERIOD: Duration = Duration::from_secs(1);
/// While a tuned canary is being judged, so many times the examples are needed. Its successor would end the experiment.
const CANARY_FACTOR: usize = 4;
/// A run that was refused or cancelled before it began has read nothing, so its examples would start the next at once.
const REST_MS: i64 = 3_600_000;

/// The examples that have come since a pipeline's last run.
struct Harvest {
    settings: TuneSpec,
    from: Vec<(PartitionId, Offset)>,
    /// Empty until it is first tended.
    scans: Vec<Scan>,
    ids: HashSet<String>,
}

pub async fn keep(metadata: Metadata, courier: Courier, roster: Arc<Roster>) {
    let mut harvests = HashMap::<PipelineId, Harvest>::new();
    loop {
        sleep(PERIOD).await;
        let (catalog, mut known) = (metadata.catalog(), std::mem::take(&mut harvests));
        for pipeline in catalog.pipelines.values().filter(|_| metadata.leads()) {
            let Some(fresh) = Harvest::begin(&catalog, pipeline) else { continue };
            let kept = known.remove(&pipeline.id).filter(|it| (it.settings, &it.from) == (fresh.settings, &fresh.from));
            let harvest = harvests.entry(pipeline.id).or_insert(kept.unwrap_or(fresh));
            if let Err(error) = harvest.tend(&metadata, &courier, &roster, &catalog, pipeline).await {
                tracing::debug!(pipeline = %pipeline.name, "cannot count its examples yet: {error}");
            }
        }
    }
}

impl Harvest {
    fn begin(catalog: &Catalog, pipeline: &Pipeline) -> Option<Harvest> {
        let settings =
            pipeline.spec.tune.filter(|it| it.every_examples.is_some() && catalog.open_run(pipeline).is_none())?;
        let unbegun = catalog.runs(pipeline).last().filter(|last| last.syllabus.is_none() && last.settings == settings);
        if unbegun.is_some_and(|last| now_ms() < last.since_ms + REST_MS) {
            return None;
        }
        let until = catalog.runs(pipeline).iter().rev().find_map(|run| Some(&run.syllabus.as_ref()?.until));
        let start = |id: PartitionId| until.and_then(|until| until.get(id.index as usize)).copied().unwrap_or_default();
        let judged = &catalog.topics[&catalog.joiner_of(&pipeline.name)?.spec.output];
        let from = Vec::from_iter(judged.partitions().map(|id| (id, start(id))));
        Some(Harvest { settings, from, scans: Vec::new(), ids: HashSet::new() })
    }

    async fn tend(
        &mut self,
        metadata: &Metadata,
        courier: &Courier,
        roster: &Roster,
        catalog: &Catalog,
        pipeline: &Pipeline,
    ) -> Result<()> {
        while let Some(&(partition, from)) = self.from.get(self.scans.len()) {
            // A recovery may have cut the log back.
            let end = courier.send(partition, FindHeld).await?.end;
            self.scans.push(Scan::new(courier, partition, Mark::At(from.min(end))));
        }
        let spec = Arc::new(pipeline.spec.clone());
        // A node without the model takes a classifier for a reward model, which learns from any score.
        let live = catalog.live_model(pipeline).and_then(|name| roster.get(name).ok());
        let labels = live.map_or(1, |live| live.model.labels().len());
        let has_canary = catalog.lineage(pipeline).is_some_and(|lineage| {
            lineage.candidates().any(|it| it.run.is_some() && lineage.share(it, &pipeline.spec) > 0.0)
        });
        let (settings, factor) = (self.settings, if has_canary { CANARY_FACTOR } else { 1 });
        let needed = factor * settings.every_examples.map_or(0, |count| count.get() as usize);
        for scan in &mut self.scans {
            while self.ids.len() < needed {
                let spec = spec.clone();
                let Some(ids) = scan.next(move |record| example_in(&record, &spec, &settings, labels)).await? else {
                    break;
                };
                self.ids.extend(ids);
            }
        }
        if self.ids.len() < needed || !catalog.has_told_of(&pipeline.name) {
            return Ok(());
        }
        let reason = format!("it has {} new examples", self.ids.len());
        let queue = |now: &Catalog| {
            let is_same =
                now.pipelines.get(&pipeline.name) == Some(pipeline) && now.runs(pipeline) == catalog.runs(pipeline);
            Ok((if is_same { now.queue_run(pipeline, settings, &reason).0 } else { Vec::new() }, ()))
        };
        Ok(metadata.update(queue).await?)
    }
}

/// The id of its result, if it has something to teach.
fn example_in(record: &Record, spec: &PipelineSpec, settings: &TuneSpec, labels: usize) -> Option<String> {
    let judged = Judged::read(record).filter(|judged| is_shared(judged, spec))?;
    let method = settings.method.unwrap_or(if judged.label.is_some() { Method::Head } else { Method::Sft });
    Subject::of(method, labels).example(&judged, settings.min_score()).map(|_| judged.id)
}
