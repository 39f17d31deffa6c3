//! A stopped node's seat and catalog, and how it makes a cluster of itself alone. Everything here blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;

use super::replica::Replica;
use super::{Metadata, MetadataError};
use crate::cluster::catalog::{Catalog, Change};
use crate::cluster::peers::Authority;
use crate::cluster::{Proposal, Remains, Seat, Term};

pub struct Survivor {
    pub seat: Seat,
    /// With every update that the node holds, committed or not.
    pub catalog: Arc<Catalog>,
    /// The newest of the metadata's that it has seen.
    pub term: Term,
    data: PathBuf,
    remains: Remains,
}

impl Survivor {
    pub fn read(data: &Path, seat: Seat) -> Result<Survivor, MetadataError> {
        let folder = Metadata::folder(data);
        if !folder.exists() {
            return Err(MetadataError::Lost(folder));
        }
        let mut replica = Replica(watch::Sender::default());
        let read = Remains::open(&folder).and_then(|remains| Ok((remains.replay(&mut replica)?, remains)));
        let (term, remains) = read.map_err(|reason| MetadataError::Open { folder, reason })?;
        let catalog = replica.0.borrow().clone();
        Ok(Survivor { seat, catalog, term, data: data.to_owned(), remains })
    }

    /// Shuts the other nodes out: under a new authority, their certificates and their tokens prove nothing. Returns the
    /// catalog's new version, which also has the `amendments`.
    pub fn seize(self, term: Term, amendments: Vec<Change>) -> Result<u64, MetadataError> {
        let node = self.seat.node;
        Seat { authority: Authority::generate(), addresses: BTreeMap::new(), ..self.seat }.save(&self.data)?;
        let changes = [amendments, self.catalog.leave_alone(node)].concat();
        let command = serde_json::to_vec(&changes).expect("changes always serialise").into();
        let seized = self.remains.seize(node, term, vec![Proposal { command, records: None }]);
        seized.map_err(|reason| MetadataError::Open { folder: self.remains.log().folder().to_owned(), reason })?;
        Ok(self.catalog.version + 1)
    }
}
