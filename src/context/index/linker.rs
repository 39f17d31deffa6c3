//! Keeps a shelf's graph in step with its corpus, and saves it. Nothing waits for this, so it has a low priority.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use fatwood_engine::backend::cpu::lower_thread_priority;
use parking_lot::{RwLock, RwLockWriteGuard};

use super::corpus::VectorId;
use super::graph::{Graph, GraphError};
use super::shelf::Shelf;
use super::vector::coarse;

const FILE: &str = "graph";
const STEP_PASSAGES: usize = 32;
/// A graph that has had nothing to do for so long may be saved.
const QUIET: Duration = Duration::from_secs(2);
/// Saving writes all of it. So that waits until this share has changed, or while it is busy the second.
const UNSAVED_SHARE_QUIET: usize = 64;
const UNSAVED_SHARE_BUSY: usize = 2;
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Linker {
    shelf: Arc<Shelf>,
    path: PathBuf,
    /// Changes to the graph since it was saved.
    unsaved: usize,
    /// The next graph, and the passages that it has yet to take.
    renewal: Option<(Graph, Vec<VectorId>)>,
}

/// A linker on its thread, which ends when this is dropped.
pub struct Linking {
    thread: Option<JoinHandle<Linker>>,
    is_stopping: Arc<AtomicBool>,
}

impl Linker {
    pub fn new(shelf: Arc<Shelf>, folder: &Path) -> Linker {
        Linker { shelf, path: folder.join(FILE), unsaved: 0, renewal: None }
    }

    /// Takes up the graph that was saved, however old it is.
    pub fn restore(&mut self) {
        match fs::read(&self.path).map(|bytes| Graph::load(&bytes)) {
            Ok(Ok(graph)) => self.install(Some(graph)),
            Ok(Err(error)) => tracing::warn!("building the graph in {} anew: {error}", self.path.display()),
            Err(_) => {}
        }
    }

    /// Does a few milliseconds of work. False if there is none.
    pub fn step(&mut self) -> Result<bool, GraphError> {
        let (passages, dimensions) = read(&self.shelf.corpus, |corpus| (corpus.passages(), corpus.dimensions()));
        let standing = read(&self.shelf.graph, |graph| graph.as_ref().map(|it| (it.dimensions(), it.removals())));
        match standing {
            None if passages <= self.shelf.scan_max => return Ok(false),
            None => self.install(Some(Graph::new(dimensions)?)),
            Some((own, _)) if own != dimensions || passages <= self.shelf.scan_max / 2 => {
                self.install(None);
                drop(fs::remove_file(&self.path));
            }
            Some(_) if self.renewal.is_some() => self.renew()?,
            // A removal leaves links that lead astray, and a place that is not given back.
            Some((_, removals)) if removals > passages / 2 => {
                let ids = read(&self.shelf.corpus, |corpus| corpus.slots().map(|slot| corpus.id_of(slot)).collect());
                self.renewal = Some((Graph::new(dimensions)?, ids));
            }
            Some(_) => return self.link(),
        }
        Ok(true)
    }

    /// Unless less than one part in `share` has changed. A torn file fails its checksum, so nothing is synced.
    pub fn save(&mut self, share: usize) {
        let is_due = |graph: &&Graph| self.unsaved > graph.ids().len().max(self.shelf.scan_max) / share;
        let Some(bytes) = read(&self.shelf.graph, |graph| graph.as_ref().filter(is_due).map(Graph::save)) else {
            return;
        };
        let draft = self.path.with_extension("new");
        let written = bytes.map_err(io::Error::other).and_then(|bytes| fs::write(&draft, bytes));
        if let Err(error) = written.and_then(|()| fs::rename(&draft, &self.path)) {
            tracing::warn!("cannot save {}, so the next start builds it anew: {error}", self.path.display());
            drop(fs::remove_file(draft));
        }
        self.unsaved = 0;
    }

    fn link(&mut self) -> Result<bool, GraphError> {
        let departed = self.shelf.change(|corpus| corpus.take_departed(STEP_PASSAGES));
        departed.iter().try_for_each(|&id| self.alter(|graph| graph.remove(id)))?;
        let arrived = read(&self.shelf.corpus, |corpus| {
            // Removals go first, so that their places are used again.
            let slots = corpus.unlinked().iter().take(if departed.len() < STEP_PASSAGES { STEP_PASSAGES } else { 0 });
            Vec::from_iter(slots.map(|&slot| (corpus.id_of(slot), coarse(corpus.vector(slot)))))
        });
        arrived.iter().try_for_each(|(id, vector)| self.alter(|graph| graph.add(*id, vector)))?;
        self.shelf.change(|corpus| arrived.iter().for_each(|&(id, _)| corpus.note_linked(id)));
        Ok(departed.len() + arrived.len() > 0)
    }

    fn alter(&mut self, alter: impl FnOnce(&mut Graph) -> Result<(), GraphError>) -> Result<(), GraphError> {
        let mut graph = self.shelf.graph.write();
        let outcome = graph.as_mut().map_or(Ok(()), alter);
        RwLockWriteGuard::unlock_fair(graph);
        self.unsaved += 1;
        outcome
    }

    /// The old graph serves meanwhile, as it is.
    fn renew(&mut self) -> Result<(), GraphError> {
        let Some((mut graph, mut left)) = self.renewal.take() else { return Ok(()) };
        for id in left.drain(left.len().saturating_sub(STEP_PASSAGES)..) {
            let vector = read(&self.shelf.corpus, |it| it.slots_of(id).next().map(|slot| coarse(it.vector(slot))));
            vector.map_or(Ok(()), |vector| graph.add(id, &vector))?;
        }
        if left.is_empty() {
            self.unsaved = graph.ids().len();
            self.install(Some(graph));
        } else {
            self.renewal = Some((graph, left));
        }
        Ok(())
    }

    fn install(&mut self, graph: Option<Graph>) {
        let old = self.shelf.change(|corpus| {
            corpus.note_graph(graph.as_ref().map_or(&Default::default(), Graph::ids));
            std::mem::replace(&mut *self.shelf.graph.write(), graph)
        });
        drop((old, self.renewal.take()));
        self.weigh();
    }

    fn weigh(&self) {
        let bytes = read(&self.shelf.graph, |graph| graph.as_ref().map_or(0, Graph::memory_bytes));
        self.shelf.census.lock().graph_bytes = bytes;
    }

    fn run(mut self, is_stopping: &AtomicBool) -> Linker {
        lower_thread_priority();
        self.restore();
        let mut worked = Instant::now();
        while !is_stopping.load(Ordering::Acquire) {
            match self.step() {
                Ok(true) => {
                    self.save(UNSAVED_SHARE_BUSY);
                    worked = Instant::now();
                }
                Ok(false) if worked.elapsed() < QUIET => thread::park_timeout(QUIET),
                Ok(false) => {
                    self.weigh();
                    self.save(UNSAVED_SHARE_QUIET);
                    thread::park();
                }
                Err(error) => {
                    tracing::warn!("searches scan until the graph in {} is built anew: {error}", self.path.display());
                    self.install(None);
                    let failed = Instant::now();
                    while failed.elapsed() < RETRY_DELAY && !is_stopping.load(Ordering::Acquire) {
                        thread::park_timeout(RETRY_DELAY);
                    }
                }
            }
        }
        self
    }
}

impl Linking {
    pub fn start(linker: Linker) -> io::Result<Linking> {
        let is_stopping = Arc::<AtomicBool>::default();
        let own = is_stopping.clone();
        let thread = thread::Builder::new().name("index-linker".to_owned()).spawn(move || linker.run(&own))?;
        Ok(Linking { thread: Some(thread), is_stopping })
    }

    /// The corpus has changed.
    pub fn nudge(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    pub fn stop(&mut self) -> Option<Linker> {
        self.is_stopping.store(true, Ordering::Release);
        self.nudge();
        self.thread.take()?.join().ok()
    }
}

/// Its folder may be about to be removed, and nothing must be written there after that.
impl Drop for Linking {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Holds the lock for no longer than the look takes.
fn read<T, U>(lock: &RwLock<T>, look: impl FnOnce(&T) -> U) -> U {
    look(&lock.read())
}
