//! A runner reduced to the messages that it sends.

use std::collections::BTreeSet;

use super::*;
use crate::partition::RunnerState;

/// The pipeline's filter.
pub fn is_dropped(offset: Offset) -> bool {
    offset.0 % 7 == 3
}

pub fn drops(from: Offset, until: Offset) -> u64 {
    (from.0..until.0).filter(|&offset| is_dropped(Offset(offset))).count() as u64
}

#[derive(Clone)]
pub enum Request {
    Produce,
    Start(Vec<PartitionId>),
    Fence { sink: usize, epoch: Epoch },
    Retire { epoch: Epoch, sinks: Vec<PartitionId>, settled: OffsetSet },
    Settle { sink: usize, origin: Origin },
    Advance { epoch: Epoch, watermark: Offset, dropped: u64 },
}

#[derive(Clone)]
pub enum Answer {
    Started(RunnerState),
    Fenced(Settled),
    Done,
}

/// The protocol's runner. It never learns that it has been replaced, so every earlier one lives on as a zombie.
pub struct Runner {
    sinks: Vec<PartitionId>,
    state: Option<RunnerState>,
    unfenced: BTreeSet<usize>,
    done: Settled,
    /// Sent and not yet acknowledged. A retry repeats it exactly.
    advancing: Option<Request>,
}

impl Runner {
    /// An edit of the pipeline decides which sink is left out.
    pub fn new(unused_sink: usize) -> Runner {
        let sinks = (1..PARTITIONS).filter(|&sink| sink != unused_sink).map(partition).collect();
        Runner { sinks, state: None, unfenced: BTreeSet::new(), done: Settled::default(), advancing: None }
    }

    /// `choice` picks among the records up to `end` that have no outcome. Past them, it advances.
    pub fn next_request(&mut self, choice: usize, end: Offset) -> Request {
        let Some(state) = &self.state else { return Request::Start(self.sinks.clone()) };
        let (epoch, committed) = (state.epoch, state.watermark);
        if let Some(&sink) = self.unfenced.first() {
            return Request::Fence { sink, epoch };
        }
        let former = Vec::from_iter(state.sinks.iter().copied().filter(|sink| !self.sinks.contains(sink)));
        if !former.is_empty() {
            return Request::Retire { epoch, sinks: former, settled: self.done.offsets.clone() };
        }
        let open = (committed.0..end.0).map(Offset);
        let open = Vec::from_iter(open.filter(|&offset| !self.done.contains(offset) && !is_dropped(offset)));
        match open.get(choice) {
            Some(&offset) => {
                // Neighbours share an entry, and each runner routes differently.
                let offsets = open.iter().copied().filter(|other| other.0 / 2 == offset.0 / 2).collect();
                let sink = self.sinks[(offset.0 as usize / 2 + epoch.0 as usize) % 2].index as usize;
                Request::Settle { sink, origin: Origin { source: SOURCE, epoch, offsets, watermark: committed } }
            }
            None => {
                let watermark = open.first().copied().unwrap_or(end);
                let advance = Request::Advance { epoch, watermark, dropped: drops(committed, watermark) };
                self.advancing.get_or_insert(advance).clone()
            }
        }
    }

    pub fn handle_answer(&mut self, request: Request, answer: Answer) {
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
