//! Scenarios for one group, on virtual time.

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::CONSUMER_SESSION_TIMEOUT;
use crate::coordinator::{Client, Generation, GroupState};
use crate::manifest::TopicSettings;

pub const GROUP: &str = "readers";
pub const REBALANCE: Duration = Duration::from_secs(20);

/// One that says nothing new.
pub fn beat(member: &str, epoch: Generation) -> Beat {
    let identity = Identity { member: MemberId(member.to_owned()), instance: None };
    Beat {
        caller: Caller { group: GROUP.to_owned(), identity, generation: epoch },
        client: Client::default(),
        sight: Arc::new(|topic: &str| !topic.contains("secret")),
        rack: None,
        rebalance_timeout: None,
        topics: None,
        pattern: None,
        assignor: None,
        owned: None,
    }
}

pub fn joining(member: &str, topics: &[&str]) -> Beat {
    let topics = Some(topics.iter().map(|name| name.to_string()).collect());
    Beat { rebalance_timeout: Some(REBALANCE), topics, owned: Some([].into()), ..beat(member, Generation::JOIN) }
}

pub fn as_instance(instance: &str, mut beat: Beat) -> Beat {
    beat.caller.identity.instance = Some(instance.to_owned());
    beat
}

/// Reports that it owns what `told` gave it.
fn obeying(member: &str, told: &BeatResponse) -> Beat {
    Beat { owned: told.assignment.clone(), ..beat(member, told.epoch) }
}

pub struct World {
    pub consumers: Consumers,
    pub catalog: Catalog,
    pub now: Instant,
}

impl World {
    /// With the topic `t`, of four partitions.
    pub fn new() -> World {
        let mut world = World { consumers: Consumers::default(), catalog: Catalog::default(), now: Instant::now() };
        world.resize("t", 4);
        world
    }

    /// Makes or grows a topic, or deletes it if the size is 0.
    pub fn resize(&mut self, name: &str, partitions: u32) {
        let catalog = &mut self.catalog;
        match catalog.topics.get_mut(name) {
            Some(topic) if partitions > 0 => topic.settings.partitions = topic.settings.partitions.max(partitions),
            Some(_) => *catalog = catalog.after(catalog.delete_topic(name).unwrap()),
            None if partitions > 0 => {
                let settings = TopicSettings { partitions, ..TopicSettings::default() };
                *catalog = catalog.after(catalog.create_topic(name.parse().unwrap(), settings).unwrap());
            }
            None => {}
        }
        catalog.version += 1;
    }

    pub fn try_send(&mut self, beat: Beat) -> Result<BeatResponse, GroupError> {
        beat.check()?;
        self.consumers.handle_beat(self.now, &beat, &self.catalog)
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        self.consumers.handle_timeout(self.now);
    }

    pub fn state(&self) -> Option<GroupState> {
        self.consumers.get(GROUP).map(Group::state)
    }

    fn send(&mut self, beat: Beat) -> BeatResponse {
        self.try_send(beat).unwrap()
    }

    fn names(&self, told: &BeatResponse) -> String {
        let mut names = Vec::from_iter(told.assignment.iter().flatten().map(|&id| self.catalog.partition_name(id)));
        names.sort();
        names.join(" ")
    }

    fn commit(&self, member: &str, epoch: Generation, index: u32) -> Result<(), GroupError> {
        let partition = PartitionId { topic: self.catalog.topics["t"].id, index };
        self.consumers.get(GROUP).unwrap().check_commit(&beat(member, epoch).caller, &[partition])
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let mut world = World::new();
    let first = world.send(joining("a", &["t"]));
    assert_eq!((first.epoch, world.names(&first)), (Generation(1), "t/0 t/1 t/2 t/3".to_owned()));
    assert_eq!(world.send(obeying("a", &first)).assignment, None);

    let b = world.send(joining("b", &["t"]));
    let halved = world.send(beat("a", first.epoch));
    assert_eq!((b.epoch, world.names(&b)), (Generation(2), String::new()));
    assert_eq!((halved.epoch, world.names(&halved)), (Generation(1), "t/0 t/1".to_owned()));
    assert_eq!(world.send(obeying("a", &first)), halved, "it still says that it owns them");
    assert_eq!(world.send(obeying("b", &b)).assignment, None);
    assert_eq!((world.commit("a", first.epoch, 3), world.state()), (Ok(()), Some(GroupState::Reconciling)));

    assert_eq!(world.send(obeying("a", &halved)).epoch, Generation(2));
    let b = world.send(beat("b", b.epoch));
    assert_eq!((world.names(&b).as_str(), world.state()), ("t/2 t/3", Some(GroupState::Stable)));

    let commits = [("a", 1, 0), ("a", 1, 3), ("a", 3, 0), ("b", 1, 3), ("b", 2, 3), ("", -1, 0)];
    let [stale, unknown] = [GroupError::StaleEpoch, GroupError::UnknownMember].map(Err);
    assert_eq!(
        commits.map(|(member, epoch, index)| world.commit(member, Generation(epoch), index)),
        [Ok(()), stale.clone(), stale.clone(), stale, Ok(()), unknown]
    );
    assert_eq!(world.send(obeying("a", &halved)).epoch, Generation(2), "its answer may have been lost");
    assert_eq!(world.try_send(obeying("a", &first)), Err(GroupError::FencedEpoch));
    assert_eq!(world.try_send(beat("a", Generation(3))), Err(GroupError::FencedEpoch));
}

#[test]
fn a_member_that_will_not_let_go_or_falls_silent_is_removed() {
    let mut world = World::new();
    let (a, b) = (world.send(joining("a", &["t"])), world.send(joining("b", &["t"])));
    world.send(beat("a", a.epoch));
    world.pass(REBALANCE / 2);
    world.send(beat("a", a.epoch));
    world.pass(REBALANCE / 2);
    assert_eq!(world.try_send(beat("a", a.epoch)), Err(GroupError::UnknownMember));
    assert_eq!(world.send(beat("b", b.epoch)).assignment.unwrap().len(), 4);
    world.pass(CONSUMER_SESSION_TIMEOUT);
    assert_eq!(world.state(), None);
}

#[test]
fn a_member_that_joins_again_has_nothing_to_give_up() {
    let mut world = World::new();
    let (_, b) = (world.send(joining("a", &["t"])), world.send(joining("b", &["t"])));
    assert_eq!(world.send(joining("a", &[])).assignment, Some([].into()));
    assert_eq!(world.send(beat("b", b.epoch)).assignment.unwrap().len(), 4);
}

#[test]
fn a_pattern_follows_the_topics_that_its_member_may_see() {
    let mut world = World::new();
    let mut told = world.send(Beat { pattern: Some("log.*".to_owned()), ..joining("a", &["later"]) });
    for (topic, size, expected) in [
        ("log-a", 1, "log-a/0"),
        ("log-secret", 1, "log-a/0"),
        ("blog", 1, "log-a/0"),
        ("log-a", 2, "log-a/0 log-a/1"),
        ("later", 1, "later/0 log-a/0 log-a/1"),
        ("log-a", 0, "later/0"),
    ] {
        world.resize(topic, size);
        told = world.send(beat("a", told.epoch));
        assert_eq!((world.names(&told).as_str(), world.state()), (expected, Some(GroupState::Stable)));
    }
    world.resize("log-b", 1);
    let told = world.send(Beat { pattern: Some(String::new()), ..beat("a", told.epoch) });
    assert_eq!(world.names(&told), "later/0");
}

#[test]
fn a_static_members_partitions_wait_for_its_next_process() {
    let mut world = World::new();
    let first = world.send(as_instance("one", joining("a", &["t"])));
    assert_eq!(world.try_send(as_instance("one", joining("z", &["t"]))), Err(GroupError::UnreleasedInstance));
    world.send(as_instance("one", beat("a", Generation::AWAY)));
    assert_eq!(world.commit("a", first.epoch, 0), Err(GroupError::StaleEpoch));
    let b = world.send(joining("b", &["t"]));
    assert_eq!(world.names(&b), "t/2 t/3", "one that is away is not waited for");

    let next = world.send(as_instance("one", joining("z", &["t"])));
    assert_eq!((world.names(&next).as_str(), next.epoch), ("t/0 t/1", b.epoch));
    assert_eq!(world.try_send(as_instance("one", beat("a", first.epoch))), Err(GroupError::FencedInstance));
    let by_name = Identity { member: MemberId::default(), instance: Some("one".to_owned()) };
    let left = world.consumers.handle_leave(GROUP, &[by_name.clone(), by_name]);
    assert_eq!(left, Ok(vec![Ok(()), Err(GroupError::UnknownMember)]));
}

#[test]
fn malformed_and_oversized_heartbeats_leave_no_trace() {
    let mut world = World::new();
    let owned = Some(world.catalog.topics["t"].partitions().collect());
    for beat in [
        Beat { owned, ..joining("a", &["t"]) },
        Beat { topics: None, ..joining("a", &[]) },
        Beat { rebalance_timeout: None, ..joining("a", &[]) },
        beat("a", Generation::AWAY),
        beat("a", Generation(-3)),
        beat("", Generation(1)),
    ] {
        assert!(matches!(world.try_send(beat), Err(GroupError::Malformed(_))));
    }
    let many = Beat { topics: Some((0..30_000).map(|it| it.to_string()).collect()), ..joining("a", &[]) };
    for beat in [many, joining(&"a".repeat(257), &[])] {
        assert!(matches!(world.try_send(beat), Err(GroupError::TooLarge { .. })));
    }
    assert_eq!(world.try_send(beat("a", Generation::NONE)), Err(GroupError::UnknownMember));
    assert_eq!((world.state(), world.consumers.begin_save()), (None, Vec::new()));
}
