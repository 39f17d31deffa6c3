//! Cursors, while records come, are aborted and expire, nodes fail and partitions are added.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::world::{CALM, Event, NODES, OPENED_MS, Request, World};
use crate::browse::cursor::Line;
use crate::browse::sheaf::{Direction, PAGE_BYTES_MAX};
use crate::browse::token::Token;
use crate::browse::visit::Place;
use crate::browse::{Cursor, Page, Unread};
use crate::manifest::{Name, TopicSettings};

/// A console: one page, with more added at either end.
struct Reader {
    older: Option<Cursor>,
    newer: Cursor,
    behind: i64,
    /// As they are shown, from top to bottom.
    shown: Vec<(u32, i64)>,
    lost: Vec<(u32, i64)>,
}

impl Reader {
    fn open(world: &World, request: Request) -> Reader {
        let page = world.latest(request);
        let mut reader = Reader { older: None, newer: page.newer.clone(), behind: 0, shown: vec![], lost: vec![] };
        reader.take(page, Direction::Older);
        reader
    }

    fn turn(&mut self, world: &World, direction: Direction, request: Request) {
        if let Some(cursor) = if direction == Direction::Older { self.older.as_ref() } else { Some(&self.newer) } {
            let page = world.turn(cursor, direction, request);
            assert!(page.records.len() <= request.limit);
            self.take(page, direction);
        }
    }

    fn take(&mut self, page: Page, direction: Direction) {
        for Unread { partition, offsets, .. } in page.unread {
            self.lost.extend(offsets.into_iter().flat_map(|it| it.start.0..it.end.0).map(|offset| (partition, offset)));
        }
        let at = if direction == Direction::Older { 0 } else { self.shown.len() };
        self.shown.splice(at..at, page.records.iter().map(|record| (record.partition, record.offset.0)));
        match direction {
            Direction::Older => self.older = page.older,
            Direction::Newer => (self.newer, self.behind) = (page.newer, page.behind),
        }
    }

    fn read_to_both_ends(&mut self, world: &World) {
        for _ in 0..=world.logs.iter().map(|log| log.end.0).sum() {
            self.turn(world, Direction::Older, CALM);
            self.turn(world, Direction::Newer, CALM);
            if self.older.is_none() && self.behind == 0 {
                return;
            }
        }
        panic!("the cursors do not move");
    }
}

fn request() -> impl Strategy<Value = Request> {
    let parts = (1..9_usize, prop::option::weighted(0.3, 0..NODES), 1..12_usize);
    parts.prop_map(|(limit, node_down, reads_max)| Request { limit, node_down, reads_max })
}

fn append(damage: f64) -> impl Strategy<Value = Event> {
    let parts = (0..60_usize, prop::collection::vec(0..20_i64, 1..12), prop::bool::weighted(damage));
    parts.prop_map(|(partition, times, is_damaged)| Event::Append { partition, times, is_damaged })
}

fn abort() -> impl Strategy<Value = Event> {
    (0..60_usize, 1..15_usize).prop_map(|(partition, batches)| Event::Abort { partition, batches })
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        6 => append(0.1),
        2 => abort(),
        1 => (0..60_usize).prop_map(|partition| Event::Expire { partition }),
        1 => Just(Event::AddPartition),
        4 => request().prop_map(|request| Event::Turn(Direction::Older, request)),
        4 => request().prop_map(|request| Event::Turn(Direction::Newer, request)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn paging_back_and_tailing_lose_and_repeat_nothing(
        partitions in 1..6_u32,
        before in prop::collection::vec(prop_oneof![3 => append(0.1), 1 => abort()], 0..20),
        first in request(),
        after in prop::collection::vec(event(), 0..40),
    ) {
        let mut world = World::new(partitions);
        before.iter().for_each(|event| world.change(event, 0));
        let mut reader = Reader::open(&world, first);
        for event in &after {
            match event {
                Event::Turn(direction, request) => reader.turn(&world, *direction, *request),
                _ => world.change(event, OPENED_MS),
            }
        }
        reader.read_to_both_ends(&world);

        let mut counts = BTreeMap::<_, u32>::new();
        reader.shown.iter().chain(&reader.lost).for_each(|place| *counts.entry(*place).or_default() += 1);
        prop_assert!(counts.values().all(|&count| count == 1), "{counts:?}");
        for (index, log) in (0..).zip(&world.logs) {
            prop_assert!(reader.shown.iter().filter(|(partition, _)| *partition == index).is_sorted());
            for (batch, is_damaged) in &log.batches {
                let told = if *is_damaged { &reader.lost } else { &reader.shown };
                prop_assert!(batch.records().all(|record| told.contains(&(index, record.unwrap().offset.0))));
            }
        }
    }

    #[test]
    fn pages_are_full_and_in_the_order_of_time(batches in prop::collection::vec((0..5_usize, 1..12_i64), 1..30)) {
        let (mut world, mut now) = (World::new(5), 0);
        for (partition, count) in batches {
            world.logs[partition].append(now..now + count, b"", false);
            now += count;
        }
        let mut page = world.latest(CALM);
        loop {
            let from = (now - CALM.limit as i64).max(0);
            prop_assert_eq!(Vec::from_iter(page.records.iter().map(|it| it.timestamp)), Vec::from_iter(from..now));
            prop_assert_eq!(page.older.is_some(), from > 0);
            let Some(older) = &page.older else { break };
            prop_assert_eq!(&world.turn(older, Direction::Newer, CALM).records[..page.records.len()], &page.records);
            (page, now) = (world.turn(older, Direction::Older, CALM), from);
        }
    }
}

#[test]
fn pages_of_large_records_stay_within_their_size_and_still_cover_them_all() {
    let mut world = World::new(2);
    // Each of these bytes takes six as JSON.
    world.logs.iter_mut().for_each(|log| log.append(0..30, &[1; 20 << 10], false));
    let request = Request { limit: 500, ..CALM };
    let (mut page, mut count) = (world.latest(request), 0);
    loop {
        let size_bytes = json!(page.records).to_string().len();
        assert!(size_bytes <= PAGE_BYTES_MAX && (size_bytes > PAGE_BYTES_MAX / 2 || page.older.is_none()));
        count += page.records.len();
        let Some(older) = &page.older else { break };
        page = world.turn(older, Direction::Older, request);
    }
    assert_eq!(count, 60);
}

#[test]
fn aborted_stretches_that_take_many_pages_are_passed_in_both_directions() {
    let (mut world, hurried) = (World::new(4), Request { reads_max: 3, ..CALM });
    let mut tail = Reader::open(&world, CALM);
    for log in &mut world.logs {
        for time in 0..2 {
            log.abort(20);
            log.append([time], b"", false);
        }
        log.abort(20);
    }
    let mut back = Reader::open(&world, hurried);
    for _ in 0..4 * 62 {
        tail.turn(&world, Direction::Newer, hurried);
        back.turn(&world, Direction::Older, hurried);
    }
    for mut reader in [tail, back] {
        reader.shown.sort();
        assert_eq!(reader.shown, Vec::from_iter((0..4).flat_map(|index| [(index, 40), (index, 81)])));
        assert!(reader.older.is_none() && reader.behind == 0 && reader.lost.is_empty());
    }
}

#[test]
fn the_longest_cursor_fits_in_a_url() {
    let topic = World::new(TopicSettings::PARTITIONS_MAX).topic;
    let cursor = json!(Token(Line::across(&topic, Place::At(Offset(i64::MAX)))));
    let name = "n".repeat(Name::LENGTH_MAX);
    let url = format!("/api/topics/{name}/records?limit=500&wait_ms=30000&after={}", cursor.as_str().unwrap());
    assert!(url.parse::<axum::http::Uri>().is_ok(), "it has {} bytes", url.len());
}
