//! The cluster's members, and how they come and go.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Catalog, CatalogError, Change};
use crate::cluster::NodeId;
use crate::manifest::{HostPort, Name};

/// Every node asks every other for its report, which stops being cheap well above this.
pub const NODES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub profile: Profile,
    /// Its replicas are being moved away. Once it has none, it is removed.
    pub leaving: bool,
}

/// What a node was started with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Only a node that is alone can be without one.
    pub peer: Option<HostPort>,
    pub kafka: HostPort,
    pub http: HostPort,
    pub labels: BTreeSet<Name>,
}

impl Catalog {
    /// The members that are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = (NodeId, &Profile)> {
        self.nodes.iter().filter(|(_, member)| !member.leaving).map(|(&node, member)| (node, &member.profile))
    }

    /// The newest id that was given to a node.
    pub fn last_node(&self) -> NodeId {
        self.last_node
    }

    /// Plans a new member. Another that was at its address has lost its disk, and leaves.
    pub fn admit(&self, profile: Profile) -> Result<(Vec<Change>, NodeId), CatalogError> {
        if self.staying().count() >= NODES_MAX {
            return Err(CatalogError::TooManyNodes);
        }
        let node = NodeId(self.last_node.0 + 1);
        let replaced = self.staying().filter(|(_, old)| old.peer == profile.peer);
        let leave =
            |(old, profile): (_, &Profile)| Change::PutNode(old, Member { profile: profile.clone(), leaving: true });
        let mut changes = Vec::from_iter(replaced.map(leave));
        changes.push(Change::PutNode(node, Member { profile, leaving: false }));
        Ok((changes, node))
    }

    /// Plans to record what `node` was started with this time.
    pub fn enrol(&self, node: NodeId, profile: &Profile) -> Result<Vec<Change>, CatalogError> {
        let leaving = match self.nodes.get(&node) {
            Some(member) if member.profile == *profile => return Ok(Vec::new()),
            Some(member) => member.leaving,
            None if self.nodes.is_empty() => false,
            None => return Err(CatalogError::UnknownNode(node)),
        };
        Ok(vec![Change::PutNode(node, Member { profile: profile.clone(), leaving })])
    }

    /// Plans for `node` to leave.
    pub fn dismiss(&self, node: NodeId) -> Result<Vec<Change>, CatalogError> {
        let member = self.nodes.get(&node).ok_or(CatalogError::UnknownNode(node))?;
        if member.leaving {
            Ok(Vec::new())
        } else if self.staying().count() == 1 {
            Err(CatalogError::LastNode(node))
        } else {
            Ok(vec![Change::PutNode(node, Member { leaving: true, ..member.clone() })])
        }
    }
}
