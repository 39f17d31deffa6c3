//! Whether this replica takes writes. To be Raft's leader is not enough: it must also have caught up with what its
//! predecessors committed, hear a majority, and not be handing over.

use std::time::Duration;

use openraft::LinearizerOption;
use openraft::async_runtime::WatchReceiver;

use super::{Group, GroupError};
use crate::cluster::Term;

const CONFIRM_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Office {
    /// The term that this node leads in, once it has applied an entry of that term.
    pub elected: Option<Term>,
    pub cut_off: bool,
    pub resigning: bool,
    closed: bool,
}

impl Office {
    pub fn close(&mut self) {
        *self = Office { closed: true, ..Office::default() };
    }

    fn serving(self) -> Option<Term> {
        self.elected.filter(|_| !self.cut_off && !self.resigning && !self.closed)
    }
}

impl Group {
    /// The term in which this node leads and takes writes, if it does.
    pub fn serving(&self) -> Option<Term> {
        self.office.borrow().serving()
    }

    /// Waits until this node serves.
    pub async fn lead(&self) -> Result<Term, GroupError> {
        self.lead_after(Term(0)).await
    }

    /// Waits until this node serves in a term later than `term`.
    pub async fn lead_after(&self, term: Term) -> Result<Term, GroupError> {
        let office = self.wait_for_office(|office| office.serving() > Some(term)).await;
        office.serving().ok_or(GroupError::Stopped)
    }

    /// Waits until this node no longer serves in `term`, and says why. It may come to serve in that term again.
    pub async fn deposed(&self, term: Term) -> GroupError {
        let office = self.wait_for_office(|office| office.serving() != Some(term)).await;
        if office.closed { GroupError::Stopped } else { GroupError::NotLeader }
    }

    /// Asks a majority whether this node still leads. If so, its state holds all that was committed before the call.
    pub async fn confirm(&self) -> Result<(), GroupError> {
        let term = self.serving().ok_or(GroupError::NotLeader)?;
        let fresh = LinearizerOption::new(Some(Duration::ZERO), true).with_wait_timeout(CONFIRM_PATIENCE);
        tokio::select! {
            confirmed = self.raft.ensure_linearizable(fresh) => confirmed.map(drop).map_err(|_| GroupError::NotLeader),
            error = self.deposed(term) => Err(error),
        }
    }

    pub(in crate::cluster) fn set_cut_off(&self, cut_off: bool) {
        self.edit_office(|office| office.cut_off = cut_off);
    }

    pub(super) fn edit_office(&self, edit: impl FnOnce(&mut Office)) {
        self.office.send_if_modified(|office| {
            let before = *office;
            edit(office);
            *office != before
        });
    }

    /// The group's one task of our own. It ends when the group stops.
    pub(super) async fn attend(self) {
        tokio::select! {
            () = self.follow_elections() => {}
            () = self.checkpoint_when_due() => {}
        }
        self.office.send_modify(Office::close);
        self.groups.touch();
    }

    async fn follow_elections(&self) {
        let mut server = self.raft.server_metrics();
        loop {
            let leading = {
                let server = server.borrow_and_update();
                server.state.is_leader().then_some(Term(server.vote.leader_id.term))
            };
            self.edit_office(|office| office.elected = office.elected.filter(|&term| Some(term) == leading));
            self.groups.touch();
            let take_office = async {
                if leading.is_some() {
                    self.wait_for(|metrics| {
                        (Some(Term(metrics.last_applied?.leader_id.term)) == leading).then_some(())
                    })
                    .await?;
                    self.edit_office(|office| office.elected = leading);
                    self.groups.touch();
                }
                std::future::pending::<Result<(), GroupError>>().await
            };
            tokio::select! {
                changed = server.changed() => if changed.is_err() { return },
                _ = take_office => return,
            }
        }
    }

    pub(super) async fn wait_for_office(&self, reached: impl Fn(&Office) -> bool) -> Office {
        let mut office = self.office.subscribe();
        *office.wait_for(|office| office.closed || reached(office)).await.expect("this holds the sender")
    }
}
