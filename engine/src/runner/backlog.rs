//! The requests that wait for a model. Each of its replicas pulls from here as it has room.
//!
//! A replica takes no more than its share of the requests among those that have room, so a burst that one could hold
//! alone is still spread over all of them.

use std::sync::Arc;
use std::thread::Thread;

use parking_lot::Mutex;

use super::{Job, ModelStats, Replica};
use crate::precedence::Precedence;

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
    jobs: Precedence<Job>,
    members: Vec<Member>,
    closed: bool,
}

struct Member {
    replica: Replica,
    /// The one that runs it, and sleeps by parking.
    thread: Thread,
    /// As of its last pull.
    has_room: bool,
}

impl Member {
    fn is_live(&self) -> bool {
        self.replica.failure.is_none()
    }

    fn load(&self) -> usize {
        (self.replica.stats.running + self.replica.stats.waiting) as usize
    }
}

impl Shared {
    fn is_stopped(&self) -> bool {
        !self.members.iter().any(Member::is_live)
    }

    /// The load that each replica with room would have, were the requests spread evenly among those.
    fn share(&self) -> usize {
        let open = || self.members.iter().filter(|member| member.has_room && member.is_live());
        (self.jobs.len() + open().map(Member::load).sum::<usize>()).div_ceil(open().count().max(1))
    }

    fn wake(&self) {
        self.members.iter().for_each(|member| member.thread.unpark());
    }
}

impl Backlog {
    pub fn tap(&self, device: String, thread: Thread) -> Tap {
        let mut shared = self.0.lock();
        let replica = Replica { device, failure: None, stats: ModelStats::default() };
        shared.members.push(Member { replica, thread, has_room: true });
        Tap { shared: Arc::clone(&self.0), index: shared.members.len() - 1 }
    }

    /// If no replica is left the job is dropped, which whoever waits on it sees as a stopped model.
    pub fn push(&self, job: Job) {
        let mut shared = self.0.lock();
        if !shared.is_stopped() {
            shared.jobs.push(job.priority(), job);
            shared.wake();
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.0.lock().is_stopped()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.0.lock().members.iter().map(|member| member.replica.clone()).collect()
    }

    pub fn stats(&self) -> ModelStats {
        let shared = self.0.lock();
        let here = ModelStats { waiting: shared.jobs.len() as u64, ..ModelStats::default() };
        shared.members.iter().fold(here, |sum, member| sum + member.replica.stats)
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
    /// Takes the next jobs, at most `room` of them.
    pub fn pull(&self, room: usize) -> Vec<Job> {
        let mut shared = self.shared.lock();
        shared.jobs.retain(|job| !job.reply.is_cancelled());
        shared.members[self.index].has_room = room > 0;
        let count = shared.share().saturating_sub(shared.members[self.index].load()).min(room).min(shared.jobs.len());
        shared.members[self.index].replica.stats.waiting += count as u64;
        (0..count).map_while(|_| shared.jobs.pop()).collect()
    }

    /// Takes a job beyond its room, if it `yields_to` the highest priority here and no other replica has room.
    pub fn pull_urgent(&self, yields_to: impl FnOnce(i32) -> bool) -> Option<Job> {
        let mut shared = self.shared.lock();
        let mut others = shared.members.iter().enumerate().filter(|&(index, _)| index != self.index);
        if others.any(|(_, other)| other.has_room && other.is_live()) || !yields_to(shared.jobs.highest()?) {
            return None;
        }
        shared.members[self.index].replica.stats.waiting += 1;
        shared.jobs.pop()
    }

    /// Whether no job will ever come again.
    pub fn is_dry(&self) -> bool {
        let shared = self.shared.lock();
        shared.closed && shared.jobs.is_empty()
    }

    pub fn report(&self, stats: ModelStats) {
        self.shared.lock().members[self.index].replica.stats = stats;
    }

    /// Leaves the backlog to the other replicas. The first reason that is given stands.
    pub fn stop(&self, reason: &str) {
        let mut shared = self.shared.lock();
        let Replica { failure, stats, .. } = &mut shared.members[self.index].replica;
        failure.get_or_insert_with(|| reason.to_owned());
        *stats = ModelStats { running: 0, waiting: 0, kv_pages_used: 0, kv_pages_total: 0, ..*stats };
        if shared.is_stopped() {
            shared.jobs = Precedence::default();
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.stop("it was unloaded");
    }
}
