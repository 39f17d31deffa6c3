//! What must hold whatever clients do, and in whatever order.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::tests::{REBALANCE, SESSION, request};
use super::*;
use crate::coordinator::Generation;

const CLIENTS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Action {
    /// Joins if it must, else syncs if it must, else sends a heartbeat: what a healthy client does.
    Proceed,
    Join,
    Sync,
    Leave,
    Restart,
    Wait(Duration),
}

struct Client {
    request: JoinRequest,
    joined: Option<JoinResponse>,
    assigned: bool,
    waiter: Option<Waiter>,
}

impl Client {
    fn new(index: usize) -> Client {
        let mut request = request(&index.to_string(), [&["range", "sticky"][..], &["sticky"]][index % 2]);
        request.requires_member_id = index > 0;
        request.identity.instance = (index >= 3).then(|| index.to_string());
        Client { request, joined: None, assigned: false, waiter: None }
    }

    fn caller(&self) -> Caller {
        let generation = self.joined.as_ref().map_or(Generation::NONE, |joined| joined.generation);
        Caller { group: self.request.group.clone(), identity: self.request.identity.clone(), generation }
    }

    fn handle_error(&mut self, error: GroupError) {
        self.joined = None;
        match error {
            GroupError::MemberIdRequired(id) => self.request.identity.member = id,
            GroupError::UnknownMember | GroupError::FencedInstance => self.request.identity.member.0.clear(),
            GroupError::RebalanceInProgress | GroupError::IllegalGeneration => {}
            other => panic!("unexpected refusal: {other}"),
        }
    }
}

struct Simulation {
    membership: Membership,
    now: Instant,
    clients: Vec<Client>,
    unanswered: HashSet<Waiter>,
}

impl Simulation {
    fn act(&mut self, index: usize, action: Action) {
        let (client, now) = (&mut self.clients[index], self.now);
        let outcome = match action {
            Action::Proceed if client.waiter.is_some() => Ok(None),
            Action::Proceed if client.joined.is_none() => return self.act(index, Action::Join),
            Action::Proceed if !client.assigned => return self.act(index, Action::Sync),
            Action::Proceed => self.membership.handle_heartbeat(now, &client.caller()).map(|()| None),
            Action::Join => self.membership.handle_join(now, &client.request).map(Some),
            Action::Sync => {
                let members = client.joined.iter().flat_map(|joined| &joined.members);
                let caller = client.caller();
                let assignments =
                    members.map(|to| (to.identity.member.clone(), share(&to.identity, caller.generation))).collect();
                let request = SyncRequest { caller, protocol_type: None, protocol: None, assignments };
                self.membership.handle_sync(now, &request).map(Some)
            }
            Action::Leave => {
                let Caller { group, identity, .. } = client.caller();
                self.membership.handle_leave(now, &group, &[identity]).unwrap().remove(0).map(|()| None)
            }
            Action::Restart => {
                *client = Client::new(index);
                Ok(None)
            }
            Action::Wait(time) => {
                self.now += time;
                self.membership.handle_timeout(self.now);
                Ok(None)
            }
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(waiter)) => {
                client.waiter = Some(waiter);
                self.unanswered.insert(waiter);
            }
            Err(error) => client.handle_error(error),
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        while let Some(reply) = self.membership.poll_reply() {
            let (Reply::Join(waiter, _) | Reply::Sync(waiter, _)) = reply;
            assert!(self.unanswered.remove(&waiter), "a request was answered twice");
            let Some(client) = self.clients.iter_mut().find(|client| client.waiter == Some(waiter)) else { continue };
            client.waiter = None;
            match reply {
                Reply::Join(_, Ok(joined)) => {
                    assert!(client.request.protocols.iter().any(|offered| offered.name == joined.protocol));
                    client.request.identity.member = joined.member.clone();
                    client.joined = Some(joined);
                    client.assigned = false;
                }
                Reply::Sync(_, Ok(synced)) => {
                    if let Some(joined) = &client.joined {
                        assert_eq!(synced.assignment, share(&client.request.identity, joined.generation));
                        client.assigned = true;
                    }
                }
                Reply::Join(_, Err(error)) | Reply::Sync(_, Err(error)) => client.handle_error(error),
            }
        }
    }
}

/// What a leader assigns: it names the owner and the generation, so that a stale or misdirected one shows.
fn share(owner: &Identity, generation: Generation) -> Bytes {
    format!("{} in {}", owner.instance.as_ref().unwrap_or(&owner.member.0), generation.0).into()
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        20 => Just(Action::Proceed),
        2 => Just(Action::Join),
        1 => Just(Action::Sync),
        1 => Just(Action::Leave),
        1 => Just(Action::Restart),
        4 => (0..400u64).prop_map(|ms| Action::Wait(Duration::from_millis(ms))),
        1 => (0..70u64).prop_map(|seconds| Action::Wait(Duration::from_secs(seconds))),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn after_any_history_healthy_clients_settle_and_silent_ones_leave_no_trace(
        history in prop::collection::vec((0..CLIENTS, action()), 0..300),
    ) {
        let clients = (0..CLIENTS).map(Client::new).collect();
        let mut simulation =
            Simulation { membership: Membership::new(1), now: Instant::now(), clients, unanswered: HashSet::new() };
        for (client, action) in history {
            simulation.act(client, action);
        }

        for _ in 0..(REBALANCE + SESSION).as_secs() {
            (0..CLIENTS).for_each(|client| simulation.act(client, Action::Proceed));
            simulation.act(0, Action::Wait(Duration::from_secs(1)));
        }
        for client in &simulation.clients {
            prop_assert!(client.assigned);
            prop_assert_eq!(simulation.membership.handle_commit(simulation.now, &client.caller()), Ok(()));
        }
        prop_assert!(simulation.unanswered.is_empty());

        simulation.act(0, Action::Wait(SESSION));
        let Membership { groups, deadlines, size_bytes, .. } = simulation.membership;
        prop_assert_eq!((groups.len(), deadlines.len(), size_bytes), (0, 0, 0));
    }
}
