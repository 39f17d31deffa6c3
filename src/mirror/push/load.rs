//! Reads the next committed records of the partitions that are behind, and decides where each goes.

use std::sync::Arc;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Record};

use crate::cluster::catalog::schemas::Schemas;
use crate::cluster::unblock;
use crate::mirror::fault::Fault;
use crate::mirror::letters::{Letter, bytes_of};
use crate::mirror::origin::{Origin, Place};
use crate::mirror::pace::Pace;
use crate::mirror::shift::Shift;
use crate::mirror::sieve::Sieve;
use crate::partition::{Partition, partition_of};

/// With less for each partition, the far side would sync more often than it need.
const SHARE_BYTES_MIN: usize = 256 << 10;
/// What a record takes in memory besides its content.
const OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct Load {
    pub parcels: Vec<Parcel>,
    pub letters: Vec<Letter>,
    pub marks: Vec<Mark>,
    pub bytes: usize,
}

pub struct Parcel {
    pub source: u32,
    pub target: u32,
    pub record: Record,
}

/// How far a load takes one partition.
pub struct Mark {
    /// Among those that the shift leads.
    pub place: usize,
    pub next: Offset,
    pub dropped: u64,
}

pub struct Loader<'a> {
    shift: &'a Shift<'a>,
    sorter: Arc<Sorter>,
    pub nexts: Vec<Offset>,
    /// The place that comes first in the next load, so that each gets its turn.
    turn: usize,
}

struct Sorter {
    sieve: Sieve,
    source: Place,
    own_partitions: u32,
    far_partitions: u32,
}

impl<'a> Loader<'a> {
    pub fn new(shift: &'a Shift<'a>, nexts: Vec<Offset>) -> Result<Loader<'a>, Fault> {
        let Shift { crew, topic, far, .. } = shift;
        let sorter = Sorter {
            sieve: Sieve::new(&crew.mirror.spec, topic.name.clone(), Place::new(&far.cluster, &far.name))?,
            source: Place::new(&crew.own_cluster(), topic.name.as_str()),
            own_partitions: topic.settings.partitions,
            far_partitions: far.partitions,
        };
        Ok(Loader { shift, sorter: Arc::new(sorter), nexts, turn: 0 })
    }

    pub fn behind(&self) -> Vec<usize> {
        let places = (self.turn..self.nexts.len()).chain(0..self.turn);
        places.filter(|&place| self.shift.led[place].0.stable_offset() > self.nexts[place]).collect()
    }

    pub async fn load(&mut self, Pace(bytes_max): Pace) -> Result<Load, Fault> {
        let (behind, mut load) = (self.behind(), Load::default());
        let share = (bytes_max / behind.len().max(1)).max(SHARE_BYTES_MIN);
        for place in behind {
            let (partition, sorter) = (self.shift.led[place].0.clone(), self.sorter.clone());
            let mut mark = Mark { place, next: self.nexts[place], dropped: 0 };
            let batches = partition.read_committed(mark.next, share).await?;
            let schemas = self.shift.schemas().await?;
            let sort = move || {
                let enough = load.bytes + share;
                for batch in &batches {
                    if load.bytes < enough.min(bytes_max) {
                        sorter.sort(&partition, batch, &schemas, bytes_max, &mut mark, &mut load)?;
                    }
                }
                Ok::<_, BatchError>((load, mark))
            };
            let (grown, mark) = unblock(sort).await?;
            (load, self.nexts[place], self.turn) = (grown, mark.next, place + 1);
            load.marks.push(mark);
            if load.bytes >= bytes_max {
                break;
            }
        }
        Ok(load)
    }
}

impl Sorter {
    /// Stops within the batch if the load is full, since one that is compressed can hold a hundred megabytes.
    fn sort(
        &self,
        partition: &Partition,
        batch: &Batch,
        schemas: &Schemas,
        bytes_max: usize,
        mark: &mut Mark,
        load: &mut Load,
    ) -> Result<(), BatchError> {
        let (id, from) = (partition.id(), mark.next);
        let origin = Origin::new(&self.source, id.index, id.topic.0, partition.incarnation(batch.base_offset()));
        for record in batch.records() {
            let mut record = record?;
            if record.offset < from {
                continue;
            } else if load.bytes >= bytes_max {
                mark.next = record.offset;
                return Ok(());
            }
            let verdict = match self.sieve.keeps(&record, schemas) {
                Ok(false) => {
                    mark.dropped += 1;
                    continue;
                }
                verdict => verdict.map(|_| origin.stamp(&mut record)),
            };
            load.bytes += bytes_of(&record) + OVERHEAD_BYTES;
            match verdict {
                Ok(()) => {
                    load.parcels.push(Parcel { source: id.index, target: self.target(id.index, &record), record })
                }
                Err(complaint) => load.letters.push(Letter { partition: id.index, record, complaint }),
            }
        }
        mark.next = batch.next_offset();
        Ok(())
    }

    fn target(&self, source: u32, record: &Record) -> u32 {
        match &record.key {
            Some(key) if self.own_partitions != self.far_partitions => partition_of(key, self.far_partitions),
            _ => source % self.far_partitions,
        }
    }
}
