use fatwood_storage::batch::{Batch, ProducerStamp};

use super::*;
use crate::partition::PartitionError;
use crate::partition::fixture::stamped_batch;

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

pub fn batch(id: i64, epoch: i16, base_sequence: i32, records: usize) -> Batch {
    stamped_batch(ProducerStamp { id, epoch, base_sequence }, &vec!["x"; records])
}

/// The base offset, or the error as text.
fn append(sequencer: &mut Sequencer, batch: Batch) -> Result<i64, String> {
    sequencer.append(batch, ROOMY, 0).map(|offset| offset.0).map_err(|error| error.to_string())
}

fn out_of_order(got: i32, expected: i32) -> Result<i64, String> {
    Err(PartitionError::OutOfOrderSequence { producer: 1, expected, got }.to_string())
}

#[test]
fn a_retry_of_the_last_five_batches_gets_its_offset_and_an_older_one_or_a_gap_is_refused() {
    let sequencer = &mut Sequencer::new(State::default());
    for number in 0..6 {
        assert_eq!(append(sequencer, batch(1, 0, 100 + 2 * number, 2)), Ok(2 * i64::from(number)));
    }
    for number in 1..6 {
        assert_eq!(append(sequencer, batch(1, 0, 100 + 2 * number, 2)), Ok(2 * i64::from(number)));
    }
    assert_eq!(append(sequencer, batch(1, 0, 100, 2)), out_of_order(100, 112));
    assert_eq!(append(sequencer, batch(1, 0, 110, 3)), out_of_order(110, 112));
    assert_eq!(append(sequencer, batch(1, 0, 113, 1)), out_of_order(113, 112));
    assert_eq!(sequencer.state.end, Offset(12));
}

#[test]
fn a_new_epoch_starts_at_zero_and_shuts_out_the_old_one() {
    let sequencer = &mut Sequencer::new(State::default());
    assert_eq!(append(sequencer, batch(1, 0, 0, 1)), Ok(0));
    assert_eq!(append(sequencer, batch(1, 1, 1, 1)), out_of_order(1, 0));
    assert_eq!(append(sequencer, batch(1, 1, 0, 1)), Ok(1));
    assert_eq!(append(sequencer, batch(1, 1, 0, 1)), Ok(1));
    let stale = PartitionError::StaleProducerEpoch { producer: 1, current: 1, got: 0 };
    assert_eq!(append(sequencer, batch(1, 0, 1, 1)), Err(stale.to_string()));
}

#[test]
fn sequences_wrap_to_zero() {
    let sequencer = &mut Sequencer::new(State::default());
    assert_eq!(append(sequencer, batch(1, 0, i32::MAX - 1, 3)), Ok(0));
    assert_eq!(append(sequencer, batch(1, 0, 0, 1)), out_of_order(0, 1));
    assert_eq!(append(sequencer, batch(1, 0, 1, 1)), Ok(3));
}

#[test]
fn a_producer_is_forgotten_after_a_silent_day() {
    let sequencer = &mut Sequencer::new(State::default());
    sequencer.append(batch(1, 0, 0, 1), ROOMY, 0).unwrap();
    sequencer.append(batch(2, 0, 0, 1), ROOMY, DAY_MS).unwrap();
    assert_eq!(append(sequencer, batch(1, 0, 7, 1)), out_of_order(7, 1));
    sequencer.append(batch(2, 0, 1, 1), ROOMY, DAY_MS + 1).unwrap();
    assert_eq!(append(sequencer, batch(1, 0, 7, 1)), Ok(3));
}

#[test]
fn past_ten_thousand_producers_the_one_silent_longest_is_forgotten() {
    let sequencer = &mut Sequencer::new(State::default());
    for id in 0..10_000 {
        assert_eq!(append(sequencer, batch(id, 0, 0, 1)), Ok(id));
    }
    assert_eq!(append(sequencer, batch(0, 0, 1, 1)), Ok(10_000));
    assert_eq!(append(sequencer, batch(10_000, 0, 0, 1)), Ok(10_001));
    assert_eq!(append(sequencer, batch(0, 0, 0, 1)), Ok(0));
    assert_eq!(append(sequencer, batch(2, 0, 0, 1)), Ok(2));
    assert_eq!(append(sequencer, batch(1, 0, 0, 1)), Ok(10_002));
}

#[test]
fn tighter_limits_refuse_a_new_batch_but_not_a_retry() {
    let sequencer = &mut Sequencer::new(State::default());
    let (first, second) = (batch(1, 0, 0, 1), batch(1, 0, 1, 1));
    let exact = Room { batch_bytes_max: first.bytes().len(), disk_full: false };
    let (small, full) =
        (Room { batch_bytes_max: exact.batch_bytes_max - 1, ..exact }, Room { disk_full: true, ..exact });
    for room in [exact, small, full] {
        assert_eq!(sequencer.append(first.clone(), room, 0).unwrap(), Offset(0));
    }
    assert!(matches!(sequencer.append(second.clone(), small, 0), Err(PartitionError::TooLarge { .. })));
    assert!(matches!(sequencer.append(second.clone(), full, 0), Err(PartitionError::DiskFull)));
    assert_eq!(sequencer.append(second, exact, 0).unwrap(), Offset(1));
}
