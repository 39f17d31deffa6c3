//! A follower's way through a topic: where it stands, what to ask for next, and what to tell. It does no I/O.
//!
//! It goes in rounds, in each of which every partition has one turn, so a busy one starves no other. The cursor moves
//! only as news is taken, so at any moment it lies between what has been told and what has not.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use serde::Serialize;

use super::basket::{Gleaning, Step, Steps};
use crate::browse::cursor::Line;
use crate::browse::shown::Cut;
use crate::browse::token::Token;
use crate::browse::visit::Place;
use crate::browse::{Cursor, Shown};
use crate::cluster::catalog::PartitionId;

/// Of the records that a follower holds, unless one alone is larger.
pub const ROOM_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    /// Comes first, so that a follower which has had no record still has a cursor.
    Ready {
        partitions: u32,
    },
    Record(Shown),
    /// Comes once.
    CaughtUp,
    Gap {
        partition: u32,
        offsets: Range<Offset>,
        reason: String,
    },
    /// The topic has more of them now.
    Partitions {
        partitions: u32,
    },
    Offline {
        partitions: Vec<u32>,
        reason: String,
    },
    Online {
        partitions: Vec<u32>,
    },
    /// Only the cursor, which may have passed records that are not for this follower.
    Progress,
}

pub struct Course {
    line: Line,
    partitions: u32,
    /// Those that have yet to have their turn in this round.
    due: BTreeSet<u32>,
    /// The one of them whose next record is larger than the usual room, and its size.
    laden: Option<(u32, usize)>,
    has_more: bool,
    has_caught_up: bool,
    offline: BTreeSet<u32>,
    notices: VecDeque<News>,
    steps: Steps,
}

impl News {
    /// Its `type`.
    pub fn name(&self) -> &'static str {
        match self {
            News::Ready { .. } => "ready",
            News::Record(_) => "record",
            News::CaughtUp => "caught_up",
            News::Gap { .. } => "gap",
            News::Partitions { .. } => "partitions",
            News::Offline { .. } => "offline",
            News::Online { .. } => "online",
            News::Progress => "progress",
        }
    }
}

impl Course {
    /// `line` fits a topic of so many `partitions`.
    pub fn new(line: Line, partitions: u32) -> Course {
        let (due, offline, steps) = Default::default();
        let notices = [News::Ready { partitions }].into();
        let mut course = Course {
            line,
            partitions,
            due,
            laden: None,
            has_more: false,
            has_caught_up: false,
            offline,
            notices,
            steps,
        };
        course.begin_round(partitions);
        course
    }

    pub fn cursor(&self) -> Cursor {
        Token(self.line.clone())
    }

    pub fn begin_round(&mut self, partitions: u32) {
        if partitions > self.partitions {
            self.partitions = partitions;
            self.line.widen(partitions);
            self.notices.push_back(News::Partitions { partitions });
        }
        self.due = self.line.places().map(|(id, _)| id.index).filter(|&index| index < partitions).collect();
        self.has_more = false;
    }

    pub fn is_round_over(&self) -> bool {
        self.due.is_empty()
    }

    /// Whether the round has read all that could be read.
    pub fn is_at_end(&self) -> bool {
        self.is_round_over() && !self.has_more
    }

    /// The places to look at next, and the room that this takes. All news must have been taken.
    pub fn due(&self) -> (Vec<(PartitionId, Place)>, usize) {
        let is_due = |index| self.laden.map_or(self.due.contains(&index), |(laden, _)| index == laden);
        let places = self.line.places().filter(|(id, _)| is_due(id.index));
        (places.collect(), self.laden.map_or(ROOM_BYTES, |(_, size_bytes)| size_bytes))
    }

    /// Those that can be watched, and whether there are others.
    pub fn ends(&self) -> (Vec<(PartitionId, Offset)>, bool) {
        let end = |(id, place): (PartitionId, Place)| match place {
            Place::At(end) if id.index < self.partitions && !self.offline.contains(&id.index) => Some((id, end)),
            _ => None,
        };
        (self.line.places().filter_map(end).collect(), !self.offline.is_empty())
    }

    /// `asked` are some of the partitions that were due, in their order.
    pub fn handle_gleaning(&mut self, asked: &[u32], gleaning: Gleaning) {
        let Gleaning { served, has_more, offline, wanted_bytes, steps, .. } = gleaning;
        let (served, unserved) = asked.split_at(served.min(asked.len()));
        served.iter().for_each(|index| _ = self.due.remove(index));
        self.laden = unserved.first().copied().zip(wanted_bytes.filter(|&size_bytes| size_bytes > ROOM_BYTES));
        (self.has_more, self.steps) = (self.has_more || has_more, steps);

        let unread = BTreeSet::from_iter(offline.iter().map(|(index, _)| *index));
        let back = served.iter().copied().filter(|index| !unread.contains(index) && self.offline.remove(index));
        let back = Vec::from_iter(back);
        self.notices.extend((!back.is_empty()).then_some(News::Online { partitions: back }));
        let (gone, reasons): (Vec<_>, Vec<_>) = offline.into_iter().filter(|it| self.offline.insert(it.0)).unzip();
        self.notices.extend(reasons.into_iter().next().map(|reason| News::Offline { partitions: gone, reason }));
    }

    /// Takes the answer to a look without room, which has only found places. `asked_ms` is a time before that look.
    pub fn take_places(&mut self, asked_ms: i64) {
        while self.poll_step().is_some() {}
        if self.is_round_over() {
            self.line.date_ends(asked_ms);
        }
    }

    pub fn poll_news(&mut self) -> Option<News> {
        self.notices.pop_front().or_else(|| self.poll_step()).or_else(|| {
            let is_new = !self.has_caught_up && self.is_at_end() && self.offline.is_empty();
            self.has_caught_up |= is_new;
            is_new.then_some(News::CaughtUp)
        })
    }

    fn poll_step(&mut self) -> Option<News> {
        self.steps.find_map(|(partition, step)| {
            let (next, news) = match step {
                Step::Record(whole) => {
                    let record = Record::from(whole);
                    (record.offset.next(), Some(News::Record(Shown::new(partition, &record, Cut::NONE))))
                }
                Step::Gap(offsets, reason) => (offsets.end, Some(News::Gap { partition, offsets, reason })),
                Step::Reach(next) => (next, None),
            };
            *self.line.place(partition) = Place::At(next);
            news
        })
    }
}
