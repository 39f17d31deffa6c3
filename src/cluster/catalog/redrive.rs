//! Which of a pipeline's dead letters have been handed to a redrive, and which redrive is under way.

use std::collections::BTreeMap;
use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::{AideError, Catalog, CatalogError, Change, PartitionId, Pipeline, PipelineId, TopicId};
use crate::manifest::Start;

/// All that is kept of one pipeline's redrives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redrives {
    pub current: Option<Redrive>,
    /// Where the next one begins, in each partition of each topic that has taken its dead letters.
    reached: BTreeMap<TopicId, BTreeMap<u32, Offset>>,
    /// By those that have finished.
    dropped: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redrive {
    /// To the logs it is a pipeline of its own, which they forget once it has finished.
    pub id: PipelineId,
    pub topic: TopicId,
    /// By partition. None is empty.
    ranges: BTreeMap<u32, Range<Offset>>,
}

/// In offsets of the dead letters' topic, so records that are passed over count too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedriveProgress {
    pub total: i64,
    pub left: i64,
}

impl Redrive {
    pub fn ranges(&self) -> impl Iterator<Item = (PartitionId, Range<Offset>)> {
        self.ranges.iter().map(|(&index, range)| (PartitionId { topic: self.topic, index }, range.clone()))
    }

    /// `watermarks` are from any number of replicas.
    pub fn progress<'a>(&self, watermarks: impl IntoIterator<Item = &'a (PartitionId, Offset)>) -> RedriveProgress {
        let mut left = BTreeMap::from_iter(self.ranges());
        for (partition, watermark) in watermarks {
            if let Some(range) = left.get_mut(partition) {
                range.start = range.start.max(*watermark).min(range.end);
            }
        }
        let length = |range: &Range<Offset>| range.end - range.start;
        RedriveProgress { total: self.ranges.values().map(length).sum(), left: left.values().map(length).sum() }
    }
}

impl Catalog {
    /// The one that is under way.
    pub fn redrive(&self, pipeline: PipelineId) -> Option<&Redrive> {
        self.redrives.get(&pipeline)?.current.as_ref()
    }

    /// How many dead letters the pipeline's finished redrives have dropped.
    pub fn dropped_in_redrives(&self, pipeline: PipelineId) -> u64 {
        self.redrives.get(&pipeline).map_or(0, |redrives| redrives.dropped)
    }

    /// Where the dead letters that no redrive has had begin.
    pub fn redriven_until(&self, pipeline: PipelineId, letters: PartitionId) -> Offset {
        let reached = self.redrives.get(&pipeline).and_then(|redrives| redrives.reached.get(&letters.topic));
        reached.and_then(|reached| reached.get(&letters.index)).copied().unwrap_or_default()
    }

    /// Every partition that the pipeline reads, with the id under which it does, and where it starts.
    pub fn read_by(&self, pipeline: &Pipeline) -> Vec<(PartitionId, PipelineId, Start)> {
        let inputs = self.topics[&pipeline.spec.input].partitions().map(|id| (id, pipeline.id, pipeline.start_of(id)));
        let redrive = self.redrive(pipeline.id).into_iter();
        inputs.chain(redrive.flat_map(|it| it.ranges().map(|(id, _)| (id, it.id, Start::Earliest)))).collect()
    }

    /// Plans to redrive what each partition of the dead letters has `held` and no redrive has had. One that is under
    /// way takes that on. Also gives the number of new offsets.
    pub fn start_redrive(
        &self,
        pipeline: &Pipeline,
        held: &[Range<Offset>],
    ) -> Result<(Vec<Change>, i64), CatalogError> {
        if let Some(index) = pipeline.index() {
            return Err(AideError::StaleDocuments(index.clone()).into());
        }
        let topic = self.topics[&pipeline.dead_letter].id;
        let mut redrives = self.redrives.get(&pipeline.id).cloned().unwrap_or_default();
        let new = || Redrive { id: PipelineId::random(), topic, ranges: BTreeMap::new() };
        let redrive = redrives.current.get_or_insert_with(new);
        if redrive.topic != topic {
            return Err(CatalogError::Redriving(pipeline.name.clone()));
        }
        redrives.reached.retain(|&topic, _| self.topic_by_id(topic).is_some());
        let (reached, mut added) = (redrives.reached.entry(topic).or_default(), 0);
        for (index, held) in (0..).zip(held) {
            let from = reached.get(&index).map_or(held.start, |&reached| reached.max(held.start));
            if from < held.end {
                redrive.ranges.entry(index).or_insert(from..from).end = held.end;
                reached.insert(index, held.end);
                added += held.end - from;
            }
        }
        Ok((Vec::from_iter((added > 0).then_some(Change::PutRedrives(pipeline.id, redrives))), added))
    }

    /// Plans nothing if `finished` has taken on more since.
    pub fn finish_redrive(&self, pipeline: PipelineId, finished: &Redrive, dropped: u64) -> Vec<Change> {
        let redrives = self.redrives.get(&pipeline).filter(|redrives| redrives.current.as_ref() == Some(finished));
        let finish = |old: &Redrives| Redrives { current: None, dropped: old.dropped + dropped, ..old.clone() };
        Vec::from_iter(redrives.map(|old| Change::PutRedrives(pipeline, finish(old))))
    }

    /// Plans for logs that were cut back: new dead letters will take the offsets past each `end`.
    pub fn rewind_redrives(&self, end: impl Fn(PartitionId) -> Offset) -> Vec<Change> {
        let rewind = |(pipeline, mut redrives): (PipelineId, Redrives)| {
            for (&topic, reached) in &mut redrives.reached {
                reached.iter_mut().for_each(|(&index, at)| *at = end(PartitionId { topic, index }).min(*at));
            }
            if let Some(Redrive { topic, ranges, .. }) = &mut redrives.current {
                ranges.retain(|&index, range| {
                    range.end = range.end.min(end(PartitionId { topic: *topic, index }));
                    range.start < range.end
                });
            }
            Change::PutRedrives(pipeline, redrives)
        };
        self.redrives.clone().into_iter().map(rewind).collect()
    }
}
