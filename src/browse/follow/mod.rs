//! Following a topic, one partition or one key: every committed record, whole and in order, as it comes.
//!
//! A follower pulls. It asks one leader at a time for a basketful, and asks again only when its reader has taken that.
//! So a slow reader's backlog stays on disk, and no read is under way while it dawdles.

mod basket;
mod berths;
mod course;
mod glean;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use tokio::time::Instant;

use self::basket::{Basket, Overshoot};
pub use self::berths::{Berth, Tenancy};
pub use self::course::News;
use self::course::{Course, ROOM_BYTES};
pub(super) use self::glean::Glean;
use super::cursor::Line;
use super::growth::Vigil;
use super::visit::Place;
use super::{BrowseError, Browser, Cursor};
use crate::cluster::catalog::{CatalogError, Kind, TopicId};
use crate::cluster::now_ms;
use crate::manifest::{KeyError, Name};

/// A watch is renewed before an errand's patience ends.
const VIGIL_MAX: Duration = Duration::from_secs(10);

/// Where following begins.
pub enum Outset {
    Earliest,
    Latest,
    At(Offset),
    After(Cursor),
}

/// Why a follower cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Lapse {
    #[error("the topic was deleted")]
    Deleted,
    #[error("partition {} now ends before offset {}, which the cursor has passed", .0.partition, .0.held.end)]
    Rewound(Overshoot),
}

pub struct Follower {
    browser: Browser,
    topic: (Name, TopicId),
    key: Option<Bytes>,
    /// That of the catalog at the round's start.
    version: u64,
    course: Course,
    tenancy: Tenancy,
    berth: Option<Berth>,
}

impl Browser {
    /// Follows `only` one partition, or all. Clients differ in where they put a `key`, so it is sought in each of those.
    ///
    /// It returns once its place is fixed, so a follower from the latest gets whatever is sent after that.
    pub async fn follow(
        &self,
        name: &str,
        only: Option<u32>,
        key: Option<Bytes>,
        outset: Outset,
        tenancy: Tenancy,
    ) -> Result<Follower, BrowseError> {
        let (asked_ms, catalog) = (now_ms(), self.catalog_with(Kind::Topic, name).await?);
        let topic = &catalog.topics[name];
        let line = match outset {
            Outset::Earliest => Line::across(topic, Place::Near(Offset::ZERO)),
            Outset::Latest => Line::across(topic, Place::End),
            Outset::At(_) if only.is_none() && topic.settings.partitions > 1 => {
                let problem = format!("topic {name:?} has several partitions, so an offset needs a partition");
                return Err(CatalogError::from(KeyError::new("offset", problem)).into());
            }
            Outset::At(offset) => Line::across(topic, Place::At(offset)),
            Outset::After(cursor) => cursor.0,
        };
        let course = Course::new(line.fit(topic, only)?, topic.settings.partitions);
        let (browser, topic, version) = (self.clone(), (topic.name.clone(), topic.id), catalog.version);
        let mut follower = Follower { browser, topic, key, version, course, tenancy, berth: None };
        while !follower.course.is_round_over() {
            let outside = |Overshoot { offset, held, .. }| BrowseError::NoRecord { offset, held };
            follower.look(false).await.map_err(outside)?;
            follower.course.take_places(asked_ms);
        }
        Ok(follower)
    }
}

impl Follower {
    /// Moves the cursor past what it gives.
    pub fn poll_news(&mut self) -> Option<News> {
        self.course.poll_news()
    }

    pub fn cursor(&self) -> Cursor {
        self.course.cursor()
    }

    /// There is one while the news holds a large record.
    pub fn berth(&self) -> Option<Berth> {
        self.berth.clone()
    }

    /// Gives that up. Call it as soon as all news is taken.
    pub fn vacate(&mut self) {
        self.berth = None;
    }

    /// Reads on, after waiting for a while if it is at the end. Call it when all news is taken; it may bring none.
    pub async fn advance(&mut self) -> Result<(), Lapse> {
        if self.course.is_at_end() {
            let (ends, is_partial) = self.course.ends();
            let vigil = Vigil { ends, is_partial, version: self.version };
            if !self.browser.keep(vigil, Instant::now() + VIGIL_MAX).await {
                return Ok(());
            }
        }
        if self.course.is_round_over() {
            let (catalog, (name, id)) = (self.browser.metadata.catalog(), &self.topic);
            let topic = catalog.topics.get(name).filter(|topic| topic.id == *id).ok_or(Lapse::Deleted)?;
            self.version = catalog.version;
            self.course.begin_round(topic.settings.partitions);
        }
        self.look(true).await.map_err(Lapse::Rewound)
    }

    /// Asks the leader of the first partition that is due, about all of them that it leads.
    async fn look(&mut self, takes_records: bool) -> Result<(), Overshoot> {
        let (mut places, room_bytes) = self.course.due();
        if room_bytes > ROOM_BYTES {
            self.berth = Some(self.tenancy.take(room_bytes).await);
        }
        let picture = self.browser.metadata.view().picture();
        let leader = places.first().and_then(|&(id, _)| self.browser.leader_of(&picture, id));
        places.retain(|&(id, _)| self.browser.leader_of(&picture, id) == leader);
        let asked = Vec::from_iter(places.iter().map(|(id, _)| id.index));

        let glean = Glean { places, key: self.key.clone(), room_bytes: if takes_records { room_bytes } else { 0 } };
        let mut gleaning = self.browser.ask(leader, glean).await.unwrap_or_else(|error| {
            let mut empty = Basket::new(0);
            asked.iter().for_each(|&index| empty.handle_offline(index, &error));
            empty.finish()
        });
        gleaning.overshoot.take().map_or(Ok(()), Err)?;
        self.course.handle_gleaning(&asked, gleaning);
        Ok(())
    }
}
