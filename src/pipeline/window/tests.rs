use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn window(keys: &[Option<&'static str>]) -> Window<()> {
    let mut window = Window::new(Offset(0));
    (0..).zip(keys).for_each(|(offset, key)| window.admit(Offset(offset), key.map(Bytes::from)));
    window
}

fn finish(window: &mut Window<()>, offset: i64, sink: Sink) {
    window.finish(Offset(offset), Finished { sink, bytes: 10, outcome: () });
}

fn take(window: &mut Window<()>, sink: Sink, bytes_max: usize) -> Vec<i64> {
    window.take(sink, bytes_max).into_iter().map(|(offset, ())| offset.0).collect()
}

#[test]
fn a_short_answer_passes_a_long_one_unless_they_share_a_key() {
    let mut window = window(&[Some("A"), Some("B"), Some("A")]);
    finish(&mut window, 2, Sink::Output);
    finish(&mut window, 1, Sink::Output);
    assert_eq!(take(&mut window, Sink::Output, 100), [1]);
    window.commit([Offset(1)]);
    assert_eq!(window.watermark(), Offset(0));
    finish(&mut window, 0, Sink::Output);
    assert_eq!(take(&mut window, Sink::Output, 100), [0, 2]);
    window.commit([Offset(0), Offset(2)]);
    assert_eq!(window.watermark(), Offset(3));
}

#[test]
fn a_result_waits_until_its_keys_dead_letter_has_committed() {
    let mut window = window(&[Some("A"), Some("A")]);
    finish(&mut window, 0, Sink::DeadLetters);
    finish(&mut window, 1, Sink::Output);
    assert_eq!(take(&mut window, Sink::DeadLetters, 100), [0]);
    assert_eq!(take(&mut window, Sink::Output, 100), [0; 0]);
    window.commit([Offset(0)]);
    assert_eq!(take(&mut window, Sink::Output, 100), [1]);
}

#[test]
fn an_entry_keeps_to_its_size_but_always_takes_one() {
    let mut window = window(&[None; 4]);
    (0..4).for_each(|offset| finish(&mut window, offset, Sink::Output));
    assert_eq!(take(&mut window, Sink::Output, 25), [0, 1]);
    assert_eq!(take(&mut window, Sink::Output, 5), [2]);
}

#[test]
fn a_drop_is_counted_by_the_advance_that_passes_it() {
    let mut window = window(&[None]);
    window.discard(Offset(1));
    assert_eq!(window.advance(), Advance { watermark: Offset(0), dropped: 0 });
    finish(&mut window, 0, Sink::Output);
    take(&mut window, Sink::Output, 100);
    window.commit([Offset(0)]);
    assert_eq!(window.advance(), Advance { watermark: Offset(2), dropped: 1 });
    assert_eq!(window.advance(), Advance { watermark: Offset(2), dropped: 0 });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    /// Each record is a key (0 for none) and a fate: output, dead letter or drop.
    #[test]
    fn in_any_order_of_events_each_record_commits_once_and_keys_keep_their_order(
        records in prop::collection::vec((0..4u8, 0..3usize), 1..60),
        events in prop::collection::vec((0..4u8, any::<Index>()), 1..200),
    ) {
        let mut window = Window::new(Offset(0));
        let (mut read, mut dropped) = (0, 0);
        let (mut running, mut sent, mut committed) = (Vec::new(), Vec::<Vec<i64>>::new(), Vec::<i64>::new());
        let last = events[0].1;
        for (event, index) in events.into_iter().chain((0..4).cycle().take(1000).map(|event| (event, last))) {
            match event {
                0 if read < records.len() => {
                    match records[read] {
                        (_, 2) => window.discard(Offset(read as i64)),
                        (key, _) => {
                            window.admit(Offset(read as i64), (key > 0).then(|| vec![key].into()));
                            running.push(read);
                        }
                    }
                    read += 1;
                }
                1 if !running.is_empty() => {
                    let at = running.swap_remove(index.index(running.len()));
                    finish(&mut window, at as i64, Sink::ALL[records[at].1]);
                }
                2 => sent.extend(Sink::ALL.map(|sink| take(&mut window, sink, 35)).into_iter().filter(|e| !e.is_empty())),
                3 if !sent.is_empty() => {
                    let entry = sent.swap_remove(index.index(sent.len()));
                    window.commit(entry.iter().copied().map(Offset));
                    committed.extend(entry);
                }
                _ => {}
            }
            let advance = window.advance();
            dropped += advance.dropped as usize;
            let below = &records[..advance.watermark.0 as usize];
            prop_assert_eq!(dropped, below.iter().filter(|record| record.1 == 2).count());
            prop_assert_eq!(committed.iter().filter(|&&at| at < advance.watermark.0).count(), below.len() - dropped);
        }
        prop_assert_eq!(window.watermark(), Offset(records.len() as i64));
        prop_assert!(window.newest.is_empty());
        for key in 1..4 {
            prop_assert!(committed.iter().filter(|&&at| records[at as usize].0 == key).is_sorted());
        }
    }
}
