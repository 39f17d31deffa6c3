//! What the log keeps of a group, and for how long.

use super::*;
use crate::coordinator::consumers::tests::{beat, joining};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

impl Node {
    async fn expire_in(&self, days: i64) {
        self.coordinator.expire(now_ms() + days * DAY_MS).await.unwrap();
    }

    async fn group_ids(&self) -> Vec<String> {
        let mut ids = Vec::from_iter(self.coordinator.summaries().await.unwrap().into_iter().map(|group| group.id));
        ids.sort();
        ids
    }

    /// Waits until the log says since when the group has had no members.
    async fn idle_since_ms(&self, group: &'static str) -> i64 {
        let noted = async {
            loop {
                let place = self.coordinator.offsets.reserve().await.unwrap();
                match place.read(move |table| table.note(group)?.idle_since_ms).await.unwrap() {
                    Some(since_ms) => return since_ms,
                    None => sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::time::timeout(DEADLINE, noted).await.unwrap()
    }
}

#[tokio::test]
async fn offsets_expire_a_week_after_their_group_is_last_used_and_restarts_bring_nothing_forward() {
    let node = Node::open().await;
    let member = node.member("readers").await;
    node.commit(member, 0, 5).await.unwrap();
    node.commit(outsider("loner"), 0, 6).await.unwrap();
    let visitor = node.member("visited").await;
    node.coordinator.leave("visited", &[visitor.identity]).await.unwrap();
    node.idle_since_ms("visited").await;
    assert_eq!(node.group_ids().await, ["loner", "readers", "visited"]);

    node.expire_in(6).await;
    assert_eq!(node.group_ids().await, ["loner", "readers"]);
    node.expire_in(100).await;
    assert_eq!(node.group_ids().await, ["readers"]);

    // Its member is lost here, so its week starts here, and does not start again with the next restart.
    let stopped_ms = now_ms();
    let node = node.restart().await;
    let since_ms = node.idle_since_ms("readers").await;
    assert!(since_ms >= stopped_ms);
    let node = node.restart().await;
    node.coordinator.expire(since_ms + 7 * DAY_MS - 1).await.unwrap();
    assert_eq!((node.offsets("readers").await, node.offsets("loner").await), (vec![(0, 5)], vec![]));
    node.coordinator.expire(since_ms + 7 * DAY_MS).await.unwrap();
    let node = node.restart().await;
    assert_eq!((node.offsets("readers").await, node.group_ids().await), (vec![], vec![]));
}

#[tokio::test]
async fn a_member_that_commits_nothing_starts_the_week_again() {
    let node = Node::open().await;
    let member = node.member("readers").await;
    node.commit(member.clone(), 0, 5).await.unwrap();
    node.coordinator.leave("readers", &[member.identity]).await.unwrap();
    let first_ms = node.idle_since_ms("readers").await;

    let member = node.member("readers").await;
    node.coordinator.leave("readers", &[member.identity]).await.unwrap();
    node.coordinator.expire(first_ms + 7 * DAY_MS).await.unwrap();
    assert_eq!(node.offsets("readers").await, [(0, 5)]);
    assert!(node.idle_since_ms("readers").await > first_ms);
}

#[tokio::test]
async fn offsets_that_were_stored_without_a_note_get_a_whole_week() {
    let node = Node::open().await;
    node.coordinator.partition().await.unwrap();
    let partition = postcard::to_stdvec(&node.log.partition("orders", 1).id()).unwrap();
    let mut batch = BatchBuilder::new();
    batch.push(0, Some(&[b"\x00\x03old", &partition[..]].concat()), Some(b"\x00\x0a\x01\x00"), &[]);
    node.log.partition(OFFSETS_TOPIC, 0).append(batch.finish()).await.await.unwrap();
    for (days, offsets) in [(100, vec![(1, 5)]), (106, vec![(1, 5)]), (107, vec![])] {
        node.expire_in(days).await;
        assert_eq!(node.offsets("old").await, offsets, "after {days} days");
    }
}

#[tokio::test]
async fn consumers_and_deletions_survive_a_restart_and_a_snapshot_repeats_only_what_is_left() {
    let node = Node::open().await;
    let joined = node.coordinator.beat(&joining("a", &["orders"])).await.unwrap();
    assert_eq!(joined.assignment.as_ref().unwrap().len(), 2);
    for (group, partition) in [("deleted", 0), ("halved", 0), ("halved", 1)] {
        node.commit(outsider(group), partition, 5).await.unwrap();
    }
    assert_eq!(node.coordinator.delete(vec!["deleted".to_owned()]).await, Ok(vec![Ok(())]));
    assert_eq!(node.coordinator.delete_offsets("halved".to_owned(), &[at("orders", 0)]).await, Ok(vec![Ok(())]));

    let records = node.coordinator.offsets.reserve().await.unwrap().read(|table| table.records().count());
    assert_eq!(records.await, Ok(4), "a member, a position and two notes");

    let node = node.restart().await;
    assert_eq!(node.group_ids().await, ["halved", "readers"]);
    assert_eq!(node.offsets("halved").await, [(1, 5)]);
    let again = node.coordinator.beat(&beat("a", joined.epoch)).await.unwrap();
    assert_eq!(again, joined);
    let newcomer = node.coordinator.beat(&joining("b", &["orders"])).await.unwrap();
    assert_eq!(newcomer.assignment, Some([].into()));
}

#[tokio::test]
async fn recovery_corrects_no_offset_that_has_been_deleted() {
    let node = Node::open().await;
    for group in ["deleted", "emptied", "kept"] {
        node.commit(outsider(group), 0, 5).await.unwrap();
    }
    node.coordinator.delete(vec!["deleted".to_owned()]).await.unwrap();
    node.coordinator.delete_offsets("emptied".to_owned(), &[at("orders", 0)]).await.unwrap();
    let mut overshoots = Overshoots::default();
    for batch in node.log.partition(OFFSETS_TOPIC, 0).read(Offset::ZERO, 1 << 20).await.unwrap().iter() {
        overshoots.read(batch, |_| Offset::ZERO);
    }
    assert_eq!(Vec::from_iter(overshoots.groups()), ["kept"]);
}
