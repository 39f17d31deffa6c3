//! A follower of logs in memory, which is cut off, loses its leaders and is overtaken by retention at any point.

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::basket::{Basket, Picked};
use super::course::{Course, News, ROOM_BYTES};
use crate::browse::cursor::Line;
use crate::browse::visit::Place;
use crate::cluster::catalog::{Topic, TopicId};
use crate::manifest::TopicSettings;

const KEYS: [&[u8]; 2] = [b"a", b"b"];
const SIZES: [usize; 4] = [0, 10, ROOM_BYTES / 3, ROOM_BYTES + 1];
const NODES: u32 = 2;

#[derive(Clone, Debug)]
enum Event {
    /// Each record as the indexes of its key and its size.
    Append {
        partition: usize,
        records: Vec<(usize, usize)>,
        is_aborted: bool,
    },
    Expire {
        partition: usize,
    },
    AddPartition,
    /// Takes up to so many news, and asks for more if there are none.
    Read {
        news: usize,
        is_leader_down: bool,
    },
    Resume,
}

#[derive(Default)]
struct Log {
    batches: Vec<Batch>,
    start: Offset,
    end: Offset,
    /// The offsets and sizes of the records that the follower is owed, and has not been told of.
    owed: Vec<(Offset, usize)>,
}

struct World {
    logs: Vec<Log>,
    key: Option<&'static [u8]>,
    course: Course,
}

impl World {
    fn handle(&mut self, event: Event) {
        let count = self.logs.len();
        match event {
            Event::Append { partition, records, is_aborted } => {
                let (log, mut batch) = (&mut self.logs[partition % count], BatchBuilder::new());
                for (delta, (key, size)) in (0..).zip(records) {
                    batch.push(0, Some(KEYS[key]), Some(&vec![b'x'; SIZES[size]]), &[]);
                    let is_owed = !is_aborted && self.key.is_none_or(|wanted| wanted == KEYS[key]);
                    log.owed.extend(is_owed.then_some((log.end + delta, SIZES[size])));
                }
                let stamped = [&log.end.0.to_be_bytes(), &batch.finish().bytes()[8..]].concat();
                let batch = Batch::split(stamped.into()).next().unwrap().unwrap();
                log.end = batch.next_offset();
                log.batches.push(if is_aborted { batch.emptied() } else { batch });
            }
            Event::Expire { partition } => {
                let log = &mut self.logs[partition % count];
                log.start = log.start.next().min(log.end);
            }
            Event::AddPartition => self.logs.push(Log::default()),
            Event::Read { news, is_leader_down } => {
                if !(0..news).all(|_| self.take()) {
                    self.look(is_leader_down);
                }
            }
            Event::Resume => {
                let mut line = self.course.cursor().0;
                line.widen(count as u32);
                self.course = Course::new(line, count as u32);
            }
        }
    }

    fn take(&mut self) -> bool {
        let Some(news) = self.course.poll_news() else { return false };
        assert_eq!(json!(news)["type"], news.name());
        match news {
            News::Record(record) => {
                let (offset, size) = self.logs[record.partition as usize].owed.remove(0);
                assert_eq!((record.offset, json!(record)["value"]["text"].as_str().unwrap().len()), (offset, size));
            }
            News::Gap { partition, offsets, .. } => {
                let log = &mut self.logs[partition as usize];
                assert!(!offsets.is_empty() && offsets.end <= log.start);
                log.owed.retain(|(offset, _)| !offsets.contains(offset));
            }
            _ => {}
        }
        true
    }

    fn look(&mut self, is_leader_down: bool) {
        if self.course.is_round_over() {
            self.course.begin_round(self.logs.len() as u32);
        }
        let (mut places, room_bytes) = self.course.due();
        let leader = places[0].0.index % NODES;
        places.retain(|(id, _)| id.index % NODES == leader);
        let mut basket = Basket::new(room_bytes);
        for &(id, place) in &places {
            let (log, Place::At(at)) = (&self.logs[id.index as usize], place) else { unreachable!() };
            if is_leader_down {
                basket.handle_offline(id.index, "down");
                continue;
            }
            let batches = Vec::from_iter(log.batches.iter().filter(|it| it.next_offset() > at).take(2).cloned());
            let picked = match Picked::nothing(id.index, at) {
                picked if at < log.start => picked.lose(log.start, "expired".to_owned()),
                picked => picked.pick(&batches, self.key, basket.room_bytes()),
            };
            if !basket.handle_picked(picked, place, log.end) {
                break;
            }
        }
        let gleaning = basket.finish();
        assert!(gleaning.steps.0.len() <= room_bytes + 32 * places.len());
        self.course.handle_gleaning(&Vec::from_iter(places.iter().map(|(id, _)| id.index)), gleaning);
    }
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let size = prop_oneof![6 => 0..2_usize, 1 => 2..SIZES.len()];
    let append = (0..8_usize, vec((0..KEYS.len(), size), 1..6), prop::bool::weighted(0.2));
    let append = append.prop_map(|(partition, records, is_aborted)| Event::Append { partition, records, is_aborted });
    let read = (1..5_usize, prop::bool::weighted(0.2));
    let event = prop_oneof![
        6 => append,
        1 => (0..8_usize).prop_map(|partition| Event::Expire { partition }),
        1 => Just(Event::AddPartition),
        8 => read.prop_map(|(news, is_leader_down)| Event::Read { news, is_leader_down }),
        1 => Just(Event::Resume),
    ];
    vec(event, 0..50)
}

#[test]
fn every_record_is_told_once_whole_and_in_order_or_lies_in_a_gap() {
    let seeded = RngSeed::Fixed(1);
    let config = ProptestConfig { cases: 48, rng_seed: seeded, failure_persistence: None, ..Default::default() };
    proptest!(config, |(events in events(), has_key: bool)| {
        let settings = TopicSettings { partitions: 2, ..TopicSettings::default() };
        let topic = Topic { id: TopicId::random(), name: "t".parse().unwrap(), settings };
        let course = Course::new(Line::across(&topic, Place::At(Offset::ZERO)), 2);
        let mut world = World { logs: vec![Log::default(), Log::default()], key: has_key.then_some(KEYS[0]), course };
        events.into_iter().for_each(|event| world.handle(event));
        // The first end may be that of a round which began before the last append.
        for _ in 0..2 {
            for looks in 0.. {
                while world.take() {}
                prop_assert!(looks < 2000, "it makes no progress");
                if looks > 0 && world.course.is_at_end() {
                    break;
                }
                world.look(false);
            }
        }
        prop_assert!(world.logs.iter().all(|log| log.owed.is_empty()));
    });
}
