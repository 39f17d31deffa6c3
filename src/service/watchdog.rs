//! Gives systemd a sign of life each time that every part of the node has answered.
//!
//! It has a thread of its own, so that it can name the part that is stuck even when that is the runtime.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::herald::{EXTENSION, Herald};
use crate::node::{Part, Vitals};

/// So that a slow disk has three quarters of systemd's patience to answer in.
const BEATS_PER_LIMIT: u32 = 4;

pub fn start(vitals: Arc<Vitals>, herald: Arc<Herald>) -> io::Result<()> {
    if !herald.is_heard() {
        return Ok(());
    }
    let limit = sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero());
    let period = limit.unwrap_or(EXTENSION).min(EXTENSION) / BEATS_PER_LIMIT;
    let probe = Probe { runtime: Handle::current(), vitals, patience: period };
    let watch = move || {
        let mut is_withheld = false;
        loop {
            if limit.is_some() || herald.is_timed() || is_withheld {
                let answered = probe.run(|why| {
                    is_withheld = true;
                    tracing::warn!("withholding the watchdog's beat: {why}");
                    herald.stuck(why);
                });
                if answered {
                    if std::mem::take(&mut is_withheld) {
                        tracing::info!("the watchdog's beats resume");
                    }
                    herald.beat(limit.is_some());
                }
            }
            thread::sleep(period);
        }
    };
    thread::Builder::new().name("fatwood-watch".to_owned()).spawn(watch).map(drop)
}

struct Probe {
    runtime: Handle,
    vitals: Arc<Vitals>,
    /// How long a part is waited for between complaints.
    patience: Duration,
}

impl Probe {
    /// Whether every part is well. One that hangs is waited for and not asked again, so questions never pile up.
    fn run(&self, mut complain: impl FnMut(String)) -> bool {
        Part::ALL.into_iter().all(|part| self.ask(part, &mut complain))
    }

    fn ask(&self, part: Part, complain: &mut impl FnMut(String)) -> bool {
        let ((reply, answer), vitals, asked) = (mpsc::channel(), self.vitals.clone(), Instant::now());
        self.runtime.spawn(async move { reply.send(vitals.check(part).await) });
        loop {
            match answer.recv_timeout(self.patience) {
                Ok(checked) => return checked.map_err(|error| complain(format!("{part} has failed: {error}"))).is_ok(),
                Err(RecvTimeoutError::Timeout) => {
                    complain(format!("no answer from {part} for {:.0?}", asked.elapsed()));
                }
                // The process is ending.
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `occupy` is given a job for the only thread of some kind, which holds it until `part` has been named.
    fn is_named_until_it_answers(part: Part, occupy: impl FnOnce(&Handle, Box<dyn FnOnce() + Send>)) {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).max_blocking_threads(1).build().unwrap();
        let ((occupied, is_occupied), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        occupy(runtime.handle(), Box::new(move || _ = (occupied.send(()), released.recv())));
        is_occupied.recv().unwrap();

        let (folder, mut release) = (tempfile::tempdir().unwrap(), Some(release));
        let vitals = Arc::new(Vitals::new(folder.path()));
        let probe = Probe { runtime: runtime.handle().clone(), vitals, patience: Duration::from_millis(20) };
        assert!(probe.run(|why| drop(release.take_if(|_| why.starts_with(&format!("no answer from {part} for "))))));
        assert!(release.is_none());
    }

    #[test]
    fn a_stuck_runtime_holds_the_beat_back() {
        is_named_until_it_answers(Part::Runtime, |runtime, job| drop(runtime.spawn(async { job() })));
    }

    #[test]
    fn a_stuck_blocking_pool_holds_the_beat_back() {
        is_named_until_it_answers(Part::BlockingPool, |runtime, job| drop(runtime.spawn_blocking(job)));
    }
}
