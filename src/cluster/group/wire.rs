//! How entries travel: as they are stored, in the tail of a message, so that a batch is neither copied nor parsed.
//!
//! Backups hold them in this form too, so it never changes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fatwood_storage::batch::Batch;
use fatwood_storage::{Entry, Offset};

use crate::cluster::peers::PeerError;

/// Index, term and base offset, and the lengths of the note and the batch.
const HEADER_BYTES: usize = 3 * 8 + 2 * 4;

pub(super) fn pack(entries: &[Entry]) -> Vec<Bytes> {
    let mut headers = BytesMut::with_capacity(entries.iter().map(|entry| HEADER_BYTES + entry.note.len()).sum());
    let mut chunks = Vec::with_capacity(2 * entries.len());
    for entry in entries {
        let batch = entry.batch.as_ref().map(|batch| batch.bytes().clone());
        headers.put_u64(entry.index);
        headers.put_u64(entry.term);
        headers.put_i64(entry.base_offset.0);
        headers.put_u32(entry.note.len() as u32);
        headers.put_u32(batch.as_ref().map_or(0, Bytes::len) as u32);
        headers.put_slice(&entry.note);
        chunks.push(headers.split().freeze());
        chunks.extend(batch);
    }
    chunks
}

pub(super) fn unpack(mut bytes: Bytes) -> Result<Vec<Entry>, PeerError> {
    let mut entries = Vec::new();
    while bytes.has_remaining() {
        entries.push(unpack_one(&mut bytes).ok_or_else(|| PeerError::Garbled("an entry is cut short".to_owned()))?);
    }
    Ok(entries)
}

fn unpack_one(bytes: &mut Bytes) -> Option<Entry> {
    let mut take = |length: usize| (length <= bytes.len()).then(|| bytes.split_to(length));
    let mut header = take(HEADER_BYTES)?;
    let (index, term, base_offset) = (header.get_u64(), header.get_u64(), Offset(header.get_i64()));
    let (note, batch) = (take(header.get_u32() as usize)?, take(header.get_u32() as usize)?);
    // The leader checked the records when it took them, and QUIC has vouched for the bytes since.
    Some(Entry { index, term, base_offset, note, batch: Batch::split(batch).next().transpose().ok()? })
}
