//! A node's seat in its cluster: who it is, the secret that proves it, and where the others were last found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::peers::Authority;
use super::{IdentityError, NodeId, identity};
use crate::manifest::HostPort;

#[derive(Clone, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    pub cluster: Uuid,
    pub authority: Authority,
    /// The catalog has these too, but its newest entries cannot be read until a majority has been reached.
    pub addresses: BTreeMap<NodeId, HostPort>,
}

impl Seat {
    /// The first seat of a new cluster.
    pub fn first() -> Seat {
        Seat { node: NodeId(1), cluster: Uuid::new_v4(), authority: Authority::generate(), addresses: BTreeMap::new() }
    }

    pub fn path(data: &Path) -> PathBuf {
        data.join("cluster.json")
    }

    /// Blocks.
    pub fn load(data: &Path) -> Result<Option<Seat>, IdentityError> {
        let path = Seat::path(data);
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| IdentityError::Garbled { path }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(reason) => Err(IdentityError::Io { path, reason }),
        }
    }

    /// Blocks.
    pub fn save(&self, data: &Path) -> Result<(), IdentityError> {
        identity::replace(&Seat::path(data), serde_json::to_string_pretty(self).expect("a seat always serialises"))
    }
}
