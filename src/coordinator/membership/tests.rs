//! Scenarios for one group, on virtual time.

use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::coordinator::limits::{INITIAL_DELAY, INITIAL_DELAY_MAX};
use crate::coordinator::{Client, Generation, Protocol};

pub const SESSION: Duration = Duration::from_secs(10);
pub const REBALANCE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

pub fn request(client: &str, protocols: &[&str]) -> JoinRequest {
    let offer = |name: &&str| Protocol { name: name.to_string(), metadata: format!("{client}/{name}").into() };
    JoinRequest {
        group: "readers".to_owned(),
        identity: Identity::default(),
        client: Client { id: client.to_owned(), host: String::new() },
        requires_member_id: false,
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".to_owned(),
        protocols: protocols.iter().map(offer).collect(),
    }
}

fn newcomer(client: &str) -> JoinRequest {
    request(client, &["range"])
}

/// The same request again, from the member that it made.
fn again(mut request: JoinRequest, joined: &JoinResponse) -> JoinRequest {
    request.identity.member = joined.member.clone();
    request
}

/// A static consumer, whose metadata is its topics followed by what it claims to own.
fn instance(name: &str, topic: &str, owned: &str) -> JoinRequest {
    let mut request = newcomer(name);
    request.identity.instance = Some(name.to_owned());
    request.requires_member_id = true;
    request.protocols[0].metadata =
        [&[0, 1, 0, 0, 0, 1, 0, topic.len() as u8], topic.as_bytes(), owned.as_bytes()].concat().into();
    request
}

fn caller(joined: &JoinResponse) -> Caller {
    let identity = Identity { member: joined.member.clone(), instance: None };
    Caller { group: "readers".to_owned(), identity, generation: joined.generation }
}

fn outsider() -> Caller {
    Caller { group: "readers".to_owned(), identity: Identity::default(), generation: Generation::NONE }
}

/// A sync in which a leader assigns each member its own id.
fn sync_request(joined: &JoinResponse) -> SyncRequest {
    let ids = joined.members.iter().map(|member| member.identity.member.clone());
    let assignments = ids.map(|id| (id.clone(), Bytes::from(id.0))).collect();
    SyncRequest { caller: caller(joined), protocol_type: None, protocol: None, assignments }
}

struct World {
    membership: Membership,
    now: Instant,
    joins: HashMap<Waiter, Result<JoinResponse, GroupError>>,
    syncs: HashMap<Waiter, Result<SyncResponse, GroupError>>,
}

impl World {
    fn new() -> World {
        World { membership: Membership::new(7), now: Instant::now(), joins: HashMap::new(), syncs: HashMap::new() }
    }

    /// A stable group, led by the first.
    fn stable<const N: usize>(requests: [JoinRequest; N]) -> (World, [JoinResponse; N]) {
        let mut world = World::new();
        let members = world.gather(requests);
        for member in &members {
            world.sync(member);
        }
        (world, members)
    }

    fn gather<const N: usize>(&mut self, requests: [JoinRequest; N]) -> [JoinResponse; N] {
        let waiters = requests.map(|request| self.join(request));
        self.pass(INITIAL_DELAY);
        waiters.map(|waiter| self.joined(waiter))
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.membership.deadline().filter(|deadline| *deadline <= end) {
            self.membership.handle_timeout(deadline);
        }
        self.now = end;
    }

    /// Lets `time` pass while `member` sends a heartbeat each second, whatever the answer.
    fn pass_beating(&mut self, time: Duration, member: &JoinResponse) {
        for _ in 0..time.as_secs() {
            let _ = self.heartbeat(member);
            self.pass(SECOND);
        }
    }

    fn try_join(&mut self, request: JoinRequest) -> Result<Waiter, GroupError> {
        self.membership.handle_join(self.now, &request)
    }

    fn join(&mut self, request: JoinRequest) -> Waiter {
        self.try_join(request).unwrap()
    }

    fn sync(&mut self, joined: &JoinResponse) -> Waiter {
        self.membership.handle_sync(self.now, &sync_request(joined)).unwrap()
    }

    fn heartbeat(&mut self, joined: &JoinResponse) -> Result<(), GroupError> {
        self.membership.handle_heartbeat(self.now, &caller(joined))
    }

    fn commit(&mut self, caller: &Caller) -> Result<(), GroupError> {
        self.membership.handle_commit(self.now, caller)
    }

    fn leave(&mut self, identity: Identity) -> Result<(), GroupError> {
        self.membership.handle_leave(self.now, "readers", &[identity]).unwrap().remove(0)
    }

    fn collect(&mut self) {
        while let Some(reply) = self.membership.poll_reply() {
            match reply {
                Reply::Join(waiter, response) => assert!(self.joins.insert(waiter, response).is_none()),
                Reply::Sync(waiter, response) => assert!(self.syncs.insert(waiter, response).is_none()),
            }
        }
    }

    fn is_waiting(&mut self, waiter: Waiter) -> bool {
        self.collect();
        !self.joins.contains_key(&waiter) && !self.syncs.contains_key(&waiter)
    }

    fn join_reply(&mut self, waiter: Waiter) -> Result<JoinResponse, GroupError> {
        self.collect();
        self.joins[&waiter].clone()
    }

    fn joined(&mut self, waiter: Waiter) -> JoinResponse {
        self.join_reply(waiter).unwrap()
    }

    fn assignment(&mut self, waiter: Waiter) -> Result<Bytes, GroupError> {
        self.collect();
        self.syncs[&waiter].clone().map(|response| response.assignment)
    }
}

#[test]
fn a_lone_consumer_gets_an_id_and_leads_after_the_initial_delay() {
    let mut world = World::new();
    let mut request = JoinRequest { requires_member_id: true, ..newcomer("a") };
    let Err(GroupError::MemberIdRequired(id)) = world.try_join(request.clone()) else { panic!("no id was offered") };
    request.identity.member = id.clone();
    let [a] = world.gather([request]);
    assert_eq!((a.generation, &a.member, &a.leader), (Generation(1), &id, &id));
    assert_eq!(a.members[0].metadata, "a/range");
    let sync = world.sync(&a);
    assert_eq!(world.assignment(sync).unwrap(), id.0);
}

#[test]
fn an_offered_id_lapses_with_the_session_and_a_made_up_one_is_unknown() {
    let mut world = World::new();
    let mut request = JoinRequest { requires_member_id: true, ..newcomer("a") };
    let Err(GroupError::MemberIdRequired(id)) = world.try_join(request.clone()) else { panic!("no id was offered") };
    request.identity.member = MemberId("made-up".to_owned());
    assert_eq!(world.try_join(request.clone()), Err(GroupError::UnknownMember));
    world.pass(SESSION);
    request.identity.member = id;
    assert_eq!(world.try_join(request), Err(GroupError::UnknownMember));
    assert!(world.membership.groups.is_empty());
}

#[test]
fn a_stream_of_newcomers_shares_one_rebalance_but_cannot_put_it_off_for_ever() {
    let mut world = World::new();
    let start = world.now;
    let first = world.join(newcomer("a"));
    let mut members = 0;
    while world.is_waiting(first) {
        world.join(newcomer("b"));
        members += 1;
        world.pass(INITIAL_DELAY / 2);
    }
    assert_eq!(world.now - start, INITIAL_DELAY_MAX);
    assert_eq!(world.joined(first).members.len(), members + 1);
}

#[test]
fn a_follower_waits_for_the_leaders_assignment_and_cannot_make_its_own() {
    let mut world = World::new();
    let [a, b] = world.gather([newcomer("a"), newcomer("b")]);
    assert_eq!((a.members.len(), b.members.len(), &b.leader), (2, 0, &a.member));
    let grab = SyncRequest { assignments: vec![(b.member.clone(), "everything".into())], ..sync_request(&b) };
    let follower = world.membership.handle_sync(world.now, &grab).unwrap();
    assert!(world.is_waiting(follower));
    world.sync(&a);
    assert_eq!(world.assignment(follower).unwrap(), b.member.0);
}

#[test]
fn the_protocol_is_the_shared_one_with_most_votes() {
    let offers = [request("a", &["x", "range", "sticky"]), request("b", &["sticky", "range"])];
    assert_eq!(World::new().gather(offers.clone())[0].protocol, "range", "the leader breaks a tie");
    let [a, b] = offers;
    let (mut world, [a, ..]) = World::stable([a, b, request("c", &["sticky", "x", "range"])]);
    assert_eq!((a.protocol.as_str(), &a.members[1].metadata[..]), ("sticky", &b"b/sticky"[..]));

    let connector = JoinRequest { protocol_type: "connect".to_owned(), ..newcomer("d") };
    for misfit in [request("d", &["x"]), request("d", &[]), connector] {
        assert_eq!(world.try_join(misfit), Err(GroupError::InconsistentProtocol));
    }
    assert_eq!(world.heartbeat(&a), Ok(()));
}

#[test]
fn commits_are_checked_at_each_step_of_a_rebalance() {
    let (mut world, [old]) = World::stable([newcomer("a")]);
    assert_eq!(world.commit(&outsider()), Err(GroupError::UnknownMember));
    let b = world.join(newcomer("b"));
    assert_eq!(world.heartbeat(&old), Err(GroupError::RebalanceInProgress));
    assert_eq!(world.commit(&caller(&old)), Ok(()));

    let a = world.join(again(newcomer("a"), &old));
    let (a, b) = (world.joined(a), world.joined(b));
    assert_eq!((a.generation, &b.leader), (Generation(2), &old.member));
    assert_eq!(world.commit(&caller(&old)), Err(GroupError::IllegalGeneration));
    assert_eq!(world.commit(&caller(&a)), Err(GroupError::RebalanceInProgress));
    world.sync(&a);
    assert_eq!(world.commit(&caller(&a)), Ok(()));

    assert_eq!((world.leave(caller(&a).identity), world.leave(caller(&b).identity)), (Ok(()), Ok(())));
    assert_eq!(world.commit(&caller(&a)), Err(GroupError::UnknownMember));
    assert_eq!(world.commit(&outsider()), Ok(()));
}

#[test]
fn a_silent_leader_is_replaced_when_its_session_ends() {
    let (mut world, [a, b]) = World::stable([newcomer("a"), newcomer("b")]);
    world.pass_beating(SESSION - SECOND, &b);
    assert_eq!(world.heartbeat(&b), Ok(()));
    world.pass(SECOND);
    assert_eq!(world.heartbeat(&a), Err(GroupError::UnknownMember));
    assert_eq!(world.heartbeat(&b), Err(GroupError::RebalanceInProgress));
    let rejoin = world.join(again(newcomer("b"), &b));
    assert_eq!(world.joined(rejoin).leader, b.member);
}

#[test]
fn a_member_that_beats_but_never_rejoins_is_dropped_at_the_rebalance_timeout() {
    let (mut world, [a]) = World::stable([newcomer("a")]);
    let b = world.join(newcomer("b"));
    world.pass_beating(REBALANCE - SECOND, &a);
    assert!(world.is_waiting(b), "a waiting member outlives its session timeout");
    world.pass(SECOND);
    assert_eq!(world.joined(b).members.len(), 1);
    assert_eq!(world.heartbeat(&a), Err(GroupError::UnknownMember));
}

#[test]
fn a_leader_that_beats_but_never_assigns_is_dropped() {
    let mut world = World::new();
    let [a, b] = world.gather([newcomer("a"), newcomer("b")]);
    let sync = world.sync(&b);
    world.pass_beating(REBALANCE, &a);
    assert_eq!(world.assignment(sync), Err(GroupError::RebalanceInProgress));
    assert_eq!(world.heartbeat(&a), Err(GroupError::UnknownMember));
}

#[test]
fn a_repeated_join_rebalances_only_if_it_is_the_leaders_or_asks_for_something_new() {
    for (client, protocols, rebalances) in [(1, "range", false), (1, "range sticky", true), (0, "range", true)] {
        let (mut world, members) = World::stable([newcomer("a"), newcomer("b")]);
        let protocols: Vec<&str> = protocols.split(' ').collect();
        let join = world.join(again(request(["a", "b"][client], &protocols), &members[client]));
        assert_eq!(world.is_waiting(join), rebalances);
        assert_eq!(world.heartbeat(&members[1 - client]).is_err(), rebalances);
    }
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_self() {
    let (mut world, [old, b]) = World::stable([instance("a", "orders", "owns 0"), newcomer("b")]);
    let join = world.join(instance("a", "orders", ""));
    let new = world.joined(join);
    assert_eq!((new.generation, &new.leader, new.skip_assignment), (old.generation, &new.member, true));
    let sync = world.sync(&new);
    assert_eq!(world.assignment(sync).unwrap(), old.member.0);
    assert_eq!(world.heartbeat(&b), Ok(()));

    let mut zombie = caller(&old);
    zombie.identity.instance = Some("a".to_owned());
    assert_eq!(world.commit(&zombie), Err(GroupError::FencedInstance));
    assert_eq!(world.try_join(again(instance("a", "orders", ""), &old)), Err(GroupError::FencedInstance));
}

#[test]
fn a_static_member_that_restarts_with_other_topics_rebalances() {
    let (mut world, [_, b]) = World::stable([instance("a", "orders", ""), newcomer("b")]);
    let first = world.join(instance("a", "refunds", ""));
    assert_eq!(world.heartbeat(&b), Err(GroupError::RebalanceInProgress));
    world.join(instance("a", "refunds", ""));
    assert_eq!(world.join_reply(first), Err(GroupError::FencedInstance));
}

#[test]
fn an_absent_static_member_keeps_its_place_until_it_is_removed_by_name() {
    let patient = JoinRequest { session_timeout: REBALANCE * 2, ..instance("a", "orders", "") };
    let (mut world, _) = World::stable([patient]);
    let join = world.join(newcomer("b"));
    world.pass(REBALANCE);
    let b = world.joined(join);
    assert_eq!((b.members.len(), &b.leader), (2, &b.member));

    let by_name = Identity { member: MemberId::default(), instance: Some("a".to_owned()) };
    assert_eq!(world.leave(by_name.clone()), Ok(()));
    assert_eq!(world.leave(by_name), Err(GroupError::UnknownMember));
    assert_eq!(world.heartbeat(&b), Err(GroupError::RebalanceInProgress));
}

#[test]
fn joins_outside_the_limits_are_refused() {
    let mut world = World::new();
    for session_timeout in [SESSION_TIMEOUT_MIN - SECOND, SESSION_TIMEOUT_MAX + SECOND] {
        let refusal = world.try_join(JoinRequest { session_timeout, ..newcomer("a") });
        assert_eq!(refusal, Err(GroupError::InvalidSessionTimeout(session_timeout)));
    }
    assert_eq!(world.try_join(JoinRequest { group: String::new(), ..newcomer("a") }), Err(GroupError::InvalidGroupId));
    let mut large = newcomer("a");
    large.protocols[0].metadata = vec![0; MEMBER_BYTES_MAX].into();
    assert!(matches!(world.try_join(large), Err(GroupError::TooLarge { limit: MEMBER_BYTES_MAX, .. })));

    for _ in 0..MEMBERS_MAX {
        world.join(newcomer("a"));
    }
    assert_eq!(world.try_join(newcomer("a")), Err(GroupError::GroupFull));
    for group in 1..GROUPS_MAX {
        world.join(JoinRequest { group: group.to_string(), ..newcomer("a") });
    }
    let one_more = JoinRequest { group: "one more".to_owned(), ..newcomer("a") };
    assert!(matches!(world.try_join(one_more), Err(GroupError::Unavailable(_))));
}

#[test]
fn when_memory_is_spent_newcomers_wait_but_members_can_still_rejoin() {
    let (mut world, [_, b]) = World::stable([newcomer("a"), newcomer("b")]);
    world.membership.size_bytes = MEMBERSHIP_BYTES_MAX;
    assert_eq!(world.try_join(newcomer("c")), Err(out_of_room()));
    let join = world.join(again(newcomer("b"), &b));
    assert_eq!(world.joined(join), b);
}
