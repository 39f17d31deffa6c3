//! The latest outcomes and scores of one version, and what the rules measure of them.

use std::collections::VecDeque;

use super::contest::Grade;
use crate::manifest::Measure;

/// Each is `min_samples` if that is more.
const OUTCOMES: usize = 500;
const SCORES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// With how long it took, unless it is from the cache.
    Answered(Option<u32>),
    Failed,
    /// By `reject`, or a guard of the output.
    Rejected,
}

pub struct Window {
    min_samples: usize,
    outcomes: VecDeque<Fate>,
    grades: VecDeque<Grade>,
}

/// A measure's value, and how many samples it is from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub value: f64,
    pub samples: usize,
}

impl Window {
    pub fn new(min_samples: usize) -> Window {
        Window { min_samples, outcomes: VecDeque::new(), grades: VecDeque::new() }
    }

    pub fn add_outcome(&mut self, fate: Fate) {
        self.outcomes.push_back(fate);
        self.outcomes.drain(..self.outcomes.len().saturating_sub(OUTCOMES.max(self.min_samples)));
    }

    pub fn add_grade(&mut self, grade: Grade) {
        match self.grades.iter_mut().find(|known| known.result == grade.result) {
            Some(known) if known.postmark < grade.postmark => *known = grade,
            Some(_) => {}
            None => self.grades.extend(grade.score.map(|_| grade)),
        }
        self.grades.drain(..self.grades.len().saturating_sub(SCORES.max(self.min_samples)));
    }

    /// `None` without any sample.
    pub fn read(&self, measure: Measure) -> Option<Reading> {
        let rate = |counts: fn(&Fate) -> bool| mean(self.outcomes.iter().map(|fate| f64::from(counts(fate))));
        match measure {
            Measure::ErrorRate => rate(|fate| !matches!(fate, Fate::Answered(_))),
            Measure::GuardRate => rate(|fate| *fate == Fate::Rejected),
            Measure::P50Ms => self.latency(50),
            Measure::P95Ms => self.latency(95),
            Measure::P99Ms => self.latency(99),
            Measure::Score => mean(self.grades.iter().filter_map(|grade| grade.score)),
        }
    }

    fn latency(&self, percentile: usize) -> Option<Reading> {
        let time_of = |fate: &Fate| if let Fate::Answered(ms) = fate { *ms } else { None };
        let mut times = Vec::from_iter(self.outcomes.iter().filter_map(time_of));
        let (samples, rank) = (times.len(), (times.len() * percentile).div_ceil(100).checked_sub(1)?);
        Some(Reading { value: (*times.select_nth_unstable(rank).1).into(), samples })
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<Reading> {
    let (sum, samples) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (samples > 0).then(|| Reading { value: sum / samples as f64, samples })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_are_of_the_latest_outcomes() {
        let mut window = Window::new(20);
        assert_eq!([Measure::ErrorRate, Measure::P99Ms, Measure::Score].map(|it| window.read(it)), [None; 3]);
        (0..1000).for_each(|_| window.add_outcome(Fate::Failed));
        (1..=400).for_each(|ms| window.add_outcome(Fate::Answered(Some(ms))));
        (0..25).for_each(|_| window.add_outcome(Fate::Rejected));
        (0..25).for_each(|_| window.add_outcome(Fate::Answered(None)));
        let measures = [Measure::ErrorRate, Measure::GuardRate, Measure::P50Ms, Measure::P95Ms, Measure::P99Ms];
        let read = measures.map(|it| window.read(it).map(|reading| (reading.value, reading.samples)).unwrap());
        assert_eq!(read, [(0.15, 500), (0.05, 500), (200.0, 400), (380.0, 400), (396.0, 400)]);
    }

    #[test]
    fn the_newest_feedback_on_a_result_counts_whenever_it_is_read() {
        let mut window = Window::new(20);
        for (result, time_ms, score) in [(1, 5, Some(1.0)), (1, 4, Some(0.0)), (2, 1, Some(0.0)), (2, 2, Some(0.5))] {
            window.add_grade(Grade::example(1, result, result, time_ms, score));
        }
        assert_eq!(window.read(Measure::Score), Some(Reading { value: 0.75, samples: 2 }));
        window.add_grade(Grade::example(1, 1, 1, 6, None));
        assert_eq!(window.read(Measure::Score), Some(Reading { value: 0.5, samples: 1 }));
    }
}
