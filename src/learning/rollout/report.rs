//! A pipeline's versions and its experiment, as users read them. The field names are the JSON keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::betting::{Interval, RISK};
use super::contest::Contest;
use super::dossier::Dossier;
use super::verdict::{on_trial, risk_for};
use crate::cluster::catalog::{Lineage, Pipeline, Standing, VariantId, Version};
use crate::cluster::{now_ms, time_at};
use crate::manifest::{Measure, Name, Promotion, Rule};

/// JSON has no infinity.
const EVIDENCE_MAX: f64 = 1e12;

#[derive(Serialize, Deserialize)]
pub struct Versions {
    pub pipeline: Name,
    /// Oldest first.
    pub versions: Vec<VersionEntry>,
    pub shadows: Vec<Name>,
    pub tenant_models: BTreeMap<String, Name>,
}

#[derive(Serialize, Deserialize)]
pub struct VersionEntry {
    pub variant: VariantId,
    pub model: Name,
    pub source: String,
    pub revision: String,
    pub standing: Standing,
    pub share: f64,
    pub since: String,
    pub reason: String,
    pub parent: Option<VariantId>,
    pub run: Option<u32>,
}

/// What a promotion or a rollback has done.
#[derive(Serialize, Deserialize)]
pub struct Steered {
    pub live: VersionEntry,
    /// Those that answered before, and no longer do.
    pub retired: Vec<VersionEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct Experiment {
    pub pipeline: Name,
    pub promote: Promotion,
    pub rollback_when: Vec<Rule>,
    pub min_samples: usize,
    /// Whether all the feedback has been read.
    pub current: bool,
    /// The live version, and then the candidates.
    pub arms: Vec<Arm>,
}

#[derive(Serialize, Deserialize)]
pub struct Arm {
    pub variant: VariantId,
    pub model: Name,
    pub standing: Standing,
    pub share: f64,
    /// Whether `rollback_when` applies to it.
    pub on_trial: bool,
    /// How many of the latest the next five are of.
    pub outcomes: usize,
    pub error_rate: Option<f64>,
    pub guard_rate: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// How many of the latest `score` is the mean of.
    pub scores: usize,
    pub score: Option<f64>,
    /// For its mean score in the experiment, with one sample for each key.
    pub interval: Option<Interval>,
    pub gain: Option<Gain>,
}

/// Of a candidate over the live version.
#[derive(Serialize, Deserialize)]
pub struct Gain {
    #[serde(flatten)]
    pub interval: Interval,
    /// It has won once this reaches `needed`.
    pub evidence: f64,
    pub needed: f64,
}

impl Versions {
    pub(super) fn of(pipeline: &Pipeline, lineage: &Lineage) -> Versions {
        Versions {
            pipeline: pipeline.name.clone(),
            versions: lineage.versions().iter().map(|version| VersionEntry::of(pipeline, lineage, version)).collect(),
            shadows: pipeline.spec.shadow_models().cloned().collect(),
            tenant_models: pipeline.spec.tenant_models.clone(),
        }
    }
}

impl VersionEntry {
    fn of(pipeline: &Pipeline, lineage: &Lineage, version: &Version) -> VersionEntry {
        let since = time_at(version.since_ms);
        VersionEntry {
            variant: version.id,
            model: version.model.name.clone(),
            source: version.model.spec.source.to_string(),
            revision: version.model.revision.clone(),
            standing: version.standing,
            share: lineage.share(version, &pipeline.spec),
            since: humantime::format_rfc3339_millis(since).to_string(),
            reason: version.reason.clone(),
            parent: version.parent,
            run: version.run,
        }
    }
}

impl Steered {
    pub(super) fn of(pipeline: &Pipeline, before: &Lineage, after: &Lineage) -> Steered {
        let entry = |version| VersionEntry::of(pipeline, after, version);
        let retired = before.serving().filter_map(|it| after.get(it.id)).filter(|it| !it.serves());
        Steered { live: entry(after.live()), retired: retired.map(entry).collect() }
    }
}

impl Experiment {
    pub(super) fn of(pipeline: &Pipeline, lineage: &Lineage, dossier: &Dossier, current: bool) -> Experiment {
        let rollout = pipeline.spec.rollout.clone().unwrap_or_default();
        let on_trial = on_trial(lineage, &rollout, now_ms());
        let arm = |version: &Version| {
            let window = dossier.window(version.id);
            let value = |measure| window.read(measure).map(|reading| reading.value);
            let samples = |measure| window.read(measure).map_or(0, |reading| reading.samples);
            let own = dossier.contests.iter().find(|contest| contest.candidate == version.id);
            let contest = if version.standing == Standing::Live { dossier.contests.first() } else { own };
            Arm {
                variant: version.id,
                model: version.model.name.clone(),
                standing: version.standing,
                share: lineage.share(version, &pipeline.spec),
                on_trial: !rollout.rollback_when.is_empty() && on_trial.iter().any(|it| it.id == version.id),
                outcomes: samples(Measure::ErrorRate),
                error_rate: value(Measure::ErrorRate),
                guard_rate: value(Measure::GuardRate),
                p50_ms: value(Measure::P50Ms),
                p95_ms: value(Measure::P95Ms),
                p99_ms: value(Measure::P99Ms),
                scores: samples(Measure::Score),
                score: value(Measure::Score),
                interval: contest.and_then(|contest| Interval::of(&contest.scores(version.id), RISK)),
                gain: own.and_then(|contest| Gain::of(contest, risk_for(version))),
            }
        };
        let arms = [lineage.live()].into_iter().chain(lineage.candidates()).map(arm).collect();
        let (pipeline, min_samples) = (pipeline.name.clone(), rollout.min_samples());
        Experiment {
            pipeline,
            promote: rollout.promote,
            rollback_when: rollout.rollback_when,
            min_samples,
            current,
            arms,
        }
    }
}

impl Gain {
    fn of(contest: &Contest, risk: f64) -> Option<Gain> {
        let duel = contest.duel();
        Some(Gain { interval: duel.gain(risk)?, evidence: duel.evidence().min(EVIDENCE_MAX), needed: 1.0 / risk })
    }
}
