//! Who is alive, and who leads what. Each node keeps asking every other for its [`Report`].
//!
//! An unchanged report is not sent again, so an idle cluster costs one small exchange for each pair of nodes, however
//! many groups it has.

mod picture;
mod report;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::picture::Picture;
use self::picture::Sighting;
pub use self::report::{Claim, Phase, Report};
use super::NodeId;
use super::peers::{Call, PeerError, Peers};

/// How long a node waits for its report to change before it answers that it has not.
const BEAT: Duration = Duration::from_millis(100);
/// After this long without an answer, a node counts as gone, and its groups elect.
const SILENCE: Duration = Duration::from_millis(800);
/// After this much more, its connections are given up, since QUIC would back off for ever longer.
const HANG_UP: Duration = Duration::from_millis(1500);
/// Lets changes gather between two reports.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct View {
    picture: watch::Sender<Arc<Picture>>,
    own: watch::Sender<Edition>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Edition {
    /// Random, so that none of an earlier run is taken for it.
    number: u64,
    report: Arc<Report>,
}

#[derive(Serialize, Deserialize)]
struct Poll {
    known: Option<u64>,
}

impl Call for Poll {
    const NAME: &'static str = "view.poll";
    type Answer = Option<Edition>;
}

impl View {
    pub fn start(peers: &Peers) -> View {
        let report = Report { release: env!("CARGO_PKG_VERSION").to_owned(), ..Report::default() };
        let picture = Picture::new(peers.node(), [(peers.node(), report.clone())]);
        let own = watch::Sender::new(Edition { number: rand::random(), report: Arc::new(report) });
        let view = View { picture: watch::Sender::new(Arc::new(picture)), own: own.clone() };
        peers.answer(move |_, poll: Poll| {
            let mut own = own.subscribe();
            async move {
                let changed = timeout(BEAT, own.wait_for(|edition| Some(edition.number) != poll.known)).await;
                Some(changed.ok()?.ok()?.clone())
            }
        });
        peers.spawn(view.clone().follow_all(peers.clone()));
        view
    }

    pub fn picture(&self) -> Arc<Picture> {
        self.picture.borrow().clone()
    }

    /// Reports changes from now on.
    pub fn watch(&self) -> watch::Receiver<Arc<Picture>> {
        self.picture.subscribe()
    }

    pub async fn wait_for<T>(&self, mut found: impl FnMut(&Picture) -> Option<T>) -> T {
        let mut pictures = self.watch();
        loop {
            let picture = pictures.borrow_and_update().clone();
            if let Some(found) = found(&picture) {
                return found;
            }
            pictures.changed().await.expect("this holds the sender");
        }
    }

    /// Edits what this node tells the others.
    pub fn report(&self, edit: impl FnOnce(&mut Report)) {
        self.own.send_if_modified(|own| {
            let mut report = Report::clone(&own.report);
            edit(&mut report);
            if report == *own.report {
                return false;
            }
            *own = Edition { number: own.number.wrapping_add(1), report: Arc::new(report) };
            self.picture.send_modify(|picture| {
                let picture = Arc::make_mut(picture);
                picture.sightings.insert(picture.node, Sighting { report: own.report.clone(), lost: None });
            });
            true
        });
    }

    async fn follow_all(self, peers: Peers) {
        let (mut roll, mut followed) = (peers.roll(), HashMap::new());
        loop {
            let nodes = roll.borrow_and_update().addresses.clone();
            for (node, follower) in Vec::from_iter(followed.extract_if(|node, _| !nodes.contains_key(node))) {
                self.forget(node, follower).await;
                peers.hang_up(node);
            }
            for &node in nodes.keys() {
                let follow = || AbortOnDropHandle::new(tokio::spawn(self.clone().follow(peers.clone(), node)));
                followed.entry(node).or_insert_with(follow);
            }
            if roll.changed().await.is_err() {
                return;
            }
        }
    }

    /// An aborted task runs on to its next wait. Were it to hear the node after this, nothing would ever lose it.
    async fn forget(&self, node: NodeId, follower: AbortOnDropHandle<()>) {
        follower.abort();
        drop(follower.await);
        self.picture.send_modify(|picture| drop(Arc::make_mut(picture).sightings.remove(&node)));
        self.report(|report| _ = report.hears.remove(&node));
    }

    async fn follow(self, peers: Peers, node: NodeId) {
        let (mut known, mut complaint) = (None, String::new());
        loop {
            let mut poll = pin!(peers.call(node, Poll { known }));
            let answer = match timeout(SILENCE, &mut poll).await {
                Ok(answer) => answer,
                Err(_) => {
                    self.lose(node, &PeerError::broken("it has gone silent"));
                    known = None;
                    timeout(HANG_UP, poll).await.unwrap_or_else(|elapsed| {
                        peers.hang_up(node);
                        Err(PeerError::broken(elapsed))
                    })
                }
            };
            match answer {
                Ok(None) => {}
                Ok(Some(edition)) => {
                    known = Some(edition.number);
                    self.hear(node, edition.report);
                    sleep(PAUSE).await;
                }
                Err(error) => {
                    known = None;
                    self.lose(node, &error);
                    if matches!(error, PeerError::Unreachable { .. }) && error.to_string() != complaint {
                        complaint = error.to_string();
                        tracing::warn!("{complaint}");
                    }
                    sleep(BEAT).await;
                }
            }
        }
    }

    fn hear(&self, node: NodeId, report: Arc<Report>) {
        let sighting = Sighting { report, lost: None };
        self.picture.send_modify(|picture| drop(Arc::make_mut(picture).sightings.insert(node, sighting)));
        self.report(|report| {
            if report.hears.insert(node) {
                tracing::info!("node {node} answers");
            }
        });
    }

    fn lose(&self, node: NodeId, error: &PeerError) {
        let lost = self.picture.send_if_modified(|picture| {
            let heard = picture.heard(node).is_some();
            if heard {
                Arc::make_mut(picture)
                    .sightings
                    .entry(node)
                    .and_modify(|sighting| sighting.lost = Some(Instant::now()));
            }
            heard
        });
        if lost {
            tracing::warn!("node {node} is out of reach: {error}");
            self.report(|report| _ = report.hears.remove(&node));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_node_that_answers_as_it_is_removed_is_not_heard_for_ever() {
        let (own, removed) = (NodeId(1), NodeId(2));
        let picture = watch::Sender::new(Arc::new(Picture::new(own, [(own, Report::default())])));
        let view = View { picture, own: watch::Sender::new(Edition { number: 0, report: Arc::default() }) };
        let ((alive, mut signs), following) = (mpsc::channel(1), view.clone());
        let follower = tokio::spawn(async move {
            alive.try_send(()).unwrap();
            // As when its thread is descheduled with the answer in hand.
            std::thread::sleep(BEAT);
            following.hear(removed, Arc::default());
            std::future::pending().await
        });
        signs.recv().await;
        view.forget(removed, AbortOnDropHandle::new(follower)).await;
        assert_eq!(signs.recv().await, None);
        assert!(!view.picture().is_up(removed));
    }
}
