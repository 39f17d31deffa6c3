//! A pipeline's tuning runs. The catalog holds all that another node needs to take one over.

use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::{Catalog, Change, Milestone, Pipeline, VariantId};
use crate::cluster::{NodeId, now_ms};
use crate::manifest::{Method, Name, TuneSpec};

/// Older ones are forgotten. Their adapters keep the record of what they learnt from.
const RUNS_KEPT: usize = 16;
/// A run that has been started so often without an end may be what ends its nodes.
const STARTS_MAX: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// From 1, within its pipeline.
    pub number: u32,
    pub settings: TuneSpec,
    pub asked_ms: i64,
    /// When it came to be in its state.
    pub since_ms: i64,
    pub starts: u32,
    /// Fixed when it first starts, so that it is the same run after a restart.
    pub syllabus: Option<Syllabus>,
    #[serde(flatten)]
    pub state: RunState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Syllabus {
    pub method: Method,
    /// The live version, which it begins with and must beat.
    pub parent: VariantId,
    /// Where it stops reading each partition of the judged results.
    pub until: Vec<Offset>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running {
        worker: NodeId,
    },
    /// Without a `candidate`, it was no better than the live version.
    Done {
        report: Box<RunReport>,
        candidate: Option<Name>,
    },
    Failed {
        error: String,
    },
    Cancelled,
}

/// One node's work on a run, from one start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub run: u32,
    pub start: u32,
    pub worker: NodeId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunReport {
    /// The topic that it learnt from, and the offsets in each of its partitions.
    pub topic: Name,
    pub offsets: Vec<Range<Offset>>,
    pub examples: usize,
    pub held_out: usize,
    /// Too long, or unusable.
    pub skipped: usize,
    /// How many labels a classifier gains from the corrections.
    pub new_labels: usize,
    #[serde(flatten)]
    pub progress: RunProgress,
    pub live: Marks,
    pub tuned: Marks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunProgress {
    pub steps: usize,
    pub steps_done: usize,
    pub tokens_per_second: f64,
    pub curve: Vec<Point>,
}

/// The mean loss of the steps after the last point, up to and with `step`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub step: usize,
    pub loss: f64,
}

/// How a version does on the held-out examples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub loss: f64,
    /// The share that it gets right. `None` for scores.
    pub accuracy: Option<f64>,
}

impl Run {
    pub fn is_open(&self) -> bool {
        matches!(self.state, RunState::Queued | RunState::Running { .. })
    }

    pub fn shift(&self) -> Option<Shift> {
        let RunState::Running { worker } = self.state else { return None };
        Some(Shift { run: self.number, start: self.starts, worker })
    }
}

impl Catalog {
    /// Oldest first.
    pub fn runs(&self, pipeline: &Pipeline) -> &[Run] {
        self.runs.get(&pipeline.id).map_or(&[], Vec::as_slice)
    }

    /// A pipeline has at most one that has not ended.
    pub fn open_run(&self, pipeline: &Pipeline) -> Option<&Run> {
        self.runs(pipeline).last().filter(|run| run.is_open())
    }

    /// For a pipeline with no open run. Also gives the number.
    pub fn queue_run(&self, pipeline: &Pipeline, settings: TuneSpec, reason: &str) -> (Vec<Change>, u32) {
        let (number, now) = (self.runs(pipeline).last().map_or(1, |last| last.number + 1), now_ms());
        let state = RunState::Queued;
        let run = Run { number, settings, asked_ms: now, since_ms: now, starts: 0, syllabus: None, state };
        let changes =
            vec![Change::PutRun(pipeline.id, run), Milestone::TuningQueued { run: number }.of(&pipeline.name, reason)];
        (changes, number)
    }

    /// Plans for `worker` to take the open run. It keeps its syllabus unless another version has gone live.
    pub fn start_run(&self, pipeline: &Pipeline, worker: NodeId, fresh: Syllabus) -> Vec<Change> {
        let Some(run) = self.open_run(pipeline) else { return Vec::new() };
        if run.starts >= STARTS_MAX {
            return self.fail_run(pipeline, format!("it was started {STARTS_MAX} times, and interrupted each time"));
        }
        let (syllabus, reason) = match &run.syllabus {
            None => (fresh, "it was queued"),
            Some(kept) if kept.parent == fresh.parent => (kept.clone(), "it was interrupted"),
            Some(_) => (fresh, "another version has gone live since it began"),
        };
        let started = Milestone::TuningStarted { run: run.number, method: syllabus.method, worker };
        let (state, starts) = (RunState::Running { worker }, run.starts + 1);
        let run = Run { state, starts, syllabus: Some(syllabus), since_ms: now_ms(), ..run.clone() };
        vec![Change::PutRun(pipeline.id, run), started.of(&pipeline.name, reason)]
    }

    pub fn finish_run(&self, pipeline: &Pipeline, report: RunReport, candidate: Option<Name>) -> Vec<Change> {
        let (better, reason) = (candidate.is_some(), report.comparison());
        let state = RunState::Done { report: Box::new(report), candidate };
        self.end_run(pipeline, state, |run| Milestone::TuningDone { run, better }, &reason)
    }

    pub fn fail_run(&self, pipeline: &Pipeline, error: String) -> Vec<Change> {
        self.end_run(pipeline, RunState::Failed { error: error.clone() }, |run| Milestone::TuningFailed { run }, &error)
    }

    pub fn cancel_run(&self, pipeline: &Pipeline) -> Vec<Change> {
        self.end_run(pipeline, RunState::Cancelled, |run| Milestone::TuningCancelled { run }, "on request")
    }

    fn end_run(
        &self,
        pipeline: &Pipeline,
        state: RunState,
        milestone: impl FnOnce(u32) -> Milestone,
        reason: &str,
    ) -> Vec<Change> {
        let Some(run) = self.open_run(pipeline) else { return Vec::new() };
        let ended = Run { state, since_ms: now_ms(), ..run.clone() };
        vec![Change::PutRun(pipeline.id, ended), milestone(run.number).of(&pipeline.name, reason)]
    }
}

pub(super) fn put(runs: &mut Vec<Run>, run: Run) {
    runs.retain(|known| known.number != run.number);
    runs.push(run);
    runs.drain(..runs.len().saturating_sub(RUNS_KEPT));
}

impl RunReport {
    pub fn comparison(&self) -> String {
        let RunReport { held_out, live, tuned, .. } = self;
        let accuracy = live
            .accuracy
            .zip(tuned.accuracy)
            .map(|(live, tuned)| format!(", and it gets {:.0}% right against {:.0}%", 100.0 * tuned, 100.0 * live));
        let (tuned, live, accuracy) = (tuned.loss, live.loss, accuracy.unwrap_or_default());
        format!("on {held_out} held-out examples its loss is {tuned:.3} against the live version's {live:.3}{accuracy}")
    }
}
