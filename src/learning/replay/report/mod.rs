//! Compares the original answers with those of a replay or a shadow. It is worked out from the log when it is asked for.

mod likeness;
mod pair;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use self::pair::{Corrections, Pair};
use self::tally::Tally;
use super::{ReplayError, Replays, unled};
use crate::cluster::catalog::{Catalog, Pipeline, PipelineId, Topic};
use crate::cluster::unblock;
use crate::learning::feedback;
use crate::manifest::Name;
use crate::partition::{Mark, Scan};
use crate::pipeline::{Answered, ERROR_KIND_HEADER};

/// A shadow has no end, so its report is of about so many of its latest results.
const SHADOW_RESULTS: u32 = 10_000;
const JOIN_PATIENCE: Duration = Duration::from_secs(3);
const ERROR_MESSAGE_HEADER: &str = "fatwood.error.message";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// `None` until something has been compared.
    pub task: Option<Task>,
    /// Present if what was written before it is left out.
    pub since_ms: Option<i64>,
    pub compared: u64,
    pub agreed: u64,
    /// The mean.
    pub similarity: Option<f64>,
    pub neighbours: Option<Neighbours>,
    /// How many of those compared have a correction, and how many a verdict.
    pub corrected: u64,
    pub judged: u64,
    pub original: Side,
    pub replayed: Side,
    pub failed: u64,
    pub failures: Vec<Failures>,
    /// Those that differ most come first.
    pub examples: Vec<Example>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub models: Vec<Author>,
    pub corrections_matched: u64,
    pub corrections_similarity: Option<f64>,
    pub judge_score: Option<f64>,
    pub judge_wins: u64,
    /// In the model, without the wait for it.
    pub latency_ms: Option<Percentiles>,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub model: Name,
    pub version: String,
    pub results: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub p99: u64,
}

/// Of a sample of embeddings, how many have the same nearest one on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbours {
    pub sampled: u64,
    pub agreed: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub kind: String,
    pub count: u64,
    /// Of one of them.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Example {
    /// The original result's.
    pub id: String,
    pub similarity: Option<f64>,
    pub question: Option<String>,
    /// A text or a label.
    pub original: Option<String>,
    pub replayed: Option<String>,
    pub correction: Option<String>,
    pub verdict: Option<crate::pipeline::Verdict>,
}

/// Where the outcomes are, and whose they are.
struct Outcomes<'a> {
    topics: [&'a Name; 2],
    aides: Arc<[PipelineId]>,
    last: Option<u32>,
}

impl Replays {
    /// Of what it has written so far, or of about the `last` so many.
    pub async fn report(&self, pipeline: &str, number: u32, last: Option<u32>) -> Result<Report, ReplayError> {
        let catalog = self.current_catalog().await?;
        let pipeline = catalog.pipeline(pipeline)?;
        let replay = catalog.replay(pipeline, number)?;
        let (topics, aides) = ([&replay.output, &replay.dead_letter], replay.aides[..].into());
        self.compare(&catalog, pipeline, Outcomes { topics, aides, last }).await
    }

    pub async fn shadow_report(&self, pipeline: &str, model: &str, last: Option<u32>) -> Result<Report, ReplayError> {
        let catalog = self.current_catalog().await?;
        let pipeline = catalog.pipeline(pipeline)?;
        let asks = |aide: &&Pipeline| aide.spec.model.as_ref().is_some_and(|name| name.as_str() == model);
        let aides = Vec::from_iter(catalog.shadows_of(&pipeline.name).filter(asks));
        let unknown = || ReplayError::NoShadow { of: pipeline.name.clone(), model: model.to_owned() };
        let topics = aides.first().map(|aide| [&aide.spec.output, &aide.dead_letter]).ok_or_else(unknown)?;
        let (aides, last) = (aides.iter().map(|aide| aide.id).collect(), last.or(Some(SHADOW_RESULTS)));
        self.compare(&catalog, pipeline, Outcomes { topics, aides, last }).await
    }

    async fn compare(&self, catalog: &Catalog, of: &Pipeline, outcomes: Outcomes<'_>) -> Result<Report, ReplayError> {
        let topic = |name: &Name| catalog.topics.get(name).ok_or_else(|| ReplayError::Deleted(name.clone()));
        let (results, dead_letters) = (topic(outcomes.topics[0])?, topic(outcomes.topics[1])?);
        let mut since_ms = None;
        if let Some(last) = outcomes.last {
            since_ms = self.time_of_last(catalog, results, last).await?;
            since_ms = since_ms.max(self.time_of_last(catalog, dead_letters, last).await?);
        }
        let (from, corrections) = (since_ms.map_or(Mark::START, Mark::Time), self.corrections(catalog, of).await?);

        let mut tally = Tally::default();
        let aides = outcomes.aides.clone();
        let pair = move |record: Record| {
            Pair::read(record.value.as_deref().filter(|_| Answered::is_by(&record, &aides))?, &corrections)
        };
        self.read(catalog, results, from, pair, |pair| tally.add(pair)).await?;
        let aides = outcomes.aides.clone();
        let failure = move |record: Record| {
            let texts = [ERROR_KIND_HEADER, ERROR_MESSAGE_HEADER].map(|name| header(&record, name));
            Answered::is_by(&record, &aides).then_some(texts)
        };
        self.read(catalog, dead_letters, from, failure, |[kind, message]| tally.add_failure(kind, message)).await?;
        Ok(Report { since_ms, ..unblock(move || tally.report()).await })
    }

    async fn corrections(&self, catalog: &Catalog, of: &Pipeline) -> Result<Arc<Corrections>, ReplayError> {
        // So that one which was sent a moment ago counts.
        drop(timeout(JOIN_PATIENCE, feedback::catch_up(&self.courier, catalog, of)).await);
        let unled = |cause| ReplayError::Unled { place: format!("the feedback on {:?}", of.name), cause };
        let extent = feedback::Extent::of(&self.courier, catalog, of, None).await.map_err(unled)?;
        let newest = extent.newest(&self.courier, |judged| judged.correction).await.map_err(unled)?;
        let corrections = newest.into_iter().filter_map(|(id, (_, correction))| Some((id, correction?)));
        Ok(Arc::new(HashMap::from_iter(corrections)))
    }

    /// Since when the topic has had about `count` records at most. `None` if it has had no more in all.
    async fn time_of_last(&self, catalog: &Catalog, topic: &Topic, count: u32) -> Result<Option<i64>, ReplayError> {
        let (each, mut since_ms) = (count.div_ceil(topic.settings.partitions).max(1), None);
        for id in topic.partitions() {
            let mut scan = Scan::new(&self.courier, id, Mark::Last(each));
            let stretch =
                scan.next(|record| Some((record.offset, record.timestamp))).await.map_err(unled(catalog, id))?;
            let first = stretch.unwrap_or_default().first().copied().filter(|(offset, _)| offset.0 > 0);
            since_ms = since_ms.max(first.map(|(_, time_ms)| time_ms));
        }
        Ok(since_ms)
    }

    async fn read<T: Send + 'static>(
        &self,
        catalog: &Catalog,
        topic: &Topic,
        from: Mark,
        pick: impl Fn(Record) -> Option<T> + Clone + Send + 'static,
        mut take: impl FnMut(T),
    ) -> Result<(), ReplayError> {
        for id in topic.partitions() {
            let mut scan = Scan::new(&self.courier, id, from);
            while let Some(stretch) = scan.next(pick.clone()).await.map_err(unled(catalog, id))? {
                stretch.into_iter().for_each(&mut take);
            }
        }
        Ok(())
    }
}

fn header(record: &Record, name: &'static str) -> String {
    let value = record.headers.iter().rfind(|header| header.key == name).and_then(|header| header.value.as_deref());
    String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
}
