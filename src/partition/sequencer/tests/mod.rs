//! The sequencer against clients whose messages are repeated, reordered and lost, and leaders that crash.

mod delivery;
mod mirrors;
mod pipelines;
mod producers;
mod transactions;
mod windows;

use std::collections::VecDeque;

use fatwood_storage::Offset;
use proptest::test_runner::{Config, RngSeed};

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
    /// The last one taken, and how many entries it covers.
    checkpoint: (Vec<u8>, usize),
}

fn replica() -> Replica {
    Replica::default()
}

impl<A> Model<A> {
    fn new() -> Self {
        let sequencer = Sequencer::new(State::default());
        let checkpoint = (replica().checkpoint(), 0);
        Model { sequencer, uncommitted: VecDeque::new(), replica: replica(), log: Vec::new(), checkpoint }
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

    fn take_checkpoint(&mut self) {
        self.checkpoint = (self.replica.checkpoint(), self.log.len());
    }

    /// What is uncommitted is lost. The new leader has come to the same state, from a checkpoint and the log after it.
    fn change_leader(&mut self) {
        let before = self.committed();
        self.restart();
        assert_eq!(self.committed(), before);
    }

    fn restart(&mut self) {
        let (checkpoint, covered) = &self.checkpoint;
        self.replica = replica();
        self.replica.restore(checkpoint).unwrap();
        self.log[*covered..].iter().for_each(|entry| self.replica.apply(&entry.clone().into()).unwrap());
        self.uncommitted.clear();
        self.sequencer = Sequencer::new(self.committed());
    }
}
