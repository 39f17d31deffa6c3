//! The integers and runs of bytes that Avro and Protobuf are both made of.

use super::output::Flaw;

/// What is left of a value.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn unsigned(&mut self) -> Result<u64, Flaw> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.fixed()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Flaw::Invalid("an integer has more than ten bytes"))
    }

    pub fn signed(&mut self) -> Result<i64, Flaw> {
        self.unsigned().map(unzigzag)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Flaw::Cut)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Flaw> {
        let length = length.try_into().map_err(|_| Flaw::Invalid("a length is negative"))?;
        self.0.split_off(..length).ok_or(Flaw::Cut)
    }
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

pub fn push_signed(bytes: &mut Vec<u8>, number: i64) {
    prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, bytes);
}
