//! A board against a pipeline whose steps, and whose news of them, come in any order.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::board::{Audit, Board, Shift};
use super::queries::{Found, Heard};
use super::*;
use crate::calls::ledger::Ledger;
use crate::calls::relay::Cargo;
use crate::cluster::catalog::{PipelineId, TopicId};
use crate::partition::Mark;

const OUTPUT: usize = 0;
const DEAD_LETTERS: usize = 1;
const DROPPED: usize = 2;

struct World {
    board: Board,
    first: OutcomeId,
    sinks: [(PartitionId, Vec<Found>); 2],
    /// Where each record of the input is bound for.
    fates: Vec<usize>,
    unsettled: Vec<usize>,
    /// An append that has committed, and whose answer is on its way.
    unanswered: Option<std::ops::Range<usize>>,
    news: [VecDeque<(Shift, Heard)>; 2],
    calls: Vec<(std::ops::Range<usize>, oneshot::Receiver<Ending>)>,
}

impl World {
    fn new() -> World {
        let sinks = [(); 2].map(|()| (PartitionId { topic: TopicId::random(), index: 0 }, Vec::new()));
        let first = OutcomeId { pipeline: PipelineId::random(), partition: 0, offset: Offset::ZERO, incarnation: None };
        let (mut board, (fates, unsettled, unanswered, news, calls)) = (Board::default(), Default::default());
        sinks.iter().for_each(|(sink, _)| board.add_sink(*sink, Mark::START));
        World { board, first, sinks, fates, unsettled, unanswered, news, calls }
    }

    fn append(&mut self, fates: &[usize]) {
        self.answer_append();
        self.board.begin_append();
        let offsets = self.fates.len()..self.fates.len() + fates.len();
        self.fates.extend(fates);
        self.unsettled.extend(offsets.clone());
        self.unanswered = Some(offsets);
    }

    fn answer_append(&mut self) {
        let Some(offsets) = self.unanswered.take() else { return };
        let share = Arc::new(Arc::<Ledger>::default().admit("p", None, 0).unwrap());
        let first = OutcomeId { offset: Offset(offsets.start as i64), ..self.first };
        let (waiter, ended) = Waiter::new(first, offsets.len(), 0, share);
        self.board.enrol(waiter);
        self.calls.push((offsets, ended));
    }

    fn settle(&mut self, choice: usize) {
        let Some(place) = choice.checked_rem(self.unsettled.len()) else { return };
        let offset = self.unsettled.remove(place);
        let failure = (self.fates[offset] == DEAD_LETTERS).then(|| ("rejected".to_owned(), "no".to_owned()));
        let value = Cargo { bytes: offset.to_string().into() };
        if let Some((_, log)) = self.sinks.get_mut(self.fates[offset]) {
            log.push(Found { offset: Offset(offset as i64), incarnation: None, failure, value });
        }
    }

    fn read(&mut self, which: usize) {
        let (sink, log) = &self.sinks[which];
        let Some((Mark::At(from), lowest)) = self.board.place(*sink) else { return };
        let shift = self.board.shifts().into_iter().find(|(id, _)| id == sink).unwrap().1;
        let outcomes = log[from.0 as usize..].iter().filter(|found| found.offset >= lowest).cloned().collect();
        self.news[which].push_back((shift, Heard { next: Offset(log.len() as i64), outcomes }));
    }

    fn hear(&mut self, which: usize) {
        if let Some((shift, heard)) = self.news[which].pop_front() {
            self.board.hear(self.sinks[which].0, shift, heard);
        }
    }

    fn audit(&mut self) {
        self.board.hear_watermark(Offset(self.unsettled.first().copied().unwrap_or(self.fates.len()) as i64));
        if let Some(watermark) = self.board.overdue() {
            let ends = self.sinks.iter().map(|(sink, log)| (*sink, Offset(log.len() as i64))).collect();
            self.board.begin_audit(Audit { watermark, ends, verdict: CallError::new(CallErrorKind::Dropped, "") });
        }
    }

    fn finish(&mut self) {
        self.answer_append();
        (0..self.unsettled.len()).for_each(|_| self.settle(0));
        for which in [OUTPUT, DEAD_LETTERS] {
            self.read(which);
            (0..self.news[which].len()).for_each(|_| self.hear(which));
        }
        self.audit();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_call_hears_what_became_of_its_own_records(
        steps in vec((0..8_u8, 0..64_usize, vec(prop_oneof![4 => Just(OUTPUT), 1 => 1..=DROPPED], 1..4)), 0..120),
    ) {
        let mut world = World::new();
        for (step, choice, fates) in steps {
            match step {
                0 => world.append(&fates),
                1 => world.answer_append(),
                2..5 => world.settle(choice),
                5 => world.read(choice % 2),
                6 => world.hear(choice % 2),
                _ => world.audit(),
            }
        }
        world.finish();
        for (offsets, mut ended) in world.calls {
            match ended.try_recv().expect("it still waits") {
                Ok(values) => prop_assert_eq!(values, Vec::from_iter(offsets.map(|it| Bytes::from(it.to_string())))),
                Err(error) => {
                    let offset = crate::pipeline::parse_id(&error.id.unwrap()).unwrap().offset.0 as usize;
                    let fate = if error.kind == CallErrorKind::Dropped { DROPPED } else { DEAD_LETTERS };
                    prop_assert!(offsets.contains(&offset) && world.fates[offset] == fate);
                }
            }
        }
    }
}
