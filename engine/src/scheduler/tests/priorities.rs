//! Who runs, who waits and who is preempted when priorities differ.

use super::*;

fn ids(step: &[Chunk]) -> Vec<SequenceId> {
    step.iter().map(|chunk| chunk.id).collect()
}

#[test]
fn an_urgent_prompt_shares_its_step_with_a_few_answers_and_no_other_prompt() {
    let mut rig = Rig::new(100, 8, 40);
    (0..4).for_each(|question| _ = rig.add(prompt(&[(question, 5)]), 10));
    rig.add(prompt(&[(4, 100)]), 10);
    rig.step();
    rig.add_at(1, prompt(&[(5, 3)]), 10);
    assert_eq!(ranges(&rig.step()), [(0, 3), (5, 6), (5, 6), (5, 6)]);
    assert_eq!(ranges(&rig.step()), [(3, 4), (6, 7), (6, 7), (6, 7), (5, 6), (20, 55)]);
    rig.finish();
    assert_eq!(rig.scheduler.preemptions(), 0);
}

#[test]
fn the_youngest_of_the_lowest_priority_gives_up_its_place_or_its_pages() {
    for (pages, running) in [(100, 3), (11, 8)] {
        let mut rig = Rig::new(pages, running, 512);
        let [old, young] = [0, 1].map(|question| rig.add(prompt(&[(question, 33)]), 10));
        rig.step();
        let middle = rig.add_at(1, prompt(&[(2, 33)]), 10);
        assert_eq!(ids(&rig.step()), [middle, old, young]);
        let urgent = rig.add_at(2, prompt(&[(3, 33)]), 2);
        assert_eq!(ids(&rig.step()), [urgent, middle, old]);
        rig.finish();
        assert_eq!(rig.scheduler.preemptions(), 1);
    }
}

#[test]
fn no_one_is_preempted_for_a_sequence_that_would_still_not_fit() {
    let mut rig = Rig::new(8, 8, 512);
    let low = rig.add(prompt(&[(0, 5)]), 10);
    rig.step();
    let [first, _] = [1, 2].map(|question| rig.add_at(1, prompt(&[(question, 70)]), 5));
    assert_eq!(ids(&rig.step()), [first, low]);
    rig.finish();
    assert_eq!(rig.scheduler.preemptions(), 0);
}
