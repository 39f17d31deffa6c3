//! What must hold whatever clients and topics do, however many answers are lost and coordinators replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::assignor::Share;
use super::tests::{REBALANCE, World, as_instance, beat, joining};
use super::*;
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::CONSUMER_SESSION_TIMEOUT;
use crate::coordinator::{Generation, GroupState};

const CLIENTS: usize = 4;
const TOPICS: [&str; 2] = ["t", "u"];

#[derive(Clone, Copy, Debug)]
enum Action {
    /// Sends a heartbeat, and takes at once what it is given.
    Beat,
    /// Gives up what it has been told to.
    Revoke,
    LoseAnswer,
    /// The coordinator takes the heartbeat, and is replaced before it has stored anything.
    FailOver,
    Subscribe(usize),
    Leave,
    Resize(usize, u32),
    Wait(Duration),
}

#[derive(Default)]
struct Client {
    id: String,
    epoch: Generation,
    owned: Share,
    told: Share,
    /// The first of the topics that it reads.
    from: usize,
}

struct Simulation {
    world: World,
    log: BTreeMap<MemberKey, SavedMember>,
    clients: [Client; CLIENTS],
    processes: usize,
}

impl Simulation {
    fn request(&mut self, index: usize) -> Beat {
        let client = &mut self.clients[index];
        if client.id.is_empty() {
            self.processes += 1;
            client.id = self.processes.to_string();
        }
        let mut request = Beat { owned: Some(client.owned.clone()), ..joining(&client.id, &TOPICS[client.from..]) };
        request.caller.generation = client.epoch;
        request.assignor = (index == 0).then_some(Assignor::Range);
        if index % 2 == 1 { as_instance(&index.to_string(), request) } else { request }
    }

    /// As the shell does, it stores only when the caller's own answer needs that.
    fn send(&mut self, request: Beat) -> Result<BeatResponse, GroupError> {
        let outcome = self.world.try_send(request.clone());
        if self.world.consumers.is_unsaved(&request.caller) {
            self.save();
        }
        outcome
    }

    fn save(&mut self) {
        for (key, member) in self.world.consumers.begin_save() {
            match member {
                Some(member) => self.log.insert(key, member),
                None => self.log.remove(&key),
            };
        }
        self.world.consumers.finish_save();
    }

    fn act(&mut self, index: usize, action: Action) {
        let request = self.request(index);
        match action {
            Action::Beat => {
                let outcome = self.send(request);
                let client = &mut self.clients[index];
                match outcome {
                    Ok(BeatResponse { epoch, assignment, .. }) => {
                        client.epoch = epoch;
                        client.told = assignment.unwrap();
                        client.owned.extend(&client.told);
                    }
                    Err(_) => *client = Client { id: client.id.clone(), from: client.from, ..Client::default() },
                }
            }
            Action::Revoke => self.clients[index].owned = &self.clients[index].owned & &self.clients[index].told,
            Action::LoseAnswer => drop(self.send(request)),
            Action::FailOver => {
                let _ = self.world.try_send(request);
                self.world.consumers = Consumers::restore(self.world.now, &self.log);
            }
            Action::Subscribe(from) => self.clients[index].from = from,
            Action::Leave => {
                let epoch = if index % 2 == 1 { Generation::AWAY } else { Generation::NONE };
                let _ = self.send(Beat { caller: Caller { generation: epoch, ..request.caller }, ..beat("", epoch) });
                self.clients[index] = Client::default();
            }
            Action::Resize(topic, size) => self.world.resize(TOPICS[topic], size),
            Action::Wait(time) => {
                self.world.pass(time);
                // A client that has been put out is no owner, though it learns so only at its next heartbeat.
                for client in &mut self.clients {
                    let group = self.world.consumers.get(&request.caller.group);
                    if group.and_then(|group| group.saved(&MemberId(client.id.clone()))).is_none() {
                        client.owned.clear();
                        client.epoch = Generation::JOIN;
                    }
                }
            }
        }
    }

    /// Of the partitions that exist, in order, with repeats.
    fn owned(&self) -> Vec<PartitionId> {
        let owned = self.clients.iter().flat_map(|client| &client.owned).copied();
        let mut owned = Vec::from_iter(owned.filter(|id| !self.world.catalog.has_deleted(id.topic)));
        owned.sort();
        owned
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        20 => Just(Action::Beat),
        8 => Just(Action::Revoke),
        4 => Just(Action::LoseAnswer),
        2 => Just(Action::FailOver),
        2 => (0..3usize).prop_map(Action::Subscribe),
        2 => Just(Action::Leave),
        2 => (0..2usize, 0..7u32).prop_map(|(topic, size)| Action::Resize(topic, size)),
        1 => (0..50u64).prop_map(|seconds| Action::Wait(Duration::from_secs(seconds))),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one(
        history in prop::collection::vec((0..CLIENTS, action()), 0..200),
    ) {
        let mut simulation =
            Simulation { world: World::new(), log: BTreeMap::new(), clients: Default::default(), processes: 0 };
        let round = |index| [Action::Subscribe(0), Action::Beat, Action::Revoke].map(|action| (index, action));
        let calm = (0..CLIENTS).flat_map(round).chain([(0, Action::Wait(REBALANCE / 4))]);
        let calm = Vec::from_iter(calm).repeat(16);
        for (client, action) in history.into_iter().chain(calm) {
            simulation.act(client, action);
            prop_assert!(simulation.owned().is_sorted_by(|one, other| one < other), "two owners after {:?}", action);
        }
        let all = Share::from_iter(simulation.world.catalog.topics.values().flat_map(|topic| topic.partitions()));
        prop_assert_eq!(simulation.owned(), Vec::from_iter(all));
        prop_assert_eq!(simulation.world.state(), Some(GroupState::Stable));

        simulation.world.pass(CONSUMER_SESSION_TIMEOUT);
        simulation.save();
        let Consumers { groups, deadlines, size_bytes, .. } = simulation.world.consumers;
        prop_assert_eq!((groups.len(), deadlines.len(), size_bytes, simulation.log.len()), (0, 0, 0, 0));
    }
}
