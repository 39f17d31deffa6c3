//! Random histories, checked by the rig.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Add { runs: Vec<(u32, usize)>, answer_tokens: usize, poisoned: bool, priority: i32 },
    Cancel(prop::sample::Index),
    Step,
}

/// Prompts have at most 61 tokens and answers 35, which six pages hold.
fn event() -> impl Strategy<Value = Event> {
    let runs = vec((0..2_u32, prop_oneof![Just(16), 1..=20_usize]), 1..=3);
    let add = (runs, 1..=35_usize, prop::bool::weighted(0.1), -1..=2);
    prop_oneof![
        4 => add.prop_map(|(runs, answer_tokens, poisoned, priority)| Event::Add { runs, answer_tokens, poisoned, priority }),
        1 => any::<prop::sample::Index>().prop_map(Event::Cancel),
        8 => Just(Event::Step),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_gives_the_right_tokens_and_fails_only_the_poisoned(
        (pages, running, step_tokens) in (6..30_usize, 1..10_usize, 1..150_usize),
        (runs_ahead, ranked) in any::<(bool, bool)>(),
        events in vec(event(), 0..100),
    ) {
        let mut rig = Rig::new(pages, running, step_tokens).running_ahead(runs_ahead);
        let mut guilty = Vec::new();
        for event in events {
            match event {
                Event::Add { runs, answer_tokens, poisoned, priority } => {
                    let tokens = prompt(&runs).into_iter().chain(poisoned.then_some(POISON)).collect();
                    let id = rig.add_at(if ranked { priority } else { 0 }, tokens, answer_tokens);
                    if answer_tokens % 3 == 0 {
                        rig.scheduler.expect_sequel(id);
                    }
                    guilty.extend(poisoned.then_some(id));
                }
                Event::Cancel(_) if rig.expected.is_empty() => {}
                Event::Cancel(index) => {
                    let id = *rig.expected.keys().nth(index.index(rig.expected.len())).unwrap();
                    guilty.retain(|&other| other != id);
                    rig.remove(id);
                }
                Event::Step => _ = rig.step(),
            }
        }
        rig.finish();
        rig.crashed.sort();
        prop_assert_eq!(rig.crashed, guilty);
    }

    #[test]
    fn an_urgent_prompt_is_in_the_very_next_step_whatever_is_running(
        (pages, running, step_tokens) in (6..30_usize, 1..10_usize, 1..150_usize),
        runs_ahead in any::<bool>(),
        events in vec(event(), 0..60),
        length in 1..=61_usize,
    ) {
        let mut rig = Rig::new(pages, running, step_tokens).running_ahead(runs_ahead);
        for event in events {
            match event {
                Event::Add { runs, answer_tokens, priority, .. } => _ = rig.add_at(priority, prompt(&runs), answer_tokens),
                _ => _ = rig.step(),
            }
        }
        let urgent = rig.add_at(3, prompt(&[(9, length)]), 5);
        let step = rig.step();
        prop_assert_eq!((step[0].id, step[0].tokens.clone()), (urgent, 0..length.min(step_tokens)));
        prop_assert!(step.len() <= 1 + length && step[1..].iter().all(|chunk| chunk.tokens.len() == 1));
        rig.finish();
    }

    #[test]
    fn no_stream_of_urgent_sequences_starves_the_others(
        (pages, running, step_tokens) in (6..30_usize, 1..10_usize, 8..150_usize),
        runs_ahead in any::<bool>(),
        lower in vec((0..3, 1..=61_usize, 1..=4_usize), 1..4),
        (at_once, length, answer_tokens) in (1..12_usize, 1..=61_usize, 1..=3_usize),
    ) {
        let mut rig = Rig::new(pages, running, step_tokens).running_ahead(runs_ahead);
        let add = |(priority, length, answer_tokens)| rig.add_at(priority, prompt(&[(0, length)]), answer_tokens);
        let lower: Vec<_> = lower.into_iter().map(add).collect();
        let mut urgent = 0;
        while let left @ 1.. = lower.iter().filter(|id| rig.expected.contains_key(id)).count() {
            for _ in rig.expected.len() - left..at_once {
                urgent += 1;
                rig.add_at(3, prompt(&[(urgent, length)]), answer_tokens);
            }
            prop_assert!(urgent < 300);
            rig.step();
        }
        rig.finish();
    }
}
