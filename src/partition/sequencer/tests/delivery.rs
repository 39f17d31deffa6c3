//! Idempotent producers, over a network that loses, repeats and reorders their batches.

use fatwood_storage::batch::Batch;
use proptest::prelude::*;
use proptest::sample::Index;

use super::producers::batch;
use super::*;
use crate::partition::PartitionError;

const PRODUCERS: usize = 3;
const BATCHES: usize = 20;

#[derive(Clone, Debug)]
enum Step {
    /// Delivers the batch this far from the producer's first unacknowledged one. At most five are in flight.
    Deliver {
        producer: usize,
        distance: isize,
    },
    /// A batch that was sent at any time before, under any epoch.
    DeliverLate(Index),
    Commit {
        count: usize,
        answered: bool,
    },
    Checkpoint,
    ChangeLeader,
    /// The producer gives up on what is unacknowledged, and begins again.
    NewEpoch {
        producer: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let distance = prop_oneof![2 => 0..2isize, 1 => -8..5isize];
    prop_oneof![
        36 => (0..PRODUCERS, distance).prop_map(|(producer, distance)| Step::Deliver { producer, distance }),
        6 => any::<Index>().prop_map(Step::DeliverLate),
        12 => (1..8usize, prop::bool::weighted(0.75)).prop_map(|(count, answered)| Step::Commit { count, answered }),
        2 => Just(Step::Checkpoint),
        3 => Just(Step::ChangeLeader),
        1 => (0..PRODUCERS).prop_map(|producer| Step::NewEpoch { producer }),
    ]
}

#[derive(Clone, Copy)]
struct Label {
    producer: usize,
    epoch: usize,
    number: usize,
}

/// The batches of one epoch of one producer, and the offsets acknowledged for them.
type Session = Vec<(Batch, Option<Offset>)>;

fn session(producer: usize, epoch: usize, first_sequence: i32) -> Session {
    let mut sequence = i64::from(first_sequence);
    Vec::from_iter((0..BATCHES).map(|number| {
        let (base, records) = (sequence % (1 << 31), 1 + (number + producer) % 3);
        sequence += records as i64;
        (batch(producer as i64, epoch as i16, base as i32, records), None)
    }))
}

struct Clients {
    partition: Model<(Label, Result<Offset, PartitionError>)>,
    /// By producer, and then by epoch.
    sessions: Vec<Vec<Session>>,
    sent: Vec<Label>,
}

impl Clients {
    fn new(first_sequence: i32) -> Clients {
        let sessions = (0..PRODUCERS).map(|producer| vec![session(producer, 0, first_sequence)]).collect();
        Clients { partition: Model::new(), sessions, sent: Vec::new() }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Deliver { producer, distance } => self.send(producer, distance),
            Step::DeliverLate(label) => self.deliver(*label.get(&self.sent)),
            Step::Commit { count, answered: true } => self.commit(count),
            Step::Commit { count, answered: false } => drop(self.partition.commit(count)),
            Step::Checkpoint => self.partition.take_checkpoint(),
            Step::ChangeLeader => self.partition.change_leader(),
            Step::NewEpoch { producer } => {
                let sessions = &mut self.sessions[producer];
                sessions.push(session(producer, sessions.len(), 0));
            }
        }
    }

    fn send(&mut self, producer: usize, distance: isize) {
        let epoch = self.sessions[producer].len() - 1;
        let unacknowledged = self.sessions[producer][epoch].iter().take_while(|(_, offset)| offset.is_some()).count();
        let label = Label { producer, epoch, number: unacknowledged.saturating_add_signed(distance).min(BATCHES - 1) };
        self.sent.push(label);
        self.deliver(label);
    }

    fn deliver(&mut self, label: Label) {
        let batch = self.sessions[label.producer][label.epoch][label.number].0.clone();
        self.partition.submit(|sequencer| (label, sequencer.append(batch, ROOMY, 0)));
    }

    fn commit(&mut self, count: usize) {
        for (Label { producer, epoch, number }, answer) in self.partition.commit(count) {
            if let Ok(offset) = answer {
                let acknowledged = self.sessions[producer][epoch][number].1.get_or_insert(offset);
                assert_eq!(*acknowledged, offset, "one batch was acknowledged at two offsets");
            }
        }
    }

    fn round_without_faults(&mut self) {
        (0..PRODUCERS).for_each(|producer| self.send(producer, 0));
        self.commit(usize::MAX);
    }

    /// The log holds the first batches of each session, every acknowledged one among them, and all of the last.
    fn check(&self, producer: usize) {
        let stored = self.partition.log.iter().filter_map(|entry| entry.records.as_ref());
        let stored = Vec::from_iter(stored.filter(|(_, batch)| batch.producer().unwrap().id == producer as i64));
        let epoch_of = |batch: &Batch| batch.producer().unwrap().epoch as usize;
        assert!(stored.is_sorted_by_key(|(_, batch)| epoch_of(batch)), "an older epoch wrote after a newer one");
        for (epoch, session) in self.sessions[producer].iter().enumerate() {
            let mut stored = stored.iter().filter(|(_, batch)| epoch_of(batch) == epoch);
            for (sent, acknowledged) in session {
                match stored.next() {
                    Some((offset, batch)) => {
                        assert_eq!(batch, sent, "a batch is out of order");
                        assert_eq!(
                            acknowledged.unwrap_or(*offset),
                            *offset,
                            "a batch is not where it was acknowledged"
                        );
                    }
                    None => assert_eq!(*acknowledged, None, "an acknowledged batch is lost"),
                }
            }
            assert!(stored.next().is_none(), "a batch is stored twice");
        }
        let last = self.sessions[producer].last().unwrap();
        assert!(last.iter().all(|(_, acknowledged)| acknowledged.is_some()), "the producer is stuck");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_acknowledged_batch_is_stored_once_and_in_order_and_no_older_epoch_writes_after_a_newer(
        first_sequence in prop_oneof![Just(0), i32::MAX - 30..=i32::MAX],
        steps in prop::collection::vec(step(), 0..300),
    ) {
        let mut clients = Clients::new(first_sequence);
        // An unknown producer may start anywhere, so only its first batch cannot be overtaken safely.
        clients.round_without_faults();
        steps.into_iter().for_each(|step| clients.take(step));
        (0..BATCHES).for_each(|_| clients.round_without_faults());
        (0..PRODUCERS).for_each(|producer| clients.check(producer));
    }
}
