//! Random histories of chained pipelines, with the steps of a backup among theirs. The restored logs are then run to
//! their end, and judged by their entries alone.

use std::collections::VecDeque;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::*;
use crate::cluster::catalog::TopicId;
use crate::partition::fixture::batch;
use crate::partition::state::{Closing, Epoch, Incarnation, Origin, Overlap, Plan, Remnant};

const SEEDS: u64 = 400;
const PARTITIONS: usize = 6;
/// Each pipeline's input, and the sinks among which edits choose two. The first two feed the third, and share sinks.
const PIPELINES: [(usize, [usize; 3]); 3] = [(0, [2, 4, 5]), (1, [2, 4, 5]), (2, [3, 4, 5])];

fn id(index: usize) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::nil()), index: index as u32 }
}

fn source(pipeline: usize) -> Source {
    Source { pipeline: PipelineId(Uuid::from_u128(pipeline as u128)), input: id(PIPELINES[pipeline].0) }
}

fn is_tombstone(offset: Offset) -> bool {
    offset.0 % 5 == 3
}

fn offsets(from: Offset, until: Offset) -> impl Iterator<Item = Offset> {
    (from.0..until.0).map(Offset)
}

#[derive(Clone, Default)]
struct Log {
    entries: Vec<(Command, Option<Batch>)>,
    state: State,
}

impl Log {
    fn push(&mut self, command: Command) {
        let batch = matches!(command, Command::Produced { .. } | Command::Settled(_)).then(|| batch(&["record"]));
        self.state.apply(&command, batch.as_ref());
        self.entries.push((command, batch));
    }

    fn until(&self, index: u64) -> Log {
        let mut log = Log::default();
        self.entries[..index as usize].iter().for_each(|(command, _)| log.push(command.clone()));
        log
    }

    fn end(&self) -> Point {
        Point { index: self.entries.len() as u64, offset: self.state.end }
    }
}

struct Runner {
    epoch: Epoch,
    sinks: Vec<PartitionId>,
    unfenced: VecDeque<PartitionId>,
    former: Vec<PartitionId>,
    done: OffsetSet,
}

struct World {
    logs: Vec<Log>,
    runners: [Option<Runner>; 3],
    random: StdRng,
}

impl World {
    fn step(&mut self) {
        match (self.random.random_range(0..40), self.random.random_range(0..PIPELINES.len())) {
            (0, pipeline) => self.runners[pipeline] = None,
            (1..10, pipeline) => self.logs[pipeline % 2].push(Command::Produced { time_ms: 0 }),
            (_, pipeline) => self.work(pipeline),
        }
    }

    /// Commits the runner's next entry.
    fn work(&mut self, number: usize) {
        let (source, (input, choices)) = (source(number), PIPELINES[number]);
        let pipeline = source.pipeline;
        let Some(runner) = &mut self.runners[number] else {
            let sinks = Vec::from_iter(choices.choose_multiple(&mut self.random, 2).map(|&sink| id(sink)));
            let input = &mut self.logs[input];
            let epoch = input.state.inputs.next_epoch();
            input.push(Command::RunnerStarted { pipeline, epoch, watermark: Offset::ZERO, sinks: sinks.clone() });
            let told = input.state.inputs.runner(pipeline).unwrap();
            let former = told.sinks.iter().copied().filter(|sink| !sinks.contains(sink)).collect();
            self.runners[number] =
                Some(Runner { epoch, sinks, unfenced: told.sinks.into(), former, done: told.settled });
            return;
        };
        let (epoch, watermark) = (runner.epoch, self.logs[input].state.inputs.progress(pipeline).unwrap().watermark);
        let end = self.logs[input].state.end;
        let open = Vec::from_iter(offsets(watermark, end).filter(|&at| !runner.done.contains(at) && !is_tombstone(at)));
        if let Some(sink) = runner.unfenced.pop_front() {
            let sink = &mut self.logs[sink.index as usize];
            let held = sink.state.sinks.settled(source);
            assert!(sink.state.sinks.epoch(source) < Some(epoch), "the runner cannot fence");
            assert!(held.floor <= watermark && held.offsets.end() <= Some(end), "the input seems to have lost records");
            runner.done.union_with(&held.offsets);
            sink.push(Command::Fenced { source, epoch });
        } else if !runner.former.is_empty() {
            let (sinks, settled) = (std::mem::take(&mut runner.former), runner.done.clone());
            self.logs[input].push(Command::SinksRetired { pipeline, sinks, settled });
        } else if let Some(&offset) = open.choose(&mut self.random).filter(|_| self.random.random_ratio(2, 3)) {
            let origin = Origin { source, epoch, offsets: OffsetSet::from_iter([offset]), watermark };
            let sink = &mut self.logs[runner.sinks.choose(&mut self.random).unwrap().index as usize];
            assert_eq!(sink.state.sinks.check(&origin).unwrap(), Overlap::None);
            sink.push(Command::Settled(origin));
            runner.done.insert(offset);
        } else {
            let next = open.first().copied().unwrap_or(end);
            let dropped = offsets(watermark, next).filter(|&at| is_tombstone(at)).count() as u64;
            self.logs[input].push(Command::Advanced { pipeline, watermark: next, dropped });
        }
    }

    /// Visits the partitions in any order, while the pipelines go on.
    fn pass<T>(&mut self, mut left: BTreeSet<PartitionId>, visit: impl Fn(&Log) -> T) -> BTreeMap<PartitionId, T> {
        let mut found = BTreeMap::new();
        while let Some(&next) = left.iter().choose(&mut self.random) {
            (0..self.random.random_range(0..16)).for_each(|_| self.step());
            found.insert(next, visit(&self.logs[next.index as usize]));
            left.remove(&next);
        }
        found
    }

    /// Replaces the logs with those of a backup, and gives what a restore tells each.
    fn back_up(&mut self) -> BTreeMap<PartitionId, Standing> {
        let all = BTreeSet::from_iter((0..PARTITIONS).map(id));
        let checkpoints = self.pass(all.clone(), |log| (log.entries.len(), log.state.clone()));
        let progress = self.pass(all.clone(), Log::end);
        let (mut cuts, mut due) = (BTreeMap::new(), all);
        while !due.is_empty() {
            cuts.extend(self.pass(due.clone(), |log| Cut::new(log.state.readers(), log.end(), &log.state)));
            due = Cut::overtaken(&due, &cuts, |_| false);
        }
        let mut standings = BTreeMap::new();
        for (log, (id, (covered, state))) in self.logs.iter_mut().zip(checkpoints) {
            *log = log.until(cuts[&id].end.index);
            let mut trace = Trace::new(state, progress[&id].index);
            for (index, (command, batch)) in (0..).zip(&log.entries).skip(covered) {
                trace.apply(index, command, batch.as_ref());
            }
            standings.insert(id, trace.finish());
        }
        self.runners = Default::default();
        Standing::reconcile(&mut standings);
        standings
    }

    fn restore(&mut self, standings: BTreeMap<PartitionId, Standing>) {
        let commands = standings.into_values().map(|standing| standing.into_commands(Incarnation(1)));
        self.logs.iter_mut().zip(commands).for_each(|(log, commands)| commands.into_iter().for_each(|it| log.push(it)));
    }

    /// What `cluster recover` would do, which goes by the floors at the ends of the logs.
    fn recover(&mut self) {
        let remnant =
            |(index, log): (usize, &Log)| (id(index), Remnant { start: Offset::ZERO, state: log.state.clone() });
        let plan = Plan::new(&self.logs.iter().enumerate().map(remnant).collect(), Incarnation(2), |_| true);
        self.logs
            .iter_mut()
            .zip(plan.rewinds.into_values())
            .for_each(|(log, rewind)| log.push(Command::Rewound(rewind)));
        self.runners = Default::default();
    }

    /// Answers all that is left. Says whether every record then has one outcome, and whether drops are counted right.
    fn finish(&mut self) -> (bool, bool) {
        let (mut answered_once, mut counted) = (true, true);
        for (number, (input, _)) in PIPELINES.into_iter().enumerate() {
            let progress = |logs: &[Log]| logs[input].state.inputs.progress(source(number).pipeline);
            let end = self.logs[input].state.end;
            while progress(&self.logs).is_none_or(|progress| progress.watermark < end) {
                self.work(number);
            }
            let mut outcomes = Vec::new();
            for (command, _) in self.logs.iter().flat_map(|log| &log.entries) {
                if let Command::Settled(origin) = command {
                    outcomes.extend(origin.offsets.iter().filter(|_| origin.source == source(number)));
                }
            }
            outcomes.sort();
            let (tombstones, asked): (Vec<_>, Vec<_>) = offsets(Offset::ZERO, end).partition(|&at| is_tombstone(at));
            answered_once &= outcomes == asked;
            counted &= progress(&self.logs).unwrap().dropped == tombstones.len() as u64;
        }
        (answered_once, counted)
    }
}

/// Some have run for a while, and in some the pipelines have yet to start.
fn world(seed: u64) -> World {
    let logs = vec![Log::default(); PARTITIONS];
    let mut world = World { logs, runners: Default::default(), random: StdRng::seed_from_u64(seed) };
    (0..seed % 4 * 40).for_each(|_| world.step());
    world
}

#[test]
fn after_a_restore_and_a_restore_of_that_every_input_gets_exactly_one_outcome() {
    for seed in 0..SEEDS {
        let mut world = world(seed);
        for _ in 0..=seed % 2 {
            let standings = world.back_up();
            world.restore(standings);
        }
        assert_eq!(world.finish(), (true, true), "seed {seed}");
        world.recover();
        assert!(world.finish().0, "seed {seed}: a later recovery has misread the restored sinks");
    }
}

#[test]
fn the_floors_at_the_same_cuts_would_skip_or_repeat_records() {
    let goes_wrong = |&seed: &u64| {
        let mut world = world(seed);
        world.back_up();
        world.recover();
        !world.finish().0
    };
    let wrong = (0..SEEDS).filter(goes_wrong).count() as u64;
    assert!(wrong > SEEDS / 10, "only {wrong} histories are hard enough to tell the two apart");
}

#[test]
fn an_input_is_cut_again_if_it_lacks_the_start_of_a_pipeline_that_has_answered() {
    let mut world = world(0);
    world.logs[0].push(Command::Produced { time_ms: 0 });
    let cut = |log: &Log| Cut::new(log.state.readers(), log.end(), &log.state);
    let early = cut(&world.logs[0]);
    world.finish();
    let mut cuts = BTreeMap::from_iter((0..PARTITIONS).map(|index| (id(index), cut(&world.logs[index]))));
    let all = cuts.keys().copied().collect();
    assert_eq!(Cut::overtaken(&all, &cuts, |_| false), BTreeSet::new());
    let has_windows = |pipeline| pipeline == source(0).pipeline;
    assert_eq!(Cut::overtaken(&all, &cuts, has_windows), BTreeSet::from([id(0)]));
    cuts.insert(id(0), early);
    assert_eq!(Cut::overtaken(&all, &cuts, |_| false), BTreeSet::from([id(0)]));
}

#[test]
fn records_deleted_during_a_backup_come_back_if_a_pipeline_resumes_among_them() {
    let start_after = |watermark| {
        let resume = Resume { watermark: Offset(watermark), dropped: 0, settled: OffsetSet::default() };
        let standing = Standing { readers: [(PipelineId(Uuid::nil()), resume)].into(), ..Standing::default() };
        let mut state = State { end: Offset(9), ..State::default() };
        state.apply(&Command::Deleted { start: Offset(5) }, None);
        state.apply(&Command::Restored { incarnation: Incarnation(1), standing }, None);
        state.start
    };
    assert_eq!([3, 7].map(start_after), [Offset(3), Offset(5)]);
}

#[test]
fn a_restore_brings_back_the_closings_that_the_watermark_passed_during_the_backup() {
    let (pipeline, mut log) = (source(0).pipeline, Log::default());
    let closings = Vec::from_iter((0..4).map(|from| Closing { from: Offset(from), until_ms: from }));
    log.push(Command::RunnerStarted { pipeline, epoch: Epoch(1), watermark: Offset(0), sinks: Vec::new() });
    log.push(Command::WindowsClosed { pipeline, closings: closings.clone() });
    [1, 3].into_iter().for_each(|at| log.push(Command::Advanced { pipeline, watermark: Offset(at), dropped: 0 }));
    let mut trace = Trace::new(State::default(), 3);
    (0..).zip(&log.entries).for_each(|(index, (command, _))| trace.apply(index, command, None));
    trace.finish().into_commands(Incarnation(1)).into_iter().for_each(|command| log.push(command));
    assert_eq!(log.state.closings[&pipeline].to_vec(), closings[1..]);
}
