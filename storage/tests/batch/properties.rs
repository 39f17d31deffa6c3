//! Round trips, and bytes that nobody meant.

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, HEADER_BYTES, Header, Record, record_bytes_max};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::wire::{Codec, batch_of, patched};
use crate::{build, records_of};

fn bytes() -> impl Strategy<Value = Bytes> {
    prop_oneof![vec(any::<u8>(), 0..20), vec(0..2_u8, 0..200)].prop_map(Bytes::from)
}

fn records() -> impl Strategy<Value = Vec<Record>> {
    let headers = vec((bytes(), option::of(bytes())).prop_map(|(key, value)| Header { key, value }), 0..3);
    let record = (prop_oneof![any::<i64>(), -1..1000_i64], option::of(bytes()), option::of(bytes()), headers);
    vec(record, 1..6).prop_map(|parts| {
        let numbered = parts.into_iter().zip((0..).map(Offset));
        numbered
            .map(|((timestamp, key, value, headers), offset)| Record { offset, timestamp, key, value, headers })
            .collect()
    })
}

/// Whatever validation accepts can be read in full, and reading what it has not seen never panics.
fn assert_validation_and_reading_agree(bytes: Bytes) {
    for batch in Batch::split(bytes.clone()).flatten() {
        assert!(batch.records().count() <= batch.record_count() as usize);
    }
    if let Ok(batch) = Batch::validate(bytes) {
        let records = records_of(&batch);
        assert_eq!(records.len(), batch.record_count() as usize);
        assert_eq!(records.iter().map(|record| record.timestamp).max(), Some(batch.max_timestamp()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn records_survive_a_round_trip(records in records(), codec in select(&Codec::ALL[..])) {
        let batch = Batch::validate(codec.apply(build(&records).finish().bytes())).unwrap();
        prop_assert_eq!(records_of(&batch), records);
    }

    #[test]
    fn a_batch_stays_within_its_estimate(records in records()) {
        let estimate = |record: &Record| record_bytes_max(record.key.as_deref(), record.value.as_deref(), &record.headers);
        prop_assert!(build(&records).size_bytes() <= HEADER_BYTES + records.iter().map(estimate).sum::<usize>());
    }

    #[test]
    fn arbitrary_bytes_never_panic(noise in vec(any::<u8>(), 0..120), codec in select(&Codec::ALL[..])) {
        let header = batch_of(&[b""]);
        assert_validation_and_reading_agree(codec.with_body(&header, &noise));
        assert_validation_and_reading_agree(codec.with_body(&header, &codec.compress(&noise)));
        assert_validation_and_reading_agree(noise.into());
    }

    #[test]
    fn mutated_batches_never_panic(
        records in records(),
        codec in select(&Codec::ALL[..]),
        changes in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mutate = |batch: Bytes| changes.iter().fold(batch, |batch, (at, byte)| patched(&batch, at.index(batch.len()), &[*byte]));
        let plain = build(&records).finish().bytes().clone();
        assert_validation_and_reading_agree(mutate(codec.apply(&plain)));
        assert_validation_and_reading_agree(codec.apply(&mutate(plain)));
    }
}
