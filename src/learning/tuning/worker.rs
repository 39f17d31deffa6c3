//! Sees runs through, one at a time: from the feedback to a stored adapter.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fatwood_engine::tuning::Settings;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::assignment::{Applicant, Assignment};
use super::course::{Course, Subject, is_shared};
use super::metrics::Metrics;
use super::training::{Trained, Training};
use crate::cluster::catalog::{Catalog, PipelineId, RunProgress, RunReport, Shift};
use crate::cluster::peers::Call;
use crate::cluster::{Metadata, unblock};
use crate::learning::{Parts, feedback};
use crate::manifest::{Method, Name, TuneSpec};
use crate::models::{Library, ModelError, TRAINING_FILE};
use crate::partition::{Courier, OrderError};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct AskProgress(pub PipelineId, pub Shift);

impl Call for AskProgress {
    const NAME: &'static str = "tuning.progress";
    type Answer = Option<RunProgress>;
}

type Current = Option<((PipelineId, Shift), watch::Receiver<RunProgress>)>;

pub struct Worker {
    metadata: Metadata,
    courier: Courier,
    applicant: Applicant,
    library: Library,
    folder: PathBuf,
    current: Arc<Mutex<Current>>,
    metrics: Metrics,
}

/// What an adapter says of where it came from.
#[derive(Serialize)]
struct Record<'a> {
    pipeline: &'a Name,
    run: u32,
    method: Method,
    parent: &'a Name,
    settings: TuneSpec,
    #[serde(flatten)]
    report: &'a RunReport,
}

impl Worker {
    pub fn new(parts: &Parts, registry: &mut Registry) -> Worker {
        let current = Arc::<Mutex<Current>>::default();
        let shown = current.clone();
        parts.metadata.peers().answer(move |_, AskProgress(pipeline, shift)| {
            let current = shown.lock().clone().filter(|(known, _)| *known == (pipeline, shift));
            std::future::ready(current.map(|(_, progress)| progress.borrow().clone()).filter(|it| it.steps > 0))
        });
        Worker {
            metadata: parts.metadata.clone(),
            courier: parts.courier.clone(),
            applicant: Applicant {
                metadata: parts.metadata.clone(),
                courier: parts.courier.clone(),
                roster: parts.roster.clone(),
            },
            library: parts.roster.library().clone(),
            folder: parts.data.join("tuning"),
            current,
            metrics: Metrics::register(registry),
        }
    }

    pub async fn keep(self) {
        let (mut catalogs, mut is_clean) = (self.metadata.watch(), false);
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let vacant = catalog.pipelines.values().filter_map(|pipeline| self.applicant.vacancy(&catalog, pipeline));
            if let Some((pipeline, run, live)) = vacant.min_by_key(|(_, run, _)| run.asked_ms) {
                is_clean = false;
                match self.applicant.take(&catalog, pipeline, run, &live).await {
                    Ok(Some(assignment)) => self.see_through(&assignment).await,
                    Ok(None) => {}
                    Err(error) => tracing::debug!(pipeline = %pipeline.name, "cannot take its tuning run yet: {error}"),
                }
            } else if !is_clean && catalog.pipelines.values().all(|it| catalog.open_run(it).is_none()) {
                // Usually there is none.
                drop(tokio::fs::remove_dir_all(&self.folder).await);
                is_clean = true;
            }
            if let Ok(Err(_)) = timeout(PERIOD, catalogs.changed()).await {
                return;
            }
        }
    }

    /// Returns once the run has ended, or is no longer this node's to finish.
    async fn see_through(&self, assignment: &Assignment) {
        let mut catalogs = self.metadata.watch();
        self.metrics.running.set(1);
        tokio::select! {
            () = self.conclude(assignment) => {}
            () = async { drop(catalogs.wait_for(|catalog| !assignment.stands_in(catalog)).await) } => {}
        }
        self.metrics.running.set(0);
        *self.current.lock() = None;
    }

    async fn conclude(&self, assignment: &Assignment) {
        let outcome = self.work(assignment).await;
        self.metrics.count_run(match &outcome {
            Ok((_, Some(_))) => "better",
            Ok((_, None)) => "no_better",
            Err(_) => "failed",
        });
        let end = |now: &Catalog| {
            Ok((if assignment.stands_in(now) { assignment.end(now, &outcome) } else { Vec::new() }, ()))
        };
        while let Err(error) = self.metadata.update(end).await {
            tracing::debug!("cannot end a tuning run yet: {error}");
            sleep(PERIOD).await;
        }
    }

    /// Also gives the adapter's digest, if it is better than the live version.
    async fn work(&self, assignment: &Assignment) -> Result<(RunReport, Option<String>)> {
        let Assignment { pipeline, shift, settings, syllabus, parent, labels } = assignment;
        let catalog = self.metadata.catalog();
        let topic =
            catalog.joiner_of(&pipeline.name).context("the pipeline no longer takes feedback")?.spec.output.clone();
        let feedback::Judgements { all, read: offsets } = loop {
            match feedback::newest(&self.courier, &catalog, pipeline, Some(&syllabus.until)).await {
                Err(OrderError::Unknown(_)) => sleep(PERIOD).await,
                outcome => break outcome.with_context(|| format!("cannot read {topic}"))?,
            }
        };
        let (subject, min_score) = (Subject::of(syllabus.method, labels.len()), settings.min_score());
        let spec = pipeline.spec.clone();
        let shared = all.into_iter().filter(move |judged| is_shared(judged, &spec));
        let course = unblock(move || Course::of(subject, shared.filter_map(|it| subject.example(&it, min_score))));

        let course = course.await?;
        let new_labels = course.count_labels_beyond(labels);

        let (progress, watched) = watch::channel(RunProgress::default());
        *self.current.lock() = Some(((pipeline.id, *shift), watched));
        let training = Training {
            course,
            engine: self.library.engine().clone(),
            files: outlast(|| self.library.files(parent)).await?,
            settings: Settings {
                rank: settings.rank.map(|rank| rank.get() as usize),
                epochs: settings.epochs.map(|epochs| epochs.get() as usize),
                learning_rate: settings.learning_rate.map(|rate| rate as f32),
                seed: shift.run.into(),
            },
            folder: self.folder.join(format!("{}-{}-{}", pipeline.id, shift.run, syllabus.parent)),
            progress,
            metrics: self.metrics.clone(),
        };
        // Not on the blocking pool, which a stop would wait for.
        let (sender, trained) = oneshot::channel();
        std::thread::Builder::new()
            .name("fatwood-tuning".to_owned())
            .spawn(move || drop(sender.send(training.run())))?;
        let Trained { adapter, examples, held_out, skipped, progress, live, tuned } =
            trained.await.map_err(|_| anyhow!("it crashed; the node's log says where"))??;

        let report = RunReport { topic, offsets, examples, held_out, skipped, new_labels, progress, live, tuned };
        if !subject.is_better(tuned, live) {
            return Ok((report, None));
        }
        let (pipeline, run, method, parent) = (&pipeline.name, shift.run, syllabus.method, &parent.name);
        let record = Record { pipeline, run, method, parent, settings: *settings, report: &report };
        tokio::fs::write(adapter.join(TRAINING_FILE), serde_json::to_vec_pretty(&record)?).await?;
        Ok((report, Some(outlast(|| self.library.store_adapter(&adapter)).await?)))
    }
}

/// Hours of training must not be lost to an election.
async fn outlast<T, F: Future<Output = Result<T, ModelError>>>(attempt: impl Fn() -> F) -> Result<T, ModelError> {
    loop {
        match attempt().await {
            Err(error) if error.may_pass() => sleep(PERIOD).await,
            outcome => return outcome,
        }
    }
}
