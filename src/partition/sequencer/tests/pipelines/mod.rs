//! The exactly-once protocol: single cases here, and in `properties` a `world` of partitions and of each `runner`.

mod properties;
mod runner;
mod world;

use uuid::Uuid;

use super::*;
use crate::cluster::catalog::{PartitionId, PipelineId, TopicId};
use crate::partition::fixture::batch;
use crate::partition::{Epoch, OffsetSet, Origin, PartitionError, Progress, Settled, Source};

const PIPELINE: PipelineId = PipelineId(Uuid::from_bytes([b'p'; 16]));
const SOURCE: Source = Source { pipeline: PIPELINE, input: partition(INPUT) };
const INPUT: usize = 0;
/// The input, and three sinks of which each runner uses two.
const PARTITIONS: usize = 4;

const fn partition(index: usize) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_bytes([b't'; 16])), index: index as u32 }
}

fn set(offsets: &[i64]) -> OffsetSet {
    offsets.iter().copied().map(Offset).collect()
}

fn origin(epoch: u64, offsets: &[i64], watermark: i64) -> Origin {
    Origin { source: SOURCE, epoch: Epoch(epoch), offsets: set(offsets), watermark: Offset(watermark) }
}

fn settle(sink: &mut Sequencer, origin: Origin) -> Result<(), PartitionError> {
    sink.settle(origin, batch(&["outcome"]), ROOMY)
}

#[test]
fn a_sink_takes_outcomes_only_from_the_runner_that_fenced_last() {
    let sink = &mut Sequencer::new(State::default());
    assert!(matches!(settle(sink, origin(1, &[0], 0)), Err(PartitionError::Fenced { .. })));
    sink.fence(SOURCE, Epoch(1)).unwrap();
    settle(sink, origin(1, &[1, 5], 0)).unwrap();
    settle(sink, origin(1, &[4], 3)).unwrap();

    assert_eq!(sink.fence(SOURCE, Epoch(2)).unwrap(), Settled { floor: Offset(3), offsets: set(&[4, 5]) });
    assert!(matches!(settle(sink, origin(1, &[6], 3)), Err(PartitionError::Fenced { .. })));
    assert!(matches!(sink.fence(SOURCE, Epoch(1)), Err(PartitionError::Fenced { .. })));
    sink.forget(PIPELINE);
    assert!(matches!(settle(sink, origin(2, &[6], 3)), Err(PartitionError::Fenced { .. })));
    assert_eq!(sink.state.end, Offset(2));
}

#[test]
fn a_repeated_settle_writes_nothing_and_a_partial_one_is_refused() {
    let sink = &mut Sequencer::new(State::default());
    sink.fence(SOURCE, Epoch(1)).unwrap();
    settle(sink, origin(1, &[0, 1], 0)).unwrap();
    settle(sink, origin(1, &[3], 2)).unwrap();
    let no_room = Room { batch_bytes_max: 1, disk_full: true };
    sink.settle(origin(1, &[0, 1], 0), batch(&["outcome"]), no_room).unwrap();
    settle(sink, origin(1, &[3], 2)).unwrap();
    assert!(matches!(settle(sink, origin(1, &[3, 4], 2)), Err(PartitionError::PartlySettled)));
    assert_eq!(sink.state.end, Offset(2));
}

#[test]
fn only_the_first_start_sets_the_watermark_and_only_the_last_runner_moves_it() {
    let input = &mut Sequencer::new(State::default());
    input.append(batch(&["a", "b"]), ROOMY, 0).unwrap();
    let first = input.start_runner(PIPELINE, None, vec![partition(1)]);
    input.append(batch(&["c", "d"]), ROOMY, 0).unwrap();
    let second = input.start_runner(PIPELINE, Some(Offset::ZERO), vec![partition(2)]);
    assert_eq!((second.watermark, second.sinks), (Offset(2), vec![partition(1), partition(2)]));

    assert!(matches!(input.advance(PIPELINE, first.epoch, Offset(3), 0), Err(PartitionError::Fenced { .. })));
    let past_the_end = input.advance(PIPELINE, second.epoch, Offset(5), 0);
    assert!(matches!(past_the_end, Err(PartitionError::OffsetOutOfRange { .. })));
    for watermark in [4, 4, 3] {
        input.advance(PIPELINE, second.epoch, Offset(watermark), 1).unwrap();
    }
    assert_eq!(input.state.inputs.progress(PIPELINE), Some(Progress { watermark: Offset(4), dropped: 1 }));

    input.forget(PIPELINE);
    let anew = input.start_runner(PIPELINE, Some(Offset::ZERO), Vec::new());
    assert!(anew.epoch > second.epoch && anew.watermark == Offset::ZERO);
}
