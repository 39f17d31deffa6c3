//! What compaction makes of a batch. It spans the same offsets as before, so a consumer always knows where to go on.

use super::{Batch, BatchBuilder, BatchError, Compression, HEADER_BYTES, Record, layout};
use crate::Offset;

impl Batch {
    /// The most offsets that one batch spans.
    pub(crate) const OFFSETS_MAX: i64 = i32::MAX as i64;

    /// A batch without records. `count` is from 1 to [`Batch::OFFSETS_MAX`].
    pub(crate) fn empty(base_offset: Offset, count: i64, leader_epoch: i32, max_timestamp: i64) -> Batch {
        let mut bytes = BatchBuilder::new().encode();
        super::stamp(&mut bytes, base_offset, leader_epoch);
        layout::LAST_OFFSET_DELTA.set(&mut bytes, i32::try_from(count - 1).expect("the caller bounds the count"));
        layout::BASE_TIMESTAMP.set(&mut bytes, -1);
        layout::MAX_TIMESTAMP.set(&mut bytes, max_timestamp);
        layout::seal(&mut bytes);
        Batch { bytes: bytes.into(), compression: Compression::None, has_all_keys: None }
    }

    /// One that spans the same offsets, and has no records.
    pub fn emptied(&self) -> Batch {
        Batch::empty(self.base_offset(), self.offset_count().into(), self.leader_epoch(), self.max_timestamp())
    }

    /// This batch with the records that `keeps` wants, in the same codec. `None` if that is none of them.
    pub(crate) fn thinned(&self, mut keeps: impl FnMut(&Record) -> bool) -> Result<Option<Batch>, BatchError> {
        let verdicts = self.records().map(|record| Ok(keeps(&record?))).collect::<Result<Vec<_>, BatchError>>()?;
        if !verdicts.contains(&true) {
            return Ok(None);
        } else if !verdicts.contains(&false) {
            return Ok(Some(self.clone()));
        }
        // On the same base no record grows, so the batch stays within the limit on reading it.
        let mut kept = BatchBuilder::based_at(layout::BASE_TIMESTAMP.get(&self.bytes));
        for (record, _) in self.records().zip(verdicts).filter(|&(_, is_kept)| is_kept) {
            let Record { offset, timestamp, key, value, headers } = record?;
            kept.push_at(offset - self.base_offset(), timestamp, key.as_deref(), value.as_deref(), &headers);
        }
        let (kept, mut bytes) = (kept.encode(), self.bytes[..HEADER_BYTES].to_vec());
        layout::MAX_TIMESTAMP.set(&mut bytes, layout::MAX_TIMESTAMP.get(&kept));
        layout::RECORD_COUNT.set(&mut bytes, layout::RECORD_COUNT.get(&kept));
        self.compression.compress(&kept[HEADER_BYTES..], &mut bytes).expect("compressing into memory cannot fail");
        layout::seal(&mut bytes);
        Ok(Some(Batch { bytes: bytes.into(), compression: self.compression, has_all_keys: None }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{Header, ProducerStamp, Violation};

    fn ten_records(codec: i16) -> Batch {
        let mut builder = BatchBuilder::new();
        builder.producer(ProducerStamp { id: 7, epoch: 1, base_sequence: 40 });
        for n in 0..10_u8 {
            let headers = [Header { key: "h".into(), value: Some(vec![n].into()) }];
            builder.push(1000 - i64::from(n), Some(&[n]), (n != 4).then_some(&[n; 30_000]), &headers);
        }
        let plain = builder.encode();
        let mut bytes = plain[..HEADER_BYTES].to_vec();
        layout::ATTRIBUTES.set(&mut bytes, codec);
        Compression::from_id(codec).unwrap().compress(&plain[HEADER_BYTES..], &mut bytes).unwrap();
        layout::seal(&mut bytes);
        Batch::validate(bytes.into()).unwrap()
    }

    #[test]
    fn a_thinned_batch_keeps_its_offsets_its_codec_and_its_producer() {
        for batch in (0..=4).map(ten_records) {
            let keeps = |record: &Record| [1, 4, 5, 7].contains(&record.offset.0);
            let thin = batch.thinned(keeps).unwrap().unwrap();
            let thin = Batch::split(thin.bytes().clone()).next().unwrap().unwrap();
            assert!(thin.is_intact() && batch.has_all_keys());
            assert!(thin.records().map(Result::unwrap).eq(batch.records().map(Result::unwrap).filter(keeps)));
            assert_eq!((thin.compression(), thin.producer()), (batch.compression(), batch.producer()));
            assert_eq!((thin.next_offset(), thin.missing_records(), thin.max_timestamp()), (Offset(10), 6, 999));
            let refusal = Violation::Count { count: 4, last_delta: 9 };
            assert_eq!(Batch::validate(thin.bytes().clone()), Err(refusal.into()), "no producer may send one");
            assert_eq!((batch.thinned(|_| false), batch.thinned(|_| true)), (Ok(None), Ok(Some(batch.clone()))));
        }
    }
}
