//! What a runner reads, and the partitions that its outcomes go to. It does no I/O.

use std::ops::Range;

use fatwood_storage::Offset;

use super::pending::Sink;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId, Redrive, Topic};
use crate::partition::Source;

/// A partition of a pipeline's input, or a part of one of its dead letters.
#[derive(Clone)]
pub struct Feed {
    pub source: Source,
    pub range: Range<Offset>,
    pub is_redrive: bool,
    pub is_compacted: bool,
    /// Its records first came from input partitions that are a multiple of this away from its own index.
    stride: u32,
}

/// The partitions that one runner writes. An outcome goes where those of its record's first partition do.
pub struct Lanes {
    pub partitions: Vec<(Sink, PartitionId)>,
    /// By sink.
    spreads: Vec<Spread>,
}

/// Every `step`th of a topic's `count` partitions, from `first` on.
struct Spread {
    first_lane: usize,
    first: u32,
    step: u32,
    count: u32,
}

impl Feed {
    pub fn of_input(pipeline: PipelineId, input: &Topic) -> impl Iterator<Item = Feed> {
        input.partitions().map(move |id| Feed {
            source: Source { pipeline, input: id },
            range: Offset::ZERO..Offset(i64::MAX),
            is_redrive: false,
            is_compacted: input.settings.cleanup.compacts(),
            stride: 0,
        })
    }

    pub fn of_redrive(redrive: &Redrive, catalog: &Catalog) -> impl Iterator<Item = Feed> {
        let settings = catalog.topic_by_id(redrive.topic).map(|topic| topic.settings).unwrap_or_default();
        redrive.ranges().map(move |(input, range)| Feed {
            source: Source { pipeline: redrive.id, input },
            range,
            is_redrive: true,
            is_compacted: settings.cleanup.compacts(),
            stride: settings.partitions,
        })
    }

    /// A replay reads only a part of its input.
    pub fn bounded(self, pipeline: &Pipeline) -> Feed {
        let range = pipeline.rerun().and_then(|rerun| rerun.range(self.source.input.index));
        Feed { range: range.unwrap_or(self.range), ..self }
    }

    /// For dead letters from before their topic grew, which may be from any partition of the input.
    pub fn widened(self) -> Feed {
        Feed { stride: 1, ..self }
    }

    pub fn lanes(&self, sinks: &[Topic]) -> Lanes {
        let mut lanes = Lanes { partitions: Vec::new(), spreads: Vec::new() };
        for (place, topic) in sinks.iter().enumerate() {
            let count = topic.settings.partitions;
            let step = gcd(count, self.stride);
            let first = self.source.input.index % step;
            lanes.spreads.push(Spread { first_lane: lanes.partitions.len(), first, step, count });
            let indexes = (first..count).step_by(step as usize);
            lanes.partitions.extend(indexes.map(|index| (Sink(place), PartitionId { topic: topic.id, index })));
        }
        lanes
    }
}

impl Lanes {
    /// Whether every sink has a lane for the records of the input partition `origin`.
    pub fn serve(&self, origin: u32) -> bool {
        self.spreads.iter().all(|spread| origin % spread.step == spread.first)
    }

    /// A place in `partitions`, for an `origin` that they serve.
    pub fn of(&self, sink: Sink, origin: u32) -> usize {
        let Spread { first_lane, step, count, .. } = self.spreads[sink.0];
        first_lane + (origin % count / step) as usize
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cluster::catalog::TopicId;
    use crate::manifest::TopicSettings;

    fn topic(partitions: u32) -> Topic {
        let settings = TopicSettings { partitions, ..TopicSettings::default() };
        Topic { id: TopicId::random(), name: "any".parse().unwrap(), settings }
    }

    proptest! {
        #[test]
        fn an_outcome_goes_where_those_of_its_first_partition_do(
            origin in 0..24u32, letters in 1..12u32, letters_then in 1..12u32, outputs in 1..12u32,
        ) {
            let (input, sinks) = (topic(24), [topic(letters), topic(outputs)]);
            let own = Feed::of_input(PipelineId::random(), &input).nth(origin as usize).unwrap();
            prop_assert_eq!(own.lanes(&sinks).partitions.len(), sinks.len());
            let redrive = |index| {
                let source = Source { input: PartitionId { topic: sinks[0].id, index }, ..own.source };
                Feed { source, stride: letters, ..own.clone() }
            };
            for feed in [own.clone(), redrive(origin % letters), redrive(origin % letters_then).widened()] {
                let lanes = feed.lanes(&sinks);
                prop_assert!(lanes.serve(origin));
                for (place, sink) in sinks.iter().enumerate() {
                    let expected = (Sink(place), sink.sink_for(own.source.input));
                    prop_assert_eq!(lanes.partitions[lanes.of(Sink(place), origin)], expected);
                }
            }
        }
    }
}
