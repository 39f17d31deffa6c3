//! An input, its sinks, its runners and the network between them, checked as each entry commits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::runner::{Answer, Request, Runner, drops, is_dropped};
use super::*;
use crate::partition::Incarnation;
use crate::partition::state::{Command, Plan, Remnant};

/// A record, as opposed to its offset: after a recovery, another may take that.
type Serial = usize;

/// The runner that asked, what it asked, and the answer.
type Reply = (usize, Request, Result<Answer, PartitionError>);

pub struct World {
    pub partitions: Vec<Model<Reply>>,
    pub runners: Vec<Runner>,
    /// Every request and every answer ever sent, with its runner. Any of them may arrive, any number of times.
    pub requests: Vec<(usize, Request)>,
    pub answers: Vec<(usize, Request, Answer)>,
    ledger: Ledger,
}

/// What the logs should come to, kept without the state machines' help.
#[derive(Default)]
struct Ledger {
    /// By offset.
    records: Vec<Serial>,
    /// Which record each result id has named.
    ids: HashMap<(Offset, Option<u32>), Serial>,
    /// The partition and the entry that hold each record's outcome.
    outcomes: BTreeMap<Serial, (usize, usize)>,
    /// The records whose outcome a recovery has lost, and could not tell.
    forfeited: BTreeSet<Serial>,
    /// For each partition, the last epoch that started on it or fenced it.
    epochs: [Epoch; PARTITIONS],
    /// How long each log was after the last recovery.
    recovered: [usize; PARTITIONS],
    recoveries: u32,
}

impl World {
    pub fn new() -> World {
        let partitions = Vec::from_iter((0..PARTITIONS).map(|_| Model::new()));
        let (requests, answers, ledger) = Default::default();
        World { partitions, runners: vec![Runner::new(1)], requests, answers, ledger }
    }

    pub fn end(&self) -> Offset {
        Offset(self.ledger.records.len() as i64)
    }

    /// `None` until a runner has started.
    pub fn progress(&self) -> Option<Progress> {
        self.partitions[INPUT].replica.committed.read().inputs.progress(PIPELINE)
    }

    pub fn produce(&mut self) {
        self.submit(0, Request::Produce);
    }

    /// `age` is how many runners have started since the sender. Returns the request's number.
    pub fn send(&mut self, age: usize, choice: usize) -> usize {
        let (runner, end) = ((self.runners.len() - 1).saturating_sub(age), self.end());
        self.requests.push((runner, self.runners[runner].next_request(choice, end)));
        self.requests.len() - 1
    }

    pub fn deliver(&mut self, number: usize) {
        let (runner, request) = self.requests[number].clone();
        self.submit(runner, request);
    }

    pub fn answer(&mut self, number: usize) {
        let (runner, request, answer) = self.answers[number].clone();
        self.runners[runner].handle_answer(request, answer);
    }

    /// Ends up to `count` requests. Unless they are `answered` now, their answers are late or lost.
    pub fn commit(&mut self, partition: usize, count: usize, answered: bool) {
        for _ in 0..count {
            let index = self.partitions[partition].log.len();
            let Some((runner, request, answer)) = self.partitions[partition].commit(1).pop() else { return };
            if index < self.partitions[partition].log.len() {
                self.check_entry(partition, index, &request);
                self.check_watermark();
            }
            match answer {
                Ok(answer) => self.answers.push((runner, request, answer)),
                Err(PartitionError::Fenced { .. }) => continue,
                Err(error) => panic!("{error}"),
            }
            if answered {
                self.answer(self.answers.len() - 1);
            }
        }
    }

    pub fn exchange(&mut self, age: usize, choice: usize) {
        let number = self.send(age, choice);
        self.deliver(number);
        (0..PARTITIONS).for_each(|partition| self.commit(partition, usize::MAX, true));
    }

    /// Each log loses its last entries, and every runner and message goes with the lost nodes. Only the partitions
    /// that are `reached` hear of the first attempt, which is interrupted.
    pub fn recover(&mut self, lost: [usize; PARTITIONS], reached: [bool; PARTITIONS]) {
        let ledger = &mut self.ledger;
        for ((model, lost), recovered) in self.partitions.iter_mut().zip(lost).zip(ledger.recovered) {
            model.log.truncate(model.log.len().saturating_sub(lost).max(recovered));
            model.checkpoint = (replica().checkpoint(), 0);
            model.restart();
        }
        ledger.records.truncate(self.partitions[INPUT].committed().end.0 as usize);
        self.forfeit_outcomes();
        self.rewind(reached);
        self.rewind([true; PARTITIONS]);
        self.ledger.recovered = std::array::from_fn(|partition| self.partitions[partition].log.len());
        self.ledger.epochs = Default::default();
        (self.runners, self.requests, self.answers) = (vec![Runner::new(1)], Vec::new(), Vec::new());
        self.check_watermark();
    }

    /// A lost outcome may stay lost only if a surviving entry of a sink, or the input's retired set, vouches for it.
    fn forfeit_outcomes(&mut self) {
        let floor = self.partitions.iter().map(|model| model.committed().sinks.settled(SOURCE).floor).max().unwrap();
        let retired = self.partitions[INPUT].committed().inputs.runner(PIPELINE).map(|runner| runner.settled);
        let vouched = Settled { floor, offsets: retired.unwrap_or_default() };
        let Ledger { records, outcomes, forfeited, .. } = &mut self.ledger;
        for (serial, _) in
            outcomes.extract_if(.., |_, (partition, index)| *index >= self.partitions[*partition].log.len())
        {
            if records.binary_search(&serial).is_ok_and(|offset| vouched.contains(Offset(offset as i64))) {
                forfeited.insert(serial);
            }
        }
    }

    fn rewind(&mut self, reached: [bool; PARTITIONS]) {
        let remnant = |index: usize| Remnant { start: Offset::ZERO, state: self.partitions[index].committed() };
        let remnants = (0..PARTITIONS).map(|index| (partition(index), remnant(index))).collect();
        self.ledger.recoveries += 1;
        for (id, rewind) in Plan::new(&remnants, Incarnation(self.ledger.recoveries), |_| true).rewinds {
            if reached[id.index as usize] {
                let model = &mut self.partitions[id.index as usize];
                model.log.push(Sequenced { command: Command::Rewound(rewind), records: None });
                model.restart();
            }
        }
    }

    fn submit(&mut self, runner: usize, request: Request) {
        let target = match request {
            Request::Fence { sink, .. } | Request::Settle { sink, .. } => sink,
            _ => INPUT,
        };
        self.partitions[target].submit(|sequencer| {
            let done = |()| Answer::Done;
            let answer = match request.clone() {
                // A pair at a time, since that is how runners group their outcomes.
                Request::Produce => sequencer.append(batch(&["a", "b"]), ROOMY, 0).map(|_| Answer::Done),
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

    fn check_entry(&mut self, partition: usize, index: usize, request: &Request) {
        let (model, ledger) = (&self.partitions[partition], &mut self.ledger);
        let newest = &mut ledger.epochs[partition];
        if let Request::Retire { epoch, .. }
        | Request::Advance { epoch, .. }
        | Request::Settle { origin: Origin { epoch, .. }, .. } = request
        {
            assert_eq!(epoch, newest, "a runner wrote after it was fenced");
        }
        match &model.log[index].command {
            Command::RunnerStarted { epoch, .. } | Command::Fenced { epoch, .. } => {
                assert!(std::mem::replace(newest, *epoch) < *epoch, "epoch {epoch} is not newer than the last");
            }
            Command::Produced { .. } => {
                let state = model.replica.committed.read();
                for offset in (ledger.records.len() as i64..state.end.0).map(Offset) {
                    let (id, serial) = ((offset, state.incarnation(offset).map(|it| it.0)), ledger.ids.len());
                    assert_eq!(ledger.ids.insert(id, serial), None, "two records have one id");
                    ledger.records.push(serial);
                }
            }
            Command::Settled(origin) => {
                for offset in origin.offsets.iter() {
                    let before = ledger.outcomes.insert(ledger.records[offset.0 as usize], (partition, index));
                    assert_eq!(before, None, "{offset} has two outcomes");
                }
            }
            _ => {}
        }
    }

    fn check_watermark(&self) {
        let Some(Progress { watermark, dropped }) = self.progress() else { return };
        let Ledger { records, outcomes, forfeited, recoveries, .. } = &self.ledger;
        for (offset, serial) in (0..).map(Offset).zip(&records[..watermark.0 as usize]) {
            let is_done = outcomes.contains_key(serial) || forfeited.contains(serial) || is_dropped(offset);
            assert!(is_done, "the watermark has passed {offset}, which has no outcome");
        }
        assert!(*recoveries > 0 || dropped == drops(Offset::ZERO, watermark), "{dropped} drops are counted");
    }
}
