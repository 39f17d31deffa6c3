//! Gets the listing of groups from whichever node is the coordinator.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Coordinator, GroupError, Listing};
use crate::cluster::peers::{Call, Lane};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct ListGroups {}

impl Call for ListGroups {
    const NAME: &'static str = "coordinator.list_groups";
    const LANE: Lane = Lane::Data;
    /// Or why the coordinator is not available.
    type Answer = Result<Listing, String>;
}

impl Coordinator {
    /// What [`Coordinator::groups`] gives on the coordinator.
    pub async fn find_groups(&self) -> Result<Listing, GroupError> {
        if self.is_unused().await {
            return Ok(Listing::default());
        }
        let unavailable = |reason: &str| GroupError::Unavailable(reason.to_owned());
        let leader = self.office.holder().ok_or_else(|| unavailable("this node can reach none"))?;
        match timeout(PATIENCE, self.metadata.peers().call(leader, ListGroups {})).await {
            Ok(Ok(answer)) => answer.map_err(GroupError::Unavailable),
            Ok(Err(error)) => Err(unavailable(&error.to_string())),
            Err(_) => Err(unavailable(&format!("node {leader} does not answer"))),
        }
    }

    pub(super) fn answer_inquiries(&self) {
        let coordinator = self.clone();
        self.metadata.peers().answer(move |_, ListGroups {}| {
            let coordinator = coordinator.clone();
            async move {
                coordinator.groups().await.map_err(|error| match error {
                    GroupError::Unavailable(reason) => reason,
                    _ => "it is moving to another node".to_owned(),
                })
            }
        });
    }
}
