//! Has the metadata's leader act on each pipeline's `rollout`. Another leader reads the same log, and finds the same.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::helm::{Helm, HelmError};
use super::verdict::{self, Verdict};
use crate::cluster::catalog::{Catalog, Lineage, Move, Pipeline, PipelineId, VariantId};
use crate::cluster::now_ms;
use crate::cluster::peers::Call;
use crate::manifest::{Measure, Name, Rollout};
use crate::telemetry::Event;

const PERIOD: Duration = Duration::from_millis(500);
/// How long a version's breaker stays open before that counts as failing.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(2);
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// How soon a version that could not be made live is tried again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(15);

/// Asks a node which of a pipeline's versions it finds broken.
#[derive(Serialize, Deserialize)]
pub struct FindBroken(pub Name);

impl Call for FindBroken {
    const NAME: &'static str = "rollout.find_broken";
    type Answer = Vec<VariantId>;
}

/// One pipeline's.
struct Judge {
    helm: Helm,
    name: Name,
    broken_since: BTreeMap<VariantId, Instant>,
    /// The last move that could not be made, and when.
    refused: Option<(Move, Instant)>,
}

/// Each pipeline has a task, so that one whose topics are offline holds up no other.
pub async fn keep(helm: Helm) {
    let (metadata, mut judges) = (&helm.metadata, BTreeMap::<PipelineId, AbortOnDropHandle<()>>::new());
    let mut changes = metadata.watch();
    loop {
        let (catalog, leads) = (metadata.catalog(), metadata.leads());
        helm.forget_outdated(&catalog);
        let due = catalog.pipelines.values().filter(|pipeline| leads && case(&catalog, pipeline).is_some());
        let mut former = std::mem::take(&mut judges);
        for pipeline in due {
            let begin = || {
                let (helm, name) = (helm.clone(), pipeline.name.clone());
                AbortOnDropHandle::new(tokio::spawn(
                    Judge { helm, name, broken_since: BTreeMap::new(), refused: None }.sit(),
                ))
            };
            judges
                .insert(pipeline.id, former.remove(&pipeline.id).filter(|it| !it.is_finished()).unwrap_or_else(begin));
        }
        drop(former);
        if let Ok(Err(_)) = timeout(PERIOD, changes.changed()).await {
            return;
        }
    }
}

/// `None` if there is nothing to decide.
fn case<'a>(catalog: &'a Catalog, pipeline: &'a Pipeline) -> Option<(&'a Lineage, &'a Rollout)> {
    let (lineage, rollout) = (catalog.lineage(pipeline)?, pipeline.spec.rollout.as_ref()?);
    (!verdict::on_trial(lineage, rollout, now_ms()).is_empty()).then_some((lineage, rollout))
}

impl Judge {
    async fn sit(mut self) {
        loop {
            let catalog = self.helm.metadata.catalog();
            let Some(pipeline) = catalog.pipelines.get(&self.name) else { return };
            let Some((lineage, rollout)) = case(&catalog, pipeline) else { return };
            let broken =
                if rollout.has_rule_on(Measure::ErrorRate) { self.find_broken().await } else { BTreeSet::new() };

            let mut evidence = self.helm.evidence(pipeline, lineage).await;
            let read = evidence.read(&self.helm.courier, &catalog, pipeline).await;
            let is_behind = read.is_ok() && !evidence.dossier.has_all_grades;
            let verdicts = verdict::verdicts(lineage, rollout, &evidence.dossier, &broken, now_ms());
            drop(evidence);
            if let Err(error) = read {
                tracing::debug!(pipeline = %self.name, "cannot read how its versions do: {error}");
            }
            if let Some(verdict) = verdicts.into_iter().find(|verdict| self.may_try(&catalog, &verdict.chosen)) {
                self.enforce(&catalog, pipeline, verdict).await;
            }
            if !is_behind {
                sleep(PERIOD).await;
            }
        }
    }

    fn may_try(&self, catalog: &Catalog, chosen: &Move) -> bool {
        let is_refused = self.refused.as_ref().is_some_and(|(it, at)| it == chosen && at.elapsed() < REFUSAL_PAUSE);
        !is_refused && (catalog.has_told_of(&self.name) || !matches!(chosen, Move::Promote(_)))
    }

    async fn enforce(&mut self, catalog: &Catalog, pipeline: &Pipeline, Verdict { chosen, reason }: Verdict) {
        match self.helm.make(catalog, pipeline, &chosen, &reason).await {
            Ok(_) => self.refused = None,
            Err(HelmError::Metadata(error)) => {
                tracing::debug!(pipeline = %self.name, "cannot act on {reason}: {error}")
            }
            Err(error) => {
                if self.refused.as_ref().is_none_or(|(refused, _)| *refused != chosen) {
                    tracing::warn!(pipeline = %self.name, "{reason}; but {error}");
                    Event::RolloutStuck { pipeline: self.name.to_string() }.announce(format!("{reason}; but {error}"));
                }
                self.refused = Some((chosen, Instant::now()));
            }
        }
    }

    /// Those that some node has found so in every round for a while.
    async fn find_broken(&mut self) -> BTreeSet<VariantId> {
        let metadata = &self.helm.metadata;
        let ask = |node| timeout(ANSWER_PATIENCE, metadata.peers().call(node, FindBroken(self.name.clone())));
        let asked = Vec::from_iter(metadata.view().picture().all_heard().map(|(node, _)| ask(node)));
        let found = BTreeSet::from_iter(join_all(asked).await.into_iter().flatten().flatten().flatten());
        self.broken_since.retain(|variant, _| found.contains(variant));
        let has_lasted = |variant: &VariantId| {
            self.broken_since.entry(*variant).or_insert_with(Instant::now).elapsed() >= OUTAGE_PATIENCE
        };
        found.into_iter().filter(has_lasted).collect()
    }
}
