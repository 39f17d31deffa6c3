//! Asks a table, Feast or an index. What is no fault of the record is waited out.

use std::time::Duration;

use tokio::time::sleep;

use super::check_size;
use super::plan::{Query, Want};
use crate::context::feast::{Entities, FeastError, Inquiry};
use crate::context::index::{Filter, Search, SearchError};
use crate::context::tables::RowError;
use crate::manifest::{Format, Name};
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::gate::Claim;
use crate::pipeline::retry::Retries;
use crate::pipeline::stage::Stage;
use crate::record::Decoded;

/// Before a source that is being replaced, or has no model at the moment, is asked again.
const PAUSE: Duration = Duration::from_millis(200);
/// From these on, a wait shows in the pipeline's health. A search and Feast take a while even when all is well.
const CATCHING_UP: Duration = Duration::from_secs(1);
const OVERDUE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    pub stage: &'a Stage,
}

impl Fetcher<'_> {
    pub async fn catch_up(self) {
        let (context, spec) = (&self.stage.site.context, &self.stage.pipeline.spec);
        for name in spec.tables() {
            let fresh = async {
                while async { context.tables.get(name.as_str())?.fresh().await.ok() }.await.is_none() {
                    sleep(PAUSE).await;
                }
            };
            self.stage.enricher.waits.during(fresh, CATCHING_UP, || behind("table", name)).await;
        }
        if let Some(name) = spec.index() {
            let waits = &self.stage.enricher.waits;
            let mut hitch = None;
            loop {
                let ready = context.indexes.ready(name.as_str());
                let Err(error) = waits.during(ready, CATCHING_UP, || behind("index", name)).await else { break };
                hitch.replace(waits.begin(unable(name, &error)));
                sleep(PAUSE).await;
            }
        }
    }

    /// `None` if there is no such row.
    pub async fn fetch(self, want: &Want, query: Query, claim: &Claim) -> Result<Option<Decoded>, Failure> {
        let found = match query {
            Query::Passages { query, filter } => return self.passages(want, query, filter, claim).await.map(Some),
            Query::Void => None,
            Query::Row { table, key } => {
                let row = self.row(want, &table, &key);
                self.stage.enricher.waits.during(row, CATCHING_UP, || behind("table", &table)).await?
            }
            Query::Features(entities) => {
                let reason = || format!("Feast has yet to answer {}", want.key);
                self.stage.enricher.waits.during(self.features(want, entities), OVERDUE, reason).await?
            }
        };
        self.stage.metrics.enrich.count_lookup(found.is_some());
        // Now, since the rest of its round may take long.
        check_size(want, found.as_ref().map_or(0, Decoded::bytes))?;
        Ok(found)
    }

    async fn row(self, want: &Want, name: &Name, key: &str) -> Result<Option<Decoded>, Failure> {
        loop {
            if let Some(table) = self.stage.site.context.tables.get(name.as_str()) {
                match table.row(key.as_bytes()).await {
                    Ok(row) => return Ok(row.map(|row| row.value)),
                    Err(RowError::Ended(_)) => {}
                    Err(error) => return Err(want.fail(FailureKind::Decode, error)),
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn features(self, want: &Want, entities: Entities) -> Result<Option<Decoded>, Failure> {
        let feast = &self.stage.enricher.feasts[&want.name];
        let (mut inquiry, mut retries) = (Inquiry::new(entities), Retries::of(self.stage));
        loop {
            match feast.ask(&mut inquiry).await {
                Ok(features) => return Ok(features),
                Err(error @ FeastError::TooLarge) => return Err(want.fail(FailureKind::TooLarge, error)),
                Err(_) if retries.remain() => retries.back_off().await,
                Err(error) => return Err(want.fail(FailureKind::Request, error)),
            }
        }
    }

    async fn passages(self, want: &Want, query: String, filter: Filter, claim: &Claim) -> Result<Decoded, Failure> {
        let Stage { site, pipeline, enricher, .. } = self.stage;
        let retrieve = pipeline.spec.retrieve.as_ref().expect("the plan was made from it");
        let (name, top, rerank) = (&retrieve.index, retrieve.top as usize, retrieve.rerank.clone());
        let mut search = Search { query, filter, top, rerank, priority: claim.priority, ..Search::default() };
        let (mut retries, mut hitch) = (Retries::of(self.stage), None);
        let found = loop {
            // The index may gain or lose its tenants while the record waits.
            let has_tenants = || site.metadata.catalog().indexes.get(name).is_some_and(|it| it.spec.tenant.is_some());
            let is_private = has_tenants();
            search.tenant = claim.tenant.as_deref().filter(|_| is_private).map(str::to_owned);
            if is_private && search.tenant.is_none() {
                let problem = format!("the record names no tenant, and {name:?} is only ever searched for one");
                return Err(want.fail(FailureKind::Request, problem));
            }
            let reason = || format!("its index {name:?} has yet to answer a search");
            match enricher.waits.during(site.context.indexes.search(name.as_str(), &search), OVERDUE, reason).await {
                Ok(found) => break found,
                Err(SearchError::Invalid(_)) if has_tenants() != is_private => {}
                Err(error @ SearchError::Invalid(_)) => return Err(want.fail(FailureKind::Request, error)),
                Err(SearchError::Failed(_)) if retries.remain() => retries.back_off().await,
                Err(error @ SearchError::Failed(_)) => return Err(want.fail(FailureKind::Model, error)),
                Err(error) => {
                    hitch.replace(enricher.waits.begin(unable(name, &error)));
                    sleep(PAUSE).await;
                }
            }
        };
        let json = serde_json::to_vec(&found.passages).expect("a passage has only string keys");
        Decoded::new(Format::Json, &json).map_err(|error| want.fail(FailureKind::TooLarge, error))
    }
}

fn behind(kind: &str, name: &Name) -> String {
    format!("its {kind} {name:?} is catching up")
}

fn unable(index: &Name, error: &SearchError) -> String {
    format!("its index {index:?} cannot be searched yet: {error}")
}
