use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

const SINKS: [Sink; 3] = [Sink::DEAD_LETTERS, Sink::OUTPUT, Sink(2)];

fn pending(keys: &[Option<&'static str>]) -> Pending<()> {
    let mut pending = Pending::new(Offset(0), SINKS.len());
    (0..).zip(keys).for_each(|(offset, key)| pending.admit(Offset(offset), key.map(Bytes::from)));
    pending
}

fn finish(pending: &mut Pending<()>, offset: i64, sink: Sink) {
    pending.finish(Offset(offset), Finished { sink, bytes: 10, outcome: () });
}

fn take(pending: &mut Pending<()>, sink: Sink, bytes_max: usize) -> Vec<i64> {
    pending.take(sink, bytes_max).into_iter().map(|(offset, ())| offset.0).collect()
}

#[test]
fn a_short_answer_passes_a_long_one_unless_they_share_a_key() {
    let mut pending = pending(&[Some("A"), Some("B"), Some("A")]);
    finish(&mut pending, 2, Sink::OUTPUT);
    finish(&mut pending, 1, Sink::OUTPUT);
    assert_eq!(take(&mut pending, Sink::OUTPUT, 100), [1]);
    pending.commit([Offset(1)]);
    assert_eq!(pending.watermark(), Offset(0));
    finish(&mut pending, 0, Sink::OUTPUT);
    assert_eq!(take(&mut pending, Sink::OUTPUT, 100), [0, 2]);
    pending.commit([Offset(0), Offset(2)]);
    assert_eq!(pending.watermark(), Offset(3));
}

#[test]
fn a_result_waits_until_its_keys_dead_letter_has_committed() {
    let mut pending = pending(&[Some("A"), Some("A")]);
    finish(&mut pending, 0, Sink::DEAD_LETTERS);
    finish(&mut pending, 1, Sink::OUTPUT);
    assert_eq!(take(&mut pending, Sink::DEAD_LETTERS, 100), [0]);
    assert_eq!(take(&mut pending, Sink::OUTPUT, 100), [0; 0]);
    pending.commit([Offset(0)]);
    assert_eq!(take(&mut pending, Sink::OUTPUT, 100), [1]);
}

#[test]
fn an_entry_keeps_to_its_size_but_always_takes_one() {
    let mut pending = pending(&[None; 4]);
    (0..4).for_each(|offset| finish(&mut pending, offset, Sink::OUTPUT));
    assert_eq!(take(&mut pending, Sink::OUTPUT, 25), [0, 1]);
    assert_eq!(take(&mut pending, Sink::OUTPUT, 5), [2]);
}

#[test]
fn a_drop_is_counted_by_the_advance_that_passes_it() {
    let mut pending = pending(&[None]);
    pending.discard(Offset(1));
    assert_eq!(pending.advance(), Advance { watermark: Offset(0), dropped: 0 });
    finish(&mut pending, 0, Sink::OUTPUT);
    take(&mut pending, Sink::OUTPUT, 100);
    pending.commit([Offset(0)]);
    assert_eq!(pending.advance(), Advance { watermark: Offset(2), dropped: 1 });
    assert_eq!(pending.advance(), Advance { watermark: Offset(2), dropped: 0 });
}

#[test]
fn a_held_record_keeps_the_watermark_and_follows_those_of_its_key_that_were_admitted_first() {
    let mut pending = pending(&[]);
    pending.discard(Offset(0));
    pending.hold(Offset(1));
    pending.discard(Offset(2));
    pending.hold(Offset(3));
    assert_eq!(pending.advance(), Advance { watermark: Offset(1), dropped: 1 });
    for offset in [3, 1] {
        pending.admit(Offset(offset), Some("A".into()));
        finish(&mut pending, offset, Sink::OUTPUT);
    }
    assert_eq!(take(&mut pending, Sink::OUTPUT, 100), [3, 1]);
    pending.commit([Offset(3), Offset(1)]);
    assert_eq!(pending.advance(), Advance { watermark: Offset(4), dropped: 1 });
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Read,
    Finish,
    Send,
    /// A sink stores an entry. Its answer is still to come.
    Store,
    Answer,
    Advance,
    /// What is not stored by now never will be, since the next runner fences the sinks.
    Restart,
}

const ROUND: [Event; 6] = [Event::Read, Event::Finish, Event::Send, Event::Store, Event::Answer, Event::Advance];

/// A key (0 for none), and a sink (none for a drop).
type Input = (u8, Option<Sink>);

struct Runner {
    pending: Pending<()>,
    next: usize,
    running: Vec<usize>,
    sent: Vec<Vec<i64>>,
    unanswered: Vec<Vec<i64>>,
}

impl Runner {
    fn new(watermark: usize) -> Runner {
        let (running, sent, unanswered) = Default::default();
        Runner {
            pending: Pending::new(Offset(watermark as i64), SINKS.len()),
            next: watermark,
            running,
            sent,
            unanswered,
        }
    }

    fn read(&mut self, (key, sink): Input, is_settled: bool) {
        let offset = Offset(self.next as i64);
        if is_settled {
            self.pending.pass(offset);
        } else if sink.is_none() {
            self.pending.discard(offset);
        } else {
            self.pending.admit(offset, (key > 0).then(|| vec![key].into()));
            self.running.push(self.next);
        }
        self.next += 1;
    }
}

fn pick<T>(items: &mut Vec<T>, which: Index) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(which.index(items.len())))
}

fn play(inputs: &[Input], events: impl Iterator<Item = (Event, Index)>) {
    let (mut runner, mut stored, mut watermark, mut dropped) = (Runner::new(0), Vec::new(), 0, 0);
    for (event, which) in events {
        match event {
            Event::Read if runner.next == inputs.len() => {}
            Event::Read => runner.read(inputs[runner.next], stored.contains(&(runner.next as i64))),
            Event::Finish => {
                let Some(at) = pick(&mut runner.running, which) else { continue };
                finish(&mut runner.pending, at as i64, inputs[at].1.unwrap());
            }
            Event::Send => {
                let entries = SINKS.map(|sink| take(&mut runner.pending, sink, 35));
                runner.sent.extend(entries.into_iter().filter(|entry| !entry.is_empty()));
            }
            Event::Store => {
                let Some(entry) = pick(&mut runner.sent, which) else { continue };
                stored.extend(&entry);
                runner.unanswered.push(entry);
            }
            Event::Answer => {
                runner.pending.commit(pick(&mut runner.unanswered, which).into_iter().flatten().map(Offset))
            }
            Event::Advance => {
                let advance = runner.pending.advance();
                (watermark, dropped) = (advance.watermark.0 as usize, dropped + advance.dropped as usize);
                assert_eq!(dropped, inputs[..watermark].iter().filter(|(_, sink)| sink.is_none()).count());
                let settled = stored.iter().filter(|&&at| at < advance.watermark.0).count();
                assert_eq!(settled, watermark - dropped, "below the watermark, each input has one outcome");
            }
            Event::Restart => runner = Runner::new(watermark),
        }
    }
    assert_eq!(watermark, inputs.len());
    assert!(runner.pending.newest.is_empty());
    for key in 1..4 {
        assert!(stored.iter().filter(|&&at| inputs[at as usize].0 == key).is_sorted(), "a key is out of order");
    }
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![10 => Just(Event::Read), 40 => prop::sample::select(&ROUND[..]), 1 => Just(Event::Restart)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn in_any_order_of_events_each_record_commits_once_and_keys_keep_their_order(
        inputs in prop::collection::vec((0..4u8, prop::option::weighted(0.7, prop::sample::select(&SINKS[..]))), 1..60),
        events in prop::collection::vec((event(), any::<Index>()), 1..300),
    ) {
        let which = events[0].1;
        let calm = ROUND.into_iter().cycle().take(3 * ROUND.len() * inputs.len()).map(|event| (event, which));
        play(&inputs, events.into_iter().chain(calm));
    }
}
