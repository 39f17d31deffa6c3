//! Has a generation that is being built serve, once it has caught up and every node that answers can search it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::cluster::catalog::{Catalog, Generation, Index, PipelineId};
use crate::cluster::peers::Call;
use crate::cluster::view::Phase;
use crate::models::Roster;
use crate::pipeline::site::Site;
use crate::telemetry::Event;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A generation that takes in what has come meanwhile within this time has caught up.
const LAG_MAX: Duration = Duration::from_secs(1);
/// For one node's answer. It goes on reading the vectors when nobody waits.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

/// Asks a node for the number of documents in a generation, once it has all that are committed.
#[derive(Serialize, Deserialize)]
struct Inspect {
    generation: PipelineId,
    needs_model: bool,
}

impl Call for Inspect {
    const NAME: &'static str = "index.inspect";
    type Answer = Result<u64, String>;
}

enum Obstacle {
    /// It passes by itself, as a rule.
    Wait(String),
    /// A mistake in `text` or `tenant` makes a dead letter of every document, and must not empty the index.
    Empty,
}

/// Answers other nodes from now on. The future does nothing until the catalog has a generation that is being built.
pub fn keep_switching(site: Site, roster: Arc<Roster>) -> impl Future<Output = ()> {
    let answerer = site.clone();
    site.metadata.peers().answer(move |_, asked: Inspect| inspect(answerer.clone(), roster.clone(), asked));
    async move {
        let mut watched = site.metadata.watch();
        loop {
            let catalog = site.metadata.catalog();
            let begun = being_built(&catalog);
            let building = catalog.indexes.values().filter_map(|it| Some(see_through(&site, it, it.next.as_ref()?)));
            let mut building = join_all(Vec::from_iter(building));
            let mut is_done = false;
            while being_built(&site.metadata.catalog()) == begun {
                tokio::select! {
                    _ = &mut building, if !is_done => is_done = true,
                    changed = watched.changed() => if changed.is_err() { return },
                }
            }
        }
    }
}

fn being_built(catalog: &Catalog) -> Vec<PipelineId> {
    catalog.indexes.values().filter_map(|index| Some(index.next.as_ref()?.id)).collect()
}

async fn see_through(site: &Site, index: &Index, next: &Generation) {
    let (name, generation, mut has_told) = (&index.name, next.number, false);
    loop {
        if site.metadata.leads() {
            match switch(site, index, next).await {
                Ok(()) => return,
                Err(Obstacle::Wait(reason)) => tracing::debug!(index = %name, "its next generation waits: {reason}"),
                Err(Obstacle::Empty) if has_told => {}
                Err(Obstacle::Empty) => {
                    let reason = "the new generation has no documents, so the old one stays; see the dead letters";
                    tracing::warn!(index = %name, "{reason}");
                    Event::IndexStuck { index: name.to_string(), generation }.announce(reason);
                    has_told = true;
                }
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn switch(site: &Site, Index { serving, .. }: &Index, next: &Generation) -> Result<(), Obstacle> {
    let mut before = Duration::MAX;
    let documents = loop {
        let began = Instant::now();
        site.context.indexes.embedded(next.id).await.map_err(wait)?;
        let documents = inspect_all(site, next, true).await?;
        // Under a steady stream of long documents, it comes no nearer.
        if began.elapsed() < LAG_MAX || began.elapsed() > before / 2 {
            break documents;
        }
        before = began.elapsed();
    };
    if documents == 0 && serving.spec.topic == next.spec.topic && inspect_all(site, serving, false).await? > 0 {
        return Err(Obstacle::Empty);
    }
    // In a task of its own, since the catalog's change ends this future before the update has told of it.
    let (metadata, id) = (site.metadata.clone(), next.id);
    let update = tokio::spawn(async move { metadata.update(|now| Ok((now.switch_index(id), ()))).await });
    update.await.map_err(wait)?.map_err(wait)
}

/// The most documents that any node has.
async fn inspect_all(site: &Site, generation: &Generation, needs_model: bool) -> Result<u64, Obstacle> {
    let (picture, generation) = (site.metadata.view().picture(), generation.id);
    let ask = |node| async move {
        let answer = timeout(ANSWER_PATIENCE, site.metadata.peers().call(node, Inspect { generation, needs_model }));
        answer.await.map_err(wait)?.map_err(wait)?.map_err(|reason| Obstacle::Wait(format!("node {node}: {reason}")))
    };
    let serving = picture.all_heard().filter(|(_, report)| report.phase == Phase::Serving);
    let asked = Vec::from_iter(serving.map(|(node, _)| ask(node)));
    try_join_all(asked).await?.into_iter().max().ok_or_else(|| wait("no node serves yet"))
}

async fn inspect(site: Site, roster: Arc<Roster>, Inspect { generation, needs_model }: Inspect) -> Result<u64, String> {
    let catalog = site.metadata.catalog();
    let known = catalog.generations().find(|it| it.id == generation).ok_or("it does not know the generation")?;
    if needs_model && roster.embedder(&catalog, known).is_err() {
        return Err("it has not loaded the model".to_owned());
    }
    let caught_up = timeout(ANSWER_PATIENCE, site.context.indexes.caught_up(generation)).await;
    caught_up.map_err(|_| "it is still reading the vectors")?.map_err(|error| error.to_string())
}

fn wait(reason: impl ToString) -> Obstacle {
    Obstacle::Wait(reason.to_string())
}
