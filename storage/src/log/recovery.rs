//! Opens a log's folder after a clean stop, a crash or damage.
//!
//! An entry is *known durable* if a later segment exists, if the segment's index file covers it, or if a later frame
//! says so. These are all the cases:
//!
//! | Found | Done |
//! |---|---|
//! | An unfinished temporary file | Removed |
//! | Segments that a compacted one replaces | Removed |
//! | No segment | An empty one is created |
//! | A sealed segment that matches its index | Trusted unread; every later read verifies its frames |
//! | A missing, damaged or outdated index | Rebuilt from the frames |
//! | Intact frames past the active segment's index | Kept, written again and synced |
//! | A bad frame that is not known durable | Cut, with all that follows it |
//! | A bad or missing frame that is known durable | Reported as damage; it keeps its indexes and offsets |
//! | An index without its segment | The same, for all its entries |
//! | A damaged preamble on a segment | Restored, since frames verify themselves |
//! | A segment in a newer format | Refused |

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

use super::State;
use super::index::{Index, Mark};
use super::ledger::Ledger;
use super::scan::{self, Item, Limit, Scanner};
use super::segment::{Active, Place, Sealed, SegmentId};
use crate::format::{Kind, PREAMBLE_BYTES};
use crate::{Damage, LogError, disk, tally};

const REWRITE_STEP_BYTES: u64 = 1 << 20;

/// What opening a log found. Anything unusual has been logged as well.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// How much of the segments had to be read.
    pub scanned_bytes: u64,
    /// The size of the torn tail that was cut.
    pub cut_bytes: u64,
    /// Damage in what was read. Reads find the rest when they reach it.
    pub damage: Vec<Damage>,
}

pub(super) fn recover(folder: &Path) -> Result<(State, Recovery), LogError> {
    disk::create_folder(folder)?;
    let mut ids = list_segments(folder)?;
    // The process may have died between a rename and its sync.
    disk::sync_folder(folder)?;
    let ledger = Ledger::load(folder)?;
    for replaced in ledger.map(|ledger| ledger.take_replaced(&mut ids)).unwrap_or_default() {
        replaced.remove(folder)?;
    }

    let mut recovery = Recovery::default();
    let sealed = ids.windows(2).map(|pair| recovery.open_sealed(folder, pair[0], pair[1].start));
    let sealed = sealed.collect::<Result<VecDeque<_>, _>>()?;
    let active = match ids.last() {
        Some(&id) => recovery.open_active(folder, id)?,
        None => Active::create(folder, Place::default())?,
    };

    if recovery.cut_bytes > 0 {
        tracing::warn!(file = %active.file.path().display(), bytes = recovery.cut_bytes, "cut an unfinished write");
    }
    tally::DAMAGE_FOUND.add(recovery.damage.len() as u64);
    for damage in &recovery.damage {
        tracing::error!("{damage}");
    }
    let ledger = ledger.map_or_else(|| Ledger::in_doubt(folder, active.index.end.place), Ok)?;
    Ok((State { sealed, active, ledger }, recovery))
}

fn list_segments(folder: &Path) -> Result<Vec<SegmentId>, LogError> {
    let names = disk::list(folder)?;
    for name in names.iter().filter(|name| name.ends_with(disk::TEMPORARY_SUFFIX)) {
        disk::remove(&folder.join(name))?;
    }
    Ok(SegmentId::all_among(&names))
}

impl Recovery {
    fn open_sealed(&mut self, folder: &Path, id: SegmentId, next: Place) -> Result<Sealed, LogError> {
        let (file, size_bytes) = open_segment(folder, id)?;
        let index_path = id.index_path(folder);
        if let Some(end) = Index::load_end(&index_path)?.filter(|end| end.place == next) {
            if size_bytes < end.position {
                self.report_missing_end(&file, id, &load_index(&file, id, &index_path, end)?, size_bytes)?;
            }
            return Ok(Sealed { id, end });
        }

        let mut index = Index::new(id);
        let limit = Limit { position: size_bytes, place: Some(next) };
        let gaps = Scanner::new(&file, id, index.end, limit).index_rest(&mut index)?;
        self.scanned_bytes += size_bytes;
        self.damage.extend(gaps.into_iter().map(|(_, damage)| damage));
        store_if_room(&index, &index_path)?;
        Ok(Sealed { id, end: index.end })
    }

    fn open_active(&mut self, folder: &Path, id: SegmentId) -> Result<Active, LogError> {
        let (file, size_bytes) = open_segment(folder, id)?;
        let index_path = id.index_path(folder);
        let mut index = match Index::load_end(&index_path)? {
            Some(end) => load_index(&file, id, &index_path, end)?,
            None => Index::new(id),
        };
        let recorded = index.end;
        if size_bytes == recorded.position {
            return Ok(Active::durable(id, file, index));
        }

        if size_bytes < recorded.position {
            self.report_missing_end(&file, id, &index, size_bytes)?;
        } else {
            self.recover_tail(&file, id, &mut index, size_bytes)?;
        }
        file.resize(index.end.position)?;
        file.sync()?;
        // The frames that proved earlier ones durable may have just been cut.
        let recorded = if store_if_room(&index, &index_path)? { index.end } else { recorded };
        Ok(Active { recorded, ..Active::durable(id, file, index) })
    }

    /// Extends `index` over what is to be kept of the frames past its end.
    fn recover_tail(&mut self, file: &disk::File, id: SegmentId, index: &mut Index, size: u64) -> Result<(), LogError> {
        let recorded = index.end;
        let mut scanner = Scanner::new(file, id, recorded, Limit { position: size, place: None });
        for (before, damage) in scanner.index_rest(index)? {
            if damage.indexes.start >= scanner.durable_below {
                index.cut_to(before);
                break;
            }
            self.damage.push(damage);
        }
        self.scanned_bytes += size - recorded.position;
        self.cut_bytes = size - index.end.position;

        let durable = index.seek(|mark| mark.place.index <= scanner.durable_below);
        rewrite(file, durable.position.max(recorded.position)..index.end.position)
    }

    /// Names the entries that a file of `size` bytes has lost from the end of `index`.
    fn report_missing_end(
        &mut self,
        file: &disk::File,
        id: SegmentId,
        index: &Index,
        size: u64,
    ) -> Result<(), LogError> {
        let mut scanner = Scanner::new(file, id, index.seek(|mark| mark.position <= size), Limit::at(index.end));
        while let Some(item) = scanner.next_item()? {
            if let Item::Gap(damage) = item {
                self.damage.push(damage);
            }
        }
        Ok(())
    }
}

/// Opens a segment and returns its size. One that was lost comes back without frames.
fn open_segment(folder: &Path, id: SegmentId) -> Result<(disk::File, u64), LogError> {
    let file = disk::File::open_writable(&id.log_path(folder))?;
    match Kind::Segment.strip_preamble(file.path(), &file.read_at(0, PREAMBLE_BYTES)?) {
        Ok(_) => {}
        Err(LogError::DamagedFile { path }) => {
            tracing::warn!(file = %path.display(), "restoring a segment's damaged preamble");
            file.write_at(0, &Kind::Segment.preamble())?;
        }
        Err(error) => return Err(error),
    }
    let size_bytes = file.size_bytes()?;
    Ok((file, size_bytes))
}

fn load_index(file: &disk::File, id: SegmentId, path: &Path, end: Mark) -> Result<Index, LogError> {
    if let Some(index) = Index::load(path)? {
        return Ok(index);
    }
    let index = scan::rebuild_index(file, id, end)?;
    store_if_room(&index, path)?;
    Ok(index)
}

/// A log must open on a full disk, or retention could never free any of it.
fn store_if_room(index: &Index, path: &Path) -> Result<bool, LogError> {
    disk::had_room(index.store(path))
}

/// After a failed sync, Linux can keep serving pages that never reached the disk, and no longer counts them as dirty.
/// Writing them again is what makes the next sync mean something.
fn rewrite(file: &disk::File, positions: Range<u64>) -> Result<(), LogError> {
    for position in positions.clone().step_by(REWRITE_STEP_BYTES as usize) {
        let length = REWRITE_STEP_BYTES.min(positions.end - position);
        file.write_at(position, &file.read_at(position, length as usize)?)?;
    }
    Ok(())
}
