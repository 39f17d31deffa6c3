//! The producers and the consumer group that work all through the run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::{INPUT, TOPICS};
use crate::history::{Kind, Load, Member, Record};
use crate::support::{PATIENCE, eventually};

/// Each producer sends two records this often.
const PERIOD: Duration = Duration::from_millis(60);
const IN_FLIGHT_MAX: usize = 200;
const MEMBERS: usize = 2;
/// One producer waits for a silent leader. The other gives up on it, and sends the same batches to its successor.
const PRODUCERS: [(&str, &[&str]); 2] = [
    ("patient", &[]),
    ("hasty", &["socket.timeout.ms=1500", "topic.metadata.refresh.interval.ms=500", "metadata.max.age.ms=900000"]),
];

pub struct Producers {
    /// The thread ends once these are dropped.
    loads: Arc<Mutex<Vec<Load>>>,
    sender: JoinHandle<()>,
}

impl Producers {
    pub fn start(bootstrap: &str, random: &mut StdRng) -> Producers {
        let start = |(name, settings)| Load::start(bootstrap, INPUT, settings, name, StdRng::from_rng(random));
        let loads = Arc::new(Mutex::new(Vec::from(PRODUCERS.map(start))));
        let shared = Arc::downgrade(&loads);
        let sender = thread::spawn(move || {
            while let Some(loads) = shared.upgrade() {
                for load in loads.lock().iter_mut() {
                    load.collect();
                    load.send(IN_FLIGHT_MAX.saturating_sub(load.in_flight()).min(2));
                }
                drop(loads);
                thread::sleep(PERIOD);
            }
        });
        Producers { loads, sender }
    }

    /// Waits until each has had everything acknowledged, up to a record that it has yet to send.
    pub fn await_progress(&self, mut meanwhile: impl FnMut()) {
        let serials = Vec::from_iter(self.loads.lock().iter().map(Load::next_serial));
        eventually(PATIENCE, "writes to be acknowledged", || {
            assert!(!self.sender.is_finished(), "a producer has failed");
            meanwhile();
            let loads = self.loads.lock();
            loads.iter().zip(&serials).all(|(load, &serial)| load.is_acknowledged_through(serial)).then_some(())
        });
    }

    pub fn acknowledged(&self) -> usize {
        self.loads.lock().iter().map(|load| load.next_serial() - load.in_flight()).sum()
    }

    /// What [`Load::finish`] gives, for each.
    pub fn finish(self) -> (Vec<Vec<Kind>>, Vec<Vec<Record>>) {
        let loads = std::mem::take(&mut *self.loads.lock());
        loads.into_iter().map(Load::finish).unzip()
    }
}

/// It reads the pipeline's input and both of its outputs.
pub struct Group {
    pub members: Vec<Member>,
    rebalances: usize,
}

impl Group {
    /// Returns once every member has committed.
    pub fn start(bootstrap: &str) -> Group {
        let members = (0..MEMBERS).map(|_| Member::start(bootstrap, "readers", &TOPICS)).collect();
        let mut group = Group { members, rebalances: 0 };
        eventually(PATIENCE, "every member to commit", || {
            group.collect();
            group.members.iter().all(|member| member.commits > 0).then_some(())
        });
        group
    }

    pub fn collect(&mut self) {
        self.members.iter_mut().for_each(Member::collect);
    }

    /// The members take turns to leave and to join again.
    pub fn rebalance(&mut self) {
        self.rebalances += 1;
        let member = &mut self.members[self.rebalances % MEMBERS];
        member.rejoin();
        let before = member.assignments;
        eventually(PATIENCE, "a new assignment", || {
            member.collect();
            (member.assignments > before).then_some(())
        });
    }

    pub fn total(&self, count: impl Fn(&Member) -> usize) -> usize {
        self.members.iter().map(count).sum()
    }

    /// How far into the topic the group has read, in records.
    pub fn reach(&self, topic: &str) -> usize {
        let mut furthest = BTreeMap::new();
        for ((name, partition), &reach) in self.members.iter().flat_map(|member| &member.reach) {
            let known = furthest.entry(partition).or_insert(0);
            *known = if name == topic { reach.max(*known) } else { *known };
        }
        furthest.into_values().sum()
    }
}
