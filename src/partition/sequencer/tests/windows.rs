//! Closings, through a change of runner or leader.

use uuid::Uuid;

use super::*;
use crate::cluster::catalog::PipelineId;
use crate::partition::fixture::batch;
use crate::partition::{Closing, Epoch, PartitionError};

const PIPELINE: PipelineId = PipelineId(Uuid::nil());

fn closing(from: i64, until_ms: i64) -> Closing {
    Closing { from: Offset(from), until_ms }
}

/// With three records, and a runner.
fn sequencer() -> (Sequencer, Epoch) {
    let mut sequencer = Sequencer::new(State::default());
    sequencer.append(batch(&["a", "b", "c"]), ROOMY, 0).unwrap();
    let epoch = sequencer.start_runner(PIPELINE, Some(Offset(0)), Vec::new()).epoch;
    (sequencer, epoch)
}

#[test]
fn the_next_runner_finds_the_closings_from_the_watermark_on_and_the_last_can_add_none() {
    let (mut sequencer, first) = sequencer();
    sequencer.close_windows(PIPELINE, first, vec![closing(0, 5), closing(1, 10), closing(3, 15)]).unwrap();
    sequencer.advance(PIPELINE, first, Offset(2), 0).unwrap();
    let second = sequencer.start_runner(PIPELINE, None, Vec::new()).epoch;
    let fenced = sequencer.close_windows(PIPELINE, first, vec![closing(3, 20)]);
    assert!(matches!(fenced, Err(PartitionError::Fenced { .. })));

    let mut model = Model::<()>::new();
    model.uncommitted.extend(std::iter::from_fn(|| sequencer.poll_entry()).map(|entry| (Some(entry), ())));
    model.sequencer = sequencer;
    model.commit(usize::MAX);
    model.take_checkpoint();
    model.change_leader();
    assert_eq!(model.sequencer.closings(PIPELINE, second).unwrap(), [closing(1, 10), closing(3, 15)]);
    model.sequencer.forget(PIPELINE);
    assert!(model.sequencer.state.closings.is_empty());
}

#[test]
fn silence_closes_nothing_once_a_record_has_come_but_its_retry_succeeds() {
    let (mut sequencer, epoch) = sequencer();
    assert!(sequencer.close_on_silence(PIPELINE, epoch, closing(3, 5)).unwrap());
    sequencer.append(batch(&["d"]), ROOMY, 0).unwrap();
    assert!(sequencer.close_on_silence(PIPELINE, epoch, closing(3, 5)).unwrap());
    assert!(!sequencer.close_on_silence(PIPELINE, epoch, closing(3, 10)).unwrap());
    assert_eq!(sequencer.closings(PIPELINE, epoch).unwrap(), [closing(3, 5)]);
}
