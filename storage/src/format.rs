//! What all our files share: a preamble that names their kind and version, and blocks that end in a CRC-32.

use std::path::Path;

use crate::LogError;

pub const VERSION: u32 = 1;
pub const CHECKSUM_BYTES: usize = 4;
/// The magic, the version and their checksum. This much stays the same in every version.
pub const PREAMBLE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub enum Kind {
    Folder,
    Segment,
    Index,
    Slot,
}

impl Kind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Kind::Folder => b"FATWDDIR",
            Kind::Segment => b"FATWDLOG",
            Kind::Index => b"FATWDIDX",
            Kind::Slot => b"FATWDSLT",
        }
    }

    pub fn preamble(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_block(&mut bytes, &[self.magic().as_slice(), &VERSION.to_le_bytes()].concat());
        bytes
    }

    /// Checks the start of the file at `path`, and returns what follows the preamble.
    pub fn strip_preamble<'a>(self, path: &Path, bytes: &'a [u8]) -> Result<&'a [u8], LogError> {
        let parsed = bytes.split_at_checked(PREAMBLE_BYTES).and_then(|(preamble, rest)| {
            let version = open_block(preamble)?.strip_prefix(self.magic())?;
            Some((u32::from_le_bytes(version.try_into().ok()?), rest))
        });
        match parsed {
            Some((VERSION, rest)) => Ok(rest),
            Some((version, _)) if version > VERSION => Err(LogError::NewerFormat { path: path.into(), version }),
            _ => Err(LogError::DamagedFile { path: path.into() }),
        }
    }
}

pub fn put_block(out: &mut Vec<u8>, payload: &[u8]) {
    out.extend_from_slice(payload);
    out.extend_from_slice(&crc32fast::hash(payload).to_le_bytes());
}

/// The payload, if `block` is exactly one intact block.
pub fn open_block(block: &[u8]) -> Option<&[u8]> {
    let (payload, checksum) = block.split_last_chunk::<CHECKSUM_BYTES>()?;
    (crc32fast::hash(payload) == u32::from_le_bytes(*checksum)).then_some(payload)
}
