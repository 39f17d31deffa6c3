//! Keeps track of the members: admits new ones, remembers where they are, and drops those that have left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Metadata;
use super::arrival::on_disk;
use super::update::HISTORY;
use crate::cluster::catalog::{Catalog, Change, Profile};
use crate::cluster::view::Picture;
use crate::cluster::{GroupError, GroupId, NodeId, Seat};
use crate::manifest::HostPort;

/// How long the last node at a joiner's address gets to be noticed as gone.
const VACANCY_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);

impl Metadata {
    pub(super) fn serve_members(&self, root: PathBuf, seat: Seat) {
        let (metadata, own) = (self.clone(), seat.clone());
        self.peers.admit_with(move |profile| metadata.clone().admit(own.clone(), profile));
        self.peers.spawn(self.clone().follow_catalog());
        self.peers.spawn(self.clone().remember_addresses(root, seat));
        self.peers.spawn(self.clone().drop_the_departed());
    }

    async fn admit(self, own: Seat, profile: Profile) -> Result<Seat, String> {
        let catalog = self.catalog();
        if let Some((old, _)) = catalog.staying().find(|(_, old)| old.peer == profile.peer) {
            let vacant = self.view.wait_for(|picture| (!picture.is_up(old)).then_some(()));
            let taken = |_| format!("node {old} runs at the same peer address; choose another with --peer");
            timeout(VACANCY_PATIENCE, vacant).await.map_err(taken)?;
        }
        let node = self.update(|catalog| catalog.admit(profile.clone())).await.map_err(|error| error.to_string())?;
        tracing::info!("node {node} has joined");
        let mut addresses = addresses(&self.catalog());
        addresses.remove(&node);
        Ok(Seat { node, addresses, ..own })
    }

    async fn follow_catalog(self) {
        let mut catalogs = self.watch();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let members = catalog.nodes.iter().map(|(&node, member)| (node, member.profile.peer.clone()));
            self.peers.set_members(members.collect(), catalog.last_node());
            if let Err(GroupError::Log(error)) = self.group.retain(HISTORY, None).await {
                tracing::warn!(%error, "cannot delete old metadata segments");
            }
            if catalogs.changed().await.is_err() {
                return;
            }
        }
    }

    async fn remember_addresses(self, root: PathBuf, mut seat: Seat) {
        let mut roll = self.peers.roll();
        while let Ok(addresses) =
            roll.wait_for(|roll| roll.addresses != seat.addresses).await.map(|roll| roll.addresses.clone())
        {
            let new = Seat { addresses, ..seat.clone() };
            match on_disk(&root, move |root| new.save(root).map(|()| new)).await {
                Ok(saved) => seat = saved,
                Err(error) => {
                    tracing::warn!("{error}");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn drop_the_departed(self) {
        let (mut catalogs, mut pictures) = (self.watch(), self.view.watch());
        loop {
            if let Some(node) = departed(&self.catalog(), &self.view.picture()).filter(|_| self.leads()) {
                let remove = |catalog: &Catalog| departed(catalog, &self.view.picture()).map(Change::RemoveNode);
                if self.update(|catalog| Ok((Vec::from_iter(remove(catalog)), ()))).await.is_ok() {
                    tracing::info!("node {node} has left the cluster");
                }
            }
            tokio::select! {
                changed = catalogs.changed() => if changed.is_err() { return },
                _ = pictures.changed() => {}
            }
        }
    }
}

fn addresses(catalog: &Catalog) -> BTreeMap<NodeId, HostPort> {
    catalog.nodes.iter().filter_map(|(&node, member)| Some((node, member.profile.peer.clone()?))).collect()
}

/// A node that is leaving, and that no group needs any more.
fn departed(catalog: &Catalog, picture: &Picture) -> Option<NodeId> {
    let mut leaving = catalog.nodes.iter().filter(|(_, member)| member.leaving).map(|(&node, _)| node);
    leaving.find(|&node| {
        let has_no_vote = picture.leader(GroupId::Metadata).is_some_and(|(_, claim)| !claim.voters.contains(&node));
        has_no_vote
            && catalog.placements().all(|(id, placement)| {
                match picture.leader(id) {
                    Some((_, claim)) => claim.revision == placement.revision && !claim.includes(node),
                    // One that is offline without this node is no reason to keep it.
                    None => picture.last_claim(id).is_some_and(|claim| !claim.includes(node)),
                }
            })
    })
}
