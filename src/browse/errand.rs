//! Work that the node which leads some partitions does on them. Unlike an order it writes nothing, covers many
//! partitions at once, does not sit out an election, and ends as soon as its sender stops listening.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Browser;
use crate::cluster::NodeId;
use crate::cluster::catalog::PartitionId;
use crate::cluster::peers::{Lane, PeerError};
use crate::cluster::view::Picture;
use crate::partition::Partitions;

/// For a node that shows signs of life. One that goes silent is given up as soon as the view notices.
const PATIENCE: Duration = Duration::from_secs(15);

pub trait Errand: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + Sync + 'static;

    fn run(self, partitions: &Partitions) -> impl Future<Output = Self::Answer> + Send;

    /// A field of the answer that serde skips, and that travels as raw bytes.
    fn payload(_: &mut Self::Answer) -> Option<&mut Bytes> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ErrandError {
    #[error("it has no leader that this node can reach")]
    Unled,
    #[error("its leader, node {0}, does not answer")]
    Silent(NodeId),
    #[error(transparent)]
    Peer(#[from] PeerError),
}

impl Browser {
    pub(super) fn leader_of(&self, picture: &Picture, partition: PartitionId) -> Option<NodeId> {
        match self.partitions.tenure(partition) {
            Ok(_) => Some(picture.node),
            Err(_) => picture.leader(partition).map(|(node, _)| node),
        }
    }

    /// Sorts `items` by who leads their partitions.
    pub(super) fn share_out<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        partition: impl Fn(&T) -> PartitionId,
    ) -> BTreeMap<Option<NodeId>, Vec<T>> {
        let (picture, mut shares) = (self.metadata.view().picture(), BTreeMap::<_, Vec<T>>::new());
        for item in items {
            shares.entry(self.leader_of(&picture, partition(&item))).or_default().push(item);
        }
        shares
    }

    pub(super) async fn ask_leader<E: Errand>(&self, of: PartitionId, errand: E) -> Result<E::Answer, ErrandError> {
        self.ask(self.leader_of(&self.metadata.view().picture(), of), errand).await
    }

    pub(super) async fn ask<E: Errand>(&self, leader: Option<NodeId>, errand: E) -> Result<E::Answer, ErrandError> {
        let node = leader.ok_or(ErrandError::Unled)?;
        if node == self.metadata.node() {
            return Ok(errand.run(&self.partitions).await);
        }
        let converse = async {
            let mut channel = self.metadata.peers().open(node, E::NAME, Lane::Data, &errand).await?;
            let (mut answer, tail) = channel.inbound.receive().await?;
            if let Some(payload) = E::payload(&mut answer) {
                *payload = tail;
            }
            Ok(answer)
        };
        let silent = |picture: &Picture| picture.heard(node).is_none().then_some(());
        tokio::select! {
            answer = converse => answer,
            () = self.metadata.view().wait_for(silent) => Err(ErrandError::Silent(node)),
            () = sleep(PATIENCE) => Err(ErrandError::Silent(node)),
        }
    }

    pub(super) fn take<E: Errand>(&self) {
        let partitions = self.partitions.clone();
        self.metadata.peers().accept(E::NAME, move |_, mut channel| {
            let partitions = partitions.clone();
            async move {
                let (errand, _) = channel.inbound.receive::<E>().await?;
                let mut answer = tokio::select! {
                    answer = errand.run(&partitions) => answer,
                    // Nothing follows an errand but the end of its stream.
                    _ = channel.inbound.receive::<()>() => return Ok(()),
                };
                let tail = Vec::from_iter(E::payload(&mut answer).map(std::mem::take));
                channel.outbound.send(&answer, tail).await
            }
        });
    }
}
