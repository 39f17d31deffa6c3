//! Finds the record that keeps ending the process.
//!
//! After a crash, each runner notes its watermark as it starts. One that finds the same watermark time and again is
//! *isolated*: the node's other runners stand still, and its records run alone, each noted on disk while it does. One
//! that several crashes find running is condemned. A process that follows a clean stop does none of this.

mod case;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::{RwLock, RwLockWriteGuard, watch};
use tokio::time::{sleep, timeout};

use self::case::{CRASHES_TO_CONDEMN, Case};
use self::files::Files;
use super::failure::{Failure, FailureKind};
use crate::partition::Source;

/// How long runners wait for a record that a crash found running. Going first, it is cleared before any more is done, so
/// kills that come at random cannot keep falling on it.
const PRECEDENCE: Duration = Duration::from_secs(5);
/// How long the whole node waits for one record, which may be held up by a slow server.
const RECORD_PATIENCE: Duration = Duration::from_secs(300);
const CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Quarantine {
    follows_crash: bool,
    docket: Mutex<Docket>,
    /// Those with an accused record that has not run again yet.
    accused: watch::Sender<BTreeSet<Source>>,
    isolations: watch::Sender<usize>,
    gauge: Gauge,
    /// Shared by the runners at full speed, and held by a record that runs alone.
    floor: RwLock<()>,
}

struct Docket {
    /// `None` once the node is stopping.
    files: Option<Files>,
    cases: BTreeMap<Source, Case>,
}

/// While a runner has this, none runs at full speed.
pub struct Isolation {
    quarantine: Arc<Quarantine>,
    source: Source,
    running_since: Mutex<Option<Instant>>,
    /// No more records begin.
    has_reached_goal: AtomicBool,
}

/// While a record has this, a crash counts against it.
pub struct Solitude<'a> {
    isolation: &'a Isolation,
    has_finished: bool,
    _floor: RwLockWriteGuard<'a, ()>,
}

impl Quarantine {
    pub fn open(data: &Path, registry: &mut Registry) -> Arc<Quarantine> {
        let ((files, left), gauge) = (Files::open(data), Gauge::default());
        let help = "Runners whose records run one at a time, after repeated crashes";
        registry.register("pipeline_runners_quarantined", help, gauge.clone());
        let follows_crash = left.is_some();
        let cases = BTreeMap::from_iter(left.into_iter().flatten().map(|(source, case)| (source, case.after_crash())));
        let accused = cases.iter().filter(|(_, case)| case.has_accused()).map(|(&source, _)| source).collect();
        Arc::new(Quarantine {
            follows_crash,
            docket: Mutex::new(Docket { files: Some(files), cases }),
            accused: watch::Sender::new(accused),
            isolations: watch::Sender::new(0),
            gauge,
            floor: RwLock::new(()),
        })
    }

    /// However the process ends from now on, it is no crash.
    pub fn close(&self) {
        if let Some(files) = self.docket.lock().files.take() {
            files.remove();
        }
    }

    /// For a runner that has started. `None` lets it run [at full speed](Quarantine::at_full_speed).
    pub async fn examine(self: &Arc<Self>, source: Source, backlog: Range<Offset>) -> Option<Isolation> {
        if !self.follows_crash {
            return None;
        }
        // An idle partition needs no file.
        let matters = !backlog.is_empty() || self.docket.lock().cases.contains_key(&source);
        let isolation = (matters && self.amend(source, |case| case.examine(backlog))).then(|| {
            self.isolations.send_modify(|count| *count += 1);
            self.gauge.inc();
            Isolation {
                quarantine: self.clone(),
                source,
                running_since: Mutex::default(),
                has_reached_goal: false.into(),
            }
        });
        let mut accused = self.accused.subscribe();
        let may_go = |accused: &BTreeSet<Source>| accused.is_empty() || accused.contains(&source);
        if timeout(PRECEDENCE, accused.wait_for(may_go)).await.is_err() {
            self.accused.send_replace(BTreeSet::new());
        }
        isolation
    }

    /// Begins `work` once no runner is isolated, and abandons it as soon as one is.
    pub async fn at_full_speed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut isolations = self.isolations.subscribe();
        drop(isolations.wait_for(|&count| count == 0).await);
        let _floor = self.floor.read().await;
        tokio::select! {
            biased;
            _ = isolations.wait_for(|&count| count > 0) => None,
            ended = work => Some(ended),
        }
    }

    fn amend<T>(&self, source: Source, change: impl FnOnce(&mut Case) -> T) -> T {
        let Docket { files, cases } = &mut *self.docket.lock();
        let case = cases.entry(source).or_insert_with(|| Case::default().after_crash());
        let answer = change(case);
        files.iter().for_each(|files| files.save(source, case));
        if !case.has_accused() {
            self.accused.send_if_modified(|accused| accused.remove(&source));
        }
        answer
    }
}

impl Isolation {
    /// Waits until nothing else runs on this node, unless the record at `offset` is condemned.
    pub async fn seclude(&self, offset: Offset) -> Result<Solitude<'_>, Failure> {
        match self.case().condemned() {
            Some(condemned) if condemned == offset => {
                let reason = format!("the node crashed {CRASHES_TO_CONDEMN} times while this record ran alone");
                return Err(Failure::new(FailureKind::Crash, reason));
            }
            // Another crash must not come before the dead letter has committed, which ends the isolation.
            Some(condemned) if condemned < offset => std::future::pending().await,
            _ => {}
        }
        let _floor = self.quarantine.floor.write().await;
        if self.has_reached_goal.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        self.quarantine.amend(self.source, |case| case.begin(offset));
        *self.running_since.lock() = Some(Instant::now());
        Ok(Solitude { isolation: self, has_finished: false, _floor })
    }

    pub fn condemned(&self) -> Option<Offset> {
        self.case().condemned()
    }

    /// Resolves when the runner should start again at full speed. Gives the record that was condemned, if one was.
    pub async fn ended(&self, watermark: impl Fn() -> Offset, is_held_up: impl Fn() -> bool) -> Option<Offset> {
        let is_overdue = || self.running_since.lock().is_some_and(|since| since.elapsed() > RECORD_PATIENCE);
        while !is_held_up() && !is_overdue() {
            // The watermark lags, so a record past the goal may have begun. It may be the one that is sought.
            let has_reached_goal = self.case().goal() <= Some(watermark());
            self.has_reached_goal.store(has_reached_goal, Ordering::Relaxed);
            if has_reached_goal && self.running_since.lock().is_none() {
                break;
            }
            sleep(CHECK_PERIOD).await;
        }
        let condemned = self.case().condemned().filter(|&offset| offset < watermark());
        self.quarantine.amend(self.source, Case::release);
        // A record that crashes the node at once has kept every partition's watermark from moving.
        if condemned.is_some() {
            let sources = Vec::from_iter(self.quarantine.docket.lock().cases.keys().copied());
            sources.into_iter().for_each(|source| self.quarantine.amend(source, Case::dismiss));
        }
        condemned
    }

    fn case(&self) -> Case {
        self.quarantine.docket.lock().cases[&self.source].clone()
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        self.quarantine.isolations.send_modify(|count| *count -= 1);
        self.quarantine.gauge.dec();
    }
}

impl Solitude<'_> {
    pub fn finish(mut self) {
        self.has_finished = true;
    }
}

impl Drop for Solitude<'_> {
    fn drop(&mut self) {
        let Isolation { quarantine, source, running_since, .. } = self.isolation;
        quarantine.amend(*source, |case| case.end(self.has_finished));
        *running_since.lock() = None;
    }
}
