//! The work of an index's aide: a record's `outline`, its `chunking`, and the chunks' vectors, as one record.
//! `switch` has a generation that has been built take the old one's place.

mod chunking;
mod outline;
pub mod switch;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fatwood_engine::{Input, Output, Request};
use fatwood_storage::batch::{BatchBuilder, Record};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use self::chunking::{Chunking, Cutter};
use self::outline::Outline;
use super::errand::{Errand, Held};
use super::failure::{Failure, FailureKind, Halt, Setback};
use super::gate::Claim;
use super::outcome::{Outcome, Product};
use super::pending::Sink;
use super::site::Site;
use super::stage::Stage;
use super::timeline::Run;
use super::{retry, workshop};
use crate::cluster::catalog::{Catalog, Pipeline};
use crate::cluster::now_ms;
use crate::context::document::{Chunk, Document, Filing};
use crate::manifest::{IndexSpec, KeyError, Name};
use crate::models::{Answer, Prepared, Served};
use crate::partition::{Epoch, OrderError, Scribe, Source};

const CHUNK_TOKENS_DEFAULT: usize = 256;
/// By default, a chunk shares this fraction of its tokens with the next.
const OVERLAP_DIVISOR: usize = 8;
const CHUNKS_MAX: usize = 4096;
/// Enough to fill a batch, and so few that a long document does not hold up a short one.
const CHUNKS_AT_ONCE: usize = 32;
/// Below every query, and above shadows and replays. A generation that does not serve yet comes after one that does.
const SERVING_PRIORITY: i32 = i32::MIN + 3;
const BUILDING_PRIORITY: i32 = i32::MIN + 2;

/// A backlog of long documents must leave some of the workshop's threads to prompts.
static CUTTING: Semaphore = Semaphore::const_new(2);

pub struct Indexer {
    index: Name,
    outline: Outline,
    chunk_tokens: usize,
    chunk_overlap: Option<usize>,
    /// Of the documents' topic.
    partitions: u32,
    scribe: Scribe,
}

/// A document that lacks only its vectors.
struct Manuscript {
    document: Document,
    chunks: Vec<(String, Prepared)>,
}

/// Finds the faults in an index's template and expressions.
pub fn check(index: &Name, spec: &IndexSpec) -> Result<(), KeyError> {
    if !["{{", "{%"].iter().any(|tag| spec.text.contains(tag)) {
        let problem = "every document would have this same text; it is a template, as in \"{{ value.body }}\"";
        return Err(KeyError::new(format!("indexes.{index}.text"), problem));
    }
    Outline::compile(index, spec).map(drop)
}

impl Indexer {
    /// `None` unless `pipeline` is an index's aide.
    pub fn of(site: &Site, catalog: &Catalog, pipeline: &Pipeline) -> Result<Option<Indexer>, KeyError> {
        let Some((index, generation)) = pipeline.index().zip(catalog.generation_of(pipeline)) else { return Ok(None) };
        let spec = &generation.spec;
        Ok(Some(Indexer {
            index: index.clone(),
            outline: Outline::compile(index, spec)?,
            chunk_tokens: spec.chunk_tokens.map_or(CHUNK_TOKENS_DEFAULT, |tokens| tokens as usize),
            chunk_overlap: spec.chunk_overlap.map(|tokens| tokens as usize),
            partitions: catalog.topics[&spec.topic].settings.partitions,
            scribe: Scribe::new(site.metadata.clone(), site.courier.clone()),
        }))
    }

    /// Documents take their turns as they came, whatever priority their headers state.
    pub fn claim(record: &Record) -> Result<Claim, Failure> {
        outline::check_key(record.key.as_deref()).map(|_| Claim { priority: 0, tenant: None })
    }

    /// For a record whose turn has come.
    pub async fn embed(&self, mut errand: Errand) -> Result<Held, Halt> {
        loop {
            match self.attempt(&mut errand).await {
                Ok(Some(value)) => return Ok(errand.succeed(Product { sink: Sink::OUTPUT, value: value.into() })),
                Ok(None) => return Ok(errand.pass_on()),
                Err(Setback::Failure(failure)) => return Ok(errand.fail(failure)),
                Err(Setback::Superseded) => {}
                Err(Setback::Halt(halt)) => return Err(halt),
            }
        }
    }

    /// Makes a record's result one of the vectors topic. Fails for a tombstone whose key no document can have.
    pub fn address(&self, result: &mut Outcome, partition: u32) -> Result<(), Failure> {
        let key = outline::check_key(result.key.as_deref())?;
        let (key, value) = self.file(key, partition, result.input_timestamp, result.value.take());
        (result.key, result.value) = (Some(key), value);
        Ok(())
    }

    /// Gives a key and a value. `document` is `None` for a removal. That must outlast any older version in another
    /// partition, which a tombstone would not.
    fn file(&self, key: &str, partition: u32, timestamp: i64, document: Option<Bytes>) -> (Bytes, Option<Bytes>) {
        let removal = || (self.partitions > 1).then(|| Document { timestamp, ..Document::default() }.encode().into());
        (Filing { key, partition }.encode().into(), document.or_else(removal))
    }

    /// Removes the documents whose new versions are dead letters among these outcomes, or a search would go on finding
    /// what has been corrected, or given to another tenant.
    ///
    /// It is called just before they are written, when the keys' earlier outcomes have committed and their later ones
    /// wait. After a crash in between, the records are run again.
    pub async fn withdraw(
        &self,
        stage: &Stage,
        runner @ (source, _): (Source, Epoch),
        outcomes: Vec<&Outcome>,
    ) -> Result<(), OrderError> {
        let (mut removals, now_ms) = (BatchBuilder::new(), now_ms());
        for letter in outcomes.into_iter().filter(|outcome| outcome.failure.is_some()) {
            let Ok(key) = outline::check_key(letter.key.as_deref()) else { continue };
            let (key, value) = self.file(key, source.input.index, letter.input_timestamp, None);
            removals.push(now_ms, Some(&key[..]), value.as_deref(), &[]);
        }
        if !removals.is_empty() {
            self.scribe.write_for(Some(runner), stage.sink(Sink::OUTPUT).sink_for(source.input), removals).await?;
        }
        Ok(())
    }

    /// `None` if it has no text.
    async fn attempt(&self, errand: &mut Errand) -> Result<Option<Vec<u8>>, Setback> {
        let (stage, cast) = (errand.stage.clone(), errand.stage.cast());
        let part = cast.live().expect("an index has a model");
        errand.give_to(part);
        let model = &part.loaded.model;
        let manuscript = prepare(stage.clone(), model.clone(), errand.record.clone()).await;
        errand.timeline().prepared = Instant::now();
        let Some(Manuscript { mut document, chunks }) = manuscript? else { return Ok(None) };

        let priority = self.priority(&stage);
        let ask = |place: usize| retry::ask(&stage, model, &chunks[place].1, priority, || None);
        let answers: Vec<Answer> =
            stream::iter(0..chunks.len()).map(ask).buffered(CHUNKS_AT_ONCE).try_collect().await?;
        account_for(errand, &answers);
        for ((text, _), answer) in chunks.into_iter().zip(answers) {
            let vector = vector_of(answer, document.dimensions())?;
            document.chunks.push(Chunk { text, vector });
        }
        errand.ascribe_to(part);
        Ok(Some(document.encode()))
    }

    fn priority(&self, stage: &Stage) -> i32 {
        let catalog = stage.site.metadata.catalog();
        let serves = catalog.indexes.get(&self.index).is_some_and(|index| index.serving.id == stage.pipeline.id);
        if serves { SERVING_PRIORITY } else { BUILDING_PRIORITY }
    }

    fn cut(&self, text: &str, model: &Served) -> Result<Vec<(String, Prepared)>, Failure> {
        let (starts, tokens) = match model.in_engine() {
            Some(model) => (model.token_starts(text)?, self.chunk_tokens.min(model.text_tokens_max())),
            None => (chunking::guess_token_starts(text), self.chunk_tokens),
        };
        let chunking = Chunking { tokens, overlap: self.chunk_overlap.unwrap_or(tokens / OVERLAP_DIVISOR) };
        let prepare = |chunk: &str| {
            let input = Input::Text(chunk.to_owned());
            model.prepare(&Request { input, sampling: Default::default(), truncate: false })
        };
        let (mut cutter, mut chunks) = (Cutter::new(chunking, text, starts), Vec::new());
        while let Some((chunk, prepared)) = cutter.cut(prepare).transpose()? {
            if chunks.len() == CHUNKS_MAX {
                let problem = format!("it makes over {CHUNKS_MAX} chunks; divide it, or raise chunk_tokens");
                return Err(Failure::new(FailureKind::TooLarge, problem));
            }
            chunks.push((chunk.to_owned(), prepared));
        }
        Ok(chunks)
    }
}

/// `None` if it has no text, and then it needs no tenant either.
async fn prepare(stage: Arc<Stage>, model: Served, record: Record) -> Result<Option<Manuscript>, Failure> {
    let _thread = CUTTING.acquire().await;
    workshop::attempt(move || {
        let (indexer, reading) = (stage.indexer.as_ref().expect("it is an index's aide"), stage.recipe.read(&record)?);
        let chunks = indexer.cut(&indexer.outline.text(&reading)?, &model)?;
        if chunks.is_empty() {
            return Ok(None);
        }
        Ok(Some(Manuscript { document: indexer.outline.document(&reading, record.timestamp)?, chunks }))
    })
    .await
}

/// A document counts as one request, with the tokens of all its chunks.
fn account_for(errand: &mut Errand, answers: &[Answer]) {
    let mut whole = answers[0].clone();
    whole.response.prompt_tokens = answers.iter().map(|answer| answer.response.prompt_tokens).sum();
    let (read, finished) = (errand.timeline().read, Instant::now());
    let run = Run { started: whole.response.started, first_token: finished, finished, generates: false };
    errand.timeline().run = Some(run);
    errand.stage.metrics.observe(read, run, &whole);
}

/// `dimensions` are those of the document's earlier chunks, or 0. A server may answer anything.
fn vector_of(answer: Answer, dimensions: usize) -> Result<Vec<f32>, Failure> {
    let problem = match answer.response.output {
        Output::Embedding(vector) if dimensions != 0 && vector.len() != dimensions => "embeddings of different sizes",
        Output::Embedding(vector) if vector.iter().map(|it| it * it).sum::<f32>().is_normal() => return Ok(vector),
        Output::Embedding(_) => "an embedding that has no direction",
        _ => "no embedding",
    };
    Err(Failure::new(FailureKind::Model, format!("the model gave {problem}")))
}
