//! One sled database of entries. Nothing is deleted from it: it is removed as a whole. Everything here blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::key::Key;
use super::sketch::{Digest, Sketch, Sketches};
use crate::cluster::catalog::PipelineId;
use crate::context::sled_guard::{self, PIECE_BYTES, abandon};

pub const BODY_BYTES_MAX: usize = 256 << 10;

pub struct Volume {
    folder: PathBuf,
    pieces: sled::Db,
    /// `accounts`, for the next start.
    ledger: sled::Tree,
    accounts: BTreeMap<PipelineId, Account>,
    /// `sketches`, for the next start.
    sketch_pieces: sled::Tree,
    sketches: Sketches,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Account {
    entries: u64,
    newest_ms: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parcel {
    pub stored_ms: i64,
    pub body: Vec<u8>,
}

/// Begins an entry's first piece. A crash can leave the pieces of two entries under one key, which fail the check.
#[derive(Serialize, Deserialize)]
struct Head {
    stored_ms: i64,
    body_bytes: usize,
    check: [u8; 32],
}

impl Volume {
    /// Makes it if need be.
    pub fn open(folder: &Path) -> io::Result<Volume> {
        let pieces = sled_guard::open(folder)?;
        let ledger = pieces.open_tree("ledger")?;
        let account = |line: sled::Result<sled::IVec>| postcard::from_bytes(&line?).map_err(io::Error::other);
        let accounts = ledger.iter().values().map(account).collect::<io::Result<_>>()?;
        let sketch_pieces = pieces.open_tree("sketches")?;
        let sketches = read_sketches(&sketch_pieces)?;
        Ok(Volume { folder: folder.to_owned(), pieces, ledger, accounts, sketch_pieces, sketches })
    }

    /// `None` also if it is not whole.
    pub fn get(&self, key: &Key) -> io::Result<Option<Parcel>> {
        read(&self.pieces, &key.digest)
    }

    /// That of an entry's question, if it has one.
    pub fn sketch(&self, key: &Key) -> io::Result<Option<Sketch>> {
        Ok(read_sketch(&self.sketch_pieces, &key.digest)?.map(|(_, sketch)| sketch))
    }

    pub fn sketches(&self) -> &Sketches {
        &self.sketches
    }

    pub fn put(&mut self, key: &Key, parcel: &Parcel, sketch: Option<Sketch>) -> io::Result<()> {
        let is_new = write(&self.pieces, &key.digest, parcel)?;
        if let Some(sketch) = sketch {
            let (stored_ms, body) = (parcel.stored_ms, postcard::to_stdvec(&sketch).map_err(io::Error::other)?);
            write(&self.sketch_pieces, &key.digest, &Parcel { stored_ms, body })?;
            self.sketches.add(key.digest, stored_ms, sketch);
        }
        let account = self.accounts.entry(key.pipeline).or_default();
        account.entries += u64::from(is_new);
        account.newest_ms = account.newest_ms.max(parcel.stored_ms);
        let line = postcard::to_stdvec(&(key.pipeline, *account)).map_err(io::Error::other)?;
        self.ledger.insert(key.pipeline.0.as_bytes(), line)?;
        Ok(())
    }

    pub fn entries(&self) -> u64 {
        self.accounts.values().map(|account| account.entries).sum()
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.pieces.size_on_disk()?)
    }

    /// When each pipeline's newest entry was stored.
    pub fn newest(&self) -> impl Iterator<Item = (PipelineId, i64)> {
        self.accounts.iter().map(|(&pipeline, account)| (pipeline, account.newest_ms))
    }

    pub fn remove(self) -> io::Result<()> {
        let removed = fs::remove_dir_all(&self.folder);
        abandon(self);
        removed
    }

    #[cfg(test)]
    pub fn set_piece(&self, key: &Key, number: u32, piece: Option<&[u8]>) {
        self.pieces.fetch_and_update(piece_key(&key.digest, number), |_| piece).unwrap();
    }
}

impl Parcel {
    fn check(&self, digest: &Digest) -> [u8; 32] {
        let hash = Sha256::new_with_prefix(digest).chain_update(self.stored_ms.to_le_bytes());
        hash.chain_update(&self.body).finalize().into()
    }
}

fn read(tree: &sled::Tree, digest: &Digest) -> io::Result<Option<Parcel>> {
    let Some(first) = tree.get(piece_key(digest, 0))? else { return Ok(None) };
    let Ok((head, start)) = postcard::take_from_bytes::<Head>(&first) else { return Ok(None) };
    let (mut parcel, mut number) = (Parcel { stored_ms: head.stored_ms, body: start.to_vec() }, 0);
    while parcel.body.len() < head.body_bytes.min(BODY_BYTES_MAX) {
        number += 1;
        let Some(piece) = tree.get(piece_key(digest, number))? else { return Ok(None) };
        parcel.body.extend_from_slice(&piece);
    }
    Ok((parcel.check(digest) == head.check).then_some(parcel))
}

/// Whether there was none under that digest.
fn write(tree: &sled::Tree, digest: &Digest, parcel: &Parcel) -> io::Result<bool> {
    let head = Head { stored_ms: parcel.stored_ms, body_bytes: parcel.body.len(), check: parcel.check(digest) };
    let (mut bytes, mut is_new) = (postcard::to_stdvec(&head).map_err(io::Error::other)?, false);
    bytes.extend_from_slice(&parcel.body);
    for (number, piece) in (0..).zip(bytes.chunks(PIECE_BYTES)) {
        is_new |= tree.insert(piece_key(digest, number), piece)?.is_none() && number == 0;
    }
    Ok(is_new)
}

/// With when it was stored.
fn read_sketch(tree: &sled::Tree, digest: &Digest) -> io::Result<Option<(i64, Sketch)>> {
    Ok(read(tree, digest)?.and_then(|parcel| Some((parcel.stored_ms, postcard::from_bytes(&parcel.body).ok()?))))
}

fn read_sketches(tree: &sled::Tree) -> io::Result<Sketches> {
    let mut sketches = Sketches::default();
    for key in tree.iter().keys() {
        if let Some((digest, [0, 0, 0, 0])) = key?.split_first_chunk()
            && let Some((stored_ms, sketch)) = read_sketch(tree, digest)?
        {
            sketches.add(*digest, stored_ms, sketch);
        }
    }
    sketches.sort();
    Ok(sketches)
}

fn piece_key(digest: &Digest, number: u32) -> Vec<u8> {
    [&digest[..], &number.to_be_bytes()].concat()
}
