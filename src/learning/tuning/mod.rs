//! Tuning runs: from a pipeline's feedback to a candidate that has beaten the live version.
//!
//! A command or the `trigger` queues a run in the catalog. Any node that has the model takes it as an `assignment`. Its
//! `worker` makes a `course` of the feedback, and has the `training` done.

mod assignment;
mod course;
mod curve;
mod metrics;
mod training;
mod trigger;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::worker::{AskProgress, Worker};
use super::Parts;
use crate::cluster::catalog::{Catalog, CatalogError, Pipeline, Run, RunProgress};
use crate::cluster::{Metadata, MetadataError};
use crate::manifest::{Included, KeyError, Name, TuneSpec};
use crate::models::Roster;

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Tuning {
    metadata: Metadata,
    roster: Arc<Roster>,
}

#[derive(Serialize, Deserialize)]
pub struct RunStatus {
    #[serde(flatten)]
    pub run: Run,
    /// While it is training, if its worker answers.
    pub progress: Option<RunProgress>,
}

#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("run {1} of pipeline {0:?} has not ended; follow it with --follow, or stop it with --cancel")]
    Open(Name, u32),
    #[error("pipeline {0:?} has no run under way")]
    NoneOpen(Name),
}

impl Tuning {
    pub fn start(parts: &Parts, registry: &mut Registry) -> Tuning {
        parts.spawn(Worker::new(parts, registry).keep());
        parts.spawn(trigger::keep(parts.metadata.clone(), parts.courier.clone(), parts.roster.clone()));
        Tuning { metadata: parts.metadata.clone(), roster: parts.roster.clone() }
    }

    /// Gives the run's number. What `settings` leave open comes from the pipeline's `tune` key.
    pub async fn queue(&self, name: &str, settings: TuneSpec) -> Result<u32, TuningError> {
        let queued = self.metadata.update(|catalog| {
            let pipeline = catalog.pipeline(name)?;
            let settings = settings.or(pipeline.spec.tune.unwrap_or_default());
            self.check(catalog, pipeline, &settings)?;
            let open = catalog.open_run(pipeline).map(|run| TuningError::Open(pipeline.name.clone(), run.number));
            Ok(match open {
                Some(open) => (Vec::new(), Err(open)),
                None => {
                    let (changes, number) = catalog.queue_run(pipeline, settings, "on request");
                    (changes, Ok(number))
                }
            })
        });
        queued.await?
    }

    /// Gives the number of the run that was open.
    pub async fn cancel(&self, name: &str) -> Result<u32, TuningError> {
        let cancelled = self.metadata.update(|catalog| {
            let pipeline = catalog.pipeline(name)?;
            let number = catalog.open_run(pipeline).map(|run| run.number);
            Ok((catalog.cancel_run(pipeline), number.ok_or_else(|| TuningError::NoneOpen(pipeline.name.clone()))))
        });
        cancelled.await?
    }

    /// Oldest first.
    pub async fn runs(&self, name: &str) -> Result<Vec<RunStatus>, CatalogError> {
        self.metadata.catch_up().await;
        let (catalog, mut all) = (self.metadata.catalog(), Vec::new());
        let pipeline = catalog.pipeline(name)?;
        for run in catalog.runs(pipeline) {
            let mut progress = None;
            if let Some(shift) = run.shift() {
                let asking = self.metadata.peers().call(shift.worker, AskProgress(pipeline.id, shift));
                progress = timeout(ANSWER_PATIENCE, asking).await.ok().and_then(Result::ok).flatten();
            }
            all.push(RunStatus { run: run.clone(), progress });
        }
        Ok(all)
    }

    /// Finds what would fail the run whatever its examples.
    fn check(&self, catalog: &Catalog, pipeline: &Pipeline, settings: &TuneSpec) -> Result<(), KeyError> {
        let Pipeline { name, spec, .. } = pipeline;
        let refuse = |problem: String| Err(KeyError::new(format!("pipelines.{name}"), problem));
        let Some(live) = catalog.lineage(pipeline).map(|lineage| &lineage.live().model) else {
            return refuse("it has no model of its own to tune".to_owned());
        };
        if let Some((key, problem)) = settings.fault() {
            Err(KeyError::new(key, problem))
        } else if spec.feedback.is_none() {
            refuse(format!("it takes no feedback to learn from; add feedback = \"{name}.feedback\""))
        } else if !spec.include.contains(&Included::Request) {
            refuse("tuning learns from each result's request, so include must have \"request\"".to_owned())
        } else if live.spec.source.is_remote() {
            refuse(format!("its model {:?} is on a server; `fatwood export` gives the examples", live.name))
        } else if let Ok(loaded) = self.roster.get(&live.name) {
            settings.method_for(loaded.model.task()).map(drop).or_else(refuse)
        } else {
            Ok(())
        }
    }
}
