//! Reads a page of a topic from the leaders of its partitions, and waits for one at its end.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fatwood_storage::Offset;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::cursor::Line;
use super::errand::Errand;
use super::growth::Vigil;
use super::sheaf::Direction;
use super::sweep::{Findings, Footing, Sweep};
use super::visit::{Place, visit};
use super::{BrowseError, Browser, Cursor, Page, Unread};
use crate::cluster::catalog::{Kind, PartitionId};
use crate::cluster::now_ms;
use crate::partition::{Partition, PartitionError, Partitions};

/// A node stops reading for a page after this long, or this much beyond each partition's first batch.
const READ_TIME_MAX: Duration = Duration::from_secs(5);
const READ_BYTES_MAX: usize = 64 << 20;

/// Where a topic is opened.
pub enum Opening {
    Latest,
    Before(Cursor),
    After(Cursor),
    From(Offset),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Gather {
    places: Vec<(PartitionId, Place)>,
    direction: Direction,
    limit: usize,
}

impl Browser {
    /// Up to `limit` records, of `only` one partition or of all. Going forward, it will `wait` for the first.
    pub async fn page(
        &self,
        name: &str,
        only: Option<u32>,
        opening: Opening,
        limit: usize,
        wait: Duration,
    ) -> Result<Page, BrowseError> {
        let (deadline, mut catalog) = (Instant::now() + wait, self.catalog_with(Kind::Topic, name).await?);
        let (direction, mut line) = match opening {
            Opening::Latest => (Direction::Older, Line::across(&catalog.topics[name], Place::End)),
            Opening::Before(cursor) => (Direction::Older, cursor.0),
            Opening::After(cursor) => (Direction::Newer, cursor.0),
            Opening::From(offset) => (Direction::Newer, Line::across(&catalog.topics[name], Place::Near(offset))),
        };
        loop {
            let page = self.read(line.fit(&catalog.topics[name], only)?, direction, limit).await;
            let has_moved = !page.records.is_empty() || page.unread.iter().any(|unread| unread.offsets.is_some());
            if direction == Direction::Older || has_moved || !self.keep(vigil(&page, catalog.version), deadline).await {
                return Ok(page);
            }
            (line, catalog) = (page.newer.0, self.metadata.catalog());
            catalog.find(Kind::Topic, name)?;
        }
    }

    async fn read(&self, line: Line, direction: Direction, limit: usize) -> Page {
        let (asked_ms, mut findings, mut answers) = (now_ms(), Findings::new(limit), FuturesUnordered::new());
        for (leader, places) in self.share_out(line.places(), |&(id, _)| id) {
            let indexes = Vec::from_iter(places.iter().map(|(id, _)| id.index));
            answers.push(async move { (indexes, self.ask(leader, Gather { places, direction, limit }).await) });
        }
        while let Some((indexes, answer)) = answers.next().await {
            match answer {
                Ok(found) => findings.merge(found),
                Err(error) => findings.unread.extend(indexes.into_iter().map(|index| Unread::for_now(index, &error))),
            }
        }
        line.turn(direction, findings, asked_ms)
    }
}

fn vigil(page: &Page, version: u64) -> Vigil {
    let unread = BTreeSet::from_iter(page.unread.iter().map(|unread| unread.partition));
    let end = |(id, place): (PartitionId, Place)| match place {
        Place::At(end) if !unread.contains(&id.index) => Some((id, end)),
        _ => None,
    };
    Vigil { ends: page.newer.0.places().filter_map(end).collect(), is_partial: !unread.is_empty(), version }
}

impl Errand for Gather {
    const NAME: &'static str = "browse.gather";
    type Answer = Findings;

    async fn run(self, partitions: &Partitions) -> Findings {
        let (mut sweep, mut open) = (Sweep::new(self.direction, self.limit), HashMap::new());
        for (id, place) in self.places {
            match stand(partitions, id, place).await {
                Ok((partition, footing)) => {
                    open.insert(id.index, partition);
                    sweep.add(footing);
                }
                Err(error) => sweep.findings.unread.push(Unread::for_now(id.index, error)),
            }
        }
        let (deadline, mut read_bytes) = (Instant::now() + READ_TIME_MAX, 0);
        while let Some(stride) = sweep.poll_stride() {
            if read_bytes > READ_BYTES_MAX || Instant::now() > deadline {
                sweep.put_off(stride);
                continue;
            }
            let decoder = stride.clone();
            match visit(&open[&stride.partition], stride.offset(), move |batch| decoder.decode(&batch)).await {
                Ok(visit) => {
                    read_bytes += if stride.is_first() { 0 } else { visit.stored_bytes };
                    sweep.handle_visit(stride, visit);
                }
                Err(error) => sweep.findings.unread.push(Unread::for_now(stride.partition, error)),
            }
        }
        sweep.findings
    }
}

/// Finds `place` in a partition that this node leads.
pub(super) async fn stand(
    partitions: &Partitions,
    id: PartitionId,
    place: Place,
) -> Result<(Partition, Footing), PartitionError> {
    let partition = partitions.tenure(id)?.partition;
    let at = place.find_in(&partition).await?;
    let held = partition.start_offset()..partition.stable_offset();
    Ok((partition, Footing { partition: id.index, at, held }))
}
