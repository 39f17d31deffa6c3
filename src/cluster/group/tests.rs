use std::collections::BTreeSet;
use std::fs;

use bytes::Bytes;
use fatwood_storage::LogOptions;
use fatwood_storage::batch::BatchBuilder;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::VoteOf;
use openraft::{Entry, EntryPayload, Membership, SnapshotMeta, StorageError, StoredMembership};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::format::{Checkpoint, Contents};
use super::registry::recover;
use super::*;
use crate::cluster::peers::{Authority, Peers};
use crate::cluster::view::{Claim, View};

const NODE: NodeId = NodeId(1);

/// Its state is all the commands, joined.
#[derive(Clone, Default)]
struct Text(Arc<Mutex<Seen>>);

#[derive(Debug, Default, PartialEq)]
struct Seen {
    restored: String,
    applied: String,
}

impl StateMachine for Text {
    fn apply(&mut self, proposal: &Proposal) -> Result<(), DecodeError> {
        self.0.lock().applied += str::from_utf8(&proposal.command).map_err(|error| DecodeError::new("text", error))?;
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        let seen = self.0.lock();
        format!("{}{}", seen.restored, seen.applied).into()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), DecodeError> {
        self.0.lock().restored = String::from_utf8(checkpoint.into()).unwrap();
        Ok(())
    }
}

impl Text {
    #[track_caller]
    fn assert_seen(&self, restored: &str, applied: &str) {
        assert_eq!(*self.0.lock(), Seen { restored: restored.into(), applied: applied.into() });
    }
}

fn opening(folder: &TempDir, founders: BTreeSet<NodeId>) -> Opening {
    Opening { id: GroupId::Metadata, folder: folder.path().into(), options: LogOptions::default(), founders }
}

async fn open_as(node: NodeId, folder: &TempDir) -> Result<(Group, Text), StartError> {
    let (text, peers) = (Text::default(), Peers::start(node, Authority::generate(), Default::default(), None).unwrap());
    let groups = Groups::start(peers.clone(), View::start(&peers), u64::MAX);
    Ok((groups.open(opening(folder, [node].into()), Box::new(text.clone())).await?, text))
}

async fn open(folder: &TempDir) -> Result<(Group, Text), StartError> {
    open_as(NODE, folder).await
}

fn command(text: &'static [u8]) -> Proposal {
    Proposal { command: Bytes::from_static(text), records: None }
}

async fn commit(group: &Group, text: &'static str) {
    group.propose(group.term(), command(text.as_bytes())).await.await.unwrap();
}

/// A folder whose checkpoint covers "ab", and whose log goes on with "cd".
async fn interrupted() -> TempDir {
    let folder = TempDir::new().unwrap();
    let (group, _) = open(&folder).await.unwrap();
    commit(&group, "ab").await;
    group.checkpoint().await.unwrap();
    commit(&group, "cd").await;
    group.stop().await;
    folder
}

impl From<u64> for NodeId {
    fn from(id: u64) -> NodeId {
        NodeId(id)
    }
}

struct Stores;

impl StoreBuilder<Types, LogStore, Applier, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, LogStore, Applier), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let (store, applier, _) = recover(opening(&folder, BTreeSet::new()), Box::new(Text::default())).unwrap();
        Ok((folder, store, applier))
    }
}

#[tokio::test]
async fn the_store_passes_the_suite_of_openraft() {
    Suite::test_all(Stores).await.unwrap();
}

#[tokio::test]
async fn a_restart_replays_only_what_follows_the_checkpoint() {
    let folder = interrupted().await;
    let (group, text) = open(&folder).await.unwrap();
    text.assert_seen("ab", "cd");
    assert_eq!(group.term(), Term(2));

    group.shutdown().await;
    let (group, text) = open(&folder).await.unwrap();
    text.assert_seen("abcd", "");
    assert_eq!(group.term(), Term(3));
}

#[tokio::test]
async fn a_damaged_checkpoint_is_rebuilt_from_a_complete_log() {
    let folder = interrupted().await;
    let path = folder.path().join("checkpoint");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    open(&folder).await.unwrap().1.assert_seen("", "abcd");
}

#[tokio::test]
async fn a_log_that_ends_before_its_checkpoint_is_refused_and_left_alone() {
    let folder = interrupted().await;
    let log = || Log::open(folder.path(), LogOptions::default()).unwrap().0;
    log().truncate_from(2).unwrap();
    assert!(matches!(open(&folder).await, Err(StartError::MissingEntry { index: 2 })));
    assert_eq!((log().first_index(), log().next_index()), (0, 2));
}

#[tokio::test]
async fn another_nodes_folder_takes_no_writes() {
    let folder = interrupted().await;
    let (group, _) = open_as(NodeId(2), &folder).await.unwrap();
    assert!(matches!(group.propose(group.term(), command(b"x")).await.await, Err(GroupError::NotLeader)));
}

#[tokio::test]
async fn a_replica_that_is_being_refilled_does_not_take_itself_for_the_lone_voter_that_it_once_was() {
    let folder = interrupted().await;
    let (voters, learners, in_sync) = ([NodeId(2)].into(), BTreeSet::new(), BTreeSet::new());
    let claim = Claim { term: Term(5), ready: true, voters, learners, members_at: (Term(5), 9), in_sync, revision: 1 };
    prepare_refill(folder.path(), NodeId(2), &claim).unwrap();

    let (group, _) = open(&folder).await.unwrap();
    assert!(matches!(group.campaign().await, Err(GroupError::NotLeader)));
    assert_eq!((group.serving(), group.term()), (None, Term(5)));
}

#[tokio::test]
async fn a_proposal_for_a_past_term_is_refused() {
    let folder = interrupted().await;
    let (group, text) = open(&folder).await.unwrap();
    assert!(matches!(group.propose(Term(1), command(b"late")).await.await, Err(GroupError::NotLeader)));
    assert!(matches!(group.deposed(Term(1)).await, GroupError::NotLeader));
    commit(&group, "ef").await;
    text.assert_seen("ab", "cdef");
}

#[tokio::test]
async fn a_command_that_cannot_be_decoded_stops_the_group_and_says_why() {
    let folder = TempDir::new().unwrap();
    let (group, _) = open(&folder).await.unwrap();
    assert!(matches!(group.propose(group.term(), command(b"\xff")).await.await, Err(GroupError::Stopped)));
    group.stop().await;
    assert!(group.failure().unwrap().contains("cannot decode text"));
    assert!(open(&folder).await.err().unwrap().to_string().contains("cannot decode text"));
}

#[tokio::test]
async fn a_large_backlog_is_checkpointed_unasked_and_then_retention_may_delete_it() {
    let folder = TempDir::new().unwrap();
    let (group, _) = open(&folder).await.unwrap();
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(&vec![0; 33 << 20]), &[]);
    let nothing = Retention { age: None, bytes: Some(0) };

    let large = Proposal { records: Some((Offset::ZERO, builder.finish())), ..command(b"") };
    group.propose(group.term(), large).await.await.unwrap();
    assert_eq!(group.wait_for(|metrics| metrics.purged).await.unwrap().index, 2);
    group.retain(nothing, None).await.unwrap();
    assert_eq!(group.log().start_offset(), Offset(1));

    group.stop().await;
    let (group, _) = open(&folder).await.unwrap();
    assert_eq!(group.log().next_offset(), Offset(1));
}

/// Folders written by past releases hold exactly these bytes.
#[test]
fn stored_layouts_never_change() {
    let id = |index| LogId::new_term_index(7, index);
    let members = Membership::new_with_defaults(vec![BTreeSet::from([NodeId(1), NodeId(2)])], [NodeId(3)]);
    let payloads =
        [EntryPayload::Blank, EntryPayload::Membership(members.clone()), EntryPayload::Normal(command(b"x"))];
    let entries = payloads.into_iter().map(|payload| Entry { log_id: id(0), payload }).collect();
    let notes = Vec::from_iter(format::encode_entries(entries, Offset::ZERO).into_iter().map(|entry| entry.note));
    assert_eq!(notes, [&[0][..], &[1, 1, 2, 1, 2, 1, 3], &[2, 1, b'x']]);

    let vote = VoteOf::<Types>::new_committed(7, NodeId(2));
    assert_eq!(format::encode_vote(&vote), [0, 7, 2, 1]);
    assert_eq!(format::decode_vote(&[0, 7, 2, 1]).unwrap(), vote);

    assert_eq!(format::encode_floor(id(9)), [0, 7, 9]);
    assert_eq!(format::decode_floor(&[0, 7, 9]).unwrap(), id(9));

    let meta = SnapshotMeta { last_log_id: Some(id(9)), last_membership: StoredMembership::new(Some(id(4)), members) };
    let checkpoint =
        Checkpoint { meta, snapshot: Contents { next_offset: Offset(5), state: "s".into(), successor: None } };
    let stored = [0, 1, 7, 9, 1, 7, 4, 1, 2, 1, 2, 1, 3, 10, 1, b's'];
    assert_eq!(format::encode_checkpoint(&checkpoint), stored);
    assert_eq!(format::decode_checkpoint(&stored).unwrap().meta, checkpoint.meta);
}
