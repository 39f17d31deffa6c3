//! A compacted segment: written under a temporary name, and then swapped for the sealed ones that it replaces.

use crate::format::Kind;
use crate::log::frame::{self, Site};
use crate::log::index::Index;
use crate::log::segment::{Sealed, SegmentId};
use crate::log::void::Void;
use crate::{Entry, Log, LogError, disk, tally};

/// A sync of much more would hold up those that acknowledgements wait for.
const UNSYNCED_BYTES_MAX: u64 = 8 << 20;

pub(super) struct Draft {
    id: SegmentId,
    file: disk::File,
    index: Index,
    synced_bytes: u64,
    unwritten: Vec<Entry>,
    /// It follows `unwritten`, and may still grow.
    void: Option<Void>,
    pub removed_records: u64,
}

impl Draft {
    /// Starts where `first` does.
    pub fn begin(log: &Log, first: SegmentId) -> Result<Draft, LogError> {
        let id = first.twin();
        let file = disk::File::open_writable(&disk::temporary_for(&id.log_path(log.folder())))?;
        let (index, unwritten) = (Index::new(id), Vec::new());
        Ok(Draft { id, file, index, synced_bytes: 0, unwritten, void: None, removed_records: 0 })
    }

    pub fn size_bytes(&self) -> u64 {
        self.index.end.position
    }

    pub fn keep(&mut self, entry: Entry) {
        self.close_void();
        self.unwritten.push(entry);
    }

    pub fn leave_out(&mut self, entry: &Entry) {
        let void = Void::of(entry);
        let joined = self.void.and_then(|open| open.followed_by(void));
        if joined.is_none() {
            self.close_void();
        }
        self.void = joined.or(Some(void));
    }

    /// Returns how many bytes that took.
    pub fn write(&mut self) -> Result<usize, LogError> {
        let site = Site { salt: self.id.salt, position: self.size_bytes() };
        let frames = frame::encode(&self.unwritten, site, self.id.start.index);
        self.file.write_at(site.position, &frames)?;
        for entry in self.unwritten.drain(..) {
            self.index.extend_to(self.index.end.after(&entry));
        }
        if self.size_bytes() - self.synced_bytes >= UNSYNCED_BYTES_MAX {
            self.file.sync()?;
            self.synced_bytes = self.size_bytes();
        }
        Ok(frames.len())
    }

    /// Takes the place of `sources`. A crash leaves all of them or this. The caller holds `rewriting`.
    pub fn swap(&mut self, log: &Log, sources: &[Sealed], rewritten_below: u64) -> Result<(), LogError> {
        self.close_void();
        self.write()?;
        self.file.write_at(0, &Kind::Segment.preamble())?;
        self.file.sync()?;
        let new = Sealed { id: self.id, end: self.index.end };
        assert_eq!(Some(new.end.place), sources.last().map(|last| last.end.place), "it spans what it replaces");
        log.amend_ledger(|ledger| {
            ledger.rewritten_below = ledger.rewritten_below.max(rewritten_below);
            ledger.swap = Some((new.id, new.end.place.index));
        })?;
        disk::rename(self.file.path(), &new.id.log_path(log.folder()))?;
        // From here on only recovery can put the folder right.
        self.take_over(log, new, sources).inspect_err(|error| log.stop(error))?;

        let old_bytes: u64 = sources.iter().map(|source| source.end.position).sum();
        tally::COMPACTED_BYTES.add(old_bytes.saturating_sub(new.end.position));
        tally::COMPACTED_RECORDS.add(self.removed_records);
        Ok(())
    }

    /// If this fails, the next start removes the file.
    pub fn discard(self) {
        drop(disk::remove(self.file.path()));
    }

    /// Readers are held up only while the list changes.
    fn take_over(&self, log: &Log, new: Sealed, sources: &[Sealed]) -> Result<(), LogError> {
        disk::sync_folder(log.folder())?;
        disk::had_room(self.index.store(&new.id.index_path(log.folder())))?;
        {
            let _reading = log.shared.reading.write();
            let sealed = &mut log.shared.state.lock().sealed;
            let first = sealed.partition_point(|sealed| sealed.id.start < new.id.start);
            assert_eq!(sealed[first].id, sources[0].id, "no segment goes during a step");
            sealed.drain(first + 1..first + sources.len());
            sealed[first] = new;
        }
        log.shared.tail.clear();
        sources.iter().try_for_each(|source| source.id.remove(log.folder()))
    }

    fn close_void(&mut self) {
        self.unwritten.extend(self.void.take().map(Entry::from));
    }
}
