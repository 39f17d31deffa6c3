//! Looks for a question's answer: under its key, and failing that among those of similar questions.

use std::ops::Range;
use std::sync::Arc;

use fatwood_engine::{Input, Request, Role};

use super::embedder::{Embedder, Piece};
use super::sketch::{Digest, Sketch};
use super::{Found, Key, wording};
use crate::manifest::Format;
use crate::pipeline::gate::Claim;
use crate::pipeline::question::Question;
use crate::pipeline::stage::Stage;
use crate::pipeline::workshop;
use crate::record::prose;

/// Takes the place of a question's text. A prompt cannot be empty.
const STAND_IN: &str = "?";

/// `None` if the question's answer is not to be cached. `own_seed` is its record's.
pub async fn consult<'a>(
    stage: &'a Stage,
    question: &Arc<Question>,
    claim: &Claim,
    own_seed: u64,
) -> Option<Found<'a>> {
    let spec = stage.pipeline.spec.cache.as_ref()?;
    let found = match (stage.site.cache.look_up(question.key?, spec.ttl.0, claim.priority).await, &spec.similar) {
        // Boxed, so that the journeys of other pipelines do not carry it.
        (Found::Miss(vacancy), Some(similar)) => match Box::pin(sketch(stage, question, claim, own_seed)).await {
            Some(sketch) => vacancy.or_similar(sketch, similar.above, spec.ttl.0).await,
            None => Found::Miss(vacancy),
        },
        (found, _) => found,
    };
    match &found {
        Found::Hit(hit) => stage.metrics.count_cache_hit(hit.similarity.is_some()),
        Found::Miss(_) => stage.metrics.count_cache_miss(),
    }
    Some(found)
}

async fn sketch(stage: &Stage, question: &Arc<Question>, claim: &Claim, own_seed: u64) -> Option<Sketch> {
    let cache = &stage.site.cache;
    let count_failure = || _ = cache.metrics.embedder_failures.inc();
    let Some(embedder) = stage.cast().embedder().and_then(|loaded| Embedder::if_well(loaded, &cache.rests)) else {
        count_failure();
        return None;
    };
    let (own_question, own_embedder, tenant) = (question.clone(), embedder.clone(), claim.tenant.clone());
    let has_template = stage.pipeline.spec.prompt.is_some();
    let take = move || Ok(take_apart(&own_question, has_template, &own_embedder, tenant.as_deref(), own_seed));
    let (scope, pieces) = workshop::attempt(take).await.ok()??;
    let vectors = embedder.embed(&pieces, claim.priority).await;
    if vectors.is_none() {
        count_failure();
    }
    Some(Sketch::new(scope, vectors?))
}

/// The digest of all that must be equal, and the pieces to embed. `None` if there are none.
fn take_apart(
    question: &Question,
    has_template: bool,
    embedder: &Embedder,
    tenant: Option<&str>,
    own_seed: u64,
) -> Option<(Digest, Vec<Piece>)> {
    // The answer to a text that was cut may be about none of the pieces.
    if question.prepared.truncated() {
        return None;
    }
    let mut rest = question.request.clone();
    let text = std::mem::replace(last_words(&mut rest)?, STAND_IN.to_owned());
    let pieces = wording::pieces(&text, places(&text, question, has_template)?);
    let readable = pieces.into_iter().filter_map(|piece| Some((piece.clone(), embedder.prepare(&text[piece])?)));
    let (pieces, prepared): (Vec<_>, Vec<_>) = readable.unzip();
    if pieces.is_empty() {
        return None;
    }
    let model = &question.model;
    let key =
        Key::of(question.key?.pipeline, tenant, &model.version, &rest, &model.model.prepare(&rest).ok()?, own_seed);
    Some((key?.scope(embedder.version(), &wording::frame(&text, &pieces)), prepared))
}

/// The text that a request ends with, if that is a user's.
fn last_words(request: &mut Request) -> Option<&mut String> {
    match &mut request.input {
        Input::Completion(text) | Input::Text(text) => Some(text),
        Input::Chat(messages) => messages.last_mut().filter(|it| it.role == Role::User).map(|it| &mut it.content),
    }
}

/// Where the record's own words are.
fn places(text: &str, Question { reading, .. }: &Question, has_template: bool) -> Option<Vec<Range<usize>>> {
    if !has_template {
        return Some(Vec::from_iter(Some(0..text.len())));
    }
    let background = std::cell::LazyCell::new(|| {
        prose(Format::Json, &serde_json::to_vec(&reading.background).expect("a background is JSON"))
            .to_ascii_lowercase()
    });
    Some(wording::fields(text, &reading.decoded.to_template_value().ok()?, |field| background.contains(field)))
}
