//! Syncing the catalog for a caller that has a client waiting, and can tell it to try again.

use std::time::Duration;

use tokio::time::timeout;

use super::Metadata;
use crate::cluster::GroupId;

const PATIENCE: Duration = Duration::from_secs(2);

impl Metadata {
    /// Like [`Metadata::sync`], but does not wait for an election. Returns whether the catalog is current. If not, a
    /// topic that it lacks may well exist.
    pub async fn catch_up(&self) -> bool {
        if self.leads() && self.catalog().nodes.len() <= 1 {
            return true;
        }
        self.view.picture().heard_claim(GroupId::Metadata).is_some()
            && matches!(timeout(PATIENCE, self.sync()).await, Ok(Ok(())))
    }
}
