//! Where each field lies in a batch's header. All are big-endian.

use std::marker::PhantomData;

pub const BASE_OFFSET: Field<i64> = Field::at(0);
pub const LENGTH: Field<i32> = Field::at(8);
pub const LEADER_EPOCH: Field<i32> = Field::at(12);
pub const MAGIC_AT: usize = 16;
pub const CRC: Field<u32> = Field::at(17);
pub const ATTRIBUTES: Field<i16> = Field::at(21);
pub const LAST_OFFSET_DELTA: Field<i32> = Field::at(23);
pub const BASE_TIMESTAMP: Field<i64> = Field::at(27);
pub const MAX_TIMESTAMP: Field<i64> = Field::at(35);
pub const PRODUCER_ID: Field<i64> = Field::at(43);
pub const PRODUCER_EPOCH: Field<i16> = Field::at(51);
pub const BASE_SEQUENCE: Field<i32> = Field::at(53);
pub const RECORD_COUNT: Field<i32> = Field::at(57);

pub const MAGIC: u8 = 2;
/// `LENGTH` counts the bytes after itself.
pub const LENGTH_EXCLUDES_BYTES: usize = LEADER_EPOCH.position;

pub const COMPRESSION_MASK: i16 = 0b111;
pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub const CONTROL: i16 = 1 << 5;

/// The CRC-32C of everything after the `CRC` field.
pub fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES.position..])
}

/// Makes the length and the checksum agree with the bytes.
pub fn seal(batch: &mut [u8]) {
    LENGTH.set(batch, i32::try_from(batch.len() - LENGTH_EXCLUDES_BYTES).expect("a batch is under 2 GiB"));
    CRC.set(batch, checksum(batch));
}

pub struct Field<T> {
    position: usize,
    integer: PhantomData<T>,
}

impl<T> Field<T> {
    const fn at(position: usize) -> Self {
        Field { position, integer: PhantomData }
    }
}

macro_rules! accessors {
    ($($integer:ty),*) => {$(
        impl Field<$integer> {
            pub fn get(&self, header: &[u8]) -> $integer {
                <$integer>::from_be_bytes(*header[self.position..].first_chunk().expect("the header holds the field"))
            }

            pub fn set(&self, header: &mut [u8], value: $integer) {
                header[self.position..][..size_of::<$integer>()].copy_from_slice(&value.to_be_bytes());
            }
        }
    )*};
}

accessors!(i16, i32, u32, i64);
