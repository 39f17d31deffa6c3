//! The step between a record's turn and its prompt: rows of tables, features from Feast and passages of an index.
//!
//! The `plan` says what to ask, `fetch` asks it, and what is found goes into the errand's background, where templates
//! see it and from where the result keeps it. Meanwhile `waits` has the reason for any long wait, and `space` the memory.

mod fetch;
mod metrics;
mod plan;
mod space;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;

use self::fetch::Fetcher;
pub use self::metrics::{Counts, Metrics};
pub use self::plan::Plan;
use self::plan::{Query, Want};
use self::space::{CONTEXT_BYTES_MAX, PATIENCE, Space};
use self::waits::Waits;
use super::errand::Errand;
use super::failure::{Failure, FailureKind, Setback};
use super::gate::Claim;
use super::recipe::Reading;
use super::stage::Stage;
use super::workshop;
use crate::context::feast::Feast;
use crate::manifest::{Lookup, PipelineSpec};
use crate::record::{Background, Decoded};

/// What all of a pipeline's records on this node share. It starts nothing for a pipeline that fetches nothing.
pub struct Enricher {
    /// By the look-up's name.
    feasts: BTreeMap<String, Feast>,
    pub waits: Waits,
    space: Space,
}

impl Enricher {
    pub fn new(spec: &PipelineSpec, counts: &Counts) -> Enricher {
        let feast = |(name, lookup): (&String, &Lookup)| {
            let Lookup::Feast(lookup) = lookup else { return None };
            Some((name.clone(), Feast::new(lookup, counts.feast_requests.clone())))
        };
        Enricher {
            feasts: spec.lookup.iter().filter_map(feast).collect(),
            waits: Waits::default(),
            space: Space::new(!spec.lookup.is_empty() || spec.retrieve.is_some()),
        }
    }

    /// What to charge a record, when it is read, for what will be fetched.
    pub fn expected_bytes(&self) -> usize {
        self.space.expected_bytes()
    }

    /// Why a feature server answers nothing at the moment.
    pub fn outage(&self) -> Option<String> {
        self.feasts.iter().find_map(|(name, feast)| Some(format!("Feast, for lookup.{name}, {}", feast.outage()?)))
    }

    /// What a runner or a record has been waiting for.
    pub fn hindrance(&self) -> Option<String> {
        self.waits.longest()
    }
}

/// For a runner that starts. Resolves once the pipeline's tables and its index have what was there before the call.
pub async fn catch_up(stage: &Stage) {
    Fetcher { stage }.catch_up().await;
}

/// Adds to the errand's background. It waits for as long as a source is behind or broken.
pub async fn gather(errand: &mut Errand, claim: &Claim) -> Result<(), Setback> {
    let stage = errand.stage.clone();
    let Some(plan) = &stage.recipe.plan else { return Ok(()) };
    let gathered = Box::pin(follow(plan, &stage, errand, claim)).await;
    errand.timeline().enrich_until(Instant::now());
    gathered
}

async fn follow(plan: &Plan, stage: &Arc<Stage>, errand: &mut Errand, claim: &Claim) -> Result<(), Setback> {
    let (record, background, reader) = (errand.record.clone(), errand.background.clone(), stage.clone());
    let first = workshop::attempt(move || {
        let reading = reader.recipe.read_with(&record, background)?;
        Ok((queries(&reader, 0, &reading)?, reading))
    });
    let ((mut asked, mut reading), mut bytes) = (first.await?, 0);
    for (round, wants) in plan.rounds.iter().enumerate() {
        let fetching = wants.iter().zip(asked).map(|(want, query)| Fetcher { stage }.fetch(want, query, claim));
        // Each is awaited, so that which failure a dead letter names does not depend on which came first.
        let found = join_all(fetching).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        for (want, found) in wants.iter().zip(&found) {
            bytes += found.as_ref().map_or(0, Decoded::bytes);
            check_size(want, bytes)?;
        }
        let stage = stage.clone();
        let next = workshop::attempt(move || {
            let background = extend(reading.background.clone(), wants_in(&stage, round), found)?;
            let reading = reading.with_background(background);
            Ok((queries(&stage, round + 1, &reading)?, reading))
        });
        (asked, reading) = next.await?;
    }
    errand.background = reading.background;
    errand.hold(stage.enricher.space.hold(bytes, PATIENCE).await?);
    Ok(())
}

fn check_size(last: &Want, bytes: usize) -> Result<(), Failure> {
    if bytes > CONTEXT_BYTES_MAX {
        let problem = format!("with this the context has {bytes} bytes, and the limit is {CONTEXT_BYTES_MAX}");
        return Err(last.fail(FailureKind::TooLarge, problem));
    }
    Ok(())
}

/// None after the last round.
fn wants_in(stage: &Stage, round: usize) -> &[Want] {
    stage.recipe.plan.as_ref().and_then(|plan| plan.rounds.get(round)).map_or(&[], Vec::as_slice)
}

fn queries(stage: &Stage, round: usize, reading: &Reading) -> Result<Vec<Query>, Failure> {
    wants_in(stage, round).iter().map(|want| want.query(reading.scope(), &reading.decoded)).collect()
}

fn extend(mut background: Background, wants: &[Want], found: Vec<Option<Decoded>>) -> Result<Background, Failure> {
    for (want, found) in wants.iter().zip(found) {
        let added = match found {
            Some(found) => background.add(&want.name, found),
            None => background.add_serialized(&want.name, &()),
        };
        added.map_err(|error| want.fail(FailureKind::Decode, error))?;
    }
    Ok(background)
}
