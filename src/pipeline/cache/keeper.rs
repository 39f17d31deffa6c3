//! The thread that has the shelf, and shields the node from whatever sled does: an error, a panic or a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::metrics::Metrics;
use super::shelf::{Shelf, Ttls};
use crate::cluster::now_ms;
use crate::context::sled_guard::abandon;
use crate::partition::Usage;

const TIDY_PERIOD: Duration = Duration::from_secs(1);
/// After this, requests pass the cache by until the thread moves again.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long the cache is left alone after two faults within this time.
const REST: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce(&mut Room) + Send>;

pub struct Conditions {
    pub ttls: Ttls,
    pub disk: Usage,
}

pub struct Keeper {
    /// Each sender waits for its job, and has a turn at a gate, so those bound the queue.
    jobs: Sender<Job>,
    /// Until the thread has it.
    unstarted: Mutex<Option<(Room, Receiver<Job>)>>,
    is_away: Arc<AtomicBool>,
}

/// What the thread has.
struct Room {
    folder: PathBuf,
    bytes_max: u64,
    conditions: Box<dyn Fn() -> Conditions + Send>,
    metrics: Metrics,
    shelf: Option<Shelf>,
    last_fault: Option<Instant>,
    rests_until: Instant,
    is_closed: bool,
}

impl Keeper {
    pub fn new(
        folder: &Path,
        bytes_max: u64,
        conditions: Box<dyn Fn() -> Conditions + Send>,
        metrics: Metrics,
    ) -> Self {
        let room = Room {
            folder: folder.to_owned(),
            bytes_max,
            conditions,
            metrics,
            shelf: None,
            last_fault: None,
            rests_until: Instant::now(),
            is_closed: false,
        };
        let (jobs, queue) = mpsc::channel();
        Keeper { jobs, unstarted: Mutex::new(Some((room, queue))), is_away: Arc::new(AtomicBool::new(true)) }
    }

    pub fn wake(&self) {
        let Some((room, queue)) = self.unstarted.lock().take() else { return };
        let is_away = self.is_away.clone();
        is_away.store(false, Ordering::Relaxed);
        let thread = thread::Builder::new().name("fatwood-cache".to_owned());
        if let Err(error) = thread.spawn(move || room.keep(&queue, &is_away)) {
            tracing::warn!("no answers are cached: cannot start a thread: {error}");
        }
    }

    /// `None` if the shelf cannot be used.
    pub async fn with_shelf<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Shelf) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        self.call(|room| room.with_shelf(work)).await.flatten()
    }

    pub async fn close(&self) {
        self.call(|room| (room.shelf, room.is_closed) = (None, true)).await;
    }

    async fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Room) -> T + Send + 'static) -> Option<T> {
        if self.is_away.load(Ordering::Relaxed) {
            return None;
        }
        let (sender, answer) = oneshot::channel();
        self.jobs.send(Box::new(move |room| drop(sender.send(work(room))))).ok()?;
        let answer = timeout(PATIENCE, answer).await;
        if answer.is_err() && !self.is_away.swap(true, Ordering::Relaxed) {
            tracing::warn!("the cache has not answered for {PATIENCE:?}, so requests go to their models until it does");
        }
        answer.ok()?.ok()
    }
}

impl Room {
    fn keep(mut self, queue: &Receiver<Job>, is_away: &AtomicBool) {
        let mut due = Instant::now();
        while !self.is_closed {
            if due <= Instant::now() {
                self.tidy();
                due = Instant::now() + TIDY_PERIOD;
            }
            match queue.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            is_away.store(false, Ordering::Relaxed);
        }
    }

    /// The cache gives way to the log: it stops growing at twice the space that producers need, and goes at that.
    fn tidy(&mut self) {
        let Conditions { ttls, disk } = (self.conditions)();
        if ttls.is_empty() || disk.is_full() {
            self.clear();
        }
        let is_short = Usage { free_bytes: disk.free_bytes / 2, ..disk }.is_full();
        self.with_shelf(|shelf| shelf.tidy(&ttls, is_short, now_ms()));
    }

    fn with_shelf<T>(&mut self, work: impl FnOnce(&mut Shelf) -> io::Result<T>) -> Option<T> {
        if Instant::now() < self.rests_until {
            return None;
        }
        let attempt = || match &mut self.shelf {
            Some(shelf) => work(shelf),
            closed => work(closed.insert(Shelf::open(&self.folder, self.bytes_max, self.metrics.clone())?)),
        };
        let outcome =
            catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| Err(io::ErrorKind::InvalidData.into()));
        outcome.map_err(|error| self.reset(error.kind())).ok()
    }

    /// Only the kind is told, since sled's messages can quote an entry.
    fn reset(&mut self, cause: io::ErrorKind) {
        tracing::warn!("emptying the cache in {}, which cannot be used: {cause}", self.folder.display());
        self.metrics.resets.inc();
        self.clear();
        let now = Instant::now();
        if self.last_fault.replace(now).is_some_and(|last| now - last < REST) {
            self.rests_until = now + REST;
        }
    }

    fn clear(&mut self) {
        // What cannot be removed fails to open, and is reported then.
        let _ = fs::remove_dir_all(&self.folder).or_else(|_| fs::remove_file(&self.folder));
        self.shelf.take().filter(|shelf| !shelf.is_empty()).into_iter().for_each(abandon);
        self.metrics.bytes.set(0);
        self.metrics.entries.set(0);
        self.metrics.vector_bytes.set(0);
    }
}
