//! The threads that run a kernel's tasks.
//!
//! A step is hundreds of short jobs, so workers spin between jobs and park only when none has come for a while. Each
//! thread starts on its own run of consecutive tasks, which keeps its data in its own cache, and then takes what is
//! left of the others'. The caller works too, and waits only for workers that have joined the job: one that the
//! system has not scheduled costs nothing.
//!
//! A pool in the *background* waits between its jobs while any other pool is busy. Being nicer would not be enough,
//! since a step stalls whenever one of its workers has lost its core to the background.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{hint, io};

use parking_lot::Mutex;

/// How long a thread spins before it parks. Waking it again takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// How much nicer than the rest of the process inference is, and the background. Much more would starve a tuning run
/// beside other processes.
const NICENESS: libc::c_int = 10;
const BACKGROUND_NICENESS: libc::c_int = 12;

/// The background waits at most this many times as long as it has worked, so that it ends under any load.
const PATIENCE: u32 = 4;
const NAP: Duration = Duration::from_millis(1);

/// The jobs of all this process's pools that are not in the background.
static JOBS_BEGUN: AtomicU64 = AtomicU64::new(0);
static JOBS_ENDED: AtomicU64 = AtomicU64::new(0);

/// The gate counts the workers inside the job in its low half. Above that are a bit that says whether more may join,
/// and the job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 32;
const NEXT_JOB: u64 = OPEN << 1;

/// Lets the process's other threads run first, so that a busy model does not delay the log.
pub fn lower_thread_priority() {
    be_nicer(NICENESS);
}

/// Puts a thread of ordinary priority below inference.
pub fn enter_background() {
    be_nicer(BACKGROUND_NICENESS);
}

fn be_nicer(by: libc::c_int) {
    // Elsewhere the nice value belongs to the whole process.
    if cfg!(target_os = "linux") {
        // SAFETY: the call takes no pointers. If it is refused, the thread keeps its priority.
        unsafe { libc::nice(by) };
    }
}

/// Counts a job while it lives.
struct Serving;

impl Serving {
    fn begin() -> Self {
        JOBS_BEGUN.fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        JOBS_ENDED.fetch_add(1, Relaxed);
    }
}

/// What the background saw when it last went to work.
struct Courtesy {
    at: Instant,
    jobs_ended: u64,
}

impl Courtesy {
    fn now() -> Self {
        Self { at: Instant::now(), jobs_ended: JOBS_ENDED.load(Relaxed) }
    }

    /// Sleeps until a whole nap has passed with nothing served, or its patience ends.
    fn give_way(&mut self) {
        // A long time since the last job was not all work.
        let deadline = Instant::now() + PATIENCE * self.at.elapsed().min(50 * NAP);
        while JOBS_BEGUN.load(Relaxed) != self.jobs_ended && Instant::now() < deadline {
            self.jobs_ended = JOBS_ENDED.load(Relaxed);
            thread::sleep(NAP.min(deadline - Instant::now()));
        }
        *self = Self::now();
    }
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Held for the whole of a job, so that callers take turns.
    turn: Mutex<()>,
}

struct Shared {
    gate: AtomicU64,
    /// Written by the caller that has the turn while the gate is shut and empty; read by workers inside it.
    job: UnsafeCell<Option<Job>>,
    /// One for each thread.
    cursors: Box<[Cursor]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    stopping: AtomicBool,
    /// Present in the background.
    courtesy: Option<Mutex<Courtesy>>,
}

// SAFETY: the gate orders every access to `job`, whose closure is `Sync`.
unsafe impl Sync for Shared {}
// SAFETY: as above.
unsafe impl Send for Shared {}

#[derive(Clone)]
struct Job {
    /// Lives until the gate is shut and empty.
    run: *const (dyn Fn(usize) + Sync),
    tasks: usize,
    caller: Thread,
}

/// The next unclaimed task of one thread's run, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

impl Pool {
    /// The caller of [`Pool::run`] counts as one of `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::start(threads, None)
    }

    /// Its callers should [`enter_background`] too.
    pub fn in_background(threads: usize) -> io::Result<Self> {
        Self::start(threads, Some(Mutex::new(Courtesy::now())))
    }

    fn start(threads: usize, courtesy: Option<Mutex<Courtesy>>) -> io::Result<Self> {
        let name = if courtesy.is_some() { "tuning" } else { "kernel" };
        let shared = Arc::new(Shared {
            gate: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            cursors: (0..threads.max(1)).map(|_| Cursor::default()).collect(),
            panic: Mutex::new(None),
            stopping: AtomicBool::new(false),
            courtesy,
        });
        let mut pool = Self { shared, workers: Vec::new(), turn: Mutex::new(()) };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers
                .push(thread::Builder::new().name(format!("{name}-{index}")).spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Calls `run` once with each number below `tasks`. If a task panics, so does this, after the others have ended.
    pub fn run(&self, tasks: usize, run: &(dyn Fn(usize) + Sync)) {
        if tasks <= 1 {
            return (0..tasks).for_each(run);
        }
        let _serving = self.shared.courtesy.is_none().then(Serving::begin);
        if let Some(courtesy) = &self.shared.courtesy {
            courtesy.lock().give_way();
        }
        if self.workers.is_empty() {
            return (0..tasks).for_each(run);
        }
        let _turn = self.turn.lock();
        let shared = &*self.shared;
        // SAFETY: only the lifetime changes, and this function returns after the last worker has left the job.
        let erased: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(run) };
        // SAFETY: we have the turn, and the last job left the gate shut and empty.
        unsafe { *shared.job.get() = Some(Job { run: erased, tasks, caller: thread::current() }) };
        for (index, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(index * tasks / self.threads(), Relaxed);
        }

        shared.gate.fetch_add(NEXT_JOB | OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        shared.work(0, tasks, run);
        shared.gate.fetch_and(!OPEN, AcqRel);
        shared.wait_until(|| shared.gate.load(Acquire) & INSIDE == 0);

        if let Some(payload) = shared.panic.lock().take() {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their tasks' panics, so there is no error to report.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        if self.courtesy.is_some() {
            enter_background()
        } else {
            lower_thread_priority()
        }
        let mut last_job = 0;
        while !self.stopping.load(Acquire) {
            self.wait_until(|| self.gate.load(Relaxed) / NEXT_JOB != last_job || self.stopping.load(Acquire));
            let entry = self.gate.fetch_update(Acquire, Relaxed, |gate| (gate & OPEN != 0).then_some(gate + 1));
            last_job = entry.unwrap_or_else(|shut| shut) / NEXT_JOB;
            if entry.is_err() {
                continue;
            }
            // SAFETY: we are inside the gate, so the job is not being replaced.
            let job = unsafe { &*self.job.get() }.clone().expect("the gate opens only on a job");
            // SAFETY: the closure lives until we leave.
            self.work(index, job.tasks, unsafe { &*job.run });
            if self.gate.fetch_sub(1, Release) & (OPEN | INSIDE) == 1 {
                job.caller.unpark();
            }
        }
    }

    /// Runs tasks until none is unclaimed, starting with those of thread `index`.
    fn work(&self, index: usize, tasks: usize, run: &(dyn Fn(usize) + Sync)) {
        let threads = self.cursors.len();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for owner in (index..threads).chain(0..index) {
                let end = (owner + 1) * tasks / threads;
                let claims = std::iter::repeat_with(|| self.cursors[owner].0.fetch_add(1, Relaxed));
                claims.take_while(|&task| task < end).for_each(run);
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().get_or_insert(payload);
        }
    }

    /// Spins and then parks. Whoever makes `done` true must unpark this thread afterwards.
    fn wait_until(&self, done: impl Fn() -> bool) {
        let start = Instant::now();
        while !done() {
            let is_in_the_way = self.courtesy.is_some() && JOBS_BEGUN.load(Relaxed) != JOBS_ENDED.load(Relaxed);
            if start.elapsed() < SPIN_TIME && !is_in_the_way { hint::spin_loop() } else { thread::park() }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn assert_each_task_runs_once(pool: &Pool, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task| _ = runs[task].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1), "{runs:?}");
    }

    #[test]
    fn every_task_runs_once_on_any_number_of_threads() {
        for threads in [1, 2, 7] {
            for pool in [Pool::new(threads).unwrap(), Pool::in_background(threads).unwrap()] {
                (0..200).for_each(|tasks| assert_each_task_runs_once(&pool, tasks));
            }
        }
    }

    #[test]
    fn the_background_gets_its_work_done_while_another_pool_is_never_idle() {
        let _serving = Serving::begin();
        let pool = Pool::in_background(2).unwrap();
        (0..20).for_each(|tasks| assert_each_task_runs_once(&pool, tasks));
    }

    #[test]
    fn callers_at_the_same_time_each_get_their_own_tasks_run() {
        let pool = Pool::new(3).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..200).for_each(|tasks| assert_each_task_runs_once(&pool, tasks)));
            }
        });
    }

    #[test]
    fn a_panic_on_a_worker_reaches_the_caller_and_the_pool_carries_on() {
        let pool = Pool::new(2).unwrap();
        let (both_busy, caller) = (Barrier::new(2), thread::current().id());
        let job = |_| {
            both_busy.wait();
            assert!(thread::current().id() == caller, "the worker's task failed");
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(|| pool.run(2, &job))).unwrap_err();
        assert_eq!(payload.downcast_ref::<&str>(), Some(&"the worker's task failed"));
        assert_each_task_runs_once(&pool, 50);
    }

    #[test]
    fn the_tasks_behind_a_stalled_one_are_taken_by_another_thread() {
        let pool = Pool::new(2).unwrap();
        let finished = AtomicUsize::new(0);
        let deadline = Instant::now() + Duration::from_secs(60);
        pool.run(10, &|task| {
            while task == 0 && finished.load(Relaxed) < 9 {
                assert!(Instant::now() < deadline, "the other tasks never ran");
                thread::yield_now();
            }
            finished.fetch_add(1, Relaxed);
        });
        assert_eq!(finished.into_inner(), 10);
    }
}
