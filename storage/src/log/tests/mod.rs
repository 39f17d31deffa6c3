//! The log's tests, on real files, and the rig that they share.

mod compaction;
mod faults;
mod model;
mod reads;
mod recovery;
mod retention;
mod stopped;
mod successor;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::TempDir;

use super::frame;
use crate::batch::{self, Batch, BatchBuilder};
use crate::format::PREAMBLE_BYTES;
use crate::{Damage, Entry, Keep, Log, LogError, LogOptions, Offset, Recovery, Slot, TailCache};

const END: Offset = Offset(i64::MAX);
const KEEP_NOTHING: Keep = Keep { from_index: u64::MAX, from_offset: END };
/// What one entry of [`Rig::fill`] takes on disk.
const FRAME_BYTES: u64 = 148;

/// A log, and the entries that it should hold.
struct Rig {
    log: Log,
    expected: Vec<Entry>,
    term: u64,
    options: LogOptions,
    folder: TempDir,
}

impl Rig {
    fn with(options: LogOptions) -> Rig {
        let folder = TempDir::with_prefix("log").unwrap();
        let (log, _) = Log::open(folder.path(), options.clone()).unwrap();
        Rig { log, expected: Vec::new(), term: 1, options, folder }
    }

    /// Without a cache, so that every read meets the files.
    fn new(entries_per_segment: u64) -> Rig {
        Rig::with(LogOptions { segment_bytes: position_of(entries_per_segment), cache: TailCache::new(0) })
    }

    /// The next entry, with a record for each timestamp.
    fn next_entry(&self, timestamps: &[i64], value_bytes: usize) -> Entry {
        entry(self.log.next_index(), self.term, self.log.next_offset(), timestamps, value_bytes)
    }

    fn append(&mut self, timestamps: &[i64], value_bytes: usize) {
        let entry = self.next_entry(timestamps, value_bytes);
        self.log.append(std::slice::from_ref(&entry)).unwrap();
        self.expected.push(stamped(entry));
    }

    /// Appends entries of one size, unsynced. Entry `n` holds the offsets `2n` and `2n + 1`, at time `1000n`.
    fn fill(&mut self, count: u64) {
        for _ in 0..count {
            let timestamp = 1000 * self.log.next_index() as i64;
            self.append(&[timestamp, timestamp], 10);
        }
    }

    fn fill_synced(&mut self, count: u64) {
        for _ in 0..count {
            self.fill(1);
            self.log.sync().unwrap();
        }
    }

    fn checkpoint(&self) {
        self.log.save(Slot::Checkpoint, b"state").unwrap();
    }

    /// A log does nothing when it is dropped, so this is what follows a killed process too.
    fn reopen(&mut self) -> Recovery {
        let (log, recovery) = Log::open(self.folder.path(), self.options.clone()).unwrap();
        self.log = log;
        recovery
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
        paths.sort();
        paths
    }

    fn segment(&self, number: usize) -> PathBuf {
        self.files("log").swap_remove(number)
    }

    #[track_caller]
    fn assert_holds_expected(&self) {
        assert_eq!(self.log.entries(0..u64::MAX, usize::MAX).unwrap(), self.expected);
        assert_eq!(self.log.read(self.log.start_offset(), END, usize::MAX).unwrap(), batches(&self.expected));
        assert_eq!(self.log.last(), self.expected.last().map(|entry| (entry.index, entry.term)));
    }

    /// The damage that losing these entries of [`Rig::fill`] would be.
    fn damage(&self, segment: usize, indexes: Range<u64>) -> Damage {
        let offsets = Offset(2 * indexes.start as i64)..Offset(2 * indexes.end as i64);
        Damage { file: self.segment(segment), indexes, offsets }
    }

    /// Reads that start in the damage name it, and all others are served up to it.
    #[track_caller]
    fn assert_serves_all_but(&self, damage: &Damage) {
        for (at, entry) in self.expected.iter().enumerate() {
            let by_index = self.log.entries(entry.index..u64::MAX, usize::MAX);
            let by_offset = self.log.read(entry.base_offset.next(), END, usize::MAX);
            if damage.indexes.contains(&entry.index) {
                for error in [by_index.unwrap_err(), by_offset.unwrap_err()] {
                    let LogError::Damaged(found) = error else { panic!("{error}") };
                    // A read sees the damage from the index mark where it starts.
                    assert!((damage.indexes.start..=entry.index).contains(&found.indexes.start), "{found}");
                    assert_eq!(
                        found,
                        Damage { file: damage.file.clone(), ..self.damage(0, found.indexes.start..damage.indexes.end) }
                    );
                }
            } else {
                let intact = self.expected[at..].iter().take_while(|entry| !damage.indexes.contains(&entry.index));
                let intact: Vec<_> = intact.cloned().collect();
                assert_eq!(by_offset.unwrap(), batches(&intact));
                assert_eq!(by_index.unwrap(), intact);
            }
        }
    }
}

/// Where a segment's nth entry of [`Rig::fill`] starts.
fn position_of(nth: u64) -> u64 {
    PREAMBLE_BYTES as u64 + nth * FRAME_BYTES
}

fn entry(index: u64, term: u64, base_offset: Offset, timestamps: &[i64], value_bytes: usize) -> Entry {
    let mut builder = BatchBuilder::new();
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(&vec![index as u8 | 0x80; value_bytes]), &[]);
    }
    let batch = (!builder.is_empty()).then(|| builder.finish());
    Entry { index, term, base_offset, note: format!("{index:05}").into(), batch }
}

/// An entry as it should be read back.
fn stamped(entry: Entry) -> Entry {
    let batch = entry.batch.as_ref().map(|batch| {
        let mut bytes = batch.bytes().to_vec();
        batch::stamp(&mut bytes, entry.base_offset, entry.term as i32);
        Batch::validate(Bytes::from(bytes)).unwrap()
    });
    Entry { batch, ..entry }
}

fn batches(entries: &[Entry]) -> Vec<Batch> {
    entries.iter().filter_map(|entry| entry.batch.clone()).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip_bit(path: &Path, position: u64) {
    edit(path, |bytes| bytes[position as usize] ^= 1 << (position % 8));
}

fn shorten(path: &Path, size_bytes: u64) {
    edit(path, |bytes| bytes.truncate(size_bytes as usize));
}

fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}
