//! Finds a result by its id in one partition, on the node that leads it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Record};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::id::{parse_id, result_id};
use super::index::{Index, Stretch};
use crate::cluster::catalog::{PartitionId, PipelineId, VariantId};
use crate::manifest::Name;
use crate::partition::orders::Order;
use crate::partition::{OrderError, Partition, PartitionError};
use crate::pipeline::{variant_of, workshop};
use crate::record::{Feedback, Judged, Postmark};

const SURVEY_BYTES: usize = 1 << 20;
const SEARCH_BYTES: usize = 64 << 10;
/// How long one order extends an index, before other searches get their turn.
const SURVEY_TIME_MAX: Duration = Duration::from_secs(1);
/// Shared by a node's indexes, within the bounds for each. A unit takes about 200 bytes.
const WEIGHT_TOTAL: usize = 256 << 10;
const WEIGHT_MIN: usize = 256;
const WEIGHT_MAX: usize = 16 << 10;
/// This is also how the indexes of deleted topics go.
const IDLE_MAX: Duration = Duration::from_secs(24 * 3600);

/// Every replica has the same record at a committed offset, so an index stays true whoever leads.
static INDEXES: LazyLock<Mutex<HashMap<(PartitionId, PipelineId), Shelved>>> = LazyLock::new(Mutex::default);
static READ_BYTES: LazyLock<Counter> = LazyLock::new(Counter::default);

struct Shelved {
    index: Arc<tokio::sync::Mutex<Index>>,
    used: Instant,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seek {
    pub id: String,
    /// Whether the answer must take in all that was committed before the order was given. If not, only what is recent
    /// is added to the index.
    pub is_final: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Sought {
    Found(Box<Answered>),
    Absent,
    /// The same order will carry on.
    Unfinished,
}

/// What is kept of a result.
#[derive(Serialize, Deserialize)]
pub struct Answered {
    time_ms: i64,
    key: Option<String>,
    variant: Option<VariantId>,
    value: Value,
}

#[derive(Serialize, Deserialize)]
struct Value {
    model: Name,
    version: String,
    text: Option<String>,
    label: Option<String>,
    input: Option<Box<RawValue>>,
    context: Option<Box<RawValue>>,
    request: Option<Box<RawValue>>,
}

pub fn register(registry: &mut Registry) {
    registry.register("feedback_search_bytes", "Bytes of results read to find those with feedback", READ_BYTES.clone());
}

impl Order for Seek {
    const NAME: &'static str = "order.seek_result";
    type Answer = Sought;

    async fn carry_out(self, sink: &Partition) -> Result<Sought, OrderError> {
        let Some(id) = parse_id(&self.id) else { return Ok(Sought::Absent) };
        if self.is_final {
            sink.confirm().await?;
        }
        let ((index, weight_max), began) = (index_of(sink, id.pipeline), Instant::now());
        let (end, mut searched) = (sink.end_offset(), RangeSet::new());
        loop {
            let mut index = index.lock().await;
            index.follow(sink.start_offset()..end);
            let mut candidates = index.candidates(id.partition, id.offset);
            candidates.retain(|offsets| searched.gaps(offsets).next().is_some());
            if candidates.is_empty() {
                let unread = index.next_unread().filter(|unread| self.is_final || index.is_recent(unread));
                let Some(unread) = unread else { return Ok(Sought::Absent) };
                survey(sink, id.pipeline, unread).await?.into_iter().for_each(|it| index.add(it, weight_max));
                if began.elapsed() > SURVEY_TIME_MAX {
                    return Ok(Sought::Unfinished);
                }
            }
            drop(index);
            for offsets in candidates {
                if let Some(answered) = search(sink, &self.id, offsets.clone()).await? {
                    return Ok(Sought::Found(answered));
                }
                searched.insert(offsets);
            }
        }
    }
}

/// With the weight that it may have.
fn index_of(sink: &Partition, pipeline: PipelineId) -> (Arc<tokio::sync::Mutex<Index>>, usize) {
    let (mut indexes, key, used) = (INDEXES.lock(), (sink.id(), pipeline), Instant::now());
    if !indexes.contains_key(&key) {
        indexes.retain(|_, shelved| shelved.used.elapsed() < IDLE_MAX);
    }
    let weight_max = (WEIGHT_TOTAL / (indexes.len() + 1)).clamp(WEIGHT_MIN, WEIGHT_MAX);
    let new = || Shelved { index: Arc::new(Index::new(sink.start_offset()..sink.end_offset()).into()), used };
    let shelved = indexes.entry(key).or_insert_with(new);
    shelved.used = used;
    (shelved.index.clone(), weight_max)
}

/// A stretch for each of the first batches.
async fn survey(sink: &Partition, pipeline: PipelineId, unread: Range<Offset>) -> Result<Vec<Stretch>, OrderError> {
    let batches = read(sink, unread.clone(), SURVEY_BYTES).await?;
    let surveying = workshop::run(move || {
        let (mut stretches, mut next) = (Vec::new(), unread.start);
        for batch in batches {
            let offsets = next..batch.next_offset().min(unread.end);
            let mut stretch = Stretch::new(offsets.clone(), batch.bytes().len());
            for record in results(&batch, offsets.clone()) {
                if let Some(id) = result_id(&record?).and_then(parse_id).filter(|id| id.pipeline == pipeline) {
                    stretch.note(id.partition, id.offset);
                }
            }
            stretches.push(stretch);
            next = offsets.end;
        }
        Ok(stretches)
    });
    surveying.await.map_err(unreadable)
}

async fn search(sink: &Partition, id: &str, offsets: Range<Offset>) -> Result<Option<Box<Answered>>, OrderError> {
    let mut next = offsets.start.max(sink.start_offset());
    while next < offsets.end {
        let (batches, id, wanted) =
            (read(sink, next..offsets.end, SEARCH_BYTES).await?, id.to_owned(), offsets.clone());
        next = batches.last().map_or(offsets.end, Batch::next_offset);
        let searching = workshop::run(move || {
            let own = |record: Record| (result_id(&record) == Some(&id)).then(|| Answered::of(&record)).flatten();
            let mut records = batches.iter().flat_map(|batch| results(batch, wanted.clone()));
            records.find_map(|record| record.map(own).transpose()).transpose()
        });
        if let Some(answered) = searching.await.map_err(unreadable)? {
            return Ok(Some(answered));
        }
    }
    Ok(None)
}

/// The first batches of `offsets`, and at least one.
async fn read(sink: &Partition, offsets: Range<Offset>, max_bytes: usize) -> Result<Vec<Batch>, OrderError> {
    let mut batches = match sink.read(offsets.start, max_bytes).await {
        Ok(batches) if !batches.is_empty() => batches,
        // Retention has overtaken the read, or this replica is behind the one that was indexed.
        Ok(_) | Err(PartitionError::OffsetOutOfRange { .. }) => {
            return Err(OrderError::Unknown("the partition changed while it was searched".to_owned()));
        }
        Err(error) => return Err(error.into()),
    };
    READ_BYTES.inc_by(batches.iter().map(|batch| batch.bytes().len() as u64).sum());
    batches.truncate(batches.partition_point(|batch| batch.base_offset() < offsets.end).max(1));
    Ok(batches)
}

/// No result is part of a transaction, so one that another producer has left open hides none.
fn results(batch: &Batch, offsets: Range<Offset>) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
    let records = (!batch.is_transactional() && !batch.is_control()).then(|| batch.records());
    records.into_iter().flatten().filter(move |record| !matches!(record, Ok(it) if !offsets.contains(&it.offset)))
}

fn unreadable(error: BatchError) -> OrderError {
    OrderError::Refused(error.to_string())
}

impl Answered {
    fn of(result: &Record) -> Option<Box<Answered>> {
        let value = serde_json::from_slice(result.value.as_deref()?).ok()?;
        let key = result.key.as_deref().map(|key| String::from_utf8_lossy(key).into_owned());
        Some(Box::new(Answered { time_ms: result.timestamp, key, variant: variant_of(result), value }))
    }

    pub fn judged(self, Feedback { id, score, correction, comment }: Feedback, feedback: Postmark) -> Judged {
        let Answered { time_ms, key, variant, value: Value { model, version, text, label, input, context, request } } =
            self;
        Judged {
            id,
            score,
            correction,
            comment,
            feedback,
            time_ms,
            key,
            model,
            version,
            variant,
            text,
            label,
            input,
            context,
            request,
        }
    }
}
