//! Takes the runs that nobody is working on, one at a time, and sees each through.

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

use super::course::{Course, Subject, is_shared};
use super::metrics::Metrics;
use super::training::{Trained, Training};
use crate::cluster::catalog::{
    Catalog, Change, Model, Pipeline, PipelineId, Run, RunProgress, RunReport, Shift, Syllabus,
};
use crate::cluster::peers::Call;
use crate::cluster::{Metadata, unblock};
use crate::learning::{Parts, feedback};
use crate::manifest::{Method, Name, TuneSpec};
use crate::models::{Library, ModelError, Roster, Served, TRAINING_FILE};
use crate::partition::orders::FindHeld;
use crate::partition::{Courier, OrderError};

const PERIOD: Duration = Duration::from_secs(1);
/// How long a worker may be silent before another takes its run, and begins again without its checkpoint.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(10);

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
    roster: Arc<Roster>,
    library: Library,
    folder: PathBuf,
    current: Arc<Mutex<Current>>,
    metrics: Metrics,
}

/// A run that this node has taken.
struct Assignment {
    pipeline: Pipeline,
    shift: Shift,
    settings: TuneSpec,
    syllabus: Syllabus,
    parent: Model,
    /// The parent's.
    labels: Vec<String>,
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
            roster: parts.roster.clone(),
            library: parts.library.clone(),
            folder: parts.data.join("tuning"),
            current,
            metrics: Metrics::register(registry),
        }
    }

    pub async fn keep(self) {
        let (mut catalogs, mut is_clean) = (self.metadata.watch(), false);
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let vacant = catalog.pipelines.values().filter_map(|pipeline| self.vacancy(&catalog, pipeline));
            if let Some((pipeline, run, live)) = vacant.min_by_key(|(_, run, _)| run.asked_ms) {
                is_clean = false;
                match self.take(&catalog, pipeline, run, &live).await {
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

    /// The pipeline's open run and its live model, if this node can do the run and no other is doing it.
    fn vacancy<'a>(&self, catalog: &'a Catalog, pipeline: &'a Pipeline) -> Option<(&'a Pipeline, &'a Run, Served)> {
        let (run, picture) = (catalog.open_run(pipeline)?, self.metadata.view().picture());
        let is_lost = |node| !picture.is_up(node) && picture.silence(node).is_none_or(|it| it >= ABSENCE_PATIENCE);
        let is_vacant = run.shift().is_none_or(|Shift { worker, .. }| worker == picture.node || is_lost(worker));
        let may_begin = catalog.has_told_of(&pipeline.name) && pipeline.spec.may_run_on(self.roster.labels());
        let live = self.roster.get(catalog.live_model(pipeline)?).ok()?.model;
        (is_vacant && may_begin).then_some((pipeline, run, live))
    }

    async fn take(
        &self,
        catalog: &Catalog,
        pipeline: &Pipeline,
        run: &Run,
        live: &Served,
    ) -> Result<Option<Assignment>> {
        let (Some(lineage), Some(joiner)) = (catalog.lineage(pipeline), catalog.joiner_of(&pipeline.name)) else {
            return self.refuse(pipeline, run, "the pipeline no longer takes feedback").await;
        };
        let (parent, method) = match run.settings.method_for(live.task()) {
            Ok(_) if lineage.live().model.spec.source.is_remote() => {
                return self.refuse(pipeline, run, "the live model is on a server").await;
            }
            Ok(method) => (lineage.live(), method),
            Err(problem) => return self.refuse(pipeline, run, &problem).await,
        };
        feedback::catch_up(&self.courier, catalog, pipeline).await?;
        let mut until = Vec::new();
        for partition in catalog.topics[&joiner.spec.output].partitions() {
            until.push(self.courier.send(partition, FindHeld).await?.end);
        }
        let fresh = Syllabus { method, parent: parent.id, until };
        let start = |now: &Catalog| {
            let is_vacant = now.open_run(pipeline) == Some(run);
            let changes =
                if is_vacant { now.start_run(pipeline, self.metadata.node(), fresh.clone()) } else { Vec::new() };
            let started = is_vacant.then(|| now.after(changes.clone()).open_run(pipeline).cloned()).flatten();
            Ok((changes, started))
        };
        let started = self.metadata.update(start).await?;
        Ok(started.and_then(|run| {
            let (pipeline, parent, labels) = (pipeline.clone(), parent.model.clone(), live.labels().to_vec());
            Some(Assignment {
                pipeline,
                shift: run.shift()?,
                settings: run.settings,
                syllabus: run.syllabus?,
                parent,
                labels,
            })
        }))
    }

    async fn refuse(&self, pipeline: &Pipeline, run: &Run, problem: &str) -> Result<Option<Assignment>> {
        let fail =
            |now: &Catalog| (now.open_run(pipeline) == Some(run)).then(|| now.fail_run(pipeline, problem.to_owned()));
        Ok(self.metadata.update(|now| Ok((fail(now).unwrap_or_default(), None))).await?)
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

impl Assignment {
    /// It no longer does once another version is live, since the run would be compared with the wrong one.
    fn stands_in(&self, catalog: &Catalog) -> bool {
        catalog.open_run(&self.pipeline).and_then(Run::shift) == Some(self.shift)
            && catalog.lineage(&self.pipeline).is_some_and(|lineage| lineage.live().id == self.syllabus.parent)
    }

    fn end(&self, catalog: &Catalog, outcome: &Result<(RunReport, Option<String>)>) -> Vec<Change> {
        let pipeline = &catalog.pipelines[&self.pipeline.name];
        let (report, digest) = match outcome {
            Ok((report, Some(digest))) => (report, digest),
            Ok((report, None)) => return catalog.finish_run(pipeline, report.clone(), None),
            Err(error) => return catalog.fail_run(pipeline, format!("{error:#}")),
        };
        let variant = catalog.lineage(pipeline).expect("the assignment stands").next_id();
        // A pipeline of the same name may have left a model that is still in use.
        let mut name = format!("{}.v{variant}", pipeline.name);
        while catalog.models.contains_key(name.as_str()) {
            name.push('b');
        }
        let name = match name.parse::<Name>() {
            Ok(name) => name,
            Err(error) => return catalog.fail_run(pipeline, format!("its model cannot be named: {error}")),
        };
        let model = Model::tuned(name.clone(), &self.parent, digest.clone(), pipeline.id);
        let reason = format!("run {} has made it, and {}", self.shift.run, report.comparison());
        let added = catalog.add_candidate(pipeline, model, self.shift.run, &reason);
        [catalog.finish_run(pipeline, report.clone(), Some(name)), added].concat()
    }
}
