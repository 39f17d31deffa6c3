//! Fills a pipeline's dossier from its outputs, its dead letters and `<pipeline>.judged`.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::contest::Grade;
use super::dossier::Dossier;
use super::window::Fate;
use crate::cluster::catalog::{Catalog, Lineage, PartitionId, Pipeline, PipelineId, Topic, VariantId};
use crate::cluster::now_ms;
use crate::manifest::PipelineSpec;
use crate::partition::orders::FindHeld;
use crate::partition::{Courier, Mark, OrderError, Scan};
use crate::pipeline::{ERROR_KIND_HEADER, own_headers, parse_id, variant_of};

/// The most that one reading takes of a topic. What came before those is passed over.
const TAIL: u32 = 4096;
const PARTITION_TAIL_MIN: u32 = 64;
const PARTITIONS_AT_ONCE: usize = 16;
/// No feedback is passed over in a contest. So much of each partition is read at a time.
const GRADE_STRETCHES: usize = 4;

pub struct Evidence {
    pub dossier: Dossier,
    /// What the dossier was opened for.
    terms: (Lineage, PipelineSpec),
    outcomes: BTreeMap<PartitionId, Offset>,
    grades: BTreeMap<PartitionId, Scan>,
}

/// What one reading found in a partition.
struct Tail {
    partition: PartitionId,
    end: Offset,
    /// If records were passed over, the time from which none were.
    whole_from_ms: Option<i64>,
    outcomes: Vec<(i64, VariantId, Fate)>,
}

#[derive(Deserialize)]
struct Timed {
    timing_ms: Timing,
    #[serde(default)]
    cached: bool,
}

#[derive(Deserialize)]
struct Timing {
    total: u32,
}

impl Evidence {
    pub fn new(lineage: &Lineage, spec: &PipelineSpec) -> Evidence {
        let (dossier, terms) = (Dossier::new(lineage, spec), (lineage.clone(), spec.clone()));
        Evidence { dossier, terms, outcomes: BTreeMap::new(), grades: BTreeMap::new() }
    }

    pub fn is_for(&self, lineage: &Lineage, spec: &PipelineSpec) -> bool {
        self.terms.0 == *lineage && self.terms.1 == *spec
    }

    /// Reads what is new. Its work is bounded, whatever the rate. Cancel-safe.
    pub async fn read(&mut self, courier: &Courier, catalog: &Catalog, pipeline: &Pipeline) -> Result<(), OrderError> {
        self.read_outcomes(courier, catalog, pipeline).await?;
        self.read_grades(courier, catalog, pipeline).await
    }

    /// A rate is only right if results and dead letters are from the same spans of time. So a reading counts only if
    /// every partition was read, and only from when none was passed over.
    async fn read_outcomes(
        &mut self,
        courier: &Courier,
        catalog: &Catalog,
        pipeline: &Pipeline,
    ) -> Result<(), OrderError> {
        let mut readings = Vec::new();
        for topic in pipeline.sinks().map(|name| &catalog.topics[name]) {
            let read = |id| read_tail(courier, pipeline.id, id, self.outcomes.get(&id).copied(), tail_of(topic));
            readings.extend(topic.partitions().map(read));
        }
        let tails: Vec<Tail> = stream::iter(readings).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await?;
        let whole_from_ms = tails.iter().filter_map(|tail| tail.whole_from_ms).max().unwrap_or(i64::MIN);
        self.outcomes.extend(tails.iter().map(|tail| (tail.partition, tail.end)));
        let mut outcomes = Vec::from_iter(tails.into_iter().flat_map(|tail| tail.outcomes));
        outcomes.sort_by_key(|&(time_ms, ..)| time_ms);
        for (time_ms, variant, fate) in outcomes.into_iter().filter(|&(time_ms, ..)| time_ms >= whole_from_ms) {
            self.dossier.add_outcome(variant, time_ms, fate);
        }
        Ok(())
    }

    async fn read_grades(
        &mut self,
        courier: &Courier,
        catalog: &Catalog,
        pipeline: &Pipeline,
    ) -> Result<(), OrderError> {
        if let Some(judged) = catalog.joiner_of(&pipeline.name).map(|joiner| &catalog.topics[&joiner.spec.output]) {
            let began_ms = self.dossier.contests.iter().map(|contest| contest.since_ms).min();
            let from = began_ms.map_or(Mark::Last(tail_of(judged)), Mark::Time);
            for partition in judged.partitions() {
                self.grades.entry(partition).or_insert_with(|| Scan::new(courier, partition, from));
            }
        }
        // The scans move only together with the dossier.
        let mut scans = self.grades.clone();
        let stretches = Vec::from_iter(scans.values_mut().map(read_some));
        let (mut grades, mut has_all) = (Vec::new(), true);
        for stretch in join_all(stretches).await {
            let (read, is_at_end) = stretch?;
            grades.extend(read);
            has_all &= is_at_end;
        }
        grades.sort_by_key(|grade| grade.postmark);
        self.dossier.add_grades(&grades);
        (self.grades, self.dossier.has_all_grades) = (scans, has_all);
        Ok(())
    }
}

/// Also gives whether the scan has come to its end.
async fn read_some(scan: &mut Scan) -> Result<(Vec<Grade>, bool), OrderError> {
    let mut grades = Vec::new();
    for _ in 0..GRADE_STRETCHES {
        let Some(stretch) = scan.next(Grade::of).await? else { return Ok((grades, true)) };
        grades.extend(stretch);
    }
    Ok((grades, false))
}

fn tail_of(topic: &Topic) -> u32 {
    (TAIL / topic.settings.partitions).max(PARTITION_TAIL_MIN)
}

async fn read_tail(
    courier: &Courier,
    pipeline: PipelineId,
    partition: PartitionId,
    read: Option<Offset>,
    count: u32,
) -> Result<Tail, OrderError> {
    let held = courier.send(partition, FindHeld).await?;
    let next = read.unwrap_or(held.start).max(held.start).min(held.end);
    let from = next.max(Offset(held.end.0 - i64::from(count)));
    let (mut scan, mut records) = (Scan::new(courier, partition, Mark::At(from)).until(held.end), Vec::new());
    let pick = move |record: Record| Some((record.offset, record.timestamp, fate_of(&record, pipeline)));
    while let Some(mut stretch) = scan.next(pick).await? {
        records.append(&mut stretch);
    }
    // Retention and compaction pass records over too.
    let (mut whole_from_ms, mut expected) = (None, read.unwrap_or(Offset::ZERO));
    for &(offset, time_ms, _) in &records {
        whole_from_ms = (offset > expected).then_some(time_ms).or(whole_from_ms);
        expected = Offset(offset.0 + 1);
    }
    let has_lost_all = records.is_empty() && held.start > expected;
    Ok(Tail {
        partition,
        end: if let Mark::At(end) = scan.mark() { end } else { held.end },
        whole_from_ms: whole_from_ms.or_else(|| has_lost_all.then(now_ms)),
        outcomes: records.into_iter().filter_map(|(_, time_ms, it)| it.map(|(id, fate)| (time_ms, id, fate))).collect(),
    })
}

/// `None` unless one of the pipeline's versions gave this outcome. Its topic may be another's too.
fn fate_of(record: &Record, pipeline: PipelineId) -> Option<(VariantId, Fate)> {
    let (variant, own) = (variant_of(record)?, own_headers(record));
    parse_id(str::from_utf8(own.first()?.value.as_deref()?).ok()?).filter(|id| id.pipeline == pipeline)?;
    let fate = match own.iter().find(|header| header.key == ERROR_KIND_HEADER) {
        Some(kind) if kind.value.as_deref() == Some(b"rejected") => Fate::Rejected,
        Some(_) => Fate::Failed,
        None => {
            let Timed { timing_ms, cached } = serde_json::from_slice(record.value.as_deref()?).ok()?;
            Fate::Answered((!cached).then_some(timing_ms.total))
        }
    };
    Some((variant, fate))
}
