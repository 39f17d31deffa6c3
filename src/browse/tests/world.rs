//! A topic in memory, spread over three nodes, that is read by the same steps as a real one.

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder};
use serde_json::json;

use crate::browse::cursor::Line;
use crate::browse::sheaf::Direction;
use crate::browse::sweep::{Findings, Footing, Sweep};
use crate::browse::token::Token;
use crate::browse::visit::{Place, Visit};
use crate::browse::{Cursor, Page};
use crate::cluster::catalog::{Topic, TopicId};
use crate::manifest::TopicSettings;

pub const NODES: u32 = 3;
/// Records written before the first page are older than this, and the rest are not.
pub const OPENED_MS: i64 = 100;

#[derive(Default)]
pub struct Log {
    /// Each with whether it is damaged.
    pub batches: Vec<(Batch, bool)>,
    start: Offset,
    pub end: Offset,
}

/// How one request fares.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub limit: usize,
    pub node_down: Option<u32>,
    /// After this many, a node is out of time.
    pub reads_max: usize,
}

pub const CALM: Request = Request { limit: 7, node_down: None, reads_max: usize::MAX };

#[derive(Clone, Debug)]
pub enum Event {
    Append { partition: usize, times: Vec<i64>, is_damaged: bool },
    Abort { partition: usize, batches: usize },
    Expire { partition: usize },
    AddPartition,
    Turn(Direction, Request),
}

pub struct World {
    pub topic: Topic,
    pub logs: Vec<Log>,
}

impl Log {
    pub fn append(&mut self, times: impl IntoIterator<Item = i64>, value: &[u8], is_damaged: bool) {
        let mut batch = BatchBuilder::new();
        times.into_iter().for_each(|time| batch.push(time, None, Some(value), &[]));
        let stamped = [&self.end.0.to_be_bytes(), &batch.finish().bytes()[8..]].concat();
        let batch = Batch::split(stamped.into()).next().unwrap().unwrap();
        self.end = batch.next_offset();
        self.batches.push((batch, is_damaged));
    }

    /// Batches whose records are not to be read.
    pub fn abort(&mut self, batches: usize) {
        for _ in 0..batches {
            self.append([0, 0], b"", false);
            let (batch, _) = self.batches.last_mut().unwrap();
            *batch = batch.emptied();
        }
    }

    fn find(&self, place: Place) -> Offset {
        let mut records = self.batches.iter().flat_map(|(batch, _)| batch.records()).map(Result::unwrap);
        match place {
            Place::At(offset) | Place::Near(offset) => offset,
            Place::Time(time) => records.find(|record| record.timestamp >= time).map_or(self.end, |it| it.offset),
            Place::End => self.end,
        }
    }
}

impl World {
    pub fn new(partitions: u32) -> World {
        let settings = TopicSettings { partitions, ..TopicSettings::default() };
        let topic = Topic { id: TopicId::random(), name: "t".parse().unwrap(), settings };
        World { topic, logs: (0..partitions).map(|_| Log::default()).collect() }
    }

    pub fn change(&mut self, event: &Event, base_ms: i64) {
        let count = self.logs.len();
        match event {
            Event::Append { partition, times, is_damaged } => {
                self.logs[partition % count].append(times.iter().map(|time| base_ms + time), b"", *is_damaged);
            }
            Event::Abort { partition, batches } => self.logs[partition % count].abort(*batches),
            Event::Expire { partition } => {
                let log = &mut self.logs[partition % count];
                log.start = log.batches.drain(..log.batches.len().min(1)).fold(log.start, |_, it| it.0.next_offset());
            }
            Event::AddPartition => {
                self.logs.push(Log::default());
                self.topic.settings.partitions += 1;
            }
            Event::Turn(..) => {}
        }
    }

    pub fn latest(&self, request: Request) -> Page {
        self.turn(&Token(Line::across(&self.topic, Place::End)), Direction::Older, request)
    }

    pub fn turn(&self, cursor: &Cursor, direction: Direction, request: Request) -> Page {
        let cursor: Cursor = serde_json::from_value(json!(cursor)).unwrap();
        let (line, mut findings) = (cursor.0.fit(&self.topic, None).unwrap(), Findings::new(request.limit));
        for node in (0..NODES).filter(|&node| request.node_down != Some(node)) {
            let mut sweep = Sweep::new(direction, request.limit);
            for (id, place) in line.places().filter(|(id, _)| id.index % NODES == node) {
                let log = &self.logs[id.index as usize];
                sweep.add(Footing { partition: id.index, at: log.find(place), held: log.start..log.end });
            }
            findings.merge(self.gather(sweep, request.reads_max));
        }
        line.turn(direction, findings, OPENED_MS)
    }

    fn gather(&self, mut sweep: Sweep, mut reads_left: usize) -> Findings {
        while let Some(stride) = sweep.poll_stride() {
            if reads_left == 0 {
                sweep.put_off(stride);
                continue;
            }
            reads_left -= 1;
            let log = &self.logs[stride.partition as usize];
            let (offsets, found) = match log.batches.iter().find(|(batch, _)| batch.next_offset() > stride.offset()) {
                Some((batch, is_damaged)) if stride.offset() >= log.start => {
                    let found = if *is_damaged { Err("damaged".into()) } else { Ok(stride.decode(batch).unwrap()) };
                    (batch.base_offset()..batch.next_offset(), found)
                }
                _ => (Offset::ZERO..log.start, Err("expired".into())),
            };
            sweep.handle_visit(stride, Visit { offsets, stored_bytes: 0, found });
        }
        sweep.findings
    }
}
