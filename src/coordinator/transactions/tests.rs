//! An account against producers whose requests are repeated, late and lost.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;
use fatwood_storage::batch::Verdict;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use uuid::Uuid;

use super::account::Phase;
use super::*;
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::coordinator::Position;
use crate::partition::{Incarnation, Serial};

const TIMEOUT_MS: i32 = 1000;
const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::from_bytes([0xbb; 16])), index: 3 };

/// Time passes by a millisecond for each action.
struct World {
    account: Account,
    moment: Moment,
    endings: Vec<Ending>,
}

impl World {
    fn new() -> World {
        let moment =
            Moment { now_ms: 0, serial: Serial(0), first_serial: Serial(0), incarnation: None, may_commit: true };
        World { account: Account::vacant(), moment, endings: Vec::new() }
    }

    fn act(&mut self, action: Action) -> Result<Producer, TransactionError> {
        self.moment.now_ms += 1;
        self.moment.serial.0 += 1;
        let ending = self.account.handle(action, self.moment)?;
        self.endings.extend(ending.clone());
        if ending == Some(Ending::Fenced) { Err(TransactionError::Busy) } else { Ok(self.account.producer) }
    }

    fn init(&mut self, claimed: Option<Producer>) -> Result<Producer, TransactionError> {
        self.act(Action::Init { timeout_ms: TIMEOUT_MS, claimed, spare_id: self.moment.now_ms })
    }

    fn add(&mut self, producer: Producer) -> Result<Producer, TransactionError> {
        self.act(Action::Add { producer, partitions: vec![PARTITION] })
    }

    /// On a new connection.
    fn ending(&self, producer: Producer, verdict: Verdict) -> Action {
        Action::End { producer, verdict, witness: Witness { connected_ms: self.moment.now_ms, last_serial: None } }
    }

    fn deliver(&mut self) {
        self.account.transaction_id().into_iter().for_each(|id| self.account.handle_delivered(id));
    }
}

fn positions(offset: i64) -> BTreeMap<PartitionId, Position> {
    [(PARTITION, Position { offset: Offset(offset), leader_epoch: 0, metadata: String::new() })].into()
}

#[derive(Clone, Debug)]
enum Step {
    Start,
    /// By any producer that there has been.
    Bump(Index),
    Add(Index),
    End(Index, bool),
    /// A copy of any earlier request to end.
    LateEnd(Index),
    Deliver,
    TimeOut,
    Rewind,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        1 => Just(Step::Start),
        1 => any::<Index>().prop_map(Step::Bump),
        6 => any::<Index>().prop_map(Step::Add),
        5 => any::<(Index, bool)>().prop_map(|(who, commits)| Step::End(who, commits)),
        3 => any::<Index>().prop_map(Step::LateEnd),
        5 => Just(Step::Deliver),
        1 => prop_oneof![Just(Step::TimeOut), Just(Step::Rewind)],
    ]
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn one_producer_holds_an_id_and_a_transaction_gets_one_verdict_that_was_meant_for_it(steps in vec(step(), 0..60)) {
        let mut world = World::new();
        let mut producers = vec![world.init(None).unwrap()];
        // Each with the transaction that it was meant for.
        let (mut sent, mut verdicts) = (Vec::new(), BTreeMap::new());
        for step in steps {
            // The last two, so that most requests are the holder's.
            let pick = |who: Index| *who.get(&producers[producers.len().saturating_sub(2)..]);
            let (holder, before) = (producers[producers.len() - 1], world.account.clone());
            let (open, ended) = (before.staged().and(before.transaction_id()), world.endings.len());
            match step {
                Step::Start => producers.extend(world.init(None)),
                Step::Bump(who) => producers.extend(world.init(Some(pick(who))).ok().filter(|&it| it != holder)),
                Step::Add(who) => prop_assert!(world.add(pick(who)).is_err() || pick(who) == holder),
                Step::End(who, commits) => {
                    let verdict = if commits { Verdict::Commit } else { Verdict::Abort };
                    let request = world.ending(pick(who), verdict);
                    sent.push((request.clone(), open));
                    if world.act(request).is_ok() {
                        prop_assert_eq!(pick(who), holder);
                        prop_assert!(matches!(world.account.phase, Phase::Ending(_, it) | Phase::Ended(it) if it == verdict));
                    }
                }
                Step::LateEnd(which) if !sent.is_empty() => {
                    let (request, meant) = which.get(&sent).clone();
                    drop(world.act(request));
                    prop_assert!(world.endings.len() == ended || meant == open);
                }
                Step::LateEnd(_) => {}
                Step::Deliver => world.deliver(),
                Step::TimeOut | Step::Rewind => {
                    match step {
                        Step::TimeOut => world.moment.now_ms += i64::from(TIMEOUT_MS),
                        _ => world.moment.incarnation = Some(Incarnation(world.moment.now_ms as u32)),
                    }
                    prop_assert_eq!(world.account.handle_timeout(world.moment).is_some(), open.is_some());
                    prop_assert!(open.is_none() || world.add(holder) == Err(TransactionError::Fenced));
                }
            }
            if let Phase::Ending(_, verdict) = world.account.phase {
                prop_assert_eq!(*verdicts.entry(world.account.transaction_id()).or_insert(verdict), verdict);
            }
            let is_kept = before.transaction_id().is_none_or(|id| world.account.transaction_id() == Some(id));
            prop_assert!(is_kept || matches!((step, before.phase), (Step::Deliver, Phase::Ending(..))));
        }
        prop_assert_eq!(BTreeSet::from_iter(producers.iter().map(|it| (it.id, it.epoch))).len(), producers.len());
    }
}

#[test]
fn only_a_commit_gives_up_the_staged_positions_and_it_waits_for_a_pause() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    let stage = |offset| Action::Stage { producer, group: "g".to_owned(), positions: positions(offset) };
    assert_eq!(world.act(stage(1)), Err(TransactionError::NotOpen));
    for (offset, verdict) in [(2, Verdict::Abort), (3, Verdict::Commit)] {
        world.add(producer).and_then(|_| world.act(stage(offset))).unwrap();
        world.moment.may_commit = false;
        assert_eq!(world.act(world.ending(producer, Verdict::Commit)), Err(TransactionError::Paused));
        assert!(!world.account.is_overdue(Moment { now_ms: 2 * i64::from(TIMEOUT_MS), ..world.moment }));
        world.moment.may_commit = verdict == Verdict::Commit;
        world.act(world.ending(producer, verdict)).unwrap();
        world.deliver();
    }
    assert_eq!(world.endings, [Ending::Aborted, Ending::Committed([("g".to_owned(), positions(3))].into())]);
}

#[test]
fn an_old_connection_is_believed_after_a_failover_unless_it_had_a_part_in_an_earlier_transaction() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    world.add(producer).unwrap();
    let end = |last_serial| Action::End {
        producer,
        verdict: Verdict::Commit,
        witness: Witness { connected_ms: 0, last_serial },
    };
    assert_eq!(world.act(end(None)), Err(TransactionError::Doubtful));
    world.moment.first_serial = world.moment.serial;
    assert_eq!(world.act(end(Some(Serial(0)))), Err(TransactionError::Doubtful));
    assert_eq!(world.act(end(None)), Ok(producer));
}

#[test]
fn a_producer_id_is_replaced_when_its_epochs_run_out_or_the_log_is_rewound() {
    let mut world = World::new();
    let first = world.init(None).unwrap();
    let last = (1..i16::MAX).fold(first, |producer, _| world.init(Some(producer)).unwrap());
    assert_eq!(last, Producer { epoch: i16::MAX - 1, ..first });
    let second = world.init(Some(last)).unwrap();
    assert!(second.id != first.id && second.epoch == 0);
    assert_eq!(world.init(Some(last)), Ok(second), "a retry");

    world.moment.incarnation = Some(Incarnation(1));
    assert_eq!(world.add(second), Err(TransactionError::Fenced));
    assert_ne!(world.init(None).unwrap().id, second.id);
}

#[test]
fn an_id_expires_after_an_idle_week_and_not_while_it_has_a_transaction() {
    let (mut world, mut book) = (World::new(), Book::default());
    let producer = world.init(None).unwrap();
    book.set("idle", Some(world.account.clone()));
    world.add(producer).unwrap();
    book.set("open", Some(world.account.clone()));
    let week_ms = 7 * 24 * 60 * 60 * 1000;
    assert_eq!([week_ms, week_ms + 9].map(|now_ms| Vec::from_iter(book.expired(now_ms))), [vec![], vec!["idle"]]);
    ["idle", "open"].into_iter().for_each(|id| book.set(id, None));
    assert_eq!((book.size_bytes(), book.active().count()), (0, 0));
}

#[test]
fn the_stored_form_does_not_change() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    world.add(producer).unwrap();
    world.act(Action::Stage { producer, group: "g".to_owned(), positions: positions(5) }).unwrap();
    let partition = [&[16][..], &[0xbb; 16], &[3]].concat();
    let stored = [b"\0\0\0\0\xd0\x0f\x04\x01\x04\x04\x01", &partition[..], b"\x01\x01g\x01", &partition, b"\x0a\0\0"];
    assert_eq!(postcard::to_stdvec(&world.account).unwrap(), stored.concat());
}
