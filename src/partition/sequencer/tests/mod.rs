//! The sequencer against clients whose messages are repeated, reordered and lost, and leaders that crash.

mod pipelines;
mod producers;

use std::collections::VecDeque;

use fatwood_storage::Offset;
use proptest::test_runner::{Config, RngSeed};
use tokio::sync::watch;

use super::{Room, Sequenced, Sequencer};
use crate::cluster::StateMachine;
use crate::partition::replica::Replica;
use crate::partition::state::State;

const ROOMY: Room = Room { batch_bytes_max: usize::MAX, disk_full: false };

fn seeded() -> Config {
    Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A partition without Raft or a disk. Its answers, of type `A`, come out in order as entries commit.
struct Model<A> {
    sequencer: Sequencer,
    uncommitted: VecDeque<(Option<Sequenced>, A)>,
    replica: Replica,
    log: Vec<Sequenced>,
}

fn replica() -> Replica {
    Replica { committed: Default::default(), end: watch::Sender::new(Offset::ZERO) }
}

impl<A> Model<A> {
    fn new() -> Self {
        let sequencer = Sequencer::new(State::default());
        Model { sequencer, uncommitted: VecDeque::new(), replica: replica(), log: Vec::new() }
    }

    fn committed(&self) -> State {
        self.replica.committed.read().clone()
    }

    fn submit(&mut self, decide: impl FnOnce(&mut Sequencer) -> A) {
        let answer = decide(&mut self.sequencer);
        self.uncommitted.push_back((self.sequencer.poll_entry(), answer));
        assert!(self.sequencer.poll_entry().is_none());
    }

    /// Ends up to `count` requests.
    fn commit(&mut self, count: usize) -> Vec<A> {
        let mut answers = Vec::new();
        for (entry, answer) in self.uncommitted.drain(..count.min(self.uncommitted.len())) {
            if let Some(entry) = entry {
                if let Some((base_offset, _)) = entry.records {
                    assert_eq!(base_offset, self.replica.committed.read().end);
                }
                self.replica.apply(&entry.clone().into()).unwrap();
                self.log.push(entry);
            }
            answers.push(answer);
        }
        if self.uncommitted.is_empty() {
            assert_eq!(self.sequencer.state, *self.replica.committed.read());
        }
        answers
    }

    /// The first `survivors` requests commit unanswered, the rest are lost, and a new leader starts from a checkpoint.
    fn crash(&mut self, survivors: usize) {
        self.commit(survivors);
        self.uncommitted.clear();
        let (before, checkpoint) = (self.committed(), self.replica.checkpoint());
        self.replica = replica();
        self.replica.restore(&checkpoint).unwrap();
        assert_eq!(self.committed(), before);
        self.sequencer = Sequencer::new(before);
    }
}
