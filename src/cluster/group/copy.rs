//! Brings a replica up to the leader's checkpoint, behind which Raft no longer looks though consumers do.
//!
//! If the leader's segments reach back to what the replica has applied, it is fed the rest as ordinary appends, and a
//! break loses nothing. If retention or compaction has passed it, a new log is built beside its old one, and takes that
//! one's place.

use std::collections::HashMap;
use std::time::Duration;

use fatwood_storage::{Entry, Log, Offset, Place};
use futures::{StreamExt, TryStreamExt, stream};
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::format::{self, Checkpoint, Position, StoredVote};
use super::log_store::READ_BYTES_MAX;
use super::network::Link;
use super::{Ballot, Group, GroupError, Groups, LogId, wire};
use crate::cluster::peers::{Call, Channel, Lane, PeerError};
use crate::cluster::{GroupId, NodeId};

const SERVICE: &str = "raft.replace";
/// A read that failed will most likely fail again.
const UNREADABLE_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Copies {
    /// The next entry that each copy from this replica needs.
    cursors: Mutex<HashMap<NodeId, u64>>,
    /// Held while a new log is being built for this replica.
    replacing: tokio::sync::Mutex<()>,
}

impl Copies {
    pub fn lowest_cursor(&self) -> u64 {
        self.cursors.lock().values().copied().min().unwrap_or(u64::MAX)
    }
}

/// Reads the log for one copy, and keeps retention behind it.
struct Cursor {
    group: Group,
    to: NodeId,
    next: u64,
    /// That of `next`, after the first read.
    offset: Option<Offset>,
    end: u64,
    /// Compaction must not have passed this entry: the replica is to apply those from here on.
    whole_from: u64,
    /// Of the bytes that the group has taken. As much as it takes meanwhile is copied free of the throttle, so that a
    /// copy gains on the busiest log.
    credited: u64,
}

impl Cursor {
    async fn read(&mut self) -> Result<Option<Vec<Entry>>, PeerError> {
        if self.next >= self.end {
            return Ok(None);
        }
        self.group.copies.cursors.lock().insert(self.to, self.next);
        let mut entries = match self.read_in_turn().await {
            Ok(entries) => entries,
            Err(error) => {
                tracing::error!(group = %self.group.id, %error, "cannot copy the log to node {}", self.to);
                self.group.copies.cursors.lock().remove(&self.to);
                sleep(UNREADABLE_DELAY).await;
                return Err(PeerError::broken(error));
            }
        };
        if self.group.log().rewritten_below() > self.whole_from {
            return Err(PeerError::broken("compaction came before the copy"));
        }
        let onward = |first: &Entry| {
            first.onward_from(Place { index: self.next, offset: self.offset.unwrap_or(first.base_offset) })
        };
        let first =
            entries.first().and_then(onward).ok_or_else(|| PeerError::broken("retention came before the copy"))?;
        let end = entries.last().unwrap_or(&first).end();
        (entries[0], self.next, self.offset) = (first, end.index, Some(end.offset));
        Ok(Some(entries))
    }

    async fn read_in_turn(&mut self) -> Result<Vec<Entry>, GroupError> {
        let range = self.next..self.end;
        let read = self.group.read(move |log| log.entries(range, READ_BYTES_MAX));
        // A node can do nothing without the metadata.
        if self.group.id == GroupId::Metadata {
            return read.await;
        }
        let turn = self.group.groups.0.throttle.turn().await;
        let entries = read.await?;
        let bytes = entries.iter().map(Entry::size_bytes).sum::<usize>() as u64;
        let free = bytes.min(self.group.backlog.bytes_ever() - self.credited);
        self.credited += free;
        turn.spend(bytes - free);
        self.group.groups.0.tally.lock().copied_bytes += bytes;
        Ok(entries)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.group.copies.cursors.lock().remove(&self.to);
    }
}

#[derive(Serialize, Deserialize)]
struct Applied(GroupId);

impl Call for Applied {
    const NAME: &'static str = "raft.applied";
    /// An error from a node that has no replica.
    type Answer = Result<Option<Position>, ()>;
}

/// What follows is the message's tail.
#[derive(Serialize, Deserialize)]
enum Part {
    Entries,
    Checkpoint(StoredVote),
}

impl Link {
    /// Returns the replica's vote, which is higher than `vote` if this node no longer leads.
    pub async fn copy(&self, vote: Ballot, checkpoint: Checkpoint) -> Result<Ballot, PeerError> {
        self.await_presence().await?;
        let applied = self.groups.0.peers.call(self.to, Applied(self.id)).await?;
        let applied = applied.map_err(|()| PeerError::broken("it has no replica"))?.map(LogId::from);
        let group = self.groups.get(self.id).ok_or_else(|| PeerError::broken("the group has stopped"))?;
        let last = checkpoint.meta.last_log_id;
        let (first, end, credited) = (group.log().first_index(), last.next_index(), group.backlog.bytes_ever());
        let can_feed = applied.next_index() >= first.max(group.log().rewritten_below());
        let (next, whole_from) = if can_feed { (applied.next_index(), applied.next_index()) } else { (first, end) };
        let cursor = Cursor { group, to: self.to, next, offset: None, end, whole_from, credited };
        if can_feed {
            self.feed(vote, applied.min(last), last, cursor).await
        } else {
            self.replace(vote, checkpoint, cursor).await
        }
    }

    /// What the replica has applied is committed, so this log has the same entry at `from`.
    async fn feed(
        &self,
        vote: Ballot,
        from: Option<LogId>,
        to: Option<LogId>,
        cursor: Cursor,
    ) -> Result<Ballot, PeerError> {
        let request =
            move |prev_log_id, entries| AppendEntriesRequest { vote, prev_log_id, entries, leader_commit: to };
        let rest = stream::unfold((cursor, from), move |(mut cursor, previous)| async move {
            let entries = cursor.read().await.ok()??.into_iter().map(format::decode_entry);
            let entries: Vec<_> = entries.collect::<Result<_, _>>().ok()?;
            let last = entries.last().map(|entry| entry.log_id);
            Some((request(previous, entries), (cursor, last)))
        });
        let mut outcomes = self.append(stream::iter([request(from, Vec::new())]).chain(rest));
        let mut matched = None;
        while let Some(outcome) = outcomes.try_next().await? {
            match outcome {
                Ok(last) => matched = Some(last),
                Err(AppendError::HigherVote(higher)) => return Ok(higher),
                Err(AppendError::Conflict { .. }) => break,
            }
        }
        if matched == Some(to) { Ok(vote) } else { Err(PeerError::broken("the copy stopped short")) }
    }

    async fn replace(&self, vote: Ballot, checkpoint: Checkpoint, mut cursor: Cursor) -> Result<Ballot, PeerError> {
        let mut channel = self.groups.0.peers.open(self.to, SERVICE, Lane::Data, &self.id).await?;
        while let Some(entries) = cursor.read().await? {
            channel.outbound.send(&Part::Entries, wire::pack(&entries)).await?;
        }
        let checkpoint = format::encode_checkpoint(&checkpoint).into();
        channel.outbound.send(&Part::Checkpoint(vote.into()), vec![checkpoint]).await?;
        Ok(channel.inbound.receive::<StoredVote>().await?.0.into())
    }
}

impl Groups {
    pub(super) fn serve_copies(&self) {
        let groups = self.clone();
        self.0.peers.answer(move |_, Applied(id)| {
            let applied = |group: Group| group.raft.metrics().borrow_watched().last_applied.map(Position::from);
            std::future::ready(groups.get(id).map(applied).ok_or(()))
        });
        let groups = self.clone();
        self.0.peers.accept(SERVICE, move |_, channel| groups.clone().receive_log(channel));
    }

    async fn receive_log(self, mut channel: Channel) -> Result<(), PeerError> {
        let Some(group) = self.get(channel.inbound.receive().await?.0) else { return Ok(()) };
        let Ok(_replacing) = group.copies.replacing.try_lock() else { return Ok(()) };
        let replaced = group.build_successor(&mut channel).await;
        // What is left is half of a new log, or all of the old one.
        drop(group.read(Log::discard_successor).await);
        channel.outbound.send(&StoredVote::from(replaced?), Vec::new()).await
    }
}

impl Group {
    async fn build_successor(&self, channel: &mut Channel) -> Result<Ballot, PeerError> {
        let successor = self.read(Log::begin_successor).await.map_err(PeerError::broken)?;
        loop {
            match channel.inbound.receive().await? {
                (Part::Entries, tail) => {
                    let (entries, log) = (wire::unpack(tail)?, successor.clone());
                    self.groups.make_room(&entries).await?;
                    self.read(move |_| log.append(&entries).and_then(|()| log.sync()))
                        .await
                        .map_err(PeerError::broken)?;
                }
                (Part::Checkpoint(vote), tail) => {
                    let mut checkpoint = format::decode_checkpoint(&tail).map_err(PeerError::broken)?;
                    checkpoint.snapshot.successor = Some(successor);
                    let installed = self.raft.install_full_snapshot(vote.into(), checkpoint).await;
                    return Ok(installed.map_err(PeerError::broken)?.vote);
                }
            }
        }
    }
}
