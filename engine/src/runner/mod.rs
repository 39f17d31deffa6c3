//! An engine's thread. Models that have work take turns on it, a step at a time, and it sleeps when none has.

mod backlog;
mod decoding;
mod encoding;
mod generation;
mod job;
mod logprobs;
mod mailbox;
mod slots;
mod stats;
mod turns;

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{io, thread};

pub use backlog::{Backlog, Tap};
pub use decoding::Decoding;
pub use encoding::Encoding;
pub use job::{Adaptation, Job, Outcome, Reply};
pub use mailbox::Mailbox;
pub use slots::{Permit, Slots};
pub use stats::{BatchSizes, ModelStats, Replica};
use turns::{Account, next_turn};

use crate::device_error::DeviceError;
use crate::response::ModelError;

pub type Finished = Vec<(Reply, Outcome)>;

/// A network with its requests, which it runs in batches.
pub trait Batcher: Send {
    /// How many more requests it can start on soon.
    fn room(&self) -> usize;

    /// The most requests in one step.
    fn batch_size(&self) -> usize;

    /// Of the requests that have steps ahead of them.
    fn priorities(&self) -> Box<dyn Iterator<Item = i32> + '_>;

    fn add(&mut self, job: Job);

    /// Whether it has requests, or a step under way.
    fn is_busy(&self) -> bool;

    /// Drops the requests that nobody waits for any more, and chooses the next batch.
    fn plan(&mut self);

    /// Starts the planned batch, waits for the one before it, and gives the requests that have finished.
    fn step(&mut self) -> Result<Finished, DeviceError>;

    fn stats(&self) -> ModelStats;
}

/// A replica of a model as its thread sees it.
pub struct Runner {
    batcher: Box<dyn Batcher>,
    tap: Tap,
    /// For the log.
    model: String,
    account: Account,
}

impl Runner {
    pub fn new(batcher: Box<dyn Batcher>, tap: Tap, model: String) -> Self {
        tap.report(batcher.stats());
        Self { batcher, tap, model, account: Account::default() }
    }

    fn pull(&mut self) {
        self.tap.pull(self.batcher.room()).into_iter().for_each(|job| self.batcher.add(job));
        while let Some(job) = self.tap.pull_urgent(|priority| self.yields_to(priority)) {
            self.batcher.add(job);
        }
        // With only a step to finish, it is as urgent as it was.
        let finishing = self.account.priority().filter(|_| self.batcher.is_busy());
        self.account.note(self.batcher.priorities().max().or(finishing));
    }

    /// Whether a request of this priority would run in the place of one that it has.
    fn yields_to(&self, priority: i32) -> bool {
        self.batcher.priorities().any(|held| held < priority)
            && self.batcher.priorities().filter(|&held| held >= priority).count() < self.batcher.batch_size()
    }

    fn take_turn(&mut self) -> Result<(), DeviceError> {
        let start = Instant::now();
        self.batcher.plan();
        self.tap.report(self.batcher.stats());
        let finished = self.batcher.step()?;
        // Whoever gets an answer finds it already counted.
        self.tap.report(self.batcher.stats());
        finished.into_iter().for_each(|(reply, outcome)| reply.send(outcome));
        self.account.charge(start.elapsed());
        Ok(())
    }
}

/// Starts a thread, which calls `prepare` first. It ends once the mailbox is dropped and every model is unloaded.
pub fn spawn(prepare: fn()) -> io::Result<Mailbox> {
    let (sender, arrivals) = mpsc::channel();
    let handle = thread::Builder::new().name("engine".into()).spawn(move || {
        prepare();
        run(&arrivals);
    })?;
    Ok(Mailbox::new(sender, handle.thread().clone()))
}

fn run(arrivals: &Receiver<Runner>) {
    let mut runners = Vec::new();
    let mut pace = Duration::ZERO;
    loop {
        let engine_closed = drain(arrivals, |runner| runners.push(runner));
        runners.iter_mut().for_each(Runner::pull);
        runners.retain(|runner| runner.batcher.is_busy() || !runner.tap.is_dry());

        let mut accounts: Vec<_> = runners.iter_mut().map(|runner| &mut runner.account).collect();
        let Some(index) = next_turn(&mut accounts, &mut pace) else {
            if engine_closed && runners.is_empty() {
                return;
            }
            thread::park();
            continue;
        };
        let failure = match contain_panic(|| runners[index].take_turn()) {
            Ok(Ok(())) => continue,
            Ok(Err(device)) => format!("{device}; restart the node to use it again"),
            // Its message may quote a request.
            Err(_) => "it crashed; the node's log says where".to_owned(),
        };
        tracing::error!(
            "a replica of {} has stopped, and its requests will be run again: {failure}",
            runners[index].model
        );
        // Whoever hears that a request was dropped finds the replica already stopped.
        runners[index].tap.stop(&failure);
        runners.swap_remove(index);
    }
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
pub(crate) mod tests;
