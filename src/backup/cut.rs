//! Fixes where each log ends in a backup, without stopping anyone. `partition/state/restore/` says why these three
//! passes let pipelines carry on exactly. Every answer is about committed entries, so leaders may change in between.
//!
//! No transaction commits during the last pass, which begins with the coordinator's log. So one that this has as
//! committed has all its records in the other cuts, and its markers too unless it is still ending. The rest are aborted.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::{BackupError, Contents, Extent};
use crate::cluster::catalog::{Catalog, PartitionId, Topic};
use crate::cluster::{Baseline, Metadata, Term, now_ms};
use crate::coordinator::{Coordinator, OFFSETS_TOPIC};
use crate::partition::orders::Order;
use crate::partition::{Courier, Cut, MakeCut, TakeBaseline};

/// An order mostly waits for a sync, or for other nodes.
const CONCURRENCY: usize = 32;
const ATTEMPTS_MAX: usize = 10;
/// On top of one for each link of the longest chain, for pipelines that are made or edited meanwhile.
const SPARE_ROUNDS: usize = 8;

/// The checkpoints are in the order of the extents.
pub async fn cut(
    metadata: &Metadata,
    courier: &Courier,
    coordinator: &Coordinator,
) -> Result<(Contents, Vec<Baseline>), BackupError> {
    let began_ms = now_ms();
    metadata.sync().await?;
    for _ in 0..ATTEMPTS_MAX {
        let before = metadata.catalog();
        let passes = Cutter { courier, coordinator, catalog: &before }.run().await;
        // The catalog is taken last, so it has every pipeline and producer id that the logs name. But a watermark may
        // have passed outcomes in a partition that was not there to be cut, and a redrive must not be ahead of the cuts.
        metadata.sync().await?;
        let catalog = metadata.catalog();
        if partitions_of(&catalog) == partitions_of(&before)
            && catalog.redrives == before.redrives
            && let Some((term, extents, baselines)) = passes?
        {
            let (id, release, catalog) =
                (Uuid::new_v4(), env!("CARGO_PKG_VERSION").to_owned(), Catalog::clone(&catalog));
            return Ok((Contents { id, release, began_ms, term, catalog, extents }, baselines));
        }
    }
    Err(BackupError::Restless)
}

pub fn partitions_of(catalog: &Catalog) -> BTreeSet<PartitionId> {
    catalog.topics.values().flat_map(Topic::partitions).collect()
}

struct Cutter<'a> {
    courier: &'a Courier,
    coordinator: &'a Coordinator,
    catalog: &'a Catalog,
}

impl Cutter<'_> {
    /// `None` if a transaction may have committed during the last pass.
    async fn run(self) -> Result<Option<(Term, Vec<Extent>, Vec<Baseline>)>, BackupError> {
        let all = partitions_of(self.catalog);
        let baselines = self.pass(&all, TakeBaseline).await?;
        let progress = self.pass(&all, MakeCut).await?;
        let first = BTreeSet::from_iter(self.catalog.topics.get(OFFSETS_TOPIC).into_iter().flat_map(Topic::partitions));
        let mut cuts = BTreeMap::new();
        let last_pass = async {
            let term = self.cut_ends(first.clone(), &mut cuts).await?;
            Ok::<_, BackupError>(term.max(self.cut_ends(&all - &first, &mut cuts).await?))
        };
        let term =
            if first.is_empty() { Some(last_pass.await) } else { self.coordinator.without_commits(last_pass).await? };
        let Some(term) = term.transpose()? else { return Ok(None) };
        let extent = |(partition, (start, baseline))| {
            let (progress_index, end) = (progress[&partition].0.end.index, cuts[&partition].end);
            (Extent { partition, start, progress_index, end, compacted: 0 }, baseline)
        };
        let (extents, baselines) = baselines.into_iter().map(extent).unzip();
        Ok(Some((term, extents, baselines)))
    }

    /// Gives the highest term.
    async fn cut_ends(
        &self,
        mut due: BTreeSet<PartitionId>,
        cuts: &mut BTreeMap<PartitionId, Cut>,
    ) -> Result<Term, BackupError> {
        let mut highest = Term(0);
        let has_windows = |id| self.catalog.pipelines.values().any(|it| it.id == id && it.spec.window.is_some());
        for _ in 0..self.catalog.pipelines.len() + SPARE_ROUNDS {
            for (id, (cut, term)) in self.pass(&due, MakeCut).await? {
                cuts.insert(id, cut);
                highest = highest.max(term);
            }
            due = Cut::overtaken(&due, cuts, has_windows);
            if due.is_empty() {
                return Ok(highest);
            }
        }
        Err(BackupError::Restless)
    }

    async fn pass<O: Order>(
        &self,
        partitions: &BTreeSet<PartitionId>,
        order: O,
    ) -> Result<BTreeMap<PartitionId, O::Answer>, BackupError> {
        let order = &order;
        let ask = |id| async move {
            let answer = self.courier.send(id, order.clone()).await;
            Ok((id, answer.map_err(|cause| BackupError::Unled { place: self.catalog.partition_name(id), cause })?))
        };
        stream::iter(partitions.clone()).map(ask).buffer_unordered(CONCURRENCY).try_collect().await
    }
}
