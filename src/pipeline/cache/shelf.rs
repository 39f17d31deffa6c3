//! Keeps the cache within its bounds. It blocks, and reads no clock.
//!
//! Entries go into the newer of two volumes, and so does one that is found in the older. When that has half of the
//! room, the older is removed and a new one begun. So what goes is what was least recently used, and the bound holds
//! for the files themselves, which sled does not shrink reliably.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use bytesize::ByteSize;

use super::key::Key;
use super::metrics::Metrics;
use super::sketch::Sketch;
use super::volume::{BODY_BYTES_MAX, Parcel, Volume};
use crate::cluster::catalog::PipelineId;

pub const CACHE_SIZE_MIN: ByteSize = ByteSize::mib(8);
/// There is at most one entry for so much room.
pub(super) const BYTES_PER_ENTRY: u64 = 2 << 10;
/// Sketches take at most one part in so many of the room again, in memory.
const SKETCH_SHARE: u64 = 4;
/// What sled may have yet to write.
const SLACK_BYTES: u64 = 3 << 19;
/// So that a short `ttl` does not have volumes made all the time.
const SPAN_MIN: Duration = Duration::from_secs(60);
/// Present while the volumes are being opened, so that files which end the process do so only once.
const OPENING: &str = "opening";

/// Of the pipelines that have a cache.
pub type Ttls = BTreeMap<PipelineId, Duration>;

pub struct Shelf {
    folder: PathBuf,
    bytes_max: u64,
    /// By when each was begun, which is also its folder's name.
    volumes: BTreeMap<i64, Volume>,
    /// How long a volume is written to at most, so that expired entries leave the disk even if there is room.
    span: Duration,
    is_frozen: bool,
    metrics: Metrics,
}

impl Shelf {
    /// Makes nothing until there is an entry to keep.
    pub fn open(folder: &Path, bytes_max: u64, metrics: Metrics) -> io::Result<Shelf> {
        let mut volumes = BTreeMap::new();
        if folder.exists() {
            fs::File::create_new(folder.join(OPENING))?;
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if let Ok(begun_ms) = entry.file_name().to_string_lossy().parse() {
                    volumes.insert(begun_ms, Volume::open(&entry.path())?);
                }
            }
            fs::remove_file(folder.join(OPENING))?;
        }
        Ok(Shelf { folder: folder.to_owned(), bytes_max, volumes, span: Duration::MAX, is_frozen: false, metrics })
    }

    pub fn get(&mut self, key: &Key, ttl: Duration, now_ms: i64) -> io::Result<Option<Vec<u8>>> {
        let mut volumes = self.volumes.values().rev().enumerate();
        let found = volumes.find_map(|(age, volume)| Some((age, volume, volume.get(key).transpose()?)));
        let Some((age, volume, parcel)) = found else { return Ok(None) };
        let parcel = parcel?;
        if !is_fresh(parcel.stored_ms, ttl, now_ms) {
            return Ok(None);
        }
        if age > 0 {
            let sketch = volume.sketch(key)?;
            self.store(key, &parcel, sketch, now_ms)?;
        }
        Ok(Some(parcel.body))
    }

    /// The entry of the pipeline whose question is most like `sketch`, and how much, unless that is less than `above`.
    pub fn get_similar(
        &mut self,
        pipeline: PipelineId,
        sketch: &Sketch,
        above: f64,
        ttl: Duration,
        now_ms: i64,
    ) -> io::Result<Option<(Vec<u8>, f64)>> {
        let is_current = |stored_ms| is_fresh(stored_ms, ttl, now_ms);
        let nearest = self.volumes.values().filter_map(|volume| volume.sketches().nearest(sketch, above, is_current));
        let Some((digest, similarity)) = nearest.max_by(|a, b| a.1.total_cmp(&b.1)) else { return Ok(None) };
        Ok(self.get(&Key { pipeline, digest }, ttl, now_ms)?.map(|body| (body, similarity)))
    }

    pub fn put(&mut self, key: &Key, body: Vec<u8>, sketch: Option<Sketch>, now_ms: i64) -> io::Result<()> {
        self.store(key, &Parcel { stored_ms: now_ms, body }, sketch, now_ms)
    }

    /// Removes the volumes that nothing can be found in. While it `is_frozen`, nothing is added.
    pub fn tidy(&mut self, ttls: &Ttls, is_frozen: bool, now_ms: i64) -> io::Result<()> {
        (self.span, self.is_frozen) = (ttls.values().copied().fold(SPAN_MIN, Duration::max), is_frozen);
        let is_wanted = |(pipeline, newest_ms): (PipelineId, i64)| {
            ttls.get(&pipeline).is_some_and(|&ttl| is_fresh(newest_ms.min(now_ms), ttl, now_ms))
        };
        for (_, volume) in self.volumes.extract_if(.., |_, volume| !volume.newest().any(is_wanted)) {
            volume.remove()?;
        }
        // The limit may be lower than it was.
        while self.bytes()? > self.bytes_max {
            self.evict()?;
        }
        self.metrics.bytes.set(self.bytes()? as i64);
        self.metrics.entries.set(self.volumes.values().map(Volume::entries).sum::<u64>() as i64);
        self.metrics.vector_bytes.set(self.volumes.values().map(|it| it.sketches().bytes()).sum::<u64>() as i64);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty()
    }

    fn store(&mut self, key: &Key, parcel: &Parcel, sketch: Option<Sketch>, now_ms: i64) -> io::Result<()> {
        if self.is_frozen || parcel.body.len() > BODY_BYTES_MAX {
            return Ok(());
        }
        if self.needs_volume(now_ms)? {
            let begun_ms = self.volumes.last_key_value().map_or(now_ms, |(&last_ms, _)| now_ms.max(last_ms + 1));
            while self.volumes.len() > 1 {
                self.evict()?;
            }
            self.volumes.insert(begun_ms, Volume::open(&self.folder.join(begun_ms.to_string()))?);
        }
        self.volumes.values_mut().next_back().expect("there is a volume").put(key, parcel, sketch)
    }

    fn needs_volume(&self, now_ms: i64) -> io::Result<bool> {
        let Some((&begun_ms, newer)) = self.volumes.last_key_value() else { return Ok(true) };
        let (room, is_old) = (self.bytes_max / 2, self.volumes.len() == 1 && !is_fresh(begun_ms, self.span, now_ms));
        let is_crowded = newer.entries() >= room / BYTES_PER_ENTRY || newer.sketches().bytes() >= room / SKETCH_SHARE;
        Ok(is_old || is_crowded || newer.bytes()? + SLACK_BYTES >= room)
    }

    fn evict(&mut self) -> io::Result<()> {
        let Some((_, older)) = self.volumes.pop_first() else { return Ok(()) };
        self.metrics.evicted.inc_by(older.entries());
        older.remove()
    }

    fn bytes(&self) -> io::Result<u64> {
        self.volumes.values().map(Volume::bytes).sum()
    }
}

/// What is from the future has no known age, since the clock has been set back.
fn is_fresh(stored_ms: i64, ttl: Duration, now_ms: i64) -> bool {
    u64::try_from(now_ms.saturating_sub(stored_ms)).is_ok_and(|age_ms| Duration::from_millis(age_ms) < ttl)
}
