//! Record batches: what is accepted, what is refused and why, and what it costs in memory.

mod allocator;
mod framing;
mod memory;
mod properties;
mod wire;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{
    Batch, BatchBuilder, BatchError, Compression, Corruption, HEADER_BYTES, Header, MAX_HEADERS, ProducerStamp, Record,
    Violation,
};
use wire::{Codec, batch_of, claiming_count, patched, varints};

/// `sample_records`, as kafka-python 3.0 encodes them.
const SAMPLES: [(Compression, &[u8]); 5] = [
    (Compression::None, include_bytes!("samples/none.bin")),
    (Compression::Gzip, include_bytes!("samples/gzip.bin")),
    (Compression::Snappy, include_bytes!("samples/snappy.bin")),
    (Compression::Lz4, include_bytes!("samples/lz4.bin")),
    (Compression::Zstd, include_bytes!("samples/zstd.bin")),
];
const SAMPLE_PRODUCER: ProducerStamp = ProducerStamp { id: 7, epoch: 1, base_sequence: 40 };

fn sample_records() -> [Record; 2] {
    let headers = [Some("1".into()), None].map(|value| Header { key: "h".into(), value }).to_vec();
    let (key, value) = (Some("k".into()), Some("ha".repeat(40).into()));
    [
        Record { offset: Offset(0), timestamp: 1_700_000_000_000, key, value, headers },
        Record { offset: Offset(1), timestamp: 1_699_999_999_000, key: None, value: None, headers: vec![] },
    ]
}

fn build(records: &[Record]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for record in records {
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
    }
    builder
}

fn records_of(batch: &Batch) -> Vec<Record> {
    batch.records().collect::<Result<_, _>>().unwrap()
}

fn refusal(bytes: impl Into<Bytes>) -> BatchError {
    Batch::validate(bytes.into()).unwrap_err()
}

#[test]
fn a_real_clients_batches_are_read_in_every_codec() {
    for (compression, bytes) in SAMPLES {
        let batch = Batch::validate(Bytes::from_static(bytes)).unwrap();
        assert_eq!((batch.compression(), batch.producer()), (compression, Some(SAMPLE_PRODUCER)));
        assert_eq!((batch.next_offset(), batch.max_timestamp()), (Offset(2), 1_700_000_000_000));
        assert_eq!(records_of(&batch), sample_records());
        assert_eq!(batch.bytes(), bytes);
    }
}

#[test]
fn the_builder_writes_the_same_bytes_as_a_real_client() {
    let mut builder = build(&sample_records());
    builder.producer(SAMPLE_PRODUCER);
    // Before the magic lies the leader epoch, which clients fill as they like.
    assert_eq!(builder.finish().bytes()[16..], SAMPLES[0].1[16..]);
}

#[test]
fn records_that_span_compression_blocks_are_read_whole() {
    let value: Vec<u8> = (0..300_000_u32).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect();
    let plain = batch_of(&[&value, b"small", &value]);
    for codec in Codec::ALL {
        let records = records_of(&Batch::validate(codec.apply(&plain)).unwrap());
        let values: Vec<_> = records.iter().map(|record| record.value.as_deref().unwrap()).collect();
        assert!(values == [&value[..], b"small", &value[..]], "{codec:?}");
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected_under_a_valid_checksum() {
    for codec in Codec::ALL {
        let good = codec.apply(&batch_of(&[b"a", b"b", b"c"]));
        for claim in [-1, i64::MAX] {
            let batch = Batch::validate(patched(&good, wire::MAX_TIMESTAMP_AT, &claim.to_be_bytes())).unwrap();
            assert_eq!((batch.max_timestamp(), batch.bytes()), (102, &good));
        }
    }
}

#[test]
fn a_changed_or_shortened_batch_is_corrupt() {
    let good = batch_of(&[b"value"]);
    for at in 17..good.len() {
        let mut bytes = good.to_vec();
        bytes[at] ^= 0x10;
        assert!(matches!(refusal(bytes), BatchError::Corrupt(Corruption::Checksum { .. })), "byte {at}");
    }
    for length in 0..good.len() {
        assert!(matches!(refusal(good.slice(..length)), BatchError::Corrupt(Corruption::Truncated { .. })));
    }
    for length in [-1_i32, 0, 48] {
        let bytes = [&good[..8], &length.to_be_bytes(), &good[12..]].concat();
        assert_eq!(refusal(bytes), Corruption::Length(length).into());
    }
}

#[test]
fn old_formats_and_unknown_codecs_are_named() {
    let good = batch_of(&[b"value"]);
    assert_eq!(refusal(patched(&good, 16, &[1]).slice(..34)), BatchError::UnsupportedMagic(1));
    assert_eq!(refusal(patched(&good, wire::ATTRIBUTES_AT, &[0, 5])), BatchError::UnsupportedCompression(5));
}

#[test]
fn a_header_that_breaks_the_rules_is_invalid() {
    let good = batch_of(&[b"a", b"b"]);
    let cases = [
        ([&good[..], &good[..]].concat().into(), Violation::SeveralBatches(good.len())),
        (claiming_count(&good, 0), Violation::Count { count: 0, last_delta: -1 }),
        (patched(&good, wire::LAST_OFFSET_DELTA_AT, &[0, 0, 0, 9]), Violation::Count { count: 2, last_delta: 9 }),
        (patched(&good, 0, &i64::MAX.to_be_bytes()), Violation::BaseOffset(i64::MAX)),
        (patched(&good, wire::PRODUCER_ID_AT, &[0; 8]), Violation::Producer { epoch: -1, sequence: -1 }),
        (patched(&good, wire::ATTRIBUTES_AT, &[0, 0x08]), Violation::LogAppendTime),
    ];
    for (bytes, violation) in cases {
        assert_eq!(refusal(bytes), violation.into());
    }
}

#[test]
fn a_count_that_differs_from_the_records_is_invalid_in_every_codec() {
    for codec in Codec::ALL {
        let good = codec.apply(&batch_of(&[b"a", b"b"]));
        for (count, complaint) in [(1, "more than its header counts"), (3, "ends before"), (i32::MAX, "ends before")] {
            let error = refusal(claiming_count(&good, count)).to_string();
            assert!(error.contains(complaint), "{codec:?} claiming {count}: {error}");
        }
    }
}

#[test]
fn a_malformed_record_is_invalid() {
    // Length, attributes, timestamp delta, offset delta, key length, value length, header count, header fields.
    let cases: [(&[i64], &str); 8] = [
        (&[6, 0, 0, 1, -1, -1, 0], "record 0 has the offset delta 1"),
        (&[-6, 0, 0, 0, -1, -1, 0], "negative"),
        (&[6, 0, 0, 0, -2, -1, 0], "negative"),
        (&[6, 0, 0, 0, -1, -1, -1], "negative"),
        (&[10, 0, 0, 0, -1, i32::MAX.into(), 0], "shorter than its fields"),
        (&[7, 0, 0, 0, -1, -1, 0, 0], "longer than its fields"),
        (&[8, 0, 0, 0, -1, -1, 1, -1, -1], "key is null"),
        (&[i64::MAX], "number is too long"),
    ];
    for (fields, complaint) in cases {
        let error = refusal(Codec::None.with_body(&batch_of(&[b""]), &varints(fields)));
        assert!(matches!(error, BatchError::Invalid(_)) && error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn headers_are_accepted_up_to_the_limit() {
    let with_headers = |count| {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, None, &vec![Header { key: Bytes::new(), value: None }; count]);
        Batch::validate(builder.finish().bytes().clone())
    };
    assert_eq!(records_of(&with_headers(MAX_HEADERS).unwrap())[0].headers.len(), MAX_HEADERS);
    assert_eq!(with_headers(MAX_HEADERS + 1), Err(Violation::Headers(MAX_HEADERS + 1).into()));
}

#[test]
fn a_compressed_stream_that_is_cut_anywhere_is_invalid() {
    let plain = batch_of(&[b"first", b"second"]);
    for codec in Codec::ALL {
        let body = codec.compress(&plain[HEADER_BYTES..]);
        for length in 0..body.len() {
            let outcome = Batch::validate(codec.with_body(&plain, &body[..length]));
            assert!(matches!(outcome, Err(BatchError::Invalid(_))), "{codec:?} cut to {length} of {}", body.len());
        }
    }
}

#[test]
fn bytes_after_a_compressed_stream_are_invalid() {
    let plain = batch_of(&[b"value"]);
    for codec in Codec::ALL {
        let body = [&codec.compress(&plain[HEADER_BYTES..])[..], b"trailing bytes"].concat();
        assert!(matches!(Batch::validate(codec.with_body(&plain, &body)), Err(BatchError::Invalid(_))), "{codec:?}");
    }
}

#[test]
fn split_separates_batches_and_ends_at_a_partial_one() {
    let (first, second) = (batch_of(&[b"a"]), batch_of(&[b"b", b"c"]));
    let parts: Vec<_> = Batch::split([&first[..], &second[..], &first[..30]].concat().into()).collect();
    let partial = Corruption::Truncated { needed: first.len(), present: 30 };
    assert_eq!(parts, [Batch::validate(first), Batch::validate(second), Err(partial.into())]);
}

#[test]
fn transactional_and_control_batches_are_recognised() {
    for (attributes, expected) in [(0x00, (false, false)), (0x10, (true, false)), (0x30, (true, true))] {
        let batch = Batch::validate(patched(&batch_of(&[b""]), wire::ATTRIBUTES_AT, &[0, attributes])).unwrap();
        assert_eq!((batch.is_transactional(), batch.is_control()), expected);
    }
}
