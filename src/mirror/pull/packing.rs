//! Makes entries of one partition's fetched records. It does no I/O.

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder, Compression, Header, Record};
use krafka::ConsumerRecord;
use uuid::Uuid;

use super::source::Stretch;
use crate::cluster::catalog::schemas::Schemas;
use crate::manifest::Codec;
use crate::mirror::fault::Fault;
use crate::mirror::letters::{Letter, bytes_of};
use crate::mirror::origin::{Origin, Place};
use crate::mirror::shift::Shift;
use crate::mirror::sieve::Sieve;
use crate::partition::Bookmark;

/// An entry stays within what consumers fetch from a partition by default, unless it is one record.
const ENTRY_BYTES: usize = 1 << 20;

pub struct Packer {
    sieve: Sieve,
    source: Place,
    topic: Uuid,
    compression: Compression,
}

#[derive(Default)]
pub struct Packing {
    /// The last has no batch if no record is kept.
    pub entries: Vec<(Bookmark, Option<Batch>)>,
    pub letters: Vec<Letter>,
}

impl Packer {
    pub fn new(Shift { crew, topic, far, .. }: &Shift) -> Result<Packer, Fault> {
        let sieve =
            Sieve::new(&crew.mirror.spec, topic.name.clone(), Place::new(&crew.own_cluster(), topic.name.as_str()))?;
        let compression = match crew.mirror.spec.compression {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
        };
        Ok(Packer { sieve, source: Place::new(&far.cluster, &far.name), topic: far.id, compression })
    }

    /// The stretch is all that the source has from the `bookmark` on, as far as it goes.
    pub fn pack(
        &self,
        partition: u32,
        mut bookmark: Bookmark,
        Stretch { records, next, .. }: Stretch,
        schemas: &Schemas,
    ) -> Packing {
        let origin = Origin::new(&self.source, partition, self.topic, None);
        let (mut packing, mut batch) = (Packing::default(), BatchBuilder::new());
        let finish = |batch: BatchBuilder| (!batch.is_empty()).then(|| batch.finish_compressed(self.compression));
        for fetched in records {
            let (epoch, mut record) = (fetched.leader_epoch.filter(|&epoch| epoch >= 0), adopt(fetched));
            let offset = record.offset;
            match self.sieve.keeps(&record, schemas) {
                Ok(true) => {
                    origin.stamp(&mut record);
                    if !batch.is_empty() && batch.size_bytes() + bytes_of(&record) > ENTRY_BYTES {
                        packing.entries.push((bookmark, finish(std::mem::take(&mut batch))));
                    }
                    batch.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
                }
                Ok(false) => bookmark.dropped += 1,
                Err(complaint) => packing.letters.push(Letter { partition, record, complaint }),
            }
            (bookmark.next, bookmark.last) = (offset.next(), epoch.map(|epoch| (offset, epoch)));
        }
        packing.entries.push((Bookmark { next, ..bookmark }, finish(batch)));
        packing
    }
}

fn adopt(ConsumerRecord { offset, timestamp, key, value, headers, .. }: ConsumerRecord) -> Record {
    let headers = headers.into_iter().map(|(name, value)| Header { key: name.into(), value }).collect();
    Record { offset: Offset(offset), timestamp, key, value, headers }
}
