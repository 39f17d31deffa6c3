//! Writes batches as clients do, and as they should not.

use std::io::Write;

use bytes::{BufMut, Bytes};
use fatwood_storage::batch::{BatchBuilder, HEADER_BYTES};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

pub const ATTRIBUTES_AT: usize = 21;
pub const LAST_OFFSET_DELTA_AT: usize = 23;
pub const MAX_TIMESTAMP_AT: usize = 35;
pub const PRODUCER_ID_AT: usize = 43;
pub const RECORD_COUNT_AT: usize = 57;

#[derive(Clone, Copy, Debug)]
pub enum Codec {
    None,
    Gzip,
    RawSnappy,
    XerialSnappy,
    Lz4,
    Lz4WithChecksums,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 7] = [
        Codec::None,
        Codec::Gzip,
        Codec::RawSnappy,
        Codec::XerialSnappy,
        Codec::Lz4,
        Codec::Lz4WithChecksums,
        Codec::Zstd,
    ];

    fn id(self) -> i16 {
        match self {
            Codec::None => 0,
            Codec::Gzip => 1,
            Codec::RawSnappy | Codec::XerialSnappy => 2,
            Codec::Lz4 | Codec::Lz4WithChecksums => 3,
            Codec::Zstd => 4,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        let lz4 = FrameInfo::new().block_size(BlockSize::Max64KB);
        match self {
            Codec::None => plain.to_vec(),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::RawSnappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Codec::XerialSnappy => {
                let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in plain.chunks(32 << 10).map(|block| Codec::RawSnappy.compress(block)) {
                    out.put_u32(block.len() as u32);
                    out.extend(block);
                }
                out
            }
            Codec::Lz4 => lz4_frame(lz4, plain),
            Codec::Lz4WithChecksums => lz4_frame(
                lz4.content_size(Some(plain.len() as u64)).block_checksums(true).content_checksum(true),
                plain,
            ),
            Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    /// An uncompressed batch, compressed.
    pub fn apply(self, batch: &[u8]) -> Bytes {
        self.with_body(batch, &self.compress(&batch[HEADER_BYTES..]))
    }

    /// The header of `batch`, marked with this codec, in front of `body`.
    pub fn with_body(self, batch: &[u8], body: &[u8]) -> Bytes {
        patched(&[&batch[..HEADER_BYTES], body].concat(), ATTRIBUTES_AT, &self.id().to_be_bytes())
    }
}

pub fn lz4_frame(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Overwrites a part of a batch, and repairs its length and checksum so that the change itself is what gets judged.
pub fn patched(batch: &[u8], at: usize, with: &[u8]) -> Bytes {
    let mut bytes = batch.to_vec();
    bytes[at..at + with.len()].copy_from_slice(with);
    let (length, checksum) = (bytes.len() as u32 - 12, crc_fast::crc32_iscsi(&bytes[ATTRIBUTES_AT..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

/// An uncompressed batch with timestamps from 100 up.
pub fn batch_of(values: &[&[u8]]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for (timestamp, value) in (100..).zip(values) {
        builder.push(timestamp, None, Some(value), &[]);
    }
    builder.finish().bytes().clone()
}

pub fn claiming_count(batch: &[u8], count: i32) -> Bytes {
    patched(&patched(batch, RECORD_COUNT_AT, &count.to_be_bytes()), LAST_OFFSET_DELTA_AT, &(count - 1).to_be_bytes())
}

pub fn unsigned_varint(mut value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
    out
}

pub fn varints(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| unsigned_varint(((value << 1) ^ (value >> 63)) as u64)).collect()
}
