//! A message's bytes, sorted into its fields.

use prost::encoding::WireType;

use crate::record::schemas::output::{Flaw, Output};
use crate::record::schemas::varint::Cursor;

const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
pub const MISMATCH: Flaw = Flaw::Invalid("a field is not encoded as its type is");

#[derive(Clone, Copy)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    /// Also a group's contents.
    Bytes(&'a [u8]),
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub number: u32,
    /// Among all of its message's.
    pub place: u32,
    pub wire: Wire<'a>,
}

pub struct Fields<'a>(Vec<Entry<'a>>);

impl<'a> Fields<'a> {
    /// A message that occurs several times is the merger of its `parts`.
    pub fn scan(parts: &[Entry<'a>], output: &mut Output) -> Result<Fields<'a>, Flaw> {
        let mut entries = Vec::new();
        for part in parts {
            let Wire::Bytes(bytes) = part.wire else { return Err(MISMATCH) };
            let mut input = Cursor(bytes);
            while !input.0.is_empty() {
                output.spend(2)?;
                let tag = input.unsigned()?;
                let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0);
                let number = number.ok_or(Flaw::Invalid("a field's number is out of range"))?;
                let wire = if tag & 7 == GROUP_START { group(&mut input, output)? } else { read(&mut input, tag & 7)? };
                entries.push(Entry { number, place: entries.len() as u32, wire });
            }
        }
        entries.sort_unstable_by_key(|entry| (entry.number, entry.place));
        Ok(Fields(entries))
    }

    pub fn of(&self, number: u32) -> &[Entry<'a>] {
        let rest = &self.0[self.0.partition_point(|entry| entry.number < number)..];
        &rest[..rest.partition_point(|entry| entry.number == number)]
    }

    pub fn last(&self) -> Option<&Entry<'a>> {
        self.0.iter().max_by_key(|entry| entry.place)
    }

    /// Zero if it is absent.
    pub fn integer(&self, number: u32) -> Result<i64, Flaw> {
        match self.of(number).last().map_or(Wire::Varint(0), |entry| entry.wire) {
            Wire::Varint(integer) => Ok(integer as i64),
            _ => Err(MISMATCH),
        }
    }

    /// Empty if it is absent.
    pub fn bytes(&self, number: u32) -> Result<&'a [u8], Flaw> {
        match self.of(number).last().map_or(Wire::Bytes(&[]), |entry| entry.wire) {
            Wire::Bytes(bytes) => Ok(bytes),
            _ => Err(MISMATCH),
        }
    }
}

impl Wire<'_> {
    /// What a field that is absent stands for.
    pub fn zero(of: WireType) -> Wire<'static> {
        match of {
            WireType::Varint => Wire::Varint(0),
            WireType::ThirtyTwoBit => Wire::Fixed32(0),
            WireType::SixtyFourBit => Wire::Fixed64(0),
            _ => Wire::Bytes(&[]),
        }
    }
}

pub fn read<'a>(input: &mut Cursor<'a>, wire_type: u64) -> Result<Wire<'a>, Flaw> {
    Ok(match wire_type {
        0 => Wire::Varint(input.unsigned()?),
        1 => Wire::Fixed64(u64::from_le_bytes(input.fixed()?)),
        2 => Wire::Bytes(input.unsigned().and_then(|length| input.take(length))?),
        5 => Wire::Fixed32(u32::from_le_bytes(input.fixed()?)),
        _ => return Err(Flaw::Invalid("a field has no valid wire type")),
    })
}

/// A group has no length, so its end is found by passing over what it holds.
fn group<'a>(input: &mut Cursor<'a>, output: &mut Output) -> Result<Wire<'a>, Flaw> {
    let (start, mut depth) = (input.0, 0_usize);
    loop {
        output.spend(1)?;
        let contents = &start[..start.len() - input.0.len()];
        match input.unsigned()? & 7 {
            GROUP_END if depth == 0 => return Ok(Wire::Bytes(contents)),
            GROUP_END => depth -= 1,
            GROUP_START => depth += 1,
            other => _ = read(input, other)?,
        }
    }
}
