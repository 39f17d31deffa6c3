//! A replica that starts empty on a node which the group may have known before.
//!
//! It is filled from the start of the log, where it passes through old lists of members that name it as a voter, perhaps
//! as the only one. So it is given a *floor*, an entry that is known to leave it out, and has no say until it holds that.

use std::path::Path;

use fatwood_storage::{Log, LogError, LogOptions, Slot};

use super::format::{self, Position};
use super::{Ballot, Group, LogId};
use crate::cluster::NodeId;
use crate::cluster::view::Claim;

/// Makes an empty replica in `folder`, to be filled by `leader`, whose `claim` leaves this node out. Blocks.
pub fn prepare_refill(folder: &Path, leader: NodeId, claim: &Claim) -> Result<(), LogError> {
    let (log, _) = Log::open(folder, LogOptions::default())?;
    // The leader of an earlier term may still count on this node, and must be refused as the last replica would have.
    log.save(Slot::Vote, &format::encode_vote(&Ballot::new_committed(claim.term.0, leader)))?;
    let (term, index) = claim.members_at;
    log.save(Slot::Floor, &format::encode_floor(LogId::new_term_index(term.0, index)))
}

impl Group {
    /// The last entry of the log, if this replica may vote and stand. An empty one may not.
    pub(super) fn credentials(&self) -> Option<Position> {
        let last = self.log().last().map(|(index, term)| LogId::new_term_index(term, index));
        last.or(self.store.purged()).filter(|&last| Some(last) >= self.floor).map(Position::from)
    }
}
