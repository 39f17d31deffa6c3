//! One sled database of entries. Nothing is deleted from it: it is removed as a whole. Everything here blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::key::Key;
use crate::cluster::catalog::PipelineId;

pub const BODY_BYTES_MAX: usize = 256 << 10;
const PAGE_CACHE_BYTES: u64 = 4 << 20;
/// sled lets up to 16,384 pages be read before it evicts any, whatever its cap, and a page holds 16 values of any size.
/// Only small values keep that small.
const PIECE_BYTES: usize = 512;
const FLUSH_PERIOD_MS: u64 = 1000;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const LOCK_PERIOD: Duration = Duration::from_millis(10);

pub struct Volume {
    folder: PathBuf,
    pieces: sled::Db,
    /// `accounts`, for the next start.
    ledger: sled::Tree,
    accounts: BTreeMap<PipelineId, Account>,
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
        await_unlocked(&folder.join("db"));
        let config = sled::Config::new().path(folder).cache_capacity(PAGE_CACHE_BYTES);
        let pieces = config.flush_every_ms(Some(FLUSH_PERIOD_MS)).open()?;
        let ledger = pieces.open_tree("ledger")?;
        let account = |line: sled::Result<sled::IVec>| postcard::from_bytes(&line?).map_err(io::Error::other);
        let accounts = ledger.iter().values().map(account).collect::<io::Result<_>>()?;
        Ok(Volume { folder: folder.to_owned(), pieces, ledger, accounts })
    }

    /// `None` also if it is not whole.
    pub fn get(&self, key: &Key) -> io::Result<Option<Parcel>> {
        let Some(first) = self.pieces.get(piece_key(key, 0))? else { return Ok(None) };
        let Ok((head, start)) = postcard::take_from_bytes::<Head>(&first) else { return Ok(None) };
        let (mut parcel, mut number) = (Parcel { stored_ms: head.stored_ms, body: start.to_vec() }, 0);
        while parcel.body.len() < head.body_bytes.min(BODY_BYTES_MAX) {
            number += 1;
            let Some(piece) = self.pieces.get(piece_key(key, number))? else { return Ok(None) };
            parcel.body.extend_from_slice(&piece);
        }
        Ok((parcel.check(key) == head.check).then_some(parcel))
    }

    pub fn put(&mut self, key: &Key, parcel: &Parcel) -> io::Result<()> {
        let head = Head { stored_ms: parcel.stored_ms, body_bytes: parcel.body.len(), check: parcel.check(key) };
        let mut bytes = postcard::to_stdvec(&head).map_err(io::Error::other)?;
        bytes.extend_from_slice(&parcel.body);
        let account = self.accounts.entry(key.pipeline).or_default();
        for (number, piece) in (0..).zip(bytes.chunks(PIECE_BYTES)) {
            let is_new = self.pieces.insert(piece_key(key, number), piece)?.is_none();
            account.entries += u64::from(is_new && number == 0);
        }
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
        self.pieces.fetch_and_update(piece_key(key, number), |_| piece).unwrap();
    }
}

impl Parcel {
    fn check(&self, key: &Key) -> [u8; 32] {
        let hash = Sha256::new_with_prefix(key.digest).chain_update(self.stored_ms.to_le_bytes());
        hash.chain_update(&self.body).finalize().into()
    }
}

/// Closes it elsewhere, since sled waits for ever for a thread of its own that damage has made panic.
pub fn abandon(open: impl Send + 'static) {
    drop(thread::Builder::new().name("fatwood-cache".to_owned()).spawn(move || drop(open)));
}

/// sled's threads keep its lock for a moment after it is closed, and it fails to open rather than wait.
fn await_unlocked(path: &Path) {
    let (Ok(file), began) = (fs::File::open(path), Instant::now()) else { return };
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && began.elapsed() < LOCK_PATIENCE {
        thread::sleep(LOCK_PERIOD);
    }
    drop(file.unlock());
}

fn piece_key(key: &Key, number: u32) -> Vec<u8> {
    [&key.digest[..], &number.to_be_bytes()].concat()
}
