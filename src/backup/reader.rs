//! Reads a backup from its start to its end, checks all of it, and works out where its pipelines resume. Blocks.

use std::collections::BTreeMap;
use std::io::Read;

use fatwood_storage::{Entry, Place};

use super::cut::partitions_of;
use super::format::{Frame, Frames, Kind};
use super::{Contents, Extent, Fault};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Baseline, DecodeError, Excerpt, Point};
use crate::partition::{Replay, Standing};

pub struct Reader<R> {
    pub contents: Contents,
    frames: Frames<R>,
}

/// A partition's entries come first, if it has any, and then its checkpoint.
pub enum Part<'a> {
    Entries(&'a [Entry]),
    Checkpoint(&'a Baseline),
}

/// A backup that is whole.
pub struct Examined {
    pub contents: Contents,
    pub standings: BTreeMap<PartitionId, Standing>,
    pub size_bytes: u64,
}

/// Why reading stopped.
pub enum Stop<E> {
    Fault(Fault),
    Visitor(E),
}

impl<E, F: Into<Fault>> From<F> for Stop<E> {
    fn from(fault: F) -> Stop<E> {
        Stop::Fault(fault.into())
    }
}

impl<R: Read> Reader<R> {
    pub fn open(source: R) -> Result<Reader<R>, Fault> {
        let mut frames = Frames::open(source)?;
        let Frame { payload, position } = frames.expect(Kind::Contents)?;
        let contents: Contents =
            serde_json::from_slice(&payload).map_err(|error| DecodeError::new("its contents", error))?;
        let has_all = contents.extents.iter().map(|extent| extent.partition).eq(partitions_of(&contents.catalog));
        if has_all && !contents.catalog.nodes.is_empty() {
            Ok(Reader { contents, frames })
        } else {
            Err(Fault::Misplaced(position))
        }
    }

    /// `visit` sees only parts that have passed their checks.
    pub fn read<E>(mut self, mut visit: impl FnMut(PartitionId, Part) -> Result<(), E>) -> Result<Examined, Stop<E>> {
        let mut standings = BTreeMap::new();
        for extent in &mut self.contents.extents {
            let id = extent.partition;
            standings.insert(id, read_log(&mut self.frames, extent, |part| visit(id, part))?);
        }
        Standing::reconcile(&mut standings);
        Ok(Examined { size_bytes: self.frames.end()?, contents: self.contents, standings })
    }

    pub fn check(self) -> Result<Examined, Fault> {
        self.read(|_, _| Ok(())).map_err(|(Stop::Fault(fault) | Stop::Visitor(fault))| fault)
    }
}

fn read_log<E>(
    frames: &mut Frames<impl Read>,
    extent: &mut Extent,
    mut visit: impl FnMut(Part) -> Result<(), E>,
) -> Result<Standing, Stop<E>> {
    let baseline = Baseline(frames.expect(Kind::Checkpoint)?.payload);
    let (mut replay, mut reached) = (Replay::new(&baseline, extent.progress_index)?, extent.start);
    while reached != extent.end {
        let Frame { payload, position } = frames.expect(Kind::Entries)?;
        let mut entries = Excerpt(payload).entries().ok_or(Fault::Misplaced(position))?;
        reached = entries.iter_mut().try_fold(reached, follow).ok_or(Fault::Misplaced(position))?;
        let batches = entries.iter().filter_map(|entry| entry.batch.as_ref());
        extent.compacted += batches.map(|batch| i64::from(batch.missing_records())).sum::<i64>();
        replay.read(&entries)?;
        visit(Part::Entries(&entries)).map_err(Stop::Visitor)?;
    }
    visit(Part::Checkpoint(&baseline)).map_err(Stop::Visitor)?;
    Ok(replay.finish())
}

/// The point after `entry`, if that begins at `point`, or is a void that can be cut to.
fn follow(point: Point, entry: &mut Entry) -> Option<Point> {
    *entry = entry.onward_from(Place { index: point.index, offset: point.offset })?;
    Some(Point { index: entry.next_index(), offset: entry.next_offset() })
}
