//! Keeps this node's models loaded and its pipelines' crews at work as the catalog says, whichever node changed it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::cast::{Cast, Tracks};
use super::crew::Crew;
use super::gate::{Census, Gates};
use super::indexing::switch;
use super::metrics::Metrics;
use super::recent::Tally;
use super::site::Site;
use super::stage::Stage;
use super::upkeep::{self, RollCall};
use super::windows::WindowCensus;
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Pipeline, PipelineId, VariantId};
use crate::manifest::Name;
use crate::models::Roster;
use crate::telemetry::Health;

/// How soon a model that has stopped is noticed.
const ROUND_PERIOD: Duration = Duration::from_secs(1);
/// How long a runner that is slow to start keeps this node from counting as in step.
const START_PATIENCE: Duration = Duration::from_secs(15);

pub struct Supervisor {
    pub(super) site: Site,
    pub(super) roster: Arc<Roster>,
    metrics: Metrics,
    tracks: Tracks,
    gates: Gates,
    /// For each pipeline its crew, or its state without one.
    crews: Mutex<BTreeMap<Name, Result<Crew, Health>>>,
    round: tokio::sync::Mutex<()>,
    /// Set by the first [`Supervisor::reconcile`]. Until then the catalog may be old, or about to be changed by the
    /// manifest that the node was started with, and its models not worth loading.
    begun: SetOnce<()>,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn start(site: Site, roster: Arc<Roster>, registry: &mut Registry) -> Arc<Supervisor> {
        let supervisor = Arc::new(Supervisor {
            gates: Gates::start(site.metadata.peers(), registry),
            site,
            roster,
            metrics: Metrics::register(registry),
            tracks: Tracks::register(registry),
            crews: Mutex::default(),
            round: Default::default(),
            begun: SetOnce::new(),
            stop: CancellationToken::new(),
        });
        let answerer = supervisor.clone();
        supervisor.site.metadata.peers().answer(move |_, RollCall(pipeline)| {
            std::future::ready(answerer.running_where(|started| *started == pipeline))
        });
        let stop = &supervisor.stop;
        tokio::spawn(stop.clone().run_until_cancelled_owned(upkeep::keep_up(supervisor.site.clone())));
        let switching = switch::keep_switching(supervisor.site.clone(), supervisor.roster.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(switching));
        tokio::spawn(stop.clone().run_until_cancelled_owned(supervisor.clone().follow()));
        supervisor
    }

    /// Of this node's share of the pipeline. With no share, and nothing amiss, it counts as running.
    pub fn health(&self, pipeline: &Name) -> Health {
        match self.crews.lock().get(pipeline) {
            None => Health::Starting,
            Some(Ok(crew)) => crew.health(),
            Some(Err(health)) => health.clone(),
        }
    }

    /// The partitions of its input that are worked on this node now.
    pub fn running(&self, pipeline: PipelineId) -> Vec<u32> {
        self.running_where(|started| started.id == pipeline)
    }

    /// What this node has done for the pipeline lately.
    pub fn recent(&self, pipeline: &Name) -> Tally {
        self.metrics.recent(pipeline)
    }

    /// Who is at the pipeline's gate on this node.
    pub fn census(&self, pipeline: PipelineId) -> Census {
        self.gates.census(pipeline)
    }

    /// Those of the pipeline that are open on this node.
    pub fn windows(&self, pipeline: &Name) -> WindowCensus {
        self.metrics.windows.census(pipeline)
    }

    /// The pipeline's versions whose breakers are open on this node, in an outage that is theirs alone.
    pub fn broken_versions(&self, pipeline: &Name) -> Vec<VariantId> {
        let cast = self.crews.lock().get(pipeline).and_then(|crew| Some(crew.as_ref().ok()?.stage.cast()));
        cast.unwrap_or_default().broken()
    }

    /// Returns once the catalog is in force on this node, except that it waits only for the models in `awaited`. What
    /// had failed to load is tried again. What cannot start says why in its health.
    pub async fn reconcile(&self, awaited: &BTreeSet<Name>) {
        let _ = self.begun.set(());
        let mut retry = true;
        loop {
            let loaded = self.roster.changed();
            let (_, loading) = self.make_round(std::mem::take(&mut retry)).await;
            if loading.is_disjoint(awaited) {
                return self.started().await;
            }
            drop(timeout(ROUND_PERIOD, loaded).await);
        }
    }

    /// However the process ends from now on, no record is blamed for it.
    pub fn note_clean_stop(&self) {
        self.site.quarantine.close();
    }

    /// Starts on no more records, and waits until those under way are settled, or another node has taken them over.
    pub async fn drain(&self) {
        let stages = Vec::from_iter(self.crews.lock().values().flatten().map(|crew| crew.stage.clone()));
        join_all(stages.iter().map(|stage| stage.drain())).await;
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.make_round(false).await;
        self.site.cache.close().await;
    }

    async fn follow(self: Arc<Self>) {
        self.begun.wait().await;
        let (metadata, mut catalog) = (&self.site.metadata, self.site.metadata.watch());
        loop {
            let loaded = self.roster.changed();
            let (version, loading) = self.make_round(false).await;
            let in_step = async {
                self.started().await;
                metadata.view().report(|report| (report.pipelines, report.loading) = (version, loading));
                sleep(ROUND_PERIOD).await;
            };
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                () = loaded => {}
                () = in_step => {}
            }
        }
    }

    /// Stops and starts crews, and waits for no model or partition. Gives the catalog's version, and the models that
    /// it had to do without because they are still loading.
    async fn make_round(&self, retry: bool) -> (u64, BTreeSet<Name>) {
        let _turn = self.round.lock().await;
        let catalog = if self.stop.is_cancelled() { Arc::default() } else { self.site.metadata.catalog() };
        self.roster.follow(&catalog, retry);
        if !self.stop.is_cancelled() {
            self.site.cache.follow(&catalog);
        }
        let loading = self.roster.loading();
        self.stop_outdated(&catalog).await;

        let mut crews = self.crews.lock();
        let unmanned = catalog.pipelines.values().filter(|pipeline| !matches!(crews.get(&pipeline.name), Some(Ok(_))));
        let stages = Vec::from_iter(unmanned.map(|pipeline| (pipeline.name.clone(), self.stage(&catalog, pipeline))));
        // Posts go by this report, so it comes first.
        let kept = crews.values().flatten().map(|crew| &*crew.stage);
        let able = kept.chain(stages.iter().flat_map(|(_, stage)| stage)).map(|stage| stage.pipeline.id).collect();
        self.site.metadata.view().report(|report| report.crews = able);
        crews.extend(stages.into_iter().map(|(name, stage)| (name, stage.map(Crew::start))));
        crews.values_mut().flatten().for_each(|crew| crew.follow_redrive(&catalog));
        self.tracks.sweep();
        (catalog.version, loading)
    }

    async fn stop_outdated(&self, catalog: &Catalog) {
        let is_current = |name: &Name, crew: &Result<Crew, Health>| match crew {
            Ok(Crew { stage, .. }) if !stage.is_current(catalog) => false,
            Ok(Crew { stage, .. }) => match self.cast(catalog, &catalog.pipelines[name]) {
                Ok(cast) => stage.recast(cast),
                // The old cast answers until the new one has loaded.
                Err(health) => health == Health::Starting && stage.cast().is_whole(),
            },
            Err(_) => catalog.pipelines.contains_key(name),
        };
        let outdated = Vec::from_iter(self.crews.lock().extract_if(.., |name, crew| !is_current(name, crew)));
        for (name, crew) in outdated {
            if let Ok(crew) = crew {
                crew.stop().await;
            }
            if !catalog.pipelines.contains_key(&name) {
                self.metrics.remove(&name);
            }
        }
    }

    fn stage(&self, catalog: &Catalog, pipeline: &Pipeline) -> Result<Stage, Health> {
        let spec = &pipeline.spec;
        if pipeline.paused {
            return Err(Health::Paused);
        }
        if !spec.may_run_on(self.roster.labels()) {
            return Err(health_from_afar(catalog, pipeline, &self.site.metadata));
        }
        let cast = self.cast(catalog, pipeline)?;
        let stage = Stage::new(&self.site, catalog, pipeline, cast, self.metrics.of(&pipeline.name));
        let stage = stage.inspect(|stage| self.gates.enrol(pipeline, &stage.gate));
        stage.map_err(|error| Health::Failed { error: error.to_string() })
    }

    fn cast(&self, catalog: &Catalog, pipeline: &Pipeline) -> Result<Cast, Health> {
        Cast::gather(catalog, pipeline, &self.roster, &self.tracks)
    }

    async fn started(&self) {
        let crews = Vec::from_iter(self.crews.lock().values().flatten().map(Crew::started));
        drop(timeout(START_PATIENCE, join_all(crews)).await);
    }

    fn running_where(&self, wanted: impl Fn(&Pipeline) -> bool) -> Vec<u32> {
        let crews = self.crews.lock();
        crews.values().flatten().filter(|crew| wanted(&crew.stage.pipeline)).flat_map(Crew::running).collect()
    }
}

/// What a node that may not run `pipeline` can say of it.
fn health_from_afar(catalog: &Catalog, pipeline: &Pipeline, metadata: &Metadata) -> Health {
    let picture = metadata.view().picture();
    let mut labelled = catalog.nodes.iter().filter(|(_, member)| pipeline.spec.may_run_on(&member.profile.labels));
    let labels = Vec::from_iter(pipeline.spec.nodes.iter().map(|label| format!("{label:?}"))).join(" or ");
    let reason = if labelled.clone().next().is_none() {
        format!("no node has the label {labels}; start one with --label")
    } else if labelled.all(|(&node, _)| !picture.is_up(node)) {
        format!("every node with the label {labels} is down")
    } else {
        return Health::Running;
    };
    Health::Waiting { reason }
}
