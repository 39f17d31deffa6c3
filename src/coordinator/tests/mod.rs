//! The coordinator on a real log.

mod keeping;

use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::BatchBuilder;
use futures::future::join_all;

use super::limits::POSITION_METADATA_BYTES_MAX;
use super::*;
use crate::manifest::{Manifest, Retention, Start, TopicSettings};
use crate::partition::fixture::Fixture;

const DEADLINE: Duration = Duration::from_secs(30);

struct Node {
    log: Fixture,
    coordinator: Coordinator,
}

impl Node {
    /// With the topic `orders`, of two partitions.
    async fn open() -> Node {
        let log = Fixture::open().await;
        log.create_topic("orders", TopicSettings { partitions: 2, ..TopicSettings::default() }).await;
        Node::on(log).await
    }

    async fn on(log: Fixture) -> Node {
        let registry = &mut Registry::default();
        let courier = Courier::start(log.metadata.clone(), log.partitions.clone(), registry);
        let coordinator = Coordinator::open(log.metadata.clone(), log.partitions.clone(), courier, registry).await;
        Node { log, coordinator }
    }

    async fn restart(self) -> Node {
        self.coordinator.shutdown().await;
        Node::on(self.log.restart().await).await
    }

    async fn commit(&self, caller: Caller, partition: i32, offset: i64) -> Result<(), GroupError> {
        let positions = vec![(at("orders", partition), position(offset, ""))];
        self.coordinator.commit(CommitRequest { caller, positions }).await?.remove(0)
    }

    /// Partitions and their offsets.
    async fn offsets(&self, group: &str) -> Vec<(i32, i64)> {
        let positions = self.coordinator.committed(group).await.unwrap().positions;
        positions.into_iter().map(|(name, position)| (name.partition, position.offset.0)).collect()
    }

    fn records_written(&self) -> i64 {
        self.log.partition(OFFSETS_TOPIC, 0).end_offset().0
    }

    async fn member(&self, group: &str) -> Caller {
        let joined = tokio::time::timeout(DEADLINE, self.coordinator.join(join_request(group))).await.unwrap().unwrap();
        let identity = Identity { member: joined.member.clone(), instance: None };
        let caller = Caller { group: group.to_owned(), identity, generation: joined.generation };
        let assignments = vec![(joined.member, Bytes::from("all of it"))];
        let request = SyncRequest { caller: caller.clone(), protocol_type: None, protocol: None, assignments };
        assert_eq!(self.coordinator.sync(request).await.unwrap().assignment, "all of it");
        caller
    }
}

fn at(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition { topic: topic.to_owned(), partition }
}

fn position(offset: i64, metadata: &str) -> Position {
    Position { offset: Offset(offset), leader_epoch: 3, metadata: metadata.to_owned() }
}

fn outsider(group: &str) -> Caller {
    Caller { group: group.to_owned(), identity: Identity::default(), generation: Generation::NONE }
}

fn join_request(group: &str) -> JoinRequest {
    JoinRequest {
        group: group.to_owned(),
        identity: Identity::default(),
        client: Client { id: "test".to_owned(), host: String::new() },
        requires_member_id: false,
        session_timeout: limits::SESSION_TIMEOUT_MAX,
        rebalance_timeout: limits::SESSION_TIMEOUT_MAX,
        protocol_type: "consumer".to_owned(),
        protocols: vec![Protocol { name: "range".to_owned(), metadata: Bytes::new() }],
    }
}

#[tokio::test]
async fn offsets_survive_a_restart_and_classic_members_do_not() {
    let node = Node::open().await;
    let member = node.member("readers").await;
    for (partition, offset) in [(0, 9), (1, 4), (0, 7)] {
        node.commit(member.clone(), partition, offset).await.unwrap();
    }
    node.commit(outsider("others"), 1, 1).await.unwrap();
    assert_eq!(node.commit(outsider("readers"), 0, 100).await, Err(GroupError::UnknownMember));
    assert_eq!(node.log.metadata.catalog().topics[OFFSETS_TOPIC].settings.retention, Retention::Forever);

    let node = node.restart().await;
    assert_eq!(node.offsets("readers").await, [(0, 7), (1, 4)]);
    assert_eq!(node.offsets("others").await, [(1, 1)]);
    assert_ne!(node.member("readers").await.identity, member.identity);
    assert_eq!(node.coordinator.heartbeat(&member).await, Err(GroupError::UnknownMember));
    assert_eq!(node.commit(member, 0, 8).await, Err(GroupError::UnknownMember));
}

#[tokio::test]
async fn the_listing_has_groups_with_members_and_groups_with_only_offsets() {
    let node = Node::open().await;
    assert_eq!(node.coordinator.groups().await, Err(GroupError::NotCoordinator));
    let member = node.member("readers").await;
    node.commit(member.clone(), 0, 9).await.unwrap();
    node.commit(outsider("others"), 1, 4).await.unwrap();

    let offsets = |index, offset| vec![(node.log.partition("orders", index).id(), Offset(offset))];
    let members =
        vec![ListedMember { id: member.identity.member.0, client_id: "test".to_owned(), ..ListedMember::default() }];
    let expected = [
        ("others".to_owned(), ListedGroup { offsets: offsets(1, 4), ..ListedGroup::default() }),
        (
            "readers".to_owned(),
            ListedGroup {
                state: GroupState::Stable,
                protocol: Some(GroupProtocol::Classic),
                assignor: Some("range".to_owned()),
                members,
                assigned: 0,
                rebalances: 1,
                offsets: offsets(0, 9),
            },
        ),
    ];
    assert_eq!(node.coordinator.groups().await.unwrap().groups, expected.into());
}

#[tokio::test]
async fn a_commit_that_changes_nothing_writes_nothing() {
    let node = Node::open().await;
    assert_eq!(node.offsets("readers").await, []);
    assert!(!node.log.metadata.catalog().topics.contains_key(OFFSETS_TOPIC));
    // The first record is the note on the group.
    for (offset, records) in [(5, 2), (5, 2), (6, 3), (5, 4)] {
        node.commit(outsider("readers"), 0, offset).await.unwrap();
        assert_eq!(node.records_written(), records);
    }
}

#[tokio::test]
async fn concurrent_commits_share_a_write_and_the_last_one_stands() {
    let node = Node::open().await;
    node.commit(outsider("readers"), 0, 1).await.unwrap();
    // The last goes back to the stored offset, and must not be mistaken for one that changes nothing.
    let commits = [(0, 2), (1, 7), (0, 3), (1, 6), (0, 1)];
    let outcomes = join_all(commits.map(|(partition, offset)| node.commit(outsider("readers"), partition, offset)));
    assert_eq!(outcomes.await, vec![Ok(()); 5]);
    assert_eq!(node.records_written(), 3);
    assert_eq!(node.restart().await.offsets("readers").await, [(0, 1), (1, 6)]);
}

#[tokio::test]
async fn more_offsets_than_fit_in_a_batch_are_written_and_read_back() {
    let node = Node::open().await;
    let metadata = "m".repeat(POSITION_METADATA_BYTES_MAX);
    let commit = |group: i64| {
        let positions = vec![(at("orders", 0), position(group, &metadata))];
        node.coordinator.commit(CommitRequest { caller: outsider(&group.to_string()), positions })
    };
    assert_eq!(join_all((0..2500).map(commit)).await, vec![Ok(vec![Ok(())]); 2500]);

    let node = node.restart().await;
    for group in 0..2500 {
        let positions = node.coordinator.committed(&group.to_string()).await.unwrap().positions;
        assert_eq!(positions, [(at("orders", 0), position(group, &metadata))].into());
    }
}

#[tokio::test]
async fn a_bad_position_is_refused_and_its_neighbour_is_kept() {
    let node = Node::open().await;
    let long = "m".repeat(POSITION_METADATA_BYTES_MAX + 1);
    let (positions, expected): (_, Outcomes) = [
        ((at("nowhere", 0), position(1, "")), Err(GroupError::UnknownPartition)),
        ((at("orders", 2), position(2, "")), Err(GroupError::UnknownPartition)),
        ((at("orders", -1), position(3, "")), Err(GroupError::UnknownPartition)),
        ((at("orders", 0), position(4, &long)), Err(GroupError::MetadataTooLarge(long.len()))),
        ((at("orders", 1), position(5, "")), Ok(())),
    ]
    .into_iter()
    .unzip();
    assert_eq!(node.coordinator.commit(CommitRequest { caller: outsider("readers"), positions }).await, Ok(expected));
    assert_eq!(node.offsets("readers").await, [(1, 5)]);
    let endless = outsider(&"g".repeat(GROUP_ID_BYTES_MAX + 1));
    assert_eq!(node.commit(endless, 0, 1).await, Err(GroupError::InvalidGroupId));
}

#[tokio::test]
async fn a_topic_that_is_deleted_and_made_again_starts_clean() {
    let node = Node::open().await;
    node.commit(outsider("readers"), 0, 5).await.unwrap();
    node.log.metadata.update(|catalog| Ok((catalog.delete_topic("orders")?, ()))).await.unwrap();
    node.log.create_topic("orders", TopicSettings::default()).await;
    assert_eq!(node.offsets("readers").await, []);
    assert_eq!(node.restart().await.offsets("readers").await, []);
}

#[tokio::test]
async fn a_pipelines_group_shows_its_watermarks_and_cannot_be_written() {
    let node = Node::open().await;
    let manifest = "models.m.source = 'shop/m'\npipelines.sort = { input = 'orders', output = 'sorted', model = 'm' }";
    let manifest: Manifest = toml::from_str(manifest).unwrap();
    node.log.metadata.update(|catalog| Ok((catalog.plan(&manifest, |_| String::new())?, ()))).await.unwrap();
    let pipeline = node.log.metadata.catalog().pipelines["sort"].id;
    let input = node.log.partition("orders", 1);
    input.append(foreign_batch()).await.await.unwrap();

    let runner = input.start_runner(pipeline, Start::Earliest, Vec::new()).await.unwrap();
    assert_eq!(node.offsets("fatwood.sort").await, [(1, 0)]);
    input.advance(pipeline, runner.epoch, Offset(1), 0).await.unwrap();
    assert_eq!(node.offsets("fatwood.sort").await, [(1, 1)]);
    assert_eq!(node.offsets("fatwood.other").await, []);

    let reserved = GroupError::ReservedGroup("fatwood.sort".to_owned());
    assert_eq!(node.commit(outsider("fatwood.sort"), 1, 0).await, Err(reserved.clone()));
    assert_eq!(node.coordinator.join(join_request("fatwood.sort")).await, Err(reserved));
}

#[tokio::test]
async fn offsets_that_cannot_be_read_give_an_error_rather_than_older_ones() {
    let node = Node::open().await;
    node.commit(outsider("readers"), 0, 5).await.unwrap();
    node.log.partition(OFFSETS_TOPIC, 0).append(foreign_batch()).await.await.unwrap();
    let node = node.restart().await;
    let error = node.coordinator.committed("readers").await.unwrap_err();
    assert!(error.to_string().contains("__consumer_offsets: its record 2 is not in a form"), "{error}");
    assert_eq!(node.commit(outsider("readers"), 0, 6).await, Err(error));
}

#[tokio::test]
async fn a_commit_is_not_acknowledged_when_the_log_has_stopped() {
    let node = Node::open().await;
    node.commit(outsider("readers"), 0, 5).await.unwrap();
    node.log.partitions.shutdown().await;
    assert_eq!(node.commit(outsider("readers"), 0, 6).await, Err(GroupError::NotCoordinator));
}

#[tokio::test]
async fn shutdown_releases_a_join_that_waits() {
    let node = Node::open().await;
    let member = node.member("readers").await;
    let both = async { futures::join!(node.coordinator.join(join_request("readers")), node.coordinator.shutdown()) };
    assert_eq!(tokio::time::timeout(DEADLINE, both).await.unwrap().0, Err(GroupError::stopping()));
    assert_eq!(node.commit(member, 0, 1).await, Err(GroupError::stopping()));
}

fn foreign_batch() -> fatwood_storage::batch::Batch {
    let mut batch = BatchBuilder::new();
    batch.push(0, Some(b"key"), Some(b"value"), &[]);
    batch.finish()
}

#[tokio::test]
async fn a_damaged_commit_costs_only_itself() {
    let node = Node::open().await;
    let (caller, name) = (node.member("billing").await, "a group whose commit is damaged");
    node.commit(caller.clone(), 0, 5).await.unwrap();
    node.commit(node.member(name).await, 0, 6).await.unwrap();
    node.commit(caller, 1, 7).await.unwrap();
    let folder = node.log.data.path().join("partitions").join(node.log.partition(OFFSETS_TOPIC, 0).id().to_string());
    let mut files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let segment = files.find(|file| file.extension().is_some_and(|extension| extension == "log")).unwrap();
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(name.len()).rposition(|window| window == name.as_bytes()).unwrap();
    bytes[at] ^= 1;
    std::fs::write(segment, bytes).unwrap();

    let node = node.restart().await;
    assert_eq!((node.offsets("billing").await, node.offsets(name).await), (vec![(0, 5), (1, 7)], vec![]));
}
