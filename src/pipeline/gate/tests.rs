use std::collections::VecDeque;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use futures::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Record {
    tenant: &'static str,
    priority: i32,
    tokens: u64,
    number: usize,
}

/// A queue on virtual time.
struct Rig {
    queue: Queue<Record>,
    now: Instant,
    sent: usize,
    running: VecDeque<(Record, Grant)>,
    begun: Vec<Record>,
}

/// Each is a tenant, its weight, its requests a minute and its tokens a minute. Zero leaves a key out.
fn limits(entries: &[(&str, u32, u64, u64)]) -> BTreeMap<String, Limit> {
    let entry = |&(name, weight, requests, tokens): &(&str, _, _, _)| {
        let (requests_per_minute, tokens_per_minute) = (NonZeroU64::new(requests), NonZeroU64::new(tokens));
        (name.to_owned(), Limit { weight: NonZeroU32::new(weight), requests_per_minute, tokens_per_minute })
    };
    entries.iter().map(entry).collect()
}

impl Rig {
    fn new(entries: &[(&str, u32, u64, u64)], capacity: usize) -> Rig {
        let queue = Queue::new(limits(entries), capacity, 10);
        Rig { queue, now: Instant::now(), sent: 0, running: VecDeque::new(), begun: Vec::new() }
    }

    fn send(&mut self, count: usize, tenant: &'static str, priority: i32, tokens: u64) -> Vec<Ticket> {
        let send = |_| {
            self.sent += 1;
            let record = Record { tenant, priority, tokens, number: self.sent };
            let ticket = self.queue.join(Claim { priority, tenant: Some(tenant.into()) }, record, self.now);
            self.poll();
            ticket
        };
        (0..count).map(send).collect()
    }

    fn poll(&mut self) {
        while let Some((record, grant)) = self.queue.poll_turn(self.now) {
            self.begun.push(record);
            self.running.push_back((record, grant));
        }
    }

    /// Ends that many turns, or as many as there are.
    fn finish(&mut self, count: usize) {
        for _ in 0..count {
            let Some((record, grant)) = self.running.pop_front() else { return };
            self.queue.finish(&grant, record.tokens, self.now);
            self.poll();
        }
    }

    /// With a model that answers at once.
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.finish(usize::MAX);
            self.now = self.queue.alarm().map_or(end, |alarm| alarm.min(end));
            self.poll();
        }
    }

    fn count(&self, tenant: &str) -> usize {
        self.begun.iter().filter(|record| record.tenant == tenant).count()
    }
}

#[test]
fn each_priority_leaves_room_for_those_above_it_up_to_twice_the_capacity() {
    let mut rig = Rig::new(&[], 8);
    let begun = [0, 1, 2, 3, 4].map(|priority| {
        rig.send(20, "a", priority, 1);
        rig.begun.len()
    });
    assert_eq!(begun, [8, 12, 14, 15, 15]);
}

#[test]
fn lower_priorities_get_every_sixteenth_turn_by_age() {
    let mut rig = Rig::new(&[], 1);
    _ = [(1, "a", 9), (1, "b", 0), (1, "a", 1), (100, "a", 9)]
        .map(|(count, tenant, at)| rig.send(count, tenant, at, 1));
    rig.finish(usize::MAX);
    let lower = rig.begun.iter().enumerate().filter(|(_, record)| record.priority < 9);
    assert_eq!(Vec::from_iter(lower.map(|(place, record)| (place, record.priority))), [(16, 0), (32, 1)]);
}

#[test]
fn a_quiet_tenant_is_next_behind_any_backlog_and_has_saved_nothing_up() {
    let mut rig = Rig::new(&[], 4);
    rig.send(1, "quiet", 0, 10);
    rig.send(16_000, "noisy", 0, 10);
    rig.finish(1000);
    rig.begun.clear();
    rig.send(100, "quiet", 0, 10);
    rig.finish(40);
    assert_eq!((rig.begun[0].tenant, rig.count("quiet")), ("quiet", 20));
}

#[test]
fn turns_that_cost_less_than_was_thought_give_no_head_start_over_a_newcomer() {
    let mut rig = Rig::new(&[], 320);
    rig.send(2000, "noisy", 0, 1);
    rig.send(2000, "quiet", 0, 1);
    rig.finish(300);
    assert!((150..160).contains(&rig.count("quiet")), "{}", rig.count("quiet"));
}

#[test]
fn the_default_gives_each_tenant_its_own_allowance_and_fills_in_an_entry() {
    let mut rig = Rig::new(&[("default", 0, 6, 0), ("gold", 0, 60, 0), ("heavy", 4, 0, 0), ("terse", 0, 60, 100)], 1);
    let tenants = ["a", "b", "gold", "heavy", "terse"];
    tenants.into_iter().for_each(|tenant| _ = rig.send(1000, tenant, 0, 10));
    rig.finish(usize::MAX);
    assert_eq!(tenants.map(|tenant| rig.count(tenant)), [6, 6, 60, 6, 10]);
    rig.pass(10 * MINUTE + Duration::from_millis(30));
    assert_eq!(tenants.map(|tenant| rig.count(tenant)), [66, 66, 660, 66, 110]);
}

#[test]
fn an_idle_tenant_is_remembered_until_its_allowance_is_full() {
    let mut rig = Rig::new(&[("limited", 0, 2, 0)], 8);
    _ = ["limited", "free"].map(|tenant| rig.send(2, tenant, 0, 1));
    rig.pass(MINUTE / 4);
    assert_eq!(rig.queue.tenants(), 1);
    let [ticket] = rig.send(1, "limited", 0, 1)[..] else { unreachable!() };
    assert_eq!(rig.count("limited"), 2);
    rig.queue.leave(ticket, rig.now);
    rig.pass(MINUTE);
    assert_eq!((rig.queue.tenants(), rig.count("limited")), (0, 2));
}

#[test]
fn nodes_share_a_limit_and_none_is_shut_out_by_reports_that_were_lost() {
    for per_minute in [6, 600] {
        let start = Instant::now();
        let mut nodes = [(); 3].map(|()| Rig { now: start, ..Rig::new(&[("a", 0, per_minute, 0)], 8) });
        nodes.iter_mut().for_each(|node| _ = node.send(8 * per_minute as usize, "a", 0, 1));
        for tick in 0..3 * 60 * 10 {
            nodes.iter_mut().for_each(|node| node.pass(Duration::from_secs(1) / 3));
            let (sender, now) = (tick % 3, nodes[0].now);
            let report = nodes[sender].queue.report(now);
            // The first node hears nothing of the others' first minute.
            for hearer in (usize::from(tick < 3 * 60)..3).filter(|&hearer| hearer != sender) {
                report.iter().for_each(|usage| nodes[hearer].queue.hear(usage, now));
            }
            if tick == 3 * 60 * 5 {
                nodes.iter_mut().for_each(|node| node.begun.clear());
            }
        }
        let counts = nodes.each_ref().map(|node| node.count("a") as u64);
        assert!(counts.iter().sum::<u64>().abs_diff(5 * per_minute) <= 3 + per_minute / 10, "{counts:?}");
        assert!(counts.iter().all(|&count| count >= per_minute / 2), "{counts:?}");
    }
}

#[test]
fn a_waiter_that_leaves_passes_its_turn_on_and_closing_ends_every_wait() {
    let (gate, claim) = (Gate::with(BTreeMap::new(), 1, 1), Claim::default());
    let first = gate.wait(&claim).now_or_never().unwrap();
    let mut waits = [(); 4].map(|()| Box::pin(gate.wait(&claim)));
    assert!(size_of_val(&*waits[0]) <= 96);
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    let [expired, chosen, next, last] = waits;
    drop((expired, first, chosen));
    let _turn = next.now_or_never().unwrap().unwrap();
    gate.close();
    assert!(last.now_or_never().unwrap().is_none() && gate.wait(&claim).now_or_never().unwrap().is_none());
}

#[derive(Clone, Debug)]
enum Event {
    Send(&'static str, i32, u64),
    Leave(prop::sample::Index),
    Finish,
    Wait(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let send = (prop::sample::select(&["a", "b", "c", "free"][..]), -1..=1, 0..200_u64);
    prop_oneof![
        6 => send.prop_map(|(tenant, priority, tokens)| Event::Send(tenant, priority, tokens)),
        1 => any::<prop::sample::Index>().prop_map(Event::Leave),
        4 => Just(Event::Finish),
        1 => (0..5000_u64).prop_map(Event::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_keeps_the_bounds_and_gives_each_record_one_turn_in_order(
        (capacity, requests, tokens) in (1..6_usize, 1..20_u64, 1..2000_u64),
        events in vec(event(), 0..200),
    ) {
        let mut rig = Rig::new(&[("a", 3, requests, 0), ("b", 0, 0, tokens), ("c", 2, requests, tokens)], capacity);
        let (start, mut tickets, mut left) = (rig.now, Vec::new(), 0);
        for event in events {
            let waiting = rig.queue.waiting();
            match event {
                Event::Send(tenant, priority, tokens) => tickets.extend(rig.send(1, tenant, priority, tokens)),
                Event::Leave(_) if tickets.is_empty() => {}
                Event::Leave(index) => {
                    rig.queue.leave(*index.get(&tickets), rig.now);
                    left += waiting - rig.queue.waiting();
                }
                Event::Finish => rig.finish(1),
                Event::Wait(ms) => rig.now += Duration::from_millis(ms),
            }
            rig.poll();
            prop_assert!(rig.running.len() < 2 * capacity);
            prop_assert!(rig.running.len() >= capacity || rig.queue.waiting() == 0 || rig.queue.alarm().is_some());
            let allowed = requests as f64 * (1.0 + (rig.now - start).as_secs_f64() / 60.0);
            prop_assert!(rig.count("a").max(rig.count("c")) as f64 <= allowed + 1e-6);
        }
        rig.pass(100_000 * MINUTE);
        prop_assert_eq!((rig.begun.len() + left, rig.queue.waiting(), rig.queue.tenants()), (rig.sent, 0, 0));
        rig.begun.sort_by_key(|record| (record.tenant, record.priority));
        prop_assert!(rig.begun.is_sorted_by_key(|record| (record.tenant, record.priority, record.number)));
    }

    #[test]
    fn tenants_with_backlogs_share_tokens_by_weight(
        capacity in 1..8_usize,
        shares in [(1..5_u32, 20..100_u64), (1..5_u32, 20..100_u64), (1..5_u32, 20..100_u64)],
    ) {
        let tenants = Vec::from_iter(["a", "b", "c"].into_iter().zip(shares));
        let mut rig = Rig::new(&Vec::from_iter(tenants.iter().map(|&(name, (weight, _))| (name, weight, 0, 0))), capacity);
        tenants.iter().for_each(|&(name, (_, tokens))| _ = rig.send(300, name, 0, tokens));
        rig.begun.clear();
        rig.finish(290);
        let served = || tenants.iter().map(|&(name, (weight, tokens))| rig.count(name) as u64 * tokens / u64::from(weight));
        // The turns that the first tenant had to itself are charged in part to this time.
        prop_assert!(served().max().unwrap() - served().min().unwrap() <= 100 * (capacity as u64 + 2));
    }
}

#[test]
fn a_waiver_lets_a_record_pass_its_limit_and_leaves_a_debt() {
    let mut rig = Rig::new(&[("a", 0, 1, 0)], 8);
    rig.queue.waives_limits = true;
    rig.send(3, "a", 0, 1);
    rig.queue.waives_limits = false;
    rig.send(1, "a", 0, 1);
    rig.pass(3 * MINUTE - Duration::from_secs(1));
    assert_eq!(rig.count("a"), 3);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.count("a"), 4);
}

#[test]
fn a_census_says_why_records_wait_and_lists_only_the_busiest_tenants() {
    let mut rig = Rig::new(&[("held", 0, 1, 0)], 2);
    rig.send(9, "held", 0, 1);
    rig.send(4, "queued", 0, 1);
    (0..500).for_each(|number| _ = rig.send(1, format!("tenant {number}").leak(), 0, 1));
    let node = rig.queue.census(rig.now);
    assert_eq!((node.tenants.len(), node.more_tenants), (100, true));

    let both: Census = [&node, &node].into_iter().sum();
    let count =
        |running, waiting_for_turn, waiting_for_limit| Headcount { running, waiting_for_turn, waiting_for_limit };
    let tenant = |name: &str, records, held_by| TenantCensus { name: Some(name.to_owned()), records, held_by };
    let hold = Hold { limit: Rate::RequestsPerMinute, wait_ms: 60_000 };
    assert_eq!((both.all, both.tenants.len(), both.more_tenants), (count(4, 1006, 16), 20, true));
    assert_eq!(
        both.tenants[..2],
        [tenant("held", count(2, 0, 16), Some(hold)), tenant("queued", count(2, 6, 0), None)]
    );
}
