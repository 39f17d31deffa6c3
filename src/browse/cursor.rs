//! A line across a topic's partitions, and the page that lies on one side of it. It does no I/O.

use std::collections::BTreeSet;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::sheaf::{Direction, Step};
use super::sweep::Findings;
use super::token::Token;
use super::visit::Place;
use super::{BrowseError, Shown, Unread, partition_in};
use crate::cluster::catalog::{PartitionId, Topic, TopicId};
use crate::manifest::TopicSettings;

pub type Cursor = Token<Line>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    topic: TopicId,
    /// The one partition that it crosses, if it does not cross them all.
    only: Option<u32>,
    places: Vec<Place>,
}

/// Its records, with those that `unread` says are lost, are exactly those between its two cursors.
#[derive(Debug, Serialize)]
pub struct Page {
    /// The oldest first.
    pub records: Vec<Shown>,
    /// `None` if no record is older.
    pub older: Option<Cursor>,
    pub newer: Cursor,
    /// How many offsets follow `newer`. With compaction or transactions, there may be fewer records.
    pub behind: i64,
    pub unread: Vec<Unread>,
}

impl Line {
    pub(super) fn across(topic: &Topic, place: Place) -> Line {
        Line { topic: topic.id, only: None, places: vec![place; topic.settings.partitions as usize] }
    }

    /// Fits it to the topic as it is now, or to one partition of that.
    pub(super) fn fit(mut self, topic: &Topic, only: Option<u32>) -> Result<Line, BrowseError> {
        if self.topic != topic.id {
            return Err(BrowseError::ForeignCursor(topic.name.clone()));
        }
        if let Some(own) = self.only.filter(|&own| only.is_some_and(|only| only != own)) {
            return Err(BrowseError::NarrowCursor(own));
        }
        // All of a partition that was added since is newer than the line. It may also know of more than this node.
        let count = (self.places.len() as u32).clamp(topic.settings.partitions, TopicSettings::PARTITIONS_MAX);
        self.places.resize(if self.only.is_some() { 1 } else { count as usize }, Place::At(Offset::ZERO));
        if let Some(index) = self.only.or(only) {
            partition_in(topic, index)?;
            (self.places, self.only) = (vec![*self.place(index)], Some(index));
        }
        Ok(self)
    }

    /// Takes in the partitions that the topic has gained, all of which are newer than the line.
    pub(super) fn widen(&mut self, partitions: u32) {
        if self.only.is_none() {
            self.places.resize(self.places.len().max(partitions as usize), Place::At(Offset::ZERO));
        }
    }

    /// An end moves on, so one that could not be asked for is kept as a time.
    pub(super) fn date_ends(&mut self, asked_ms: i64) {
        self.places.iter_mut().filter(|place| **place == Place::End).for_each(|end| *end = Place::Time(asked_ms));
    }

    pub(super) fn places(&self) -> impl Iterator<Item = (PartitionId, Place)> {
        let ids = (self.only.unwrap_or(0)..).map(|index| PartitionId { topic: self.topic, index });
        ids.zip(self.places.iter().copied())
    }

    /// `asked_ms` is a time before the partitions were asked.
    pub(super) fn turn(mut self, direction: Direction, findings: Findings, asked_ms: i64) -> Page {
        let Findings { footings, sheaf, mut unread } = findings;
        self.date_ends(asked_ms);
        footings.iter().for_each(|footing| *self.place(footing.partition) = Place::At(footing.at));

        let (mut moved, mut records) = (self.clone(), Vec::new());
        for step in sheaf.into_steps() {
            let (partition, offsets) = step.span();
            *moved.place(partition) = Place::At(direction.beyond(&offsets));
            match step {
                Step::Record(record) => records.push(record),
                Step::Gap { reason, .. } => unread.push(Unread { partition, offsets: Some(offsets), reason }),
                Step::Hole { .. } => {}
            }
        }
        let (mut older, mut newer) = if direction == Direction::Older { (moved, self) } else { (self, moved) };
        if direction == Direction::Older {
            records.reverse();
        }
        unread.sort_by_key(|unread| unread.partition);

        let (mut exhausted, mut behind) = (BTreeSet::new(), 0);
        for footing in footings {
            if matches!(*older.place(footing.partition), Place::At(offset) if offset <= footing.held.start) {
                exhausted.insert(footing.partition);
            }
            if let Place::At(offset) = *newer.place(footing.partition) {
                behind += (footing.held.end - offset.max(footing.held.start)).max(0);
            }
        }
        let has_older = older.places().any(|(id, at)| at != Place::At(Offset::ZERO) && !exhausted.contains(&id.index));
        Page { records, older: has_older.then_some(Token(older)), newer: Token(newer), behind, unread }
    }

    pub(super) fn place(&mut self, partition: u32) -> &mut Place {
        &mut self.places[if self.only.is_some() { 0 } else { partition as usize }]
    }
}
