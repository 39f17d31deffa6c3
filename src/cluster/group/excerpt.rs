//! Committed entries as a backup takes them: from any replica, since all have the same entry at the same index, or
//! what compaction has left of it.

use std::ops::Range;

use bytes::Bytes;
use fatwood_storage::{Entry, Log, LogError, Offset, Slot};
use openraft::{EntryPayload, LogIdOptionExt};
use serde::{Deserialize, Serialize};

use super::log_store::READ_BYTES_MAX;
use super::{DecodeError, Group, GroupError, Groups, Proposal, format, wire};
use crate::cluster::peers::{Lane, PeerError};
use crate::cluster::{GroupId, NodeId};

const SERVICE: &str = "raft.excerpt";

/// A boundary between two entries: the index and the offset that come next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub index: u64,
    pub offset: Offset,
}

/// A checkpoint, in the form in which it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Baseline(pub Bytes);

impl Baseline {
    /// Where it was taken, and the state machine's own encoding.
    pub fn decode(&self) -> Result<(Point, Bytes), DecodeError> {
        let checkpoint = format::decode_checkpoint(&self.0)?;
        let point = Point { index: checkpoint.meta.last_log_id.next_index(), offset: checkpoint.snapshot.next_offset };
        Ok((point, checkpoint.snapshot.state))
    }
}

/// Entries that follow one another, packed as they travel.
pub struct Excerpt(pub Bytes);

impl Excerpt {
    /// `None` if it is not whole.
    pub fn entries(self) -> Option<Vec<Entry>> {
        wire::unpack(self.0).ok()
    }
}

impl Proposal {
    /// `None` for an entry that is Raft's own.
    pub fn stored_in(entry: Entry) -> Result<Option<Proposal>, DecodeError> {
        Ok(match format::decode_entry(entry)?.payload {
            EntryPayload::Normal(proposal) => Some(proposal),
            EntryPayload::Blank | EntryPayload::Membership(_) => None,
        })
    }
}

/// Why one replica gave no entries.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum ExcerptError {
    /// Asking it again cannot help.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<GroupError> for ExcerptError {
    fn from(error: GroupError) -> ExcerptError {
        match error {
            GroupError::Log(LogError::Damaged(damage)) => ExcerptError::Lost(format!(
                "{} is damaged: offsets {}..{} (entries {:?}) cannot be read",
                damage.file.display(),
                damage.offsets.start,
                damage.offsets.end,
                damage.indexes
            )),
            error => ExcerptError::Unavailable(error.to_string()),
        }
    }
}

impl From<PeerError> for ExcerptError {
    fn from(error: PeerError) -> ExcerptError {
        ExcerptError::Unavailable(error.to_string())
    }
}

impl Group {
    /// How far this replica has applied. Exact only on a leader that serves.
    pub fn applied(&self) -> Point {
        self.backlog.applied()
    }

    /// Where the log starts, and a checkpoint of all that was applied before the call. Under a [`Hold`](super::Hold)
    /// the start stays where it is.
    pub async fn baseline(&self) -> Result<(Point, Baseline), GroupError> {
        self.checkpoint().await?;
        // A round of retention may have begun before the hold.
        let _retaining = self.retaining.lock().await;
        let load = |log: &Log| {
            Ok((Point { index: log.first_index(), offset: log.start_offset() }, log.load(Slot::Checkpoint)?))
        };
        let (start, checkpoint) = self.read(load).await?;
        // A leader that serves has applied an entry, so it has saved one.
        Ok((start, Baseline(checkpoint.ok_or(GroupError::NotLeader)?)))
    }
}

impl Groups {
    /// The first of the entries at `indexes`, from the replica on `node`, and the index after them. The very first may
    /// be a void that begins earlier. Compaction must not have passed `whole_from`.
    pub async fn excerpt(
        &self,
        node: NodeId,
        id: GroupId,
        indexes: Range<u64>,
        whole_from: u64,
    ) -> Result<(u64, Excerpt), ExcerptError> {
        if node == self.0.peers.node() {
            let (next, chunks) = self.read_committed(id, indexes, whole_from).await?;
            return Ok((next, Excerpt(chunks.concat().into())));
        }
        let mut channel = self.0.peers.open(node, SERVICE, Lane::Data, &(id, indexes, whole_from)).await?;
        let (next, packed) = channel.inbound.receive::<Result<u64, ExcerptError>>().await?;
        Ok((next?, Excerpt(packed)))
    }

    async fn read_committed(
        &self,
        id: GroupId,
        indexes: Range<u64>,
        whole_from: u64,
    ) -> Result<(u64, Vec<Bytes>), ExcerptError> {
        let group = self.get(id).ok_or_else(|| ExcerptError::Unavailable("it has no open replica".to_owned()))?;
        // What lies past this may yet be replaced.
        let committed = group.applied().index.max(group.store.purged().next_index());
        if committed <= indexes.start {
            return Err(ExcerptError::Unavailable("its replica is behind".to_owned()));
        }
        let entries =
            group.read(move |log| log.entries(indexes.start..indexes.end.min(committed), READ_BYTES_MAX)).await?;
        if group.log().rewritten_below() > whole_from {
            return Err(ExcerptError::Lost("compaction has passed the backup's checkpoint".to_owned()));
        }
        match (entries.first(), entries.last()) {
            (Some(first), Some(last)) if first.index <= indexes.start => Ok((last.next_index(), wire::pack(&entries))),
            _ => Err(ExcerptError::Lost("retention has deleted the oldest records".to_owned())),
        }
    }

    pub(super) fn serve_excerpts(&self) {
        let groups = self.clone();
        self.0.peers.accept(SERVICE, move |_, mut channel| {
            let groups = groups.clone();
            async move {
                let (id, indexes, whole_from) = channel.inbound.receive().await?.0;
                let (next, chunks) = match groups.read_committed(id, indexes, whole_from).await {
                    Ok((next, chunks)) => (Ok(next), chunks),
                    Err(error) => (Err(error), Vec::new()),
                };
                channel.outbound.send(&next, chunks).await
            }
        });
    }
}
