//! The requests that wait for a model. Each of its replicas pulls from here as it has room.
//!
//! A replica takes no more than its share of the requests among those that have room, so a burst that one could hold
//! alone is still spread over all of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;

use parking_lot::Mutex;

use super::{Job, ModelStats, Replica};

/// The end that requests go in at. Once it is dropped, the replicas finish what there is and are unloaded.
#[derive(Default)]
pub struct Backlog(Arc<Mutex<Shared>>);

/// One replica's end.
pub struct Tap {
    shared: Arc<Mutex<Shared>>,
    index: usize,
}

#[derive(Default)]
struct Shared {
    jobs: VecDeque<Job>,
    replicas: Vec<Replica>,
    /// For each replica, whether it had room when it last pulled.
    has_room: Vec<bool>,
    /// The threads that run the replicas, and sleep by parking.
    threads: Vec<Thread>,
    closed: bool,
}

impl Shared {
    fn live(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.failure.is_none())
    }

    fn wake(&self) {
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Backlog {
    pub fn tap(&self, device: String, thread: Thread) -> Tap {
        let mut shared = self.0.lock();
        shared.replicas.push(Replica { device, failure: None, stats: ModelStats::default() });
        shared.has_room.push(true);
        shared.threads.push(thread);
        Tap { shared: Arc::clone(&self.0), index: shared.replicas.len() - 1 }
    }

    /// If no replica is left the job is dropped, which whoever waits on it sees as a stopped model.
    pub fn push(&self, job: Job) {
        let mut shared = self.0.lock();
        if shared.live().next().is_some() {
            shared.jobs.push_back(job);
            shared.wake();
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.0.lock().live().next().is_none()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.0.lock().replicas.clone()
    }

    pub fn stats(&self) -> ModelStats {
        let shared = self.0.lock();
        let here = ModelStats { waiting: shared.jobs.len() as u64, ..ModelStats::default() };
        shared.replicas.iter().fold(here, |sum, replica| sum + replica.stats)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        shared.closed = true;
        shared.wake();
    }
}

impl Tap {
    /// Takes the oldest jobs, at most `room` of them.
    pub fn pull(&self, room: usize) -> Vec<Job> {
        let mut shared = self.shared.lock();
        shared.jobs.retain(|job| !job.reply.is_cancelled());
        shared.has_room[self.index] = room > 0;
        let load = |replica: &Replica| (replica.stats.running + replica.stats.waiting) as usize;
        let open =
            shared.replicas.iter().zip(&shared.has_room).filter(|&(replica, &room)| room && replica.failure.is_none());
        let share = (shared.jobs.len() + open.clone().map(|(replica, _)| load(replica)).sum::<usize>())
            .div_ceil(open.count().max(1));
        let count = share.saturating_sub(load(&shared.replicas[self.index])).min(room).min(shared.jobs.len());
        shared.replicas[self.index].stats.waiting += count as u64;
        shared.jobs.drain(..count).collect()
    }

    /// Whether no job will ever come again.
    pub fn is_dry(&self) -> bool {
        let shared = self.shared.lock();
        shared.closed && shared.jobs.is_empty()
    }

    pub fn report(&self, stats: ModelStats) {
        self.shared.lock().replicas[self.index].stats = stats;
    }

    /// Leaves the backlog to the other replicas. The first reason that is given stands.
    pub fn stop(&self, reason: &str) {
        let mut shared = self.shared.lock();
        let Replica { failure, stats, .. } = &mut shared.replicas[self.index];
        failure.get_or_insert_with(|| reason.to_owned());
        *stats = ModelStats { running: 0, waiting: 0, kv_pages_used: 0, kv_pages_total: 0, ..*stats };
        if shared.live().next().is_none() {
            shared.jobs.clear();
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.stop("it was unloaded");
    }
}
