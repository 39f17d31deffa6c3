//! One run from its first step to its adapter, on a thread of its own. It knows no log or catalog.
//!
//! ```text
//! tuning/RUN/checkpoint    the weights and the optimiser, as of the last few seconds
//!            curve.json    the losses so far
//!            adapter/      the result, until it is in the log
//! ```

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fatwood_engine::Engine;
use fatwood_engine::tuning::{Settings, Tuner};
use tokio::sync::watch;

use super::course::{Course, marks};
use super::curve::Curve;
use super::metrics::Metrics;
use crate::cluster::catalog::{Marks, RunProgress};
use crate::models::ModelFiles;

const CHECKPOINT_PERIOD: Duration = Duration::from_secs(10);

pub struct Training {
    pub engine: Engine,
    pub files: ModelFiles,
    pub course: Course,
    pub settings: Settings,
    pub folder: PathBuf,
    /// The run stops when nobody is listening.
    pub progress: watch::Sender<RunProgress>,
    pub metrics: Metrics,
}

pub struct Trained {
    pub adapter: PathBuf,
    pub examples: usize,
    pub held_out: usize,
    pub skipped: usize,
    pub progress: RunProgress,
    pub live: Marks,
    pub tuned: Marks,
}

impl Training {
    pub fn run(self) -> Result<Trained> {
        let Training { engine, files, course, folder, .. } = &self;
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let from = files.adapter.as_deref();
        let begin = || engine.tuner(&files.base, from, files.precision, &course.training, self.settings);
        let mut tuner = begin()?;
        let (live, held_out) = self.examine(&tuner)?;

        let mut curve = self.resume(&mut tuner);
        if !curve.cut_to(tuner.steps_done()) {
            drop(tuner);
            (tuner, curve) = (begin()?, Curve::default());
        }
        self.train(&mut tuner, &mut curve)?;

        let (adapter, skipped) = (folder.join("adapter"), tuner.skipped());
        tuner.save(&adapter)?;
        Ok(Trained {
            adapter,
            examples: course.training.len() - skipped,
            held_out,
            skipped: skipped + course.held_out.len() - held_out,
            progress: curve.progress(tuner.steps()),
            live,
            tuned: self.examine(&tuner)?.0,
        })
    }

    fn train(&self, tuner: &mut Tuner, curve: &mut Curve) -> Result<()> {
        let mut saved = Instant::now();
        loop {
            if self.progress.send(curve.progress(tuner.steps())).is_err() {
                bail!("it was stopped");
            } else if tuner.steps_done() == tuner.steps() {
                return Ok(());
            }
            let (began, step) = (Instant::now(), tuner.step()?);
            curve.push(step.loss, step.tokens, began.elapsed().as_secs_f64());
            self.metrics.count_step(step.tokens);
            if saved.elapsed() >= CHECKPOINT_PERIOD {
                // The curve first, since one that is ahead can be cut back.
                let curve = fs::write(self.folder.join("curve.json"), serde_json::to_vec(curve)?);
                if let Err(error) =
                    curve.map_err(anyhow::Error::from).and_then(|()| Ok(tuner.checkpoint(&self.checkpoint())?))
                {
                    tracing::warn!("a tuning run goes on without a checkpoint: {error}");
                }
                saved = Instant::now();
            }
        }
    }

    /// A checkpoint only saves time, so one that is missing or damaged is passed over.
    fn resume(&self, tuner: &mut Tuner) -> Curve {
        let curve = fs::read(self.folder.join("curve.json")).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let curve = curve.filter(|_| tuner.resume(&self.checkpoint()).is_ok());
        curve.inspect(|_| tracing::info!("a tuning run resumes after step {}", tuner.steps_done())).unwrap_or_default()
    }

    fn examine(&self, tuner: &Tuner) -> Result<(Marks, usize)> {
        marks(tuner.assess(&self.course.held_out)?).context("every held-out example is too long or unusable")
    }

    fn checkpoint(&self) -> PathBuf {
        self.folder.join("checkpoint")
    }
}
