//! Runners made of a cutter and its pending outcomes, which keep nothing but what they have committed.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::pending::{Finished, Pending, Sink};

const SEEDS: u64 = 600;
const RECORDS: usize = 60;
const SINKS: [Sink; 2] = [Sink::DEAD_LETTERS, Sink::OUTPUT];
const STEPS: u32 = 8;

/// A result's window, or a dead letter's kind.
type Outcome = Result<i64, FailureKind>;

struct Runner {
    cutter: Cutter,
    pending: Pending<(Vec<Offset>, Outcome)>,
    next: usize,
    /// Their closings have committed.
    running: Vec<Cut>,
}

struct World {
    random: StdRng,
    span_max: usize,
    now_ms: i64,
    /// Each with its key.
    log: Vec<(u8, Entry)>,
    closings: Vec<Closing>,
    watermark: Offset,
    dropped: u64,
    settled: BTreeMap<Offset, Outcome>,
    /// Each one's key and start, in the order of their entries.
    results: Vec<(u8, i64)>,
    runner: Option<Runner>,
}

impl World {
    /// Mostly a little behind the clock, and now and then anywhere.
    fn produce(&mut self) {
        let random = &mut self.random;
        let time_ms = match random.random_range(0..20) {
            0 => -1,
            1 => self.now_ms + random.random_range(0..2 * AHEAD_MS_MAX),
            2..5 => self.now_ms - random.random_range(0..20_000),
            _ => self.now_ms - random.random_range(0..2000),
        };
        let key = random.random_range(0..3);
        let mut entry = member(self.log.len() as i64, key, time_ms);
        match random.random_range(0..12) {
            0 => entry.nature = Nature::Dropped,
            1 => entry.nature = Nature::Failed(Failure::new(FailureKind::Decode, "")),
            _ => {}
        }
        self.log.push((key, entry));
    }

    /// The input keeps only the last closing at or below the watermark.
    fn start(&self) -> Runner {
        let mut foregone = self.closings.clone();
        foregone.sort_by_key(|closing| closing.from);
        let passed = foregone.partition_point(|closing| closing.from <= self.watermark);
        let in_force = foregone.drain(..passed).max_by_key(|closing| closing.until_ms);
        let mut cutter = Cutter::new(SPEC, in_force.into_iter().chain(foregone).collect(), false);
        cutter.span_max = self.span_max;
        let pending = Pending::new(self.watermark, SINKS.len());
        Runner { cutter, pending, next: self.watermark.0 as usize, running: Vec::new() }
    }

    fn work(&mut self, step: u32) {
        let mut runner = self.runner.take().unwrap_or_else(|| self.start());
        let Runner { cutter, pending, next, running } = &mut runner;
        cutter.note_watermark(self.watermark);
        match step {
            0..3 if *next < self.log.len() && !cutter.is_full() => {
                let (mut entry, offset) = (self.log[*next].1.clone(), Offset(*next as i64));
                if self.settled.contains_key(&offset) {
                    entry.nature = entry.nature.once_settled();
                }
                match cutter.read(entry, self.now_ms) {
                    Place::Passed => pending.pass(offset),
                    Place::Dropped => pending.discard(offset),
                    Place::Held => pending.hold(offset),
                }
                *next += 1;
            }
            3 => {
                cutter.reach(Offset(*next as i64));
                let (closings, cuts) = cutter.take();
                self.closings.extend(closings);
                for cut in cuts {
                    pending.admit(cut.offsets[0], Some(vec![self.log[cut.offsets[0].0 as usize].0].into()));
                    running.push(cut);
                }
            }
            4 if *next == self.log.len() => {
                if let Some(until_ms) = cutter.overdue_ms(self.now_ms) {
                    self.closings.push(Closing { from: Offset(*next as i64), until_ms });
                    cutter.close(until_ms);
                }
            }
            5 if !running.is_empty() => {
                let cut = running.swap_remove(self.random.random_range(0..running.len()));
                let answer =
                    |it: Window| if self.random.random_ratio(1, 6) { Err(FailureKind::Model) } else { Ok(it.start_ms) };
                let outcome = cut.verdict.map_err(|failure| failure.kind).and_then(answer);
                let (first, sink) = (cut.offsets[0], SINKS[usize::from(outcome.is_ok())]);
                pending.finish(first, Finished { sink, bytes: 1, outcome: (cut.offsets, outcome) });
            }
            6 => {
                for (first, (offsets, outcome)) in pending.take(SINKS[self.random.random_range(0..2)], 3) {
                    assert!(offsets.iter().all(|&offset| self.settled.insert(offset, outcome).is_none()));
                    self.results.extend(outcome.map(|start_ms| (self.log[first.0 as usize].0, start_ms)));
                    pending.commit([first]);
                }
            }
            7 => {
                let advance = pending.advance();
                (self.watermark, self.dropped) = (advance.watermark, self.dropped + advance.dropped);
            }
            _ => {}
        }
        self.runner = Some(runner);
    }

    fn is_closed_for(&self, entry: &Entry) -> bool {
        let end_ms = entry.time_ms / 5000 * 5000 + 5000;
        self.closings.iter().any(|closing| closing.from <= entry.offset && closing.until_ms >= end_ms)
    }
}

/// Some runners keep up with their producers, and others fall far behind.
fn play(seed: u64, span_max: usize) -> World {
    let (log, closings, watermark, dropped, settled, results, runner) = Default::default();
    let (random, now_ms) = (StdRng::seed_from_u64(seed), NOW_MS);
    let mut world = World { random, span_max, now_ms, log, closings, watermark, dropped, settled, results, runner };
    while world.log.len() < RECORDS {
        match world.random.random_range(0..10 + seed % 5 * 20) {
            0..3 => world.produce(),
            3 | 4 => world.now_ms += world.random.random_range(0..3000),
            5 => world.runner = None,
            _ => {
                let step = world.random.random_range(0..STEPS);
                world.work(step);
            }
        }
    }
    for round in 0.. {
        assert!(round < 5000, "seed {seed}: stuck at {}", world.watermark);
        if world.watermark.0 as usize == RECORDS {
            break;
        } else if round < 100 && world.random.random_ratio(1, 10) {
            world.runner = None;
        }
        world.now_ms += 1000;
        (0..STEPS).for_each(|step| world.work(step));
    }
    world
}

#[test]
fn whenever_runners_crash_each_record_has_one_outcome_and_each_window_one_result_at_most() {
    let mut kinds = BTreeSet::new();
    for (seed, span_max) in (0..SEEDS).zip([RECORDS + 1, 8, 2].into_iter().cycle()) {
        let world = play(seed, span_max);
        assert_eq!(world.settled.len() + world.dropped as usize, RECORDS, "seed {seed}");
        for key in 0..3 {
            let starts = world.results.iter().filter(|result| result.0 == key).map(|result| result.1);
            assert!(starts.is_sorted_by(|a, b| a < b), "seed {seed}: a window is repeated, or out of order");
        }
        for (offset, outcome) in &world.settled {
            let entry = &world.log[offset.0 as usize].1;
            match outcome {
                Ok(start_ms) => {
                    assert!((*start_ms..start_ms + 5000).contains(&entry.time_ms), "seed {seed}");
                    assert!(span_max <= RECORDS || !world.is_closed_for(entry), "seed {seed}: {offset} was late");
                }
                Err(FailureKind::Late) => assert!(world.is_closed_for(entry), "seed {seed}: {offset} was not late"),
                Err(_) => {}
            }
            kinds.insert(outcome.map_or_else(FailureKind::as_str, |_| "result"));
        }
    }
    assert_eq!(Vec::from_iter(kinds), ["decode", "late", "model", "request", "result", "too_large"]);
}
