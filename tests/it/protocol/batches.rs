//! Record batches as a producer would send them, and as no producer should.

use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

pub const ATTRIBUTES_AT: usize = 21;
pub const MAX_TIMESTAMP_AT: usize = 35;
pub const RECORD_COUNT_AT: usize = 57;
pub const HEADER_BYTES: usize = 61;
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;
const PRODUCER_AT: usize = 43;

#[derive(Clone, Copy, Debug)]
pub enum Codec {
    Gzip,
    Snappy,
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::Gzip, Codec::Snappy, Codec::XerialSnappy, Codec::Lz4, Codec::Zstd];

    fn id(self) -> u8 {
        match self {
            Codec::Gzip => 1,
            Codec::Snappy | Codec::XerialSnappy => 2,
            Codec::Lz4 => 3,
            Codec::Zstd => 4,
        }
    }

    fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Codec::XerialSnappy => {
                let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in plain.chunks(32 << 10).map(|chunk| Codec::Snappy.compress(chunk)) {
                    framed.put_u32(block.len() as u32);
                    framed.extend(block);
                }
                framed
            }
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }
}

pub fn timed(records: &[(i64, &str)]) -> Bytes {
    encoded(records, |_| None)
}

fn encoded(records: &[(i64, &str)], key_of: fn(&str) -> Option<&str>) -> Bytes {
    let record = |(offset, &(timestamp, value)): (i32, &(i64, &str))| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        // The encoder starts a new batch wherever sequences and offsets fall out of step.
        sequence: offset - 1,
        timestamp,
        key: key_of(value).map(|key| Bytes::copy_from_slice(key.as_bytes())),
        value: Some(Bytes::copy_from_slice(value.as_bytes())),
        headers: Default::default(),
    };
    let records: Vec<Record> = (0..).zip(records).map(record).collect();
    let mut batch = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    batch.freeze()
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn batch(values: &[&str]) -> Bytes {
    let now = now_ms();
    timed(&values.iter().map(|&value| (now, value)).collect::<Vec<_>>())
}

/// One record with a value of `bytes` bytes.
pub fn filled(bytes: usize) -> Bytes {
    batch(&[&"x".repeat(bytes)])
}

pub fn idempotent(id: i64, epoch: i16, sequence: i32, values: &[&str]) -> Bytes {
    stamped(&batch(values), id, epoch, sequence)
}

/// What comes before a `=` in a value is its key too.
pub fn transactional(id: i64, epoch: i16, sequence: i32, values: &[&str]) -> Bytes {
    let now = now_ms();
    let records = Vec::from_iter(values.iter().map(|&value| (now, value)));
    let plain = encoded(&records, |value| Some(value.split_once('=')?.0));
    patched(&stamped(&plain, id, epoch, sequence), ATTRIBUTES_AT, &[0, 0x10])
}

fn stamped(batch: &[u8], id: i64, epoch: i16, sequence: i32) -> Bytes {
    patched(batch, PRODUCER_AT, &[&id.to_be_bytes()[..], &epoch.to_be_bytes(), &sequence.to_be_bytes()].concat())
}

pub fn compressed(batch: &[u8], codec: Codec) -> Bytes {
    let whole = [&batch[..HEADER_BYTES], &codec.compress(&batch[HEADER_BYTES..])].concat();
    patched(&whole, ATTRIBUTES_AT, &[0, codec.id()])
}

/// Overwrites some bytes, and makes the length and the checksum right again.
pub fn patched(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..][..bytes.len()].copy_from_slice(bytes);
    let length = (batch.len() - LENGTH_AT - 4) as u32;
    batch[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &batch[ATTRIBUTES_AT..]) as u32;
    batch[CRC_AT..][..4].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// The records of uncompressed batches.
pub fn records(fetched: &Option<Bytes>) -> Vec<Record> {
    let mut bytes = fetched.clone().expect("records are never null");
    RecordBatchDecoder::decode_all(&mut bytes).unwrap().into_iter().flat_map(|set| set.records).collect()
}

pub fn offsets(fetched: &Option<Bytes>) -> Vec<i64> {
    records(fetched).iter().map(|record| record.offset).collect()
}

pub fn values(fetched: &Option<Bytes>) -> Vec<String> {
    records(fetched).into_iter().map(|record| String::from_utf8(record.value.unwrap().into()).unwrap()).collect()
}
