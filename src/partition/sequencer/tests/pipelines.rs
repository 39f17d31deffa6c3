use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use uuid::Uuid;

use super::*;
use crate::cluster::catalog::{PartitionId, PipelineId, TopicId};
use crate::partition::fixture::batch;
use crate::partition::state::Command;
use crate::partition::{Epoch, OffsetSet, Origin, PartitionError, Progress, RunnerState, Settled, Source};

const PIPELINE: PipelineId = PipelineId(Uuid::from_bytes([b'p'; 16]));
const SOURCE: Source = Source { pipeline: PIPELINE, input: partition(INPUT) };
const INPUT: usize = 0;
/// The input, and three sinks of which each runner uses two.
const PARTITIONS: usize = 4;
const RECORDS: i64 = 40;

const fn partition(index: usize) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_bytes([b't'; 16])), index: index as u32 }
}

fn set(offsets: &[i64]) -> OffsetSet {
    offsets.iter().copied().map(Offset).collect()
}

fn origin(epoch: u64, offsets: &[i64], watermark: i64) -> Origin {
    Origin { source: SOURCE, epoch: Epoch(epoch), offsets: set(offsets), watermark: Offset(watermark) }
}

fn settle(sink: &mut Sequencer, origin: Origin) -> Result<(), PartitionError> {
    sink.settle(origin, batch(&["outcome"]), ROOMY)
}

#[test]
fn a_sink_takes_outcomes_only_from_the_runner_that_fenced_last() {
    let sink = &mut Sequencer::new(State::default());
    assert!(matches!(settle(sink, origin(1, &[0], 0)), Err(PartitionError::Fenced { .. })));
    sink.fence(SOURCE, Epoch(1)).unwrap();
    settle(sink, origin(1, &[1, 5], 0)).unwrap();
    settle(sink, origin(1, &[4], 3)).unwrap();

    assert_eq!(sink.fence(SOURCE, Epoch(2)).unwrap(), Settled { floor: Offset(3), offsets: set(&[4, 5]) });
    assert!(matches!(settle(sink, origin(1, &[6], 3)), Err(PartitionError::Fenced { .. })));
    assert!(matches!(sink.fence(SOURCE, Epoch(1)), Err(PartitionError::Fenced { .. })));
    sink.forget(PIPELINE);
    assert!(matches!(settle(sink, origin(2, &[6], 3)), Err(PartitionError::Fenced { .. })));
    assert_eq!(sink.state.end, Offset(2));
}

#[test]
fn a_repeated_settle_writes_nothing_and_a_partial_one_is_refused() {
    let sink = &mut Sequencer::new(State::default());
    sink.fence(SOURCE, Epoch(1)).unwrap();
    settle(sink, origin(1, &[0, 1], 0)).unwrap();
    settle(sink, origin(1, &[3], 2)).unwrap();
    let no_room = Room { batch_bytes_max: 1, disk_full: true };
    sink.settle(origin(1, &[0, 1], 0), batch(&["outcome"]), no_room).unwrap();
    settle(sink, origin(1, &[3], 2)).unwrap();
    assert!(matches!(settle(sink, origin(1, &[3, 4], 2)), Err(PartitionError::PartlySettled)));
    assert_eq!(sink.state.end, Offset(2));
}

#[test]
fn only_the_first_start_sets_the_watermark_and_only_the_last_runner_moves_it() {
    let input = &mut Sequencer::new(State::default());
    input.append(batch(&["a", "b"]), ROOMY, 0).unwrap();
    let first = input.start_runner(PIPELINE, None, vec![partition(1)]);
    input.append(batch(&["c", "d"]), ROOMY, 0).unwrap();
    let second = input.start_runner(PIPELINE, Some(Offset::ZERO), vec![partition(2)]);
    assert_eq!((second.watermark, second.sinks), (Offset(2), vec![partition(1), partition(2)]));

    assert!(matches!(input.advance(PIPELINE, first.epoch, Offset(3), 0), Err(PartitionError::Fenced { .. })));
    let past_the_end = input.advance(PIPELINE, second.epoch, Offset(5), 0);
    assert!(matches!(past_the_end, Err(PartitionError::OffsetOutOfRange { .. })));
    for watermark in [4, 4, 3] {
        input.advance(PIPELINE, second.epoch, Offset(watermark), 1).unwrap();
    }
    assert_eq!(input.state.inputs.progress(PIPELINE), Some(Progress { watermark: Offset(4), dropped: 1 }));

    input.forget(PIPELINE);
    let anew = input.start_runner(PIPELINE, Some(Offset::ZERO), Vec::new());
    assert!(anew.epoch > second.epoch && anew.watermark == Offset::ZERO);
}

/// The pipeline's filter.
fn is_dropped(offset: Offset) -> bool {
    offset.0 % 7 == 3
}

fn drops(from: Offset, until: Offset) -> u64 {
    (from.0..until.0).filter(|&offset| is_dropped(Offset(offset))).count() as u64
}

#[derive(Clone)]
enum Request {
    Start(Vec<PartitionId>),
    Fence { sink: usize, epoch: Epoch },
    Retire { epoch: Epoch, sinks: Vec<PartitionId>, settled: OffsetSet },
    Settle { sink: usize, origin: Origin },
    Advance { epoch: Epoch, watermark: Offset, dropped: u64 },
}

enum Answer {
    Started(RunnerState),
    Fenced(Settled),
    Done,
}

/// The protocol's runner. It never learns that it has been replaced, so every earlier one lives on as a zombie.
struct Runner {
    sinks: Vec<PartitionId>,
    state: Option<RunnerState>,
    unfenced: BTreeSet<usize>,
    done: Settled,
    /// Sent and not yet acknowledged. A retry repeats it exactly.
    advancing: Option<Request>,
}

impl Runner {
    /// An edit of the pipeline decides which sink is left out.
    fn new(unused_sink: usize) -> Runner {
        let sinks = (1..PARTITIONS).filter(|&sink| sink != unused_sink).map(partition).collect();
        Runner { sinks, state: None, unfenced: BTreeSet::new(), done: Settled::default(), advancing: None }
    }

    fn next_request(&mut self, choice: usize) -> Request {
        let Some(state) = &self.state else { return Request::Start(self.sinks.clone()) };
        let (epoch, committed) = (state.epoch, state.watermark);
        if let Some(&sink) = self.unfenced.first() {
            return Request::Fence { sink, epoch };
        }
        let former = Vec::from_iter(state.sinks.iter().copied().filter(|sink| !self.sinks.contains(sink)));
        if !former.is_empty() {
            return Request::Retire { epoch, sinks: former, settled: self.done.offsets.clone() };
        }
        let open = (committed.0..RECORDS).map(Offset);
        let open = Vec::from_iter(open.filter(|&offset| !self.done.contains(offset) && !is_dropped(offset)));
        match open.get(choice) {
            Some(&offset) => {
                // Neighbours share an entry, and each runner routes differently.
                let offsets = open.iter().copied().filter(|other| other.0 / 2 == offset.0 / 2).collect();
                let sink = self.sinks[(offset.0 as usize / 2 + epoch.0 as usize) % 2].index as usize;
                Request::Settle { sink, origin: Origin { source: SOURCE, epoch, offsets, watermark: committed } }
            }
            None => {
                let watermark = open.first().copied().unwrap_or(Offset(RECORDS));
                let advance = Request::Advance { epoch, watermark, dropped: drops(committed, watermark) };
                self.advancing.get_or_insert(advance).clone()
            }
        }
    }

    fn handle_answer(&mut self, request: Request, answer: Answer) {
        match (&mut self.state, request, answer) {
            (None, _, Answer::Started(state)) => {
                self.unfenced = state.sinks.iter().map(|sink| sink.index as usize).collect();
                self.done.offsets = state.settled.clone();
                self.state = Some(state);
            }
            (_, Request::Fence { sink, .. }, Answer::Fenced(settled)) => {
                self.unfenced.remove(&sink);
                self.done.floor = self.done.floor.max(settled.floor);
                self.done.offsets.union_with(&settled.offsets);
            }
            (Some(state), Request::Retire { .. }, _) => state.sinks = self.sinks.clone(),
            (_, Request::Settle { origin, .. }, _) => self.done.offsets.union_with(&origin.offsets),
            (Some(state), Request::Advance { watermark, .. }, _) => {
                state.watermark = state.watermark.max(watermark);
                self.advancing.take_if(|sent| matches!(sent, Request::Advance { watermark: w, .. } if *w == watermark));
            }
            _ => {}
        }
    }
}

/// The runner that asked, what it asked, and the answer.
type Reply = (usize, Request, Result<Answer, PartitionError>);

struct World {
    partitions: Vec<Model<Reply>>,
    runners: Vec<Runner>,
    /// Every message ever sent, with its sender. Any of them may arrive, any number of times.
    sent: Vec<(usize, Request)>,
}

impl World {
    fn new() -> World {
        let mut partitions = Vec::from_iter((0..PARTITIONS).map(|_| Model::new()));
        let input = &mut partitions[INPUT];
        input.replica.committed.write().end = Offset(RECORDS);
        input.sequencer = Sequencer::new(input.committed());
        World { partitions, runners: vec![Runner::new(1)], sent: Vec::new() }
    }

    /// Returns the message's number.
    fn send(&mut self, age: usize, choice: usize) -> usize {
        let runner = (self.runners.len() - 1).saturating_sub(age);
        self.sent.push((runner, self.runners[runner].next_request(choice)));
        self.sent.len() - 1
    }

    fn deliver(&mut self, message: usize) {
        let (runner, request) = self.sent[message].clone();
        let target = match request {
            Request::Fence { sink, .. } | Request::Settle { sink, .. } => sink,
            _ => INPUT,
        };
        self.partitions[target].submit(|sequencer| {
            let done = |()| Answer::Done;
            let answer = match request.clone() {
                Request::Start(sinks) => Ok(Answer::Started(sequencer.start_runner(PIPELINE, Some(Offset(0)), sinks))),
                Request::Fence { epoch, .. } => sequencer.fence(SOURCE, epoch).map(Answer::Fenced),
                Request::Retire { epoch, sinks, settled } => {
                    sequencer.retire_sinks(PIPELINE, epoch, sinks, settled).map(done)
                }
                Request::Settle { origin, .. } => settle(sequencer, origin).map(done),
                Request::Advance { epoch, watermark, dropped } => {
                    sequencer.advance(PIPELINE, epoch, watermark, dropped).map(done)
                }
            };
            (runner, request, answer)
        });
    }

    fn commit(&mut self, partition: usize, count: usize) {
        for (runner, request, answer) in self.partitions[partition].commit(count) {
            match answer {
                Ok(answer) => self.runners[runner].handle_answer(request, answer),
                Err(error) => assert!(matches!(error, PartitionError::Fenced { .. }), "{error}"),
            }
        }
    }

    fn exchange(&mut self, age: usize, choice: usize) {
        let message = self.send(age, choice);
        self.deliver(message);
        (0..PARTITIONS).for_each(|partition| self.commit(partition, usize::MAX));
    }

    /// No input has two outcomes, and below the watermark each has one. Returns the watermark.
    fn check(&self) -> Offset {
        let mut settled = BTreeSet::new();
        for entry in self.partitions.iter().flat_map(|partition| &partition.log) {
            if let Command::Settled(origin) = &entry.command {
                origin.offsets.iter().for_each(|offset| assert!(settled.insert(offset), "{offset} has two outcomes"));
            }
        }
        let Some(progress) = self.partitions[INPUT].committed().inputs.progress(PIPELINE) else { return Offset::ZERO };
        for offset in (0..progress.watermark.0).map(Offset) {
            assert_ne!(settled.contains(&offset), is_dropped(offset), "{offset} has no outcome");
        }
        assert_eq!(progress.dropped, drops(Offset::ZERO, progress.watermark));
        progress.watermark
    }
}

/// A runner's `age` is how many have started since.
#[derive(Clone, Debug)]
enum Step {
    Exchange { age: usize, choice: usize },
    Send { age: usize, choice: usize, copies: usize },
    DeliverLate(Index),
    Commit { partition: usize, count: usize },
    Crash { partition: usize, survivors: usize },
    Restart { unused_sink: usize },
}

fn step() -> impl Strategy<Value = Step> {
    let age = || prop_oneof![4 => Just(0), 1 => 1..3usize];
    let choice = || prop_oneof![4 => 0..6usize, 1 => Just(usize::MAX)];
    prop_oneof![
        10 => (age(), choice()).prop_map(|(age, choice)| Step::Exchange { age, choice }),
        8 => (age(), choice(), 0..3usize).prop_map(|(age, choice, copies)| Step::Send { age, choice, copies }),
        4 => any::<Index>().prop_map(Step::DeliverLate),
        4 => (0..PARTITIONS, 1..3usize).prop_map(|(partition, count)| Step::Commit { partition, count }),
        3 => (0..PARTITIONS, 0..3usize).prop_map(|(partition, survivors)| Step::Crash { partition, survivors }),
        2 => (1..PARTITIONS).prop_map(|unused_sink| Step::Restart { unused_sink }),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_input_gets_exactly_one_outcome(steps in prop::collection::vec(step(), 0..300)) {
        let mut world = World::new();
        world.exchange(0, 0);
        for step in steps {
            match step {
                Step::Exchange { age, choice } => world.exchange(age, choice),
                Step::Send { age, choice, copies } => {
                    let message = world.send(age, choice);
                    (0..copies).for_each(|_| world.deliver(message));
                }
                Step::DeliverLate(message) => world.deliver(message.index(world.sent.len())),
                Step::Commit { partition, count } => world.commit(partition, count),
                Step::Crash { partition, survivors } => world.partitions[partition].crash(survivors),
                Step::Restart { unused_sink } => world.runners.push(Runner::new(unused_sink)),
            }
            world.check();
        }
        world.runners.push(Runner::new(1));
        (0..RECORDS).for_each(|_| world.exchange(0, 0));
        prop_assert_eq!(world.check(), Offset(RECORDS));
    }
}
