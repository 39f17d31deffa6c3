//! `fatwood versions`

use std::fmt;
use std::io::{Write, stdout};

use anyhow::Result;
use serde::Serialize;

use super::remote::Remote;
use crate::cluster::catalog::Standing;
use crate::http::table;
use crate::learning::rollout::{self, Arm, Experiment, Interval, VersionEntry};
use crate::manifest::Name;

#[derive(clap::Args)]
pub struct Versions {
    pipeline: Name,

    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    lineage: rollout::Versions,
    experiment: Experiment,
}

impl Versions {
    pub fn run(self) -> Result<()> {
        let route = |part: &str| format!("pipelines/{}/{part}", self.pipeline);
        let report =
            Report { lineage: self.node.get(&route("versions"))?, experiment: self.node.get(&route("experiment"))? };
        let text = if self.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
        Ok(writeln!(stdout(), "{}", text.trim_end())?)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Report { lineage, experiment } = self;
        table(
            f,
            ["VERSION", "MODEL", "STANDING", "SHARE", "SINCE", "REASON"],
            lineage.versions.iter().map(version_row),
        )?;
        let arms = experiment.arms.iter().filter(|arm| arm.outcomes + arm.scores > 0).map(arm_row);
        table(
            f,
            ["VERSION", "OUTCOMES", "ERRORS", "GUARD HITS", "P50", "P95", "SCORE", "KEYS", "GAIN", "EVIDENCE"],
            arms,
        )?;
        table(f, ["SHADOW"], lineage.shadows.iter().map(|model| [model.to_string()]))?;
        let tenants =
            lineage.tenant_models.iter().map(|(tenant, model)| [tenant.escape_debug().to_string(), model.to_string()]);
        table(f, ["TENANT", "MODEL"], tenants)?;
        if experiment.current { Ok(()) } else { writeln!(f, "Some feedback has not been read yet.") }
    }
}

fn version_row(version: &VersionEntry) -> [String; 6] {
    let standing = match version.standing {
        Standing::Live => "live",
        Standing::Candidate => "candidate",
        Standing::Former => "former",
        Standing::Withdrawn => "withdrawn",
    };
    let share = percent(Some(version.share).filter(|&share| share > 0.0));
    let VersionEntry { variant, model, since, reason, .. } = version;
    [variant.to_string(), model.to_string(), standing.to_owned(), share, since.clone(), reason.clone()]
}

fn arm_row(arm: &Arm) -> [String; 10] {
    let ms = |ms: Option<f64>| ms.map(|ms| format!("{ms} ms")).unwrap_or_default();
    let span = |Interval { mean, low, high, .. }| format!("{mean:.2} ({low:.2} to {high:.2})");
    [
        arm.variant.to_string(),
        arm.outcomes.to_string(),
        percent(arm.error_rate),
        percent(arm.guard_rate),
        ms(arm.p50_ms),
        ms(arm.p95_ms),
        arm.interval.map(span).or(arm.score.map(|score| format!("{score:.2}"))).unwrap_or_default(),
        arm.interval.map(|interval| interval.samples.to_string()).unwrap_or_default(),
        arm.gain.as_ref().map(|gain| span(gain.interval)).unwrap_or_default(),
        arm.gain.as_ref().map(|gain| format!("{:.1} of {:.0}", gain.evidence, gain.needed)).unwrap_or_default(),
    ]
}

fn percent(share: Option<f64>) -> String {
    share.map(|share| format!("{}%", (1000.0 * share).round() / 10.0)).unwrap_or_default()
}
