//! How Raft's entries, votes and checkpoints are stored. The layouts are ours, so an upgrade of openraft changes none.
//!
//! They are written with postcard, which stores positions and no names. Each is an enum, and a released variant never
//! changes: a new shape is a new variant at the end.

use std::collections::BTreeSet;
use std::error::Error;
use std::io;

use bytes::Bytes;
use fatwood_storage::{Entry, Log, Offset};
use openraft::type_config::alias::{EntryOf, SnapshotOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, Membership, SnapshotMeta, StoredMembership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{LogId, Proposal, Types};
use crate::cluster::NodeId;

/// Stored bytes passed their checksum, yet mean nothing to this release.
#[derive(Debug, thiserror::Error)]
#[error("cannot decode {what} ({reason}); it may have been written by a later release of Fatwood")]
pub struct DecodeError {
    what: &'static str,
    reason: Box<dyn Error + Send + Sync>,
}

impl DecodeError {
    pub fn new(what: &'static str, reason: impl Error + Send + Sync + 'static) -> DecodeError {
        DecodeError { what, reason: Box::new(reason) }
    }
}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}

/// What openraft calls a snapshot.
pub(super) type Checkpoint = SnapshotOf<Types, Contents>;

#[derive(Clone)]
pub(super) struct Contents {
    /// The offset after the last record that the checkpoint covers.
    pub next_offset: Offset,
    /// The state machine's own encoding.
    pub state: Bytes,
    /// With a leader's checkpoint: its log up to there, to take the place of this replica's.
    pub successor: Option<Log>,
}

/// What an entry holds besides its index, term and batch.
#[derive(Serialize, Deserialize)]
enum Note {
    Blank,
    Members(Members),
    Command(Bytes),
}

#[derive(Serialize, Deserialize)]
struct Members {
    /// Two sets while the membership is changing, otherwise one.
    voters: Vec<BTreeSet<NodeId>>,
    learners: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Position {
    term: u64,
    index: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum StoredVote {
    V1 { term: u64, node: NodeId, elected: bool },
}

#[derive(Serialize, Deserialize)]
enum StoredFloor {
    V1(Position),
}

#[derive(Serialize, Deserialize)]
enum StoredCheckpoint {
    V1 { last: Option<Position>, members_at: Option<Position>, members: Members, next_offset: Offset, state: Bytes },
}

/// `next_offset` is the offset after the last record before these entries.
pub(super) fn encode_entries(entries: Vec<EntryOf<Types>>, mut next_offset: Offset) -> Vec<Entry> {
    let encode_entry = |entry: EntryOf<Types>| {
        let (note, records) = match entry.payload {
            EntryPayload::Blank => (Note::Blank, None),
            EntryPayload::Membership(membership) => (Note::Members(Members::from(&membership)), None),
            EntryPayload::Normal(proposal) => (Note::Command(proposal.command), proposal.records),
        };
        let (base_offset, batch) = records.map_or((next_offset, None), |(base, batch)| (base, Some(batch)));
        let Position { term, index } = entry.log_id.into();
        let stored = Entry { index, term, base_offset, note: encode(&note).into(), batch };
        next_offset = stored.next_offset();
        stored
    };
    entries.into_iter().map(encode_entry).collect()
}

pub(super) fn decode_entry(entry: Entry) -> Result<EntryOf<Types>, DecodeError> {
    let payload = match decode("a log entry", &entry.note)? {
        Note::Blank => EntryPayload::Blank,
        Note::Members(members) => EntryPayload::Membership(members.into()),
        Note::Command(command) => {
            EntryPayload::Normal(Proposal { command, records: entry.batch.map(|batch| (entry.base_offset, batch)) })
        }
    };
    Ok(openraft::Entry { log_id: LogId::new_term_index(entry.term, entry.index), payload })
}

pub(super) fn encode_vote(vote: &VoteOf<Types>) -> Vec<u8> {
    encode(&StoredVote::from(*vote))
}

pub(super) fn decode_vote(bytes: &[u8]) -> Result<VoteOf<Types>, DecodeError> {
    decode::<StoredVote>("the vote", bytes).map(Into::into)
}

pub(super) fn encode_floor(floor: LogId) -> Vec<u8> {
    encode(&StoredFloor::V1(floor.into()))
}

pub(super) fn decode_floor(bytes: &[u8]) -> Result<LogId, DecodeError> {
    decode("the floor", bytes).map(|StoredFloor::V1(floor)| floor.into())
}

pub(super) fn encode_checkpoint(checkpoint: &Checkpoint) -> Vec<u8> {
    let membership = &checkpoint.meta.last_membership;
    encode(&StoredCheckpoint::V1 {
        last: checkpoint.meta.last_log_id.map(Position::from),
        members_at: membership.log_id().map(Position::from),
        members: membership.membership().into(),
        next_offset: checkpoint.snapshot.next_offset,
        state: checkpoint.snapshot.state.clone(),
    })
}

pub(super) fn decode_checkpoint(bytes: &[u8]) -> Result<Checkpoint, DecodeError> {
    let StoredCheckpoint::V1 { last, members_at, members, next_offset, state } = decode("the checkpoint", bytes)?;
    let last_membership = StoredMembership::new(members_at.map(LogId::from), members.into());
    let meta = SnapshotMeta { last_log_id: last.map(LogId::from), last_membership };
    Ok(Checkpoint { meta, snapshot: Contents { next_offset, state, successor: None } })
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

fn decode<T: DeserializeOwned>(what: &'static str, bytes: &[u8]) -> Result<T, DecodeError> {
    postcard::from_bytes(bytes).map_err(|error| DecodeError::new(what, error))
}

impl From<VoteOf<Types>> for StoredVote {
    fn from(vote: VoteOf<Types>) -> StoredVote {
        StoredVote::V1 { term: vote.leader_id.term, node: vote.leader_id.voted_for, elected: vote.committed }
    }
}

impl From<StoredVote> for VoteOf<Types> {
    fn from(StoredVote::V1 { term, node, elected }: StoredVote) -> Self {
        VoteOf::<Types> { committed: elected, ..VoteOf::<Types>::new(term, node) }
    }
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Position {
        Position { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(position: Position) -> LogId {
        LogId::new_term_index(position.term, position.index)
    }
}

impl From<&Membership<NodeId, EmptyNode>> for Members {
    fn from(membership: &Membership<NodeId, EmptyNode>) -> Members {
        Members { voters: membership.get_joint_config().clone(), learners: membership.non_write_voter_ids().collect() }
    }
}

impl From<Members> for Membership<NodeId, EmptyNode> {
    fn from(members: Members) -> Self {
        Membership::new_with_defaults(members.voters, members.learners)
    }
}
