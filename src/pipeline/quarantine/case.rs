//! What a node knows of the crashes that it has had while it worked one partition, as a plain state machine.

use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

/// At one watermark, after which records run alone.
const CRASHES_TO_ISOLATE: u32 = 3;
/// While one record ran alone, after which it is condemned.
pub const CRASHES_TO_CONDEMN: u32 = 3;
/// How many offsets the first isolation covers. They are few, since the whole node waits, and the crashes may be no
/// record's doing. But a runner reads far ahead, so while nothing gets done in between, each isolation is longer.
const REACH_FIRST: i64 = 4;
const REACH_GROWTH: i64 = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Case {
    watermark: Offset,
    crashes: u32,
    /// Isolations that have found nothing, since the watermark last moved at full speed.
    misses: u32,
    /// Whether the watermark has had an isolation to move in since it was noted.
    #[serde(default)]
    was_isolated: bool,
    /// Set during an isolation, to where it ends.
    until: Option<Offset>,
    running: Option<Offset>,
    /// The last record that a crash found running alone, and how many have.
    accused: Option<(Offset, u32)>,
    /// Since the last crash.
    #[serde(skip)]
    is_examined: bool,
}

impl Case {
    pub fn after_crash(mut self) -> Case {
        if let Some(offset) = self.running.take() {
            let before = self.accused.filter(|&(accused, _)| accused == offset).map_or(0, |(_, crashes)| crashes);
            self.accused = Some((offset, before + 1));
            self.until = self.until.map(|until| until.max(offset.next()));
        }
        Case { crashes: self.crashes.saturating_add(1), is_examined: false, ..self }
    }

    /// A runner starts with this `backlog`. Gives whether its records must run alone.
    pub fn examine(&mut self, backlog: Range<Offset>) -> bool {
        self.until = self.until.map(|until| until.min(backlog.end));
        if self.goal().is_some_and(|goal| goal <= backlog.start) {
            self.release();
        }
        self.accused.take_if(|(offset, _)| !backlog.contains(offset));
        if self.until.is_none() {
            if !std::mem::take(&mut self.was_isolated) && self.watermark != backlog.start {
                self.misses = 0;
            }
            if self.watermark != backlog.start || backlog.is_empty() {
                (self.watermark, self.crashes) = (backlog.start, u32::from(!self.is_examined && !backlog.is_empty()));
            }
            let reach = REACH_FIRST.saturating_mul(REACH_GROWTH.saturating_pow(self.misses));
            let until = backlog.start + reach.min(backlog.end - backlog.start);
            self.until = (self.crashes >= CRASHES_TO_ISOLATE).then_some(until);
        }
        self.is_examined = true;
        self.until.is_some()
    }

    /// The watermark at which the isolation is over.
    pub fn goal(&self) -> Option<Offset> {
        self.condemned().map(Offset::next).or(self.until)
    }

    pub fn has_accused(&self) -> bool {
        self.accused.is_some()
    }

    pub fn condemned(&self) -> Option<Offset> {
        self.accused.filter(|&(_, crashes)| crashes >= CRASHES_TO_CONDEMN).map(|(offset, _)| offset)
    }

    pub fn begin(&mut self, offset: Offset) {
        self.running = Some(offset);
    }

    /// The record that was running has done no harm. If it `has_finished`, earlier crashes were not its doing either.
    pub fn end(&mut self, has_finished: bool) {
        let ran = self.running.take();
        self.accused.take_if(|(offset, _)| has_finished && ran == Some(*offset));
    }

    /// Another partition's record has been condemned, which explains the crashes, unless one here is accused too.
    pub fn dismiss(&mut self) {
        if !self.has_accused() {
            *self = Case { running: self.running, is_examined: true, ..Case::default() };
        }
    }

    pub fn release(&mut self) {
        let misses =
            if self.condemned().is_some() { 0 } else { self.misses.saturating_add(self.until.is_some().into()) };
        let Case { watermark, is_examined, .. } = *self;
        *self = Case { watermark, misses, was_isolated: true, is_examined, ..Case::default() };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    const END: i64 = 3000;

    /// Works a partition to its end, and gives the records that were condemned. At full speed, any poison in the backlog
    /// ends the process before it has made progress. Each of the `kills` ends one life at the nth record to run alone.
    fn work(poisons: &BTreeSet<i64>, kills: &[usize]) -> BTreeSet<i64> {
        let (mut case, mut watermark, mut condemned) = (Case::default(), 0, BTreeSet::new());
        'lives: for life in 0..100 {
            case = case.after_crash();
            let mut alone = 0..;
            while case.examine(Offset(watermark)..Offset(END)) {
                while case.goal() > Some(Offset(watermark)) {
                    if case.condemned() == Some(Offset(watermark)) {
                        condemned.insert(watermark);
                    } else {
                        case.begin(Offset(watermark));
                        if poisons.contains(&watermark) || alone.next().as_ref() == kills.get(life) {
                            continue 'lives;
                        }
                        case.end(true);
                    }
                    watermark += 1;
                }
                case.release();
            }
            if life >= kills.len() && poisons.range(watermark..).next().is_none() {
                return condemned;
            }
        }
        panic!("the crashes never end: {case:?}");
    }

    proptest! {
        #[test]
        fn every_poison_is_found_wherever_it_lies(poisons in btree_set(0..END, 0..4)) {
            prop_assert_eq!(work(&poisons, &[]), poisons);
        }

        /// The first kill came before these.
        #[test]
        fn five_kills_condemn_nothing(kills in vec(0..2usize, 0..=4)) {
            prop_assert_eq!(work(&BTreeSet::new(), &kills), BTreeSet::new());
        }

        #[test]
        fn no_number_of_kills_condemns_a_record_while_some_finish_in_between(kills in vec(1..4usize, 0..50)) {
            prop_assert_eq!(work(&BTreeSet::new(), &kills), BTreeSet::new());
        }
    }

    #[test]
    fn isolations_grow_only_while_nothing_gets_done_at_full_speed() {
        let (mut case, mut watermark, mut reaches) = (Case::default(), Offset(0), Vec::new());
        for progress in [0, 0, 1, 1, 0, 0] {
            while !case.examine(watermark..Offset(END)) {
                case = case.after_crash();
            }
            let goal = case.goal().unwrap();
            reaches.push(goal - watermark);
            case.release();
            assert!(!case.examine(goal..Offset(END)));
            watermark = goal + progress;
        }
        assert_eq!(reaches, [4, 32, 256, 4, 4, 32]);
    }

    #[test]
    fn a_record_that_crashes_just_past_the_goal_stays_accused() {
        let mut case = Case { crashes: CRASHES_TO_ISOLATE, ..Case::default() };
        assert!(case.examine(Offset(0)..Offset(9)));
        let goal = case.goal().unwrap();
        case.begin(goal);
        let mut case = case.after_crash();
        assert!(case.examine(goal..Offset(9)) && case.has_accused());
    }

    #[test]
    fn a_condemnation_elsewhere_ends_an_isolation_unless_it_has_an_accused() {
        let (mut case, backlog) = (Case { crashes: CRASHES_TO_ISOLATE, ..Case::default() }, Offset(0)..Offset(9));
        assert!(case.examine(backlog.clone()));
        let mut accused = case.clone();
        accused.begin(Offset(3));
        for (mut case, stays) in [(case, false), (accused.after_crash(), true)] {
            case.dismiss();
            assert_eq!((case.goal().is_some(), case.examine(backlog.clone())), (stays, stays));
        }
    }

    #[test]
    fn crashes_count_only_at_one_watermark_and_with_work_to_do() {
        let isolates = |backlogs: &[Range<i64>]| {
            let mut case = Case::default();
            let examine = |backlog: &Range<i64>| {
                case = case.clone().after_crash();
                case.examine(Offset(backlog.start)..Offset(backlog.end))
            };
            Vec::from_iter(backlogs.iter().map(examine)).contains(&true)
        };
        assert!(isolates(&[4..5, 4..6, 4..9]));
        assert!(!isolates(&[4..9, 4..9, 5..9, 5..9, 6..9]));
        assert!(!isolates(&[4..4, 4..4, 4..4, 4..9, 4..9]));
    }
}
