//! The thread that opens a store, and alone writes to it. Whatever sled does to it, the node only loses this thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use fatwood_storage::batch::Batch;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Fold;
use super::desk::Desk;
use super::follower::{Hindered, Progress, Shared};
use super::ledger::{Identity, Place};
use super::survey::Witness;
use crate::cluster::catalog::PartitionId;
use crate::context::sled_guard::abandon;
use crate::context::store::{Fault, Floor, Space, Store, Walk};
use crate::partition::Usage;
use crate::telemetry::{Event, Health};

const IDENTITY: Space = Space(254);
const PLACES: Space = Space(253);
/// A commit keeps readers out, and through a lock of sled's those of every other store. So it is kept small.
const COMMIT_WORK_MAX: Duration = Duration::from_millis(2);
const COMMIT_ENTRIES_MAX: usize = 256;
const SWEEP_STEP_KEYS: usize = 64;
/// Sweeping takes no more than this share of the time, however often a floor moves.
const SWEEP_REST_FACTOR: u32 = 10;
const MEASURE_PERIOD: Duration = Duration::from_secs(2);
const DISK_PERIOD: Duration = Duration::from_millis(250);

pub enum Job {
    /// The leader has vouched for it.
    Begin(PartitionId, Place),
    Apply(Stretch),
    /// The goal has a new floor.
    RaiseFloors,
}

pub struct Stretch {
    pub partition: PartitionId,
    pub batches: Vec<Batch>,
    /// At their end.
    pub witness: Witness,
    pub _room: OwnedSemaphorePermit,
}

pub struct Clerk<F: Fold> {
    shared: Arc<Shared<F>>,
    desk: Arc<Desk<F>>,
    /// Of the partitions that have begun.
    places: BTreeMap<PartitionId, Place>,
    sweep: Option<Sweep>,
    last_sweep: Instant,
    rests_until: Instant,
}

struct Sweep {
    walk: Walk,
    floors: Vec<(PartitionId, Floor)>,
    took: Duration,
}

impl<F: Fold> Clerk<F> {
    pub fn new(shared: Arc<Shared<F>>, desk: Arc<Desk<F>>) -> Clerk<F> {
        let now = Instant::now();
        Clerk { shared, desk, places: BTreeMap::new(), sweep: None, last_sweep: now, rests_until: now }
    }

    /// Opens the store that is there, or with a `cause` builds a new one. Works until the session is over.
    pub fn work(
        mut self,
        cause: Option<Fault>,
        opened: oneshot::Sender<BTreeMap<PartitionId, Place>>,
        jobs: Receiver<Job>,
    ) {
        let outcome = Fault::catch(|| {
            drop(opened.send(self.open(cause)?));
            self.serve(&jobs)?;
            if self.desk.fault().is_none() {
                self.commit(None, |fold, store, _| fold.close(store))?;
                self.desk.write(|_, store| store.flush())?;
            }
            Ok(())
        });
        outcome.unwrap_or_else(|fault| self.desk.fail(fault));
        let contents = self.desk.clear();
        if self.desk.fault().is_some() {
            abandon(contents);
        }
    }

    fn open(&self, cause: Option<Fault>) -> Result<BTreeMap<PartitionId, Place>, Fault> {
        let Shared { assignment, ground, .. } = &*self.shared;
        let (home, pulse) = (ground.folder_of::<F>().join(&assignment.id), self.desk.pulse.clone());
        let identity = Identity::new::<F>(ground.metadata.cluster_id(), assignment);
        let mut store = match cause {
            None => Store::open(&home, pulse)?,
            Some(cause) => {
                tracing::info!("building the {} {} from the log, because {cause}", F::KIND, assignment.name);
                Event::ContextBuilding { kind: F::KIND, name: assignment.name.to_string() }.announce(cause);
                ground.builds.get_or_create(&[("kind", F::KIND)]).inc();
                let mut store = Store::create(&home, pulse)?;
                store.save(IDENTITY, &[], &identity)?;
                store.commit()?;
                store.flush()?;
                store
            }
        };
        identity.check(&store.load(IDENTITY, &[])?.ok_or(Fault::Damaged("they do not say what they hold"))?)?;
        let mut places = BTreeMap::<PartitionId, Place>::new();
        store.each(PLACES, |key, place| {
            places.insert(postcard::from_bytes(key)?, postcard::from_bytes(place)?);
            Ok(())
        })?;
        places.iter().for_each(|(&id, place)| store.set_floor(id, place.floor));
        let fold = F::open(assignment, ground, &store)?;
        let (figures, bytes) = (fold.figures(), store.bytes()?);
        self.desk.furnish(fold, store);
        self.publish(|progress| {
            (progress.desk, progress.figures, progress.bytes) = (Some(self.desk.clone()), figures, bytes);
        });
        Ok(places)
    }

    fn serve(&mut self, jobs: &Receiver<Job>) -> Result<(), Fault> {
        let mut measured = Instant::now();
        while !self.desk.over.is_cancelled() {
            self.desk.pulse.beat();
            match jobs.recv_timeout(if self.sweep.is_some() { Duration::ZERO } else { MEASURE_PERIOD }) {
                Ok(Job::Begin(id, place)) => {
                    self.places.insert(id, place);
                    self.raise_floor(id, true)?;
                }
                Ok(Job::Apply(stretch)) => self.apply(stretch)?,
                Ok(Job::RaiseFloors) => {
                    Vec::from_iter(self.places.keys().copied())
                        .into_iter()
                        .try_for_each(|id| self.raise_floor(id, false))?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.sweep_some()?;
            if measured.elapsed() >= MEASURE_PERIOD {
                let bytes = self.desk.read(|_, store| store.bytes());
                self.publish(|progress| progress.bytes = bytes.unwrap_or_default());
                measured = Instant::now();
            }
        }
        Ok(())
    }

    fn raise_floor(&mut self, id: PartitionId, is_new: bool) -> Result<(), Fault> {
        let old = self.places[&id].floor;
        let floor = self.shared.goal.borrow().0.get(&id).map_or(old, |reach| reach.floor.raised_to(old));
        if floor == old && !is_new {
            return Ok(());
        }
        self.commit(Some(id), |_, store, place| {
            place.floor = floor;
            store.set_floor(id, floor);
            Ok(())
        })
    }

    fn apply(&mut self, Stretch { partition, batches, witness, _room }: Stretch) -> Result<(), Fault> {
        let mut records = batches.iter().flat_map(Batch::records).peekable();
        while self.places[&partition].next < witness.next && self.await_disk() {
            self.commit(Some(partition), |fold, store, place| {
                let began = Instant::now();
                place.witness = witness;
                for record in records.by_ref() {
                    let record = record.map_err(|_| Fault::Outdated("a batch in its topic cannot be read"))?;
                    if record.offset >= place.next {
                        fold.apply(store, partition, &record)?;
                        place.next = record.offset + 1;
                    }
                    if store.pending_entries() >= COMMIT_ENTRIES_MAX || began.elapsed() >= COMMIT_WORK_MAX {
                        break;
                    }
                }
                if records.peek().is_none() {
                    place.next = witness.next;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A store stops growing halfway into the log's reserve. Returns false if the session is over.
    fn await_disk(&self) -> bool {
        let is_short = || {
            let disk = self.shared.ground.partitions.disk();
            Usage { free_bytes: disk.free_bytes.saturating_mul(2), ..disk }.is_full()
        };
        let mut has_waited = false;
        while is_short() && !self.desk.over.is_cancelled() {
            let reason = "the data folder's disk is nearly full".to_owned();
            self.shared.hinder(Hindered::Disk, Some(Health::Waiting { reason }));
            self.desk.pulse.beat();
            thread::sleep(DISK_PERIOD);
            has_waited = true;
        }
        if has_waited {
            self.shared.hinder(Hindered::Disk, None);
        }
        !self.desk.over.is_cancelled()
    }

    fn sweep_some(&mut self) -> Result<(), Fault> {
        let Some(mut sweep) = self.sweep.take().or_else(|| self.due_sweep()) else { return Ok(()) };
        let began = Instant::now();
        let (is_over, has_changes) = self.desk.write(|fold, store| {
            let keys = store.step(&mut sweep.walk, SWEEP_STEP_KEYS)?;
            keys.iter().try_for_each(|key| fold.sweep(store, key))?;
            Ok((keys.is_empty(), store.pending_entries() > 0))
        })?;
        if has_changes {
            self.commit(None, |_, _, _| Ok(()))?;
        }
        sweep.took += began.elapsed();
        if !is_over {
            self.sweep = Some(sweep);
            return Ok(());
        }
        (self.last_sweep, self.rests_until) = (Instant::now(), Instant::now() + sweep.took * SWEEP_REST_FACTOR);
        sweep.floors.into_iter().try_for_each(|(id, floor)| {
            self.commit(Some(id), |_, _, place| {
                place.swept = floor;
                Ok(())
            })
        })
    }

    fn due_sweep(&self) -> Option<Sweep> {
        let due = self.places.iter().filter(|(_, place)| place.is_due_for_sweep());
        let floors = Vec::from_iter(due.map(|(&id, place)| (id, place.floor)));
        let is_due = !floors.is_empty() || F::SWEEP_PERIOD.is_some_and(|period| self.last_sweep.elapsed() >= period);
        let sweep = || Sweep { walk: Walk::over(F::SWEPT), floors, took: Duration::ZERO };
        (is_due && Instant::now() >= self.rests_until).then(sweep)
    }

    /// Commits what `work` does together with what it makes of a partition's place, and then tells those who wait.
    fn commit(
        &mut self,
        id: Option<PartitionId>,
        work: impl FnOnce(&mut F, &mut Store, &mut Place) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut place = id.map(|id| self.places[&id]).unwrap_or_default();
        let figures = self.desk.write(|fold, store| {
            work(fold, store, &mut place)?;
            fold.finish(store)?;
            if let Some(id) = id {
                store.save(PLACES, &postcard::to_stdvec(&id)?, &place)?;
            }
            store.commit()?;
            Ok(fold.figures())
        })?;
        self.places.extend(id.map(|id| (id, place)));
        self.publish(|progress| {
            progress.figures = figures;
            progress.reached.0.extend(id.map(|id| (id, place.reach())));
        });
        Ok(())
    }

    fn publish(&self, change: impl FnOnce(&mut Progress<F>)) {
        // Once the session is over, the progress is the next one's.
        self.shared.progress.send_if_modified(|progress| {
            let lasts = !self.desk.over.is_cancelled();
            if lasts {
                change(progress);
            }
            lasts
        });
    }
}
