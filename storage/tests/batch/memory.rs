//! What a batch may make us allocate.

use bytes::Bytes;
use fatwood_storage::batch::{Batch, BatchError, HEADER_BYTES, MAX_DECOMPRESSED_BYTES, MAX_RECORD_BYTES, Violation};

use crate::allocator::measured;
use crate::wire::{Codec, batch_of, claiming_count, unsigned_varint, varints};

const SMALL_BYTES: usize = 1 << 20;

fn refused_cheaply(bytes: Bytes) -> BatchError {
    let (outcome, allocated) = measured(|| Batch::validate(bytes));
    assert!(allocated < SMALL_BYTES, "allocated {allocated} bytes");
    outcome.unwrap_err()
}

/// A batch of `count` records of just over 1 MiB each, as concatenated compressed streams.
fn zeros(codec: Codec, count: i32) -> Bytes {
    let value = codec.compress(&vec![0; (1 << 20) + 1]);
    let record = |position: i32| {
        // The last zero of `value` is the header count.
        let fields = varints(&[0, 0, position.into(), -1, 1 << 20]);
        let length = varints(&[fields.len() as i64 + (1 << 20) + 1]);
        [codec.compress(&[length, fields].concat()), value.clone()].concat()
    };
    claiming_count(&codec.with_body(&batch_of(&[b""]), &(0..count).flat_map(record).collect::<Vec<_>>()), count)
}

#[test]
fn validating_an_uncompressed_batch_allocates_nothing() {
    let bytes = batch_of(&[b"value".as_slice(); 1000]);
    let (batch, allocated) = measured(|| Batch::validate(bytes));
    assert_eq!((batch.unwrap().record_count(), allocated), (1000, 0));
}

#[test]
fn a_bomb_of_many_records_is_refused_while_streaming() {
    for codec in [Codec::Gzip, Codec::Zstd] {
        let error = refused_cheaply(zeros(codec, 200));
        assert!(matches!(error, BatchError::TooLarge { limit: MAX_DECOMPRESSED_BYTES, .. }), "{codec:?}: {error}");
    }
}

#[test]
fn a_record_that_declares_too_much_is_refused_before_it_is_read() {
    for codec in Codec::ALL {
        let body = codec.compress(&varints(&[MAX_RECORD_BYTES as i64 + 1]));
        let error = refused_cheaply(codec.with_body(&batch_of(&[b""]), &body));
        assert!(matches!(error, BatchError::TooLarge { limit: MAX_RECORD_BYTES, .. }), "{codec:?}: {error}");
    }
}

#[test]
fn a_snappy_block_is_not_believed_about_its_size() {
    let declaring = |bytes| refused_cheaply(Codec::RawSnappy.with_body(&batch_of(&[b""]), &unsigned_varint(bytes)));
    assert!(matches!(declaring(u32::MAX.into()), BatchError::TooLarge { .. }));
    assert!(declaring(100 << 20).to_string().contains("4 bytes cannot expand to 104857600"));
}

#[test]
fn a_zstd_frame_is_refused_if_its_window_is_over_8_mib() {
    let plain = batch_of(&[b"value"]);
    let with_window = |log: u8| {
        let mut frame = Codec::Zstd.compress(&plain[HEADER_BYTES..]);
        frame[5] = (log - 10) << 3;
        Batch::validate(Codec::Zstd.with_body(&plain, &frame)).map(|batch| batch.record_count())
    };
    assert_eq!(with_window(23), Ok(1));
    assert!(matches!(with_window(24), Err(BatchError::Invalid(Violation::Decompression(_)))));
}

#[test]
fn a_large_compressed_batch_is_read_one_record_at_a_time() {
    let batch = Batch::validate(zeros(Codec::Zstd, 100)).unwrap();
    let (first, allocated) = measured(|| batch.records().next());
    assert_eq!(first.unwrap().unwrap().value.unwrap().len(), 1 << 20);
    assert!(allocated < 8 << 20, "allocated {allocated} bytes");
}
