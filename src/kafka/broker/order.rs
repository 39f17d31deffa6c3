//! Keeps an idempotent producer's pipelined batches in order when one of them is turned away.
//!
//! A partition lets a producer that it does not know start at any sequence. If a node turned the first batch away, and
//! came to lead just before the second, it would store the second, and the first could never follow. So once a batch
//! is turned away, the connection turns away those behind it, until the client goes back to send them again.

use std::collections::HashMap;
use std::hash::BuildHasher;

use fatwood_storage::batch::ProducerStamp;

use super::directory::TopicKey;
use super::refusal::Refusal;
use crate::kafka::wire::ErrorCode;

/// Past this many, a connection starts afresh.
const STREAMS_MAX: usize = 20_000;

/// One for each connection.
#[derive(Default)]
pub struct Order {
    streams: HashMap<Stream, Standing>,
}

/// Stands for a topic's name, which comes from the client and may be long.
#[derive(Clone, Copy)]
pub struct TopicHash(u64);

/// One producer's batches for one partition, in one epoch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stream(u64);

#[derive(Clone, Copy)]
enum Standing {
    /// The partition has stored a batch, so it checks the sequences itself.
    Known,
    /// The sequence of the last batch to be turned away. One that is no higher shows that the client has gone back.
    /// To wait for the first would not do, since another leader may have taken that one.
    TurnedAway(i32),
}

/// A batch's place in its stream.
#[derive(Clone, Copy)]
pub struct Turn {
    stream: Stream,
    sequence: i32,
}

impl Order {
    pub fn topic(&self, key: TopicKey) -> TopicHash {
        TopicHash(self.streams.hasher().hash_one(key))
    }

    pub fn turn(&self, topic: TopicHash, index: i32, stamp: ProducerStamp) -> Turn {
        let stream = Stream(self.streams.hasher().hash_one((topic.0, index, stamp.id, stamp.epoch)));
        Turn { stream, sequence: stamp.base_sequence }
    }

    /// If not, the batch's outcome must be recorded before the next is admitted.
    pub fn is_known(&self, turn: Turn) -> bool {
        matches!(self.streams.get(&turn.stream), Some(Standing::Known))
    }

    pub fn admit(&self, turn: Turn) -> Result<(), Refusal> {
        // Sequences wrap from `i32::MAX` to zero.
        let follows = |last: i32| (1..1 << 30).contains(&(turn.sequence.wrapping_sub(last) & i32::MAX));
        match self.streams.get(&turn.stream) {
            Some(&Standing::TurnedAway(last)) if follows(last) => {
                Err(Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, "an earlier batch was turned away; send it first"))
            }
            _ => Ok(()),
        }
    }

    /// Takes the outcomes in the order of their batches, and gives what to tell the client.
    pub fn record<T>(&mut self, turn: Turn, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        // Told of a gap that is none of its making, a client would start a new epoch, and might repeat records.
        let outcome = match outcome {
            Err(gap) if gap.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => self.admit(turn).and(Err(gap)),
            outcome => outcome,
        };
        if self.streams.len() >= STREAMS_MAX {
            self.streams.clear();
        }
        match &outcome {
            Ok(_) => self.streams.insert(turn.stream, Standing::Known),
            Err(refusal) if refusal.is_passing() => {
                self.streams.insert(turn.stream, Standing::TurnedAway(turn.sequence))
            }
            Err(_) => self.streams.remove(&turn.stream),
        };
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: i16 = 0;
    const NOT_LEADER: i16 = 6;
    const GAP: i16 = 45;

    /// Takes each batch's sequence and what its partition would say. Gives what the client is told.
    fn told(batches: &[(i32, i16)]) -> Vec<i16> {
        let mut order = Order::default();
        let tell = |&(base_sequence, code): &(i32, i16)| {
            let turn = order.turn(TopicHash(0), 0, ProducerStamp { id: 1, epoch: 0, base_sequence });
            // A gap is found by a partition that has the batch already, before the refusal ahead of it is recorded.
            let admitted = if code == GAP { Ok(()) } else { order.admit(turn) };
            let outcome = admitted.and(if code == STORED { Ok(()) } else { Err(Refusal::new(ErrorCode(code), "")) });
            order.record(turn, outcome).err().map_or(STORED, |refusal| refusal.code.0)
        };
        batches.iter().map(tell).collect()
    }

    #[test]
    fn batches_wait_behind_one_that_was_turned_away_even_across_the_wrap() {
        let sent = [(i32::MAX, NOT_LEADER), (0, STORED), (1, STORED), (i32::MAX, STORED), (0, STORED), (1, STORED)];
        assert_eq!(told(&sent), [NOT_LEADER, NOT_LEADER, NOT_LEADER, STORED, STORED, STORED]);
    }

    #[test]
    fn a_producer_that_went_on_at_another_leader_loses_one_try_when_it_returns() {
        assert_eq!(told(&[(0, NOT_LEADER), (50, STORED), (50, STORED)]), [NOT_LEADER, NOT_LEADER, STORED]);
    }

    #[test]
    fn a_gap_is_reported_only_if_it_is_the_clients_own() {
        let sent = [(0, STORED), (1, NOT_LEADER), (2, GAP), (1, STORED), (3, GAP)];
        assert_eq!(told(&sent), [STORED, NOT_LEADER, NOT_LEADER, STORED, GAP]);
    }
}
