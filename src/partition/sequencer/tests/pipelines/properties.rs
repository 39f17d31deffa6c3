//! Random histories. The [`World`] checks each as it goes: no input has two outcomes, the watermark passes none that
//! has none, no runner writes once it is fenced, and no two records share an id. At the end, all must be answered.

use proptest::array::uniform;
use proptest::prelude::*;
use proptest::sample::Index;

use super::runner::Runner;
use super::world::World;
use super::*;

#[derive(Clone, Debug)]
enum Step {
    Produce,
    Exchange { age: usize, choice: usize },
    Send { age: usize, choice: usize, copies: usize },
    DeliverLate(Index),
    AnswerLate(Index),
    Commit { partition: usize, count: usize, answered: bool },
    Checkpoint(usize),
    ChangeLeader(usize),
    Restart { unused_sink: usize },
    Recover { lost: [usize; PARTITIONS], reached: [bool; PARTITIONS] },
}

fn step() -> impl Strategy<Value = Step> {
    let age = || prop_oneof![4 => Just(0), 1 => 1..3usize];
    let choice = || prop_oneof![4 => 0..6usize, 1 => Just(usize::MAX)];
    let commit = |(partition, count, answered)| Step::Commit { partition, count, answered };
    prop_oneof![
        4 => Just(Step::Produce),
        12 => (age(), choice()).prop_map(|(age, choice)| Step::Exchange { age, choice }),
        8 => (age(), choice(), 0..3usize).prop_map(|(age, choice, copies)| Step::Send { age, choice, copies }),
        4 => any::<Index>().prop_map(Step::DeliverLate),
        2 => any::<Index>().prop_map(Step::AnswerLate),
        6 => (0..PARTITIONS, 1..3usize, any::<bool>()).prop_map(commit),
        2 => (0..PARTITIONS).prop_map(Step::Checkpoint),
        3 => (0..PARTITIONS).prop_map(Step::ChangeLeader),
        2 => (1..PARTITIONS).prop_map(|unused_sink| Step::Restart { unused_sink }),
    ]
}

fn recovery() -> impl Strategy<Value = Step> {
    let lost = prop_oneof![2 => Just(0), 4 => 1..12usize, 1 => Just(usize::MAX)];
    (uniform(lost), uniform(any::<bool>())).prop_map(|(lost, reached)| Step::Recover { lost, reached })
}

fn play(steps: Vec<Step>) {
    let mut world = World::new();
    for step in steps {
        match step {
            Step::Produce => world.produce(),
            Step::Exchange { age, choice } => world.exchange(age, choice),
            Step::Send { age, choice, copies } => {
                let number = world.send(age, choice);
                (0..copies).for_each(|_| world.deliver(number));
            }
            Step::DeliverLate(_) if world.requests.is_empty() => {}
            Step::DeliverLate(which) => world.deliver(which.index(world.requests.len())),
            Step::AnswerLate(_) if world.answers.is_empty() => {}
            Step::AnswerLate(which) => world.answer(which.index(world.answers.len())),
            Step::Commit { partition, count, answered } => world.commit(partition, count, answered),
            Step::Checkpoint(partition) => world.partitions[partition].take_checkpoint(),
            Step::ChangeLeader(partition) => world.partitions[partition].change_leader(),
            Step::Restart { unused_sink } => world.runners.push(Runner::new(unused_sink)),
            Step::Recover { lost, reached } => world.recover(lost, reached),
        }
    }
    world.runners.push(Runner::new(1));
    world.exchange(0, 0);
    // Enough to fence, retire, settle a pair of records at a time, and advance.
    (0..world.end().0 / 2 + PARTITIONS as i64 + 1).for_each(|_| world.exchange(0, 0));
    assert_eq!(world.progress().map(|progress| progress.watermark), Some(world.end()), "the pipeline is stuck");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_input_gets_exactly_one_outcome(steps in prop::collection::vec(step(), 0..300)) {
        play(steps);
    }

    #[test]
    fn after_a_recovery_no_input_is_answered_twice_and_no_new_one_is_skipped(
        steps in prop::collection::vec(prop_oneof![60 => step(), 1 => recovery()], 0..300),
    ) {
        play(steps);
    }
}
