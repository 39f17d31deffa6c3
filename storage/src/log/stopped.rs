//! Checks every byte of a log that is not open, and changes none. It tells damage from a torn tail as `recovery` does.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use super::Entry;
use super::index::{Index, Mark};
use super::ledger::Ledger;
use super::scan::{Item, Limit, Scanner};
use super::segment::{Place, SegmentId};
use crate::format::{Kind, PREAMBLE_BYTES};
use crate::{LogError, Offset, disk};

/// The damaged stretches of one segment that are listed apart. The last stands for all the rest.
const STRETCHES_MAX: usize = 32;

pub struct StoppedLog {
    folder: PathBuf,
    segments: Vec<SegmentId>,
    is_compacted: bool,
}

#[derive(Debug)]
pub enum FlawKind {
    /// Durable frames fail their checksums.
    Frames,
    /// Many stretches of such frames, with intact ones between them.
    Scattered,
    /// An intact frame holds a batch that fails its own checksum.
    Batch,
    /// The file ends before its durable frames do.
    Truncated,
    /// Only the segment's index is left.
    Lost,
    /// The file is whole as far as anything says, but what should follow it is not there.
    Hole,
    /// A sealed segment goes on past the start of the next.
    Surplus,
    Preamble,
    /// An index file fails its checksums, or does not describe its segment.
    Index,
    Unreadable(LogError),
    /// Not damage: a write that nothing says was synced, and that a start cuts off.
    TornTail,
}

#[derive(Debug)]
pub struct Flaw {
    pub kind: FlawKind,
    pub file: PathBuf,
    /// Empty where that is not known.
    pub bytes: Range<u64>,
    /// The entries that cannot be read, if any.
    pub places: Range<Place>,
}

#[derive(Debug, Default)]
pub struct SegmentAudit {
    pub bytes: u64,
    /// Those that are intact, and that a start keeps.
    pub records: u64,
    /// Of the last intact entry.
    pub term: u64,
    pub flaws: Vec<Flaw>,
}

impl StoppedLog {
    /// Reads no segment. Those that a start would remove, after a crash during compaction, are left out.
    pub fn open(folder: &Path) -> Result<StoppedLog, LogError> {
        let mut segments = SegmentId::all_among(&disk::list(folder)?);
        let ledger = Ledger::load(folder).ok().flatten().unwrap_or_default();
        ledger.take_replaced(&mut segments);
        Ok(StoppedLog { folder: folder.into(), segments, is_compacted: ledger.rewritten_below > 0 })
    }

    /// If so, its entries cannot rebuild a checkpoint.
    pub fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// `None` without a segment.
    pub fn start(&self) -> Option<Place> {
        self.segments.first().map(|id| id.start)
    }

    /// Reads one segment and its index in full. The caller may know from a checkpoint that the log reaches `durable`.
    pub fn audit(&self, number: usize, durable: Place) -> SegmentAudit {
        let (id, next) = (self.segments[number], self.segments.get(number + 1).map(|next| next.start));
        let (path, mut audit) = (id.log_path(&self.folder), SegmentAudit::default());
        let index_path = id.index_path(&self.folder);
        let (index, recorded) = audit.read_index(&index_path);
        let durable = next.unwrap_or(recorded.map_or(durable, |end| durable.max(end.place)).max(id.start));
        if !path.exists() {
            let bytes = 0..recorded.map_or(0, |end| end.position);
            audit.flaws.push(Flaw { kind: FlawKind::Lost, file: path, bytes, places: id.start..durable });
            return audit;
        }
        let segment = Segment { id, is_sealed: next.is_some(), durable, recorded };
        match segment.audit(&path, index.as_ref(), &mut audit) {
            Ok(true) => {}
            Ok(false) => audit.blame_index(&index_path),
            Err(error) => audit.flaws.push(Flaw::about(FlawKind::Unreadable(error), &path, 0..0)),
        }
        audit
    }

    /// Gives `visit` the entries from `index` on, up to the first that cannot be read.
    pub fn replay(&self, mut index: u64, mut visit: impl FnMut(Entry) -> ControlFlow<()>) -> Result<(), LogError> {
        let first = self.segments.partition_point(|id| id.start.index <= index).saturating_sub(1);
        for &id in &self.segments[first..] {
            let file = disk::File::open(&id.log_path(&self.folder))?;
            let limit = Limit { position: file.size_bytes()?, place: None };
            let mut scanner = Scanner::new(&file, id, Mark::start(id), limit);
            while let Some(item) = scanner.next_item()? {
                let Item::Entry(entry) = item else { continue };
                if entry.index < index {
                    continue;
                }
                if entry.index > index || entry.is_compacted() || visit(entry).is_break() {
                    return Ok(());
                }
                index += 1;
            }
        }
        Ok(())
    }
}

impl Flaw {
    /// One that costs no entry.
    fn about(kind: FlawKind, file: &Path, bytes: Range<u64>) -> Flaw {
        Flaw { kind, file: file.into(), bytes, places: Range::default() }
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.places.start.offset..self.places.end.offset
    }
}

impl SegmentAudit {
    /// The end has a checksum of its own, so it may outlive the marks. A missing index is no flaw: a new segment has none.
    fn read_index(&mut self, path: &Path) -> (Option<Index>, Option<Mark>) {
        match Index::load(path).and_then(|index| Ok((index, Index::load_end(path)?))) {
            Ok((index, end)) => {
                if index.is_none() && path.exists() {
                    self.blame_index(path);
                }
                (index, end)
            }
            Err(error) => {
                self.flaws.push(Flaw::about(FlawKind::Unreadable(error), path, 0..0));
                (None, None)
            }
        }
    }

    fn blame_index(&mut self, path: &Path) {
        let size_bytes = disk::File::open(path).and_then(|file| file.size_bytes()).unwrap_or(0);
        self.flaws.push(Flaw::about(FlawKind::Index, path, 0..size_bytes));
    }
}

/// What is known of a segment before it is read.
struct Segment {
    id: SegmentId,
    is_sealed: bool,
    /// It must reach this far.
    durable: Place,
    /// Where its index says that it ends.
    recorded: Option<Mark>,
}

/// A part of a segment that gives no sound entry.
struct Stretch {
    kind: FlawKind,
    from: Mark,
    to: Mark,
    records_before: u64,
}

impl Segment {
    /// Returns false if the frames are sound and contradict `index`.
    fn audit(&self, path: &Path, index: Option<&Index>, audit: &mut SegmentAudit) -> Result<bool, LogError> {
        let file = disk::File::open(path)?;
        audit.bytes = file.size_bytes()?;
        match Kind::Segment.strip_preamble(path, &file.read_at(0, PREAMBLE_BYTES)?) {
            Ok(_) => {}
            Err(LogError::DamagedFile { .. }) => {
                audit.flaws.push(Flaw::about(FlawKind::Preamble, path, 0..PREAMBLE_BYTES as u64));
            }
            Err(error) => return Err(error),
        }

        let marks = index.into_iter().flat_map(Index::marks);
        let mut unmet = marks.map(|mark| (mark.position, mark.place)).peekable();
        let mut scanner =
            Scanner::new(&file, self.id, Mark::start(self.id), Limit { position: audit.bytes, place: None });
        let mut stretches = Vec::new();
        loop {
            let from = scanner.mark;
            while unmet.next_if_eq(&(from.position, from.place)).is_some() {}
            if self.is_sealed && from.place.index >= self.durable.index {
                break;
            }
            let kind = match scanner.next_item()? {
                None => break,
                Some(Item::Gap(_)) => FlawKind::Frames,
                Some(Item::Entry(entry)) if entry.batch.as_ref().is_some_and(|it| !it.is_intact()) => FlawKind::Batch,
                Some(Item::Entry(entry)) => {
                    audit.records += entry.batch.map_or(0, |batch| u64::from(batch.record_count()));
                    continue;
                }
            };
            stretches.push(Stretch { kind, from, to: scanner.mark, records_before: audit.records });
        }
        audit.term = scanner.mark.term;

        let durable_below = self.durable.index.max(scanner.durable_below);
        let is_torn = |it: &Stretch| matches!(it.kind, FlawKind::Frames) && it.from.place.index >= durable_below;
        let mut end = scanner.mark;
        if let Some(torn) = stretches.iter().position(is_torn) {
            (end, audit.records) = (stretches[torn].from, stretches[torn].records_before);
            stretches.truncate(torn);
        }
        let is_whole = stretches.is_empty() && end.place >= self.durable;
        audit.flaws.extend(list(stretches, path));
        audit.flaws.extend(self.judge_end(end, audit.bytes, path));
        Ok(!is_whole || unmet.peek().is_none())
    }

    /// What lies between the last entry that is kept, at `end`, and where the file and the segment should end.
    fn judge_end(&self, end: Mark, size_bytes: u64, path: &Path) -> Option<Flaw> {
        let (rest, recorded_bytes) = (end.position..size_bytes, self.recorded.map_or(0, |mark| mark.position));
        let (kind, bytes) = if end.place.index < self.durable.index || end.place.offset < self.durable.offset {
            if size_bytes < recorded_bytes {
                (FlawKind::Truncated, end.position..recorded_bytes)
            } else if rest.is_empty() {
                (FlawKind::Hole, 0..0)
            } else {
                (FlawKind::Frames, rest)
            }
        } else if self.is_sealed && (end.place != self.durable || !rest.is_empty()) {
            return Some(Flaw::about(FlawKind::Surplus, path, rest));
        } else if rest.is_empty() {
            return None;
        } else {
            return Some(Flaw {
                kind: FlawKind::TornTail,
                file: path.into(),
                bytes: rest,
                places: end.place..end.place,
            });
        };
        Some(Flaw { kind, file: path.into(), bytes, places: end.place..self.durable })
    }
}

fn list(mut stretches: Vec<Stretch>, path: &Path) -> impl Iterator<Item = Flaw> {
    if let Some([last, .., beyond]) = stretches.get_mut(STRETCHES_MAX - 1..) {
        (last.kind, last.to) = (FlawKind::Scattered, beyond.to);
    }
    stretches.into_iter().take(STRETCHES_MAX).map(|Stretch { kind, from, to, .. }| Flaw {
        kind,
        file: path.into(),
        bytes: from.position..to.position,
        places: from.place..to.place,
    })
}
