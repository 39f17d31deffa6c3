//! How an entry lies in sled: a head with its checksum and length, and then as many pieces as it needs.

use fatwood_storage::checksum;
use sha2::{Digest, Sha256};

use super::{Fault, Space};
use crate::context::sled_guard::PIECE_BYTES;

/// A longer key is addressed by its hash, and kept before the value.
const KEY_BYTES_MAX: usize = 96;
const HASHED: u8 = u8::MAX;
const HASH_BYTES: usize = 32;
const HEAD_BYTES: usize = 8;

const TORN: Fault = Fault::Damaged("an entry is not whole");

/// The space, the key's length, and the key. None begins with another, so its pieces can follow it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(Vec<u8>);

#[derive(Clone, Copy)]
pub struct Head {
    pub check: u32,
    body_bytes: u32,
}

impl Address {
    pub fn new(space: Space, key: &[u8]) -> Address {
        Address(match key.len() {
            ..=KEY_BYTES_MAX => [&[space.0, key.len() as u8], key].concat(),
            _ => [&[space.0, HASHED], &Sha256::digest(key)[..]].concat(),
        })
    }

    /// `None` for the key of a later piece.
    pub fn of_head(stored: &[u8]) -> Option<Address> {
        let [_, length, key @ ..] = stored else { return None };
        let expected = if *length == HASHED { HASH_BYTES } else { usize::from(*length) };
        (key.len() == expected).then(|| Address(stored.to_vec()))
    }

    pub fn space(&self) -> Space {
        Space(self.0[0])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// `None` if only the body has it.
    pub fn key(&self) -> Option<&[u8]> {
        (self.0[1] != HASHED).then(|| &self.0[2..])
    }

    pub fn body(&self, key: &[u8], value: Vec<u8>) -> Vec<u8> {
        if self.key().is_some() { value } else { [&(key.len() as u32).to_le_bytes(), key, &value].concat() }
    }

    /// The key and the value.
    pub fn split<'a>(&'a self, body: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Fault> {
        if let Some(key) = self.key() {
            return Ok((key, body));
        }
        let (length, rest) = body.split_first_chunk().ok_or(TORN)?;
        rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(TORN)
    }

    pub fn head(&self, db: &sled::Db) -> Result<Option<Head>, Fault> {
        db.get(&self.0)?.map(|first| Ok(Head::split(&first)?.0)).transpose()
    }

    pub fn read(&self, db: &sled::Db) -> Result<Option<(Head, Vec<u8>)>, Fault> {
        let Some(first) = db.get(&self.0)? else { return Ok(None) };
        let (head, start) = Head::split(&first)?;
        let mut body = start.to_vec();
        for number in 1..head.pieces() {
            body.extend_from_slice(&db.get(self.piece(number))?.ok_or(TORN)?);
        }
        if self.check(&body) != head.check {
            return Err(Fault::Damaged("an entry fails its checksum"));
        }
        Ok(Some((head, body)))
    }

    /// Replaces the entry that has the head `old`, or removes it. Returns the new head.
    pub fn write(&self, batch: &mut sled::Batch, old: Option<Head>, body: Option<&[u8]>) -> Option<Head> {
        let head = body.map(|body| Head { check: self.check(body), body_bytes: body.len() as u32 });
        if let Some((Head { check, body_bytes }, body)) = head.zip(body) {
            let bytes = [&check.to_le_bytes(), &body_bytes.to_le_bytes(), body].concat();
            (0..).zip(bytes.chunks(PIECE_BYTES)).for_each(|(number, piece)| batch.insert(self.piece(number), piece));
        }
        (head.map_or(0, Head::pieces)..old.map_or(0, Head::pieces)).for_each(|number| batch.remove(self.piece(number)));
        head
    }

    fn check(&self, body: &[u8]) -> u32 {
        checksum(body).wrapping_add(checksum(&self.0).rotate_left(16))
    }

    fn piece(&self, number: u32) -> Vec<u8> {
        if number == 0 { self.0.clone() } else { [&self.0[..], &number.to_be_bytes()].concat() }
    }
}

impl Head {
    fn split(first: &[u8]) -> Result<(Head, &[u8]), Fault> {
        let (check, rest) = first.split_first_chunk().ok_or(TORN)?;
        let (body_bytes, start) = rest.split_first_chunk().ok_or(TORN)?;
        Ok((Head { check: u32::from_le_bytes(*check), body_bytes: u32::from_le_bytes(*body_bytes) }, start))
    }

    fn pieces(self) -> u32 {
        (HEAD_BYTES + self.body_bytes as usize).div_ceil(PIECE_BYTES) as u32
    }
}
