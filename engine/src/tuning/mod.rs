//! Fine-tuning, on the CPU and below serving in priority: LoRA for a `decoder`, and the `head` of a classifier.
//!
//! Each of those is an `objective`. At every step, the `plan` names a batch, the objective finds its gradient through
//! `autograd` and our `kernels`, and the `optimizer` moves the weights. A `checkpoint` is the optimizer's state.

mod autograd;
mod checkpoint;
mod decoder;
mod head;
mod kernels;
mod objective;
mod optimizer;
mod plan;
mod terms;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::{fs, mem, thread};

use bytesize::ByteSize;

use self::checkpoint::RunId;
pub use self::decoder::EXAMPLE_TOKENS_MAX;
use self::decoder::Lessons;
use self::head::Corrections;
use self::kernels::Cores;
use self::objective::{Objective, Source};
use self::optimizer::{NotFinite, Optimizer};
use self::plan::{Pace, Plan};
pub use self::terms::{Assessment, EPOCHS_MAX, Example, LEARNING_RATE_MAX, Settings, Step, TuneError};
use crate::adapter::Adapter;
use crate::backend::cpu::{Cpu, enter_background};
use crate::engine::Engine;
use crate::load_error::LoadError;
use crate::models;
use crate::types::Precision;

/// Guessing among a million tokens costs 14. A run that is this far gone does not come back.
const LOSS_MAX: f32 = 100.0;

/// Keeps candle's arithmetic on the thread that asks for it. Otherwise candle starts a thread for every core, whatever
/// the engine was allowed, and spins until all of them have answered.
///
/// # Safety
/// It sets an environment variable, so the process must have no other thread yet.
pub unsafe fn confine_candle() {
    // SAFETY: passed on from the caller.
    unsafe { std::env::set_var("CANDLE_NUM_THREADS", "1") };
}

/// One run. Its methods block, while threads of its own do the work.
pub struct Tuner {
    cores: Arc<Cores>,
    objective: Box<dyn Objective>,
    plan: Plan,
    optimizer: Optimizer,
    run: RunId,
    skipped: usize,
}

impl Engine {
    /// Starts a run on the model in `base`. It begins at the adapter in `from`, whose shape it keeps.
    pub fn tuner(
        &self,
        base: &Path,
        from: Option<&Path>,
        precision: Option<Precision>,
        examples: &[Example],
        settings: Settings,
    ) -> Result<Tuner, TuneError> {
        let cores = Arc::new(Cores::new(Cpu::in_background(self.threads).map_err(LoadError::Threads)?));
        let precision = precision.unwrap_or(Precision::Bf16);
        in_background(|| Tuner::start(cores, base, from, precision, examples, settings))
    }
}

impl Tuner {
    fn start(
        cores: Arc<Cores>,
        base: &Path,
        from: Option<&Path>,
        precision: Precision,
        examples: &[Example],
        settings: Settings,
    ) -> Result<Self, TuneError> {
        settings.check()?;
        let first = examples.first().ok_or(TuneError::NoExamples { given: 0 })?;
        if examples.iter().any(|example| mem::discriminant(example) != mem::discriminant(first)) {
            return Err(TuneError::WrongExamples { model: "one run", examples: "examples of several kinds" });
        }
        let source = Source { cores: &cores, folder: base, precision, from: from.map(Adapter::read).transpose()? };
        let objective: Box<dyn Objective> = match models::decoder_config(base)? {
            Some(config) => {
                check_room(2 * models::footprint(base, precision)?.weight_bytes as u64)?;
                Box::new(Lessons::load(source, config, examples, settings)?)
            }
            None => Box::new(Corrections::load(source, examples)?),
        };
        let usual = objective.pace();
        let pace = Pace {
            epochs: settings.epochs.unwrap_or(usual.epochs),
            learning_rate: settings.learning_rate.unwrap_or(usual.learning_rate),
            ..usual
        };
        let plan = Plan { examples: objective.examples(), pace, seed: settings.seed };
        let (optimizer, run) =
            (Optimizer::new(objective.start()), RunId::of(examples, &plan, precision, objective.start()));
        Ok(Self { cores, objective, plan, optimizer, run, skipped: examples.len() - plan.examples })
    }

    pub fn steps(&self) -> usize {
        self.plan.steps()
    }

    pub fn steps_done(&self) -> usize {
        self.optimizer.steps
    }

    /// How many of the examples are too long or unusable.
    pub fn skipped(&self) -> usize {
        self.skipped
    }

    /// The examples of the next step, by their places among those that were not skipped.
    pub fn batch(&self) -> Vec<usize> {
        self.plan.batch(self.steps_done())
    }

    pub fn step(&mut self) -> Result<Step, TuneError> {
        let (done, batch) = (self.steps_done(), self.batch());
        if done >= self.steps() {
            return Err(TuneError::Finished { steps: done });
        }
        in_background(|| {
            let mut gradient = vec![0.0; self.optimizer.weights.len()];
            let step = self.objective.differentiate(&self.optimizer.weights, &batch, &mut gradient)?;
            let diverged = || TuneError::Diverged { step: done + 1 };
            if step.loss.is_nan() || step.loss > LOSS_MAX {
                return Err(diverged());
            }
            self.optimizer
                .step(&self.cores, &gradient, self.plan.learning_rate(done))
                .map_err(|NotFinite| diverged())?;
            Ok(step)
        })
    }

    /// With the present weights, which before the first step answer as `from` does. `None` for an unusable example.
    pub fn assess(&self, examples: &[Example]) -> Result<Vec<Option<Assessment>>, TuneError> {
        let assessments = in_background(|| self.objective.assess(&self.optimizer.weights, examples))?;
        if assessments.iter().flatten().any(|assessment| !assessment.loss.is_finite()) {
            return Err(TuneError::Diverged { step: self.steps_done() });
        }
        Ok(assessments)
    }

    /// Writes the present weights as a PEFT adapter.
    pub fn save(&self, folder: &Path) -> Result<(), TuneError> {
        let adapter = in_background(|| self.objective.adapter(&self.optimizer.weights))?;
        adapter.write(folder).map_err(|error| TuneError::Write { path: folder.to_owned(), error })
    }

    /// Replaces `file`, atomically, with all that [`Tuner::resume`] needs.
    pub fn checkpoint(&self, file: &Path) -> Result<(), TuneError> {
        checkpoint::write(file, self.run, &self.optimizer)
            .map_err(|error| TuneError::Write { path: file.to_owned(), error })
    }

    /// Goes on from a checkpoint of a run with the same examples and settings. After an error nothing has changed.
    pub fn resume(&mut self, file: &Path) -> Result<(), TuneError> {
        self.optimizer = checkpoint::read(file, self.run, self.optimizer.weights.len())
            .map_err(|reason| TuneError::Checkpoint { path: file.to_owned(), reason })?;
        Ok(())
    }
}

/// The system would kill the whole node, serving and all, for a run that does not fit.
fn check_room(bytes: u64) -> Result<(), TuneError> {
    let word_after = |file: &str, mark: &str| {
        Some(fs::read_to_string(file).ok()?.split_once(mark)?.1.split_whitespace().next()?.to_owned())
    };
    let number_after = |file: &str, mark: &str| word_after(file, mark)?.parse::<u64>().ok();
    let in_container = || {
        let group = format!("/sys/fs/cgroup{}", word_after("/proc/self/cgroup", "0::")?);
        let limit = number_after(&format!("{group}/memory.max"), "")?;
        Some(ByteSize(limit.saturating_sub(number_after(&format!("{group}/memory.stat"), "anon ")?)))
    };
    match number_after("/proc/meminfo", "MemAvailable:").map(ByteSize::kib).into_iter().chain(in_container()).min() {
        Some(free) if free.as_u64() < bytes => Err(TuneError::DoesNotFit { needed: ByteSize(bytes), free }),
        _ => Ok(()),
    }
}

/// A thread cannot get its priority back, so the caller's is left alone.
fn in_background<T: Send>(work: impl FnOnce() -> Result<T, TuneError> + Send) -> Result<T, TuneError> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("tuning".into()).spawn_scoped(scope, || {
            enter_background();
            work()
        });
        let outcome = thread.map_err(LoadError::Threads)?.join();
        outcome.unwrap_or_else(|_| Err(TuneError::Failed("its thread panicked; the node's log says why".into())))
    })
}
