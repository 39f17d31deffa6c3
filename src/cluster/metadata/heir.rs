//! The only node of a new cluster, which inherits another's catalog from a backup. Everything here blocks.

use std::path::Path;

use super::{Metadata, MetadataError};
use crate::cluster::catalog::{Catalog, Change};
use crate::cluster::{Proposal, Remains, Seat, Term};

pub struct Heir {
    /// With a cluster id and an authority of its own.
    pub seat: Seat,
    pub catalog: Catalog,
}

impl Heir {
    /// `age_seconds` is for how long the old cluster may have gone on since `old` was its catalog.
    pub fn of(old: &Catalog, age_seconds: u32) -> Heir {
        let first = Seat::first();
        let (node, catalog) = old.bequeath(first.cluster, age_seconds);
        Heir { seat: Seat { node, ..first }, catalog }
    }

    /// Writes its seat and its metadata into an empty folder.
    pub fn settle(self, data: &Path, term: Term) -> Result<(), MetadataError> {
        let folder = Metadata::folder(data);
        let command = serde_json::to_vec(&[Change::Inherit(Box::new(self.catalog))]).expect("changes always serialise");
        let first = vec![Proposal { command: command.into(), records: None }];
        let founded = Remains::open(&folder).and_then(|remains| remains.seize(self.seat.node, term, first));
        founded.map_err(|reason| MetadataError::Open { folder, reason })?;
        Ok(self.seat.save(data)?)
    }
}
