//! A segment's identity, its files, and what is kept in memory about it.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::index::{Index, Mark};
use crate::format::Kind;
use crate::{LogError, Offset, disk};

const LOG_EXTENSION: &str = "log";
const INDEX_EXTENSION: &str = "index";

/// A boundary between entries, named by the index and the offset that come next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub index: u64,
    pub offset: Offset,
}

/// All of this is in the file's name, where damage to the contents cannot reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentId {
    pub start: Place,
    /// A random part of every frame's checksum, so that a user's record cannot pass for a frame.
    pub salt: u32,
}

impl SegmentId {
    /// The segments that these sorted names of files belong to.
    pub fn all_among(names: &[String]) -> Vec<SegmentId> {
        let mut ids: Vec<_> = names.iter().filter_map(|name| SegmentId::from_file_name(name)).collect();
        ids.dedup();
        ids
    }

    /// The segment that a log file or an index file belongs to.
    pub fn from_file_name(name: &str) -> Option<SegmentId> {
        let (stem, LOG_EXTENSION | INDEX_EXTENSION) = name.split_once('.')? else { return None };
        let mut parts = stem.split('-');
        let start = Place { index: parts.next()?.parse().ok()?, offset: Offset(parts.next()?.parse().ok()?) };
        let id = SegmentId { start, salt: u32::from_str_radix(parts.next()?, 16).ok()? };
        (id.stem() == stem).then_some(id)
    }

    /// Another with the same start, and never the same name.
    pub fn twin(self) -> SegmentId {
        SegmentId { salt: self.salt ^ (RandomState::new().hash_one(self.salt) as u32 | 1), ..self }
    }

    /// Names sort in the order of the log.
    fn stem(self) -> String {
        format!("{:020}-{:020}-{:08x}", self.start.index, self.start.offset.0, self.salt)
    }

    pub fn log_path(self, folder: &Path) -> PathBuf {
        folder.join(self.stem()).with_extension(LOG_EXTENSION)
    }

    pub fn index_path(self, folder: &Path) -> PathBuf {
        folder.join(self.stem()).with_extension(INDEX_EXTENSION)
    }

    /// The index goes first, so an index without its segment always means that the segment was lost.
    pub fn remove(self, folder: &Path) -> Result<(), LogError> {
        disk::remove(&self.index_path(folder))?;
        disk::remove(&self.log_path(folder))
    }
}

/// A sealed segment costs these few bytes and no open file.
#[derive(Clone, Copy)]
pub struct Sealed {
    pub id: SegmentId,
    pub end: Mark,
}

pub struct Active {
    pub id: SegmentId,
    pub file: Arc<disk::File>,
    pub index: Index,
    /// How far the file is durable.
    pub synced: Mark,
    /// How far the index file reaches.
    pub recorded: Mark,
    /// In milliseconds since 1970, or 0 if it was there when the log was opened.
    pub created_ms: i64,
}

impl Active {
    pub fn create(folder: &Path, start: Place) -> Result<Active, LogError> {
        let id = SegmentId { start, salt: RandomState::new().hash_one(start.index) as u32 };
        let file = disk::replace(&id.log_path(folder), &Kind::Segment.preamble())?;
        let created_ms = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        Ok(Active { created_ms, ..Active::durable(id, file, Index::new(id)) })
    }

    /// A segment that is synced and recorded up to the end of `index`.
    pub fn durable(id: SegmentId, file: disk::File, index: Index) -> Active {
        Active { id, file: Arc::new(file), synced: index.end, recorded: index.end, index, created_ms: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.index.end.place == self.id.start
    }
}
