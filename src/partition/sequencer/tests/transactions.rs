use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::batch::{Batch, BatchBuilder, ProducerStamp, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::partition::state::Milestone;
use crate::partition::{PartitionError, Serial, TransactionId};

fn batch(id: i64, base_sequence: i32) -> Batch {
    let mut builder = BatchBuilder::new();
    builder.producer(ProducerStamp { id, epoch: 0, base_sequence });
    builder.push(0, None, Some(b"x"), &[]);
    builder.finish_transactional()
}

fn id(producer: i64, serial: i64) -> TransactionId {
    TransactionId { producer, serial: Serial(serial) }
}

/// As the log would have it.
fn stored(offset: Offset, batch: &Batch) -> Batch {
    let bytes = [&offset.0.to_be_bytes()[..], &batch.bytes()[8..]].concat();
    Batch::split(bytes.into()).next().unwrap().unwrap()
}

#[derive(Clone, Debug)]
enum Step {
    /// `age` counts transactions back from the producer's current one, for a batch or a marker that comes late.
    Write {
        producer: i64,
        age: usize,
    },
    Repeat {
        producer: i64,
        age: usize,
    },
    End {
        producer: i64,
        verdict: Verdict,
    },
    Checkpoint,
    ChangeLeader,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..3_i64).prop_map(|producer| Step::Write { producer, age: 0 }),
        1 => (0..3_i64, 1..3_usize).prop_map(|(producer, age)| Step::Write { producer, age }),
        2 => (0..3_i64, 1..3_usize).prop_map(|(producer, age)| Step::Repeat { producer, age }),
        1 => (0..3_i64).prop_map(|producer| Step::End { producer, verdict: Verdict::Commit }),
        1 => (0..3_i64).prop_map(|producer| Step::End { producer, verdict: Verdict::Abort }),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::ChangeLeader),
    ]
}

/// What Kafka's consumer makes of the batches below the stable offset, and of their list of aborted transactions.
fn consume(model: &Model<()>, from: Offset) -> Vec<Offset> {
    let state = model.committed();
    let records = model.log.iter().filter_map(|entry| entry.records.as_ref());
    let stable = records.filter(|(offset, _)| (from..state.stable_below()).contains(offset));
    let batches = Vec::from_iter(stable.map(|(offset, batch)| stored(*offset, batch)));
    let mut listed = BTreeSet::from_iter(batches.iter().filter_map(|batch| state.transactions.aborted(batch)));
    let (mut skipping, mut seen) = (BTreeSet::new(), Vec::new());
    for batch in batches {
        skipping.extend(listed.extract_if(.., |it| it.first <= batch.base_offset()).map(|it| it.producer));
        let producer = batch.producer().unwrap().id;
        match batch.verdict() {
            Some(Verdict::Abort) => drop(skipping.remove(&producer)),
            None if !skipping.contains(&producer) => seen.push(batch.base_offset()),
            _ => {}
        }
    }
    seen
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_consumer_reads_exactly_what_is_committed_whatever_comes_late(steps in vec(step(), 0..80), from in 0..20_i64) {
        let mut model = Model::<()>::new();
        // For each producer: the verdicts so far, whose count is its current serial, and its next sequence.
        let (mut verdicts, mut sequences) = (BTreeMap::<i64, Vec<Verdict>>::new(), BTreeMap::<i64, i32>::new());
        let mut written = BTreeMap::<Offset, (i64, usize)>::new();
        for step in steps {
            match step {
                Step::Write { producer, age } => {
                    let Some(serial) = verdicts.entry(producer).or_default().len().checked_sub(age) else { continue };
                    let sequence = sequences.entry(producer).or_default();
                    model.submit(|sequencer| {
                        let offset = sequencer.append_in(Serial(serial as i64), batch(producer, *sequence), ROOMY, 0);
                        assert_eq!(offset.is_ok(), age == 0, "{offset:?}");
                        *sequence += i32::from(offset.is_ok());
                        written.extend(offset.map(|offset| (offset, (producer, serial))));
                    });
                }
                Step::Repeat { producer, age } => {
                    let verdicts = verdicts.entry(producer).or_default();
                    let Some(serial) = verdicts.len().checked_sub(age) else { continue };
                    model.submit(|it| assert!(!it.end_transaction(id(producer, serial as i64), 0, verdicts[serial], 0)));
                }
                Step::End { producer, verdict } => {
                    let verdicts = verdicts.entry(producer).or_default();
                    model.submit(|it| assert!(it.end_transaction(id(producer, verdicts.len() as i64), 0, verdict, 0)));
                    verdicts.push(verdict);
                }
                Step::Checkpoint => model.take_checkpoint(),
                Step::ChangeLeader => model.change_leader(),
            }
            model.commit(1);
        }

        let verdict = |&(producer, serial): &(i64, usize)| verdicts[&producer].get(serial).copied();
        let stable = written.iter().take_while(|(_, transaction)| verdict(transaction).is_some());
        let committed = stable.filter(|&(offset, it)| offset.0 >= from && verdict(it) == Some(Verdict::Commit));
        prop_assert_eq!(consume(&model, Offset(from)), Vec::from_iter(committed.map(|(&offset, _)| offset)));
    }
}

#[test]
fn a_producer_with_an_open_transaction_cannot_write_outside_it() {
    let sequencer = &mut Sequencer::new(State::default());
    sequencer.append_in(Serial(1), batch(1, 0), ROOMY, 0).unwrap();
    let outside = || super::producers::batch(1, 0, 1, 1);
    assert!(matches!(sequencer.append(outside(), ROOMY, 0), Err(PartitionError::OutsideTransaction(1))));
    sequencer.end_transaction(id(1, 1), 0, Verdict::Commit, 0);
    assert_eq!(sequencer.append(outside(), ROOMY, 0).unwrap(), Offset(2));
}

#[test]
fn a_later_commit_aborts_a_transaction_whose_own_marker_was_lost() {
    let sequencer = &mut Sequencer::new(State::default());
    sequencer.append_in(Serial(1), batch(1, 0), ROOMY, 0).unwrap();
    assert!(sequencer.end_transaction(id(1, 2), 0, Verdict::Commit, 0));
    assert!(sequencer.state.transactions.aborted(&batch(1, 0)).is_some());
}

#[test]
fn an_abort_is_forgotten_only_once_its_marker_is_past_retention_or_every_replicas_compaction() {
    let forgetters: [fn(&mut Sequencer, Offset); 2] =
        [Sequencer::note_expired, |sequencer, below| sequencer.note_compacted(Milestone { below, time_ms: 0 }, 0)];
    for forget in forgetters {
        let sequencer = &mut Sequencer::new(State::default());
        sequencer.append_in(Serial(1), batch(1, 0), ROOMY, 0).unwrap();
        sequencer.end_transaction(id(1, 1), 0, Verdict::Abort, 0);
        let oldest = [1, 2].map(|below| {
            forget(sequencer, Offset(below));
            sequencer.state.transactions.oldest_abort()
        });
        assert_eq!(oldest, [Some(Offset(1)), None]);
    }
}

#[test]
fn a_conditional_batch_is_refused_once_the_log_has_moved_on() {
    let (sequencer, plain) = (&mut Sequencer::new(State::default()), || crate::partition::fixture::batch(&["x"]));
    assert_eq!(sequencer.append_at(Offset(0), plain(), ROOMY, 0).unwrap(), Offset(0));
    assert!(matches!(sequencer.append_at(Offset(0), plain(), ROOMY, 0), Err(PartitionError::Overtaken)));
}
