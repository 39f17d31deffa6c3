//! The requests that the writer takes at once, sorted by what they need. Those that need nothing are answered here.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::expiry::Erasure;
use super::{Answer, Positions, Reading, Request, Table};
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::OFFSETS_BYTES_MAX;
use crate::coordinator::sessions::Sitting;
use crate::coordinator::transactions::{Action, Receipt, Round};
use crate::coordinator::{GroupError, Outcomes, Position};

/// What the commits come to. Where two name the same group and partition, the later one stands.
pub type Changes = BTreeMap<(Arc<str>, PartitionId), Position>;

#[derive(Default)]
pub struct Agenda {
    pub changes: Changes,
    pub commits: Vec<Answer<()>>,
    /// Each under its transactional id.
    pub receipts: Vec<(String, Receipt, Answer<Receipt>)>,
    pub erasures: Vec<(Erasure, Answer<Outcomes>)>,
    pub reads: Vec<Reading>,
    growth_bytes: usize,
}

impl Agenda {
    pub(super) fn draw_up(requests: Vec<Request>, table: &Table, sitting: Sitting, round: &mut Round) -> Agenda {
        let mut agenda = Agenda::default();
        for request in requests {
            match agenda.admit(&request, table, sitting) {
                Ok(()) => agenda.add(request, table, round),
                Err(error) => request.refuse(error),
            }
        }
        agenda
    }

    pub fn is_empty(&self) -> bool {
        self.commits.is_empty() && self.receipts.is_empty() && self.erasures.is_empty() && self.reads.is_empty()
    }

    fn admit(&mut self, request: &Request, table: &Table, now: Sitting) -> Result<(), GroupError> {
        let mut make_room = |sitting: Sitting, group: &str, positions: &Positions| {
            let growth_bytes = table.growth_bytes(group, positions);
            if sitting != now {
                // Its sender was a member then, and its partitions may have gone to others since.
                Err(GroupError::NotCoordinator)
            } else if growth_bytes > 0 && table.size_bytes() + self.growth_bytes + growth_bytes > OFFSETS_BYTES_MAX {
                Err(GroupError::OffsetsFull)
            } else {
                self.growth_bytes += growth_bytes;
                Ok(())
            }
        };
        match request {
            Request::Commit { sitting, group, positions, .. }
            | Request::Transact { sitting: Some(sitting), action: Action::Stage { group, positions, .. }, .. } => {
                make_room(*sitting, group, positions)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, request: Request, table: &Table, round: &mut Round) {
        match request {
            Request::Read(read) => self.reads.push(read),
            Request::Glance(read) => read(Ok(table)),
            Request::Erase { erasure, answer } => self.erasures.push((erasure, answer)),
            Request::Transact { id, action, answer, .. } => {
                let receipt = round.handle(&table.book, &id, action);
                self.receipts.push((id, receipt, answer));
            }
            Request::Commit { group, positions, answer, .. } => {
                let group = Arc::<str>::from(group);
                self.changes.extend(positions.into_iter().map(|(id, position)| ((Arc::clone(&group), id), position)));
                self.commits.push(answer);
            }
        }
    }
}
