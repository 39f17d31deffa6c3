//! The engine's thread. Models that have work take turns on it, a step at a time, and it sleeps when none has.

mod decoding;
mod encoding;
mod generation;
mod job;
mod mailbox;

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{io, thread};

pub use decoding::Decoding;
pub use encoding::Encoding;
pub use job::{Job, Outcome, Reply};
pub use mailbox::Mailbox;
use parking_lot::Mutex;

use crate::backend::cpu::lower_thread_priority;
use crate::response::ModelError;

/// A model's load now, and its totals since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelStats {
    pub running: u64,
    pub waiting: u64,
    /// Pages that running requests hold. Those that only cache a prefix do not count.
    pub kv_pages_used: u64,
    pub kv_pages_total: u64,
    pub steps: u64,
    pub prompt_tokens: u64,
    /// The part of `prompt_tokens` that was found in the prefix cache.
    pub cached_prompt_tokens: u64,
    pub generated_tokens: u64,
    pub preemptions: u64,
}

/// A network with its requests, which it runs in batches.
pub trait Batcher: Send {
    fn add(&mut self, job: Job);

    /// Drops the requests that nobody waits for any more, and chooses the next batch.
    fn plan(&mut self);

    /// Runs the planned batch, and gives the requests that it finished.
    fn step(&mut self) -> Vec<(Reply, Outcome)>;

    fn stats(&self) -> ModelStats;
}

/// A loaded model as the engine's thread sees it.
pub struct Runner {
    batcher: Box<dyn Batcher>,
    jobs: Receiver<Job>,
    stats: Arc<Mutex<ModelStats>>,
    /// The time its steps have taken. One model's step can be many times another's, so turns go by time.
    served: Duration,
    /// Whether every handle on the model is gone.
    closed: bool,
}

impl Runner {
    pub fn new(batcher: Box<dyn Batcher>, jobs: Receiver<Job>) -> Self {
        let stats = Arc::new(Mutex::new(batcher.stats()));
        Self { batcher, jobs, stats, served: Duration::ZERO, closed: false }
    }

    pub fn stats(&self) -> Arc<Mutex<ModelStats>> {
        Arc::clone(&self.stats)
    }

    fn has_work(&self) -> bool {
        let stats = self.batcher.stats();
        stats.running + stats.waiting > 0
    }

    fn take_turn(&mut self) {
        let start = Instant::now();
        self.batcher.plan();
        *self.stats.lock() = self.batcher.stats();
        let finished = self.batcher.step();
        // Whoever gets an answer finds it already counted.
        *self.stats.lock() = self.batcher.stats();
        finished.into_iter().for_each(|(reply, outcome)| reply.send(outcome));
        self.served += start.elapsed();
    }
}

/// Starts the thread. It ends once the mailbox is dropped and every model is unloaded.
pub fn spawn() -> io::Result<Mailbox<Runner>> {
    let (sender, arrivals) = mpsc::channel();
    let handle = thread::Builder::new().name("engine".into()).spawn(move || {
        lower_thread_priority();
        run(&arrivals);
    })?;
    Ok(Mailbox::new(sender, handle.thread().clone()))
}

fn run(arrivals: &Receiver<Runner>) {
    let mut runners = Vec::new();
    let mut pace = Duration::ZERO;
    loop {
        let engine_closed = drain(arrivals, |runner| runners.push(runner));
        for runner in &mut runners {
            runner.closed = drain(&runner.jobs, |job| runner.batcher.add(job));
        }
        runners.retain(|runner| !runner.closed || runner.has_work());

        match next_turn(&mut runners, &mut pace) {
            Some(index) => {
                if let Err(error) = contain_panic(|| runners[index].take_turn()) {
                    tracing::error!(%error, "unloading a model that failed outside its forward pass");
                    runners.swap_remove(index);
                }
            }
            None if engine_closed && runners.is_empty() => return,
            None => thread::park(),
        }
    }
}

/// Picks the busy model that has been served least. `pace` is how much the last one picked had been served. No model
/// counts as behind that, so one that was idle or has just been loaded has no time saved up to spend.
fn next_turn(runners: &mut [Runner], pace: &mut Duration) -> Option<usize> {
    runners.iter_mut().for_each(|runner| runner.served = runner.served.max(*pace));
    let busy = runners.iter().enumerate().filter(|(_, runner)| runner.has_work());
    let (index, runner) = busy.min_by_key(|(_, runner)| runner.served)?;
    *pace = runner.served;
    Some(index)
}

/// Takes all that has arrived, and says whether the sender is gone.
fn drain<T>(receiver: &Receiver<T>, mut take: impl FnMut(T)) -> bool {
    loop {
        match receiver.try_recv() {
            Ok(message) => take(message),
            Err(error) => return error == TryRecvError::Disconnected,
        }
    }
}

fn contain_panic<T>(work: impl FnOnce() -> T) -> Result<T, ModelError> {
    let message = |payload: Box<dyn Any + Send>| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast_ref::<&str>().copied().unwrap_or("no message").to_owned(),
    };
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| ModelError::Panicked(message(payload)))
}

#[cfg(test)]
mod tests;
