//! The one task that looks after all of a node's groups: it holds their elections, tells the other nodes which it
//! leads, and moves those to where the catalog places them.

mod steering;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use self::watch::{Act, Scene, Watch};
use super::catalog::Catalog;
use super::group::Members;
use super::view::View;
use super::{Group, GroupId, Groups, NodeId};

/// Between rounds, while some group is unsettled.
const BUSY_PERIOD: Duration = Duration::from_millis(40);
/// Otherwise. Only a follower's falling behind has to be noticed this way.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
/// After a round, the task rests this many times as long as the round took.
const REST_FACTOR: u32 = 4;
const REQUESTS_MAX: usize = 64;

#[derive(Clone)]
pub(super) struct Steward(mpsc::Sender<oneshot::Sender<()>>);

type Catalogs = tokio::sync::watch::Receiver<Arc<Catalog>>;

impl Steward {
    /// Also returns the task, which runs until the catalog closes.
    pub fn new(groups: Groups, view: View, catalog: Catalogs) -> (Steward, impl Future<Output = ()>) {
        let (requests, inbox) = mpsc::channel(REQUESTS_MAX);
        (Steward(requests), Task { groups, view, catalog, wards: HashMap::new() }.run(inbox))
    }

    /// Returns after a round that began after the call, so that the view shows what this node leads.
    pub async fn review(&self) {
        let (request, done) = oneshot::channel();
        if self.0.send(request).await.is_ok() {
            done.await.unwrap_or_default();
        }
    }
}

struct Task {
    groups: Groups,
    view: View,
    catalog: Catalogs,
    wards: HashMap<GroupId, Ward>,
}

struct Ward {
    watch: Watch,
    /// A group does one thing at a time.
    acting: Option<JoinHandle<()>>,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::Receiver<oneshot::Sender<()>>) {
        let (mut pictures, mut waiting) = (self.view.watch(), Vec::new());
        loop {
            let begun = Instant::now();
            pictures.mark_unchanged();
            let pending = self.round(begun);
            waiting.drain(..).for_each(|request: oneshot::Sender<()>| request.send(()).unwrap_or_default());
            sleep(REST_FACTOR * begun.elapsed()).await;
            let has_peers = self.catalog.borrow().nodes.len() > 1;
            tokio::select! {
                _ = pictures.changed() => {}
                () = self.groups.changed() => {}
                changed = self.catalog.changed() => if changed.is_err() { return },
                1.. = inbox.recv_many(&mut waiting, REQUESTS_MAX) => {}
                () = sleep(if pending { BUSY_PERIOD } else { IDLE_PERIOD }), if pending || has_peers => {}
            }
        }
    }

    /// Returns whether any group is unsettled.
    fn round(&mut self, now: Instant) -> bool {
        let catalog = self.catalog.borrow_and_update().clone();
        self.view.report(|report| report.catalog = catalog.version);
        let picture = self.view.picture();
        let (mut claims, mut pending) = (BTreeMap::new(), false);
        let mut nudges: BTreeMap<NodeId, Vec<GroupId>> = BTreeMap::new();
        let mut known = std::mem::take(&mut self.wards);
        self.groups.for_each(|group| {
            let (id, Some(standing)) = (group.id(), group.standing()) else { return };
            let mut ward = known.remove(&id).unwrap_or_else(|| Ward { watch: Watch::new(standing.term), acting: None });
            let scene = Scene { id, standing: &standing, placement: catalog.placement(id), picture: &picture, now };
            let verdict = ward.watch.review(&scene);
            group.set_cut_off(verdict.cut_off);
            claims.extend(verdict.claim.map(|claim| (id, claim)));
            pending |= verdict.pending;
            ward.acting.take_if(|acting| acting.is_finished());
            match verdict.act {
                Some(Act::Nudge(leader)) => nudges.entry(leader).or_default().push(id),
                Some(act) if ward.acting.is_none() => {
                    ward.acting = Some(tokio::spawn(perform(group.clone(), standing.members, act)));
                }
                _ => {}
            }
            self.wards.insert(id, ward);
        });
        for (leader, ids) in nudges {
            let groups = self.groups.clone();
            tokio::spawn(async move { groups.nudge(leader, ids).await });
        }
        self.view.report(|report| report.claims = Arc::new(claims));
        pending
    }
}

/// What fails is decided again in a later round.
async fn perform(group: Group, members: Members, act: Act) {
    tracing::debug!(group = %group.id(), term = group.term().0, "{act:?}");
    let outcome = match act {
        Act::Campaign => group.campaign().await,
        Act::Reshape(to) => group.reshape(&members, to).await,
        Act::HandOver(heir) => group.hand_over(heir).await,
        Act::Nudge(_) => Ok(()),
    };
    if let Err(error) = outcome {
        tracing::debug!(group = %group.id(), "{error}");
    }
}
