//! Compressed forms that our decoders read and Java's do not. No producer may send one, but a stored one is read.

use fatwood_storage::batch::{Batch, BatchError, HEADER_BYTES};
use lz4_flex::frame::{BlockMode, FrameInfo};

use crate::allocator::measured;
use crate::records_of;
use crate::wire::{Codec, batch_of, lz4_frame};

fn assert_refused_but_read(codec: Codec, compress: impl Fn(&[u8]) -> Vec<u8>, complaint: &str) {
    let plain = batch_of(&[b"value"]);
    let bytes = codec.with_body(&plain, &compress(&plain[HEADER_BYTES..]));
    let (error, allocated) = measured(|| Batch::validate(bytes.clone()).unwrap_err());
    assert!(matches!(error, BatchError::Invalid(_)) && error.to_string().contains(complaint), "{error}");
    assert!(allocated < 1024, "allocated {allocated} bytes");
    let stored = Batch::split(bytes).next().unwrap().unwrap();
    assert_eq!(records_of(&stored), records_of(&Batch::validate(plain).unwrap()));
}

/// Its four bytes of magic make the decoder allocate 16 MiB.
#[test]
fn the_legacy_lz4_format_is_refused() {
    let legacy = |plain: &[u8]| {
        let block = lz4_flex::compress(plain);
        [b"\x02\x21\x4c\x18", &(block.len() as u32).to_le_bytes(), &block[..], &[0; 4]].concat()
    };
    assert_refused_but_read(Codec::Lz4, legacy, "not in the lz4 frame format");
}

#[test]
fn linked_lz4_blocks_are_refused() {
    let linked = |plain: &[u8]| lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), plain);
    assert_refused_but_read(Codec::Lz4, linked, "blocks are linked");
}

#[test]
fn an_empty_lz4_block_is_not_an_end_mark() {
    let (uncompressed, compressed) = ([0, 0, 0, 0x80].as_slice(), [1, 0, 0, 0, 0].as_slice());
    for empty_block in [uncompressed, compressed] {
        let unended = |plain: &[u8]| [Codec::Lz4.compress(plain).strip_suffix(&[0; 4]).unwrap(), empty_block].concat();
        assert_refused_but_read(Codec::Lz4, unended, "no end mark");
    }
}

#[test]
fn a_snappy_frame_without_a_version_is_refused() {
    let unversioned = |plain: &[u8]| {
        let mut frame = Codec::XerialSnappy.compress(plain);
        frame[8..12].fill(0);
        frame
    };
    assert_refused_but_read(Codec::XerialSnappy, unversioned, "version below 1");
}
