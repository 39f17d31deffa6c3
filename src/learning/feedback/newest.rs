//! Finds the feedback that counts: on each result, the newest.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;

use crate::cluster::catalog::{Catalog, PartitionId, Pipeline};
use crate::partition::orders::FindHeld;
use crate::partition::{Courier, Mark, OrderError, Scan};
use crate::record::{Judged, Postmark};

/// Each holds its request and its answer in memory.
const JUDGEMENTS_MAX: usize = 50_000;

pub struct Judgements {
    /// The newest for each id, unless that withdraws the others. They are in the order of their postmarks, and are the
    /// last [`JUDGEMENTS_MAX`] if there are more.
    pub all: Vec<Judged>,
    /// By partition of `<pipeline>.judged`.
    pub read: Vec<Range<Offset>>,
}

/// Reads each partition of `<pipeline>.judged` up to its place in `until`, or else to its end. A pipeline that takes no
/// feedback has none.
pub async fn newest(
    courier: &Courier,
    catalog: &Catalog,
    pipeline: &Pipeline,
    until: Option<&[Offset]>,
) -> Result<Judgements, OrderError> {
    let extent = Extent::of(courier, catalog, pipeline, until).await?;
    let newest = extent.newest(courier, |judged| judged.says_anything()).await?;
    let standing = newest.into_iter().filter(|(_, (_, says_anything))| *says_anything);
    let mut standing = Vec::from_iter(standing.map(|(id, (postmark, _))| (postmark, id)));
    standing.sort_unstable();
    let mut wanted: HashSet<(Postmark, String)> = standing.into_iter().rev().take(JUDGEMENTS_MAX).collect();
    let mut all: Vec<Judged> = Vec::with_capacity(wanted.len());
    for mut scan in extent.scans(courier) {
        while let Some(stretch) = scan.next(|record: Record| Judged::read(&record)).await? {
            all.extend(stretch.into_iter().filter(|judged| wanted.remove(&(judged.feedback, judged.id.clone()))));
        }
    }
    all.sort_unstable_by(|a, b| (a.feedback, &a.id).cmp(&(b.feedback, &b.id)));
    Ok(Judgements { all, read: extent.0.into_iter().map(|(_, offsets)| offsets).collect() })
}

/// A part of `<pipeline>.judged` that is fixed, so that it reads the same each time.
pub(in crate::learning) struct Extent(Vec<(PartitionId, Range<Offset>)>);

impl Extent {
    pub async fn of(
        courier: &Courier,
        catalog: &Catalog,
        pipeline: &Pipeline,
        until: Option<&[Offset]>,
    ) -> Result<Extent, OrderError> {
        let judged = catalog.joiner_of(&pipeline.name).map(|joiner| &catalog.topics[&joiner.spec.output]);
        let mut parts = Vec::new();
        for partition in judged.map(|topic| Vec::from_iter(topic.partitions())).unwrap_or_default() {
            let held = courier.send(partition, FindHeld).await?;
            let end = until.map_or(held.end, |until| until.get(partition.index as usize).copied().unwrap_or_default());
            parts.push((partition, held.start..end.min(held.end).max(held.start)));
        }
        Ok(Extent(parts))
    }

    pub fn scans(&self, courier: &Courier) -> Vec<Scan> {
        let scan =
            |(id, offsets): &(_, Range<Offset>)| Scan::new(courier, *id, Mark::At(offsets.start)).until(offsets.end);
        self.0.iter().map(scan).collect()
    }

    /// By id. Only what `keep` makes of each stays in memory.
    pub async fn newest<T: Send + 'static>(
        &self,
        courier: &Courier,
        keep: fn(Judged) -> T,
    ) -> Result<HashMap<String, (Postmark, T)>, OrderError> {
        let mut newest = HashMap::<String, (Postmark, T)>::new();
        let pick = move |record: Record| Judged::read(&record).map(|it| (it.id.clone(), it.feedback, keep(it)));
        for mut scan in self.scans(courier) {
            while let Some(stretch) = scan.next(pick).await? {
                for (id, postmark, kept) in stretch {
                    if newest.get(&id).is_none_or(|(known, _)| *known < postmark) {
                        newest.insert(id, (postmark, kept));
                    }
                }
            }
        }
        Ok(newest)
    }
}
