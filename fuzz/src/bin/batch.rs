//! Fuzzes record batches. An input is one byte that says how to treat the rest, then a batch.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../../storage/tests/batch/wire.rs"]
mod wire;

use bytes::Bytes;
use fatwood_fuzz::measured;
use fatwood_storage::batch::{Batch, BatchBuilder, HEADER_BYTES, Header, ProducerStamp, Record};
use wire::{Codec, batch_of, patched};

fatwood_fuzz::target!(check, seeds);

const UNTOUCHED: u8 = 0;
/// With a true length and checksum, so that mutations reach the codecs.
const REPAIRED: u8 = 1;
/// From here on, compressed with one of [`Codec::ALL`], so that mutations reach the records behind each codec.
const COMPRESSED: u8 = 2;

/// What validation may allocate. LZ4 needs two of its largest blocks, and a snappy block grows 22 times at most.
const ALLOCATED_BYTES_BASE: usize = 9 << 20;
const ALLOCATED_BYTES_PER_BYTE: usize = 64;

fn check(input: &[u8]) -> bool {
    let Some((&treatment, batch)) = input.split_first() else { return false };
    if treatment == UNTOUCHED || batch.len() < HEADER_BYTES {
        return read(Bytes::copy_from_slice(batch)).is_some();
    } else if treatment == REPAIRED {
        return read(patched(batch, 0, &[])).is_some();
    }
    let codec = Codec::ALL[usize::from(treatment - COMPRESSED) % Codec::ALL.len()];
    let records = read(Codec::None.apply(batch));
    assert_eq!(read(codec.apply(batch)), records, "{codec:?} changes the outcome");
    records.is_some()
}

/// The records, if a producer may send these bytes.
fn read(bytes: Bytes) -> Option<Vec<Record>> {
    Batch::split(bytes.clone()).flatten().for_each(|batch| check_stored(&batch));
    let (outcome, allocated) = measured(|| Batch::validate(bytes.clone()));
    assert!(allocated <= ALLOCATED_BYTES_BASE + ALLOCATED_BYTES_PER_BYTE * bytes.len(), "allocated {allocated} bytes");
    Some(check_valid(&outcome.ok()?))
}

/// Only its header has been checked, so its records may end in an error.
fn check_stored(batch: &Batch) {
    let (mut next, mut count) = (batch.base_offset(), 0);
    for record in batch.records().flatten() {
        assert!((next..batch.next_offset()).contains(&record.offset));
        (next, count) = (record.offset + 1, count + 1);
    }
    assert!(count <= batch.record_count());
    assert!(batch.verdict().is_none() || batch.is_control());
    assert_eq!(batch.emptied().next_offset(), batch.next_offset());
}

fn check_valid(batch: &Batch) -> Vec<Record> {
    let records: Vec<_> = batch.records().collect::<Result<_, _>>().expect("a valid batch decodes");
    assert!(records.iter().map(|record| record.offset.0).eq(batch.base_offset().0..batch.next_offset().0));
    assert_eq!(records.len(), batch.record_count() as usize);
    assert_eq!(records.iter().map(|record| record.timestamp).max(), Some(batch.max_timestamp()));
    assert_eq!(records.iter().all(|record| record.key.is_some()), batch.has_all_keys());
    assert_eq!(Batch::validate(batch.bytes().clone()).as_ref(), Ok(batch), "what is stored is valid as it is");

    let mut builder = BatchBuilder::new();
    for record in &records {
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
    }
    let rebased = |record: Record| Record { offset: batch.base_offset() + record.offset.0, ..record };
    assert!(builder.finish().records().flatten().map(rebased).eq(records.iter().cloned()), "a round trip changes it");
    records
}

fn seeds() -> Vec<Vec<u8>> {
    let mut builder = BatchBuilder::new();
    builder.producer(ProducerStamp { id: 7, epoch: 1, base_sequence: 40 });
    let headers = [Some("1".into()), None].map(|value| Header { key: "h".into(), value });
    builder.push(1_700_000_000_000, Some(b"key"), Some("ha".repeat(40).as_bytes()), &headers);
    builder.push(-1, Some(&[0, 0, 0, 1]), None, &[]);

    let mut seeds = Vec::new();
    for plain in [builder.finish_transactional().bytes(), &batch_of(&[b""]), &batch_of(&[b"value".as_slice(); 20])] {
        seeds.push([&[UNTOUCHED], &plain[..]].concat());
        for (treatment, codec) in (COMPRESSED..).zip(Codec::ALL) {
            seeds.push([&[REPAIRED], &codec.apply(plain)[..]].concat());
            seeds.push([&[treatment], &plain[..]].concat());
        }
    }
    seeds
}
