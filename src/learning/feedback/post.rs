//! Appends feedback to the topics of the pipelines that its ids name.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fatwood_storage::batch::{self, BatchBuilder};
use futures::future::try_join_all;
use serde_json::value::RawValue;

use super::Desk;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::now_ms;
use crate::manifest::Name;
use crate::partition::{OrderError, partition_of};
use crate::pipeline::parse_id;
use crate::record::{Feedback, FeedbackError};

const PIECES_MAX: usize = 10_000;

/// The feedback of one request, all of it checked and none of it written.
#[derive(Default)]
pub struct Bundle {
    topics: BTreeSet<Name>,
    batches: BTreeMap<PartitionId, Vec<BatchBuilder>>,
    pieces: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum PostError {
    #[error("the body is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the list has {0} entries, and the limit is {PIECES_MAX}")]
    TooMany(usize),
    #[error(transparent)]
    Malformed(#[from] FeedbackError),
    #[error("id: no pipeline has results with such an id; give a result's \"id\" as it stands. A model keeps none")]
    NoPipeline,
    #[error("pipeline {0:?} takes no feedback; add feedback = \"{0}.feedback\" to it")]
    NotTaken(Name),
    #[error("the feedback is larger than the max_batch_bytes of topic {0:?}")]
    TooLarge(Name),
    #[error("entry {0} of the list, counted from 0: {1}")]
    Entry(usize, Box<PostError>),
}

impl Bundle {
    /// `body` is one object, or a list of them.
    pub fn of(catalog: &Catalog, body: &Bytes) -> Result<Bundle, PostError> {
        let (mut bundle, now_ms) = (Bundle::default(), now_ms());
        let json: &RawValue = serde_json::from_slice(body)?;
        if !json.get().starts_with('[') {
            return bundle.add(catalog, json, now_ms).map(|()| bundle);
        }
        let list: Vec<&RawValue> = serde_json::from_str(json.get())?;
        if list.len() > PIECES_MAX {
            return Err(PostError::TooMany(list.len()));
        }
        for (place, json) in list.into_iter().enumerate() {
            bundle.add(catalog, json, now_ms).map_err(|error| PostError::Entry(place, error.into()))?;
        }
        Ok(bundle)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.topics.iter()
    }

    fn add(&mut self, catalog: &Catalog, json: &RawValue, now_ms: i64) -> Result<(), PostError> {
        // In valid JSON a line break is only ever spacing.
        let value = json.get().replace(['\r', '\n'], "");
        let id = Feedback::parse(value.as_bytes())?.id;
        let pipeline = parse_id(&id).and_then(|id| catalog.pipelines.values().find(|it| it.id == id.pipeline));
        let pipeline = pipeline.filter(|it| it.aide.is_none()).ok_or(PostError::NoPipeline)?;
        let name = pipeline.spec.feedback.as_ref().ok_or_else(|| PostError::NotTaken(pipeline.name.clone()))?;
        let (topic, key, value) = (&catalog.topics[name], Some(id.as_bytes()), Some(value.as_bytes()));
        let (bytes, limit) = (batch::record_bytes_max(key, value, &[]), topic.settings.max_batch_bytes);
        if batch::HEADER_BYTES + bytes > limit {
            return Err(PostError::TooLarge(name.clone()));
        }
        let partition = PartitionId { topic: topic.id, index: partition_of(id.as_bytes(), topic.settings.partitions) };
        let batches = self.batches.entry(partition).or_default();
        if batches.last().is_none_or(|batch| batch.size_bytes() + bytes > limit) {
            batches.push(BatchBuilder::new());
        }
        batches.last_mut().expect("one has room").push(now_ms, key, value, &[]);
        self.topics.insert(name.clone());
        self.pieces += 1;
        Ok(())
    }
}

impl Desk {
    /// Gives the number of pieces, once all are committed. After an error some may be.
    pub async fn post(&self, bundle: Bundle) -> Result<usize, OrderError> {
        let write = |(partition, batches): (PartitionId, Vec<BatchBuilder>)| async move {
            for batch in batches {
                self.scribe.write(partition, batch).await?;
            }
            Ok::<_, OrderError>(())
        };
        try_join_all(Vec::from_iter(bundle.batches.into_iter().map(write))).await?;
        self.posted.inc_by(bundle.pieces as u64);
        Ok(bundle.pieces)
    }
}
