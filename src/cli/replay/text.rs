//! Replays and their reports, as people read them.

use std::fmt::{self, Display, Formatter};

use fatwood_engine::Task;

use crate::cluster::catalog::{Judge, ReplayState};
use crate::cluster::time_at;
use crate::http::table;
use crate::learning::replay::{Example, Listing, ReplayStatus, Report, ShadowStatus, Side};

/// The JSON has more.
const EXAMPLES_MAX: usize = 5;

pub struct Table<'a>(pub &'a Listing);

pub struct Comparison<'a> {
    pub title: String,
    pub report: &'a Report,
    pub judge: Option<&'a Judge>,
    /// The heading of the new answers.
    pub column: &'static str,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Listing { replays, shadows } = self.0;
        if replays.is_empty() && shadows.is_empty() {
            return writeln!(f, "No replays or shadows.");
        }
        let replay = |it: &ReplayStatus| {
            let (model, trouble) = (it.terms.model.to_string(), it.trouble.clone().unwrap_or_default());
            [it.id.to_string(), model, state(it), time(it.started_ms), it.output.to_string(), trouble]
        };
        table(f, ["REPLAY", "MODEL", "STATE", "STARTED", "OUTPUT", "TROUBLE"], replays.iter().map(replay))?;
        let shadow =
            |it: &ShadowStatus| [it.model.to_string(), it.output.to_string(), it.trouble.clone().unwrap_or_default()];
        table(f, ["SHADOW", "OUTPUT", "TROUBLE"], shadows.iter().map(shadow))
    }
}

impl Display for Comparison<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Report { compared, agreed, failed, .. } = *self.report;
        let since = self.report.since_ms.map(|ms| format!(", since {}", time(ms))).unwrap_or_default();
        writeln!(f, "{}{since}\n", self.title)?;
        if compared == 0 {
            writeln!(f, "No answers to compare.")?;
        } else {
            let mean = self.report.similarity.map(|mean| format!(", and the mean similarity is {mean:.3}"));
            writeln!(f, "{} agree{}.", share(agreed, compared), mean.unwrap_or_default())?;
        }
        if let Some(neighbours) = self.report.neighbours {
            writeln!(f, "{} have the same nearest neighbour.", share(neighbours.agreed, neighbours.sampled))?;
        }
        if failed > 0 {
            writeln!(f, "{} failed.", share(failed, compared + failed))?;
        }
        writeln!(f)?;
        table(f, ["MEASURE", "ORIGINAL", self.column], self.rows().into_iter())?;
        let failures = self.report.failures.iter();
        let failures = failures.map(|it| [it.kind.clone(), it.count.to_string(), format!("{:?}", it.message)]);
        table(f, ["FAILURE", "COUNT", "FOR EXAMPLE"], failures)?;
        self.report.examples.iter().take(EXAMPLES_MAX).try_for_each(|example| self.write_example(f, example))
    }
}

impl Comparison<'_> {
    fn rows(&self) -> Vec<[String; 3]> {
        let Report { task, compared, corrected, judged, ref original, ref replayed, .. } = *self.report;
        let mut rows = Vec::new();
        let mut row = |is_known: bool, name: &str, cell: &dyn Fn(&Side) -> String| {
            rows.extend((is_known && compared > 0).then(|| [name.to_owned(), cell(original), cell(replayed)]));
        };
        let mean = |mean: Option<f64>| mean.map(|mean| format!("{mean:.3}")).unwrap_or_default();
        let authors =
            |it: &Side| Vec::from_iter(it.models.iter().map(|it| format!("{} {}", it.model, it.version))).join(", ");
        let latency =
            |it: &Side| it.latency_ms.map(|ms| format!("{} / {} / {} ms", ms.p50, ms.p95, ms.p99)).unwrap_or_default();
        let score = self.judge.map(|it| format!("Mean {} by {}", it.label, it.model)).unwrap_or_default();
        row(true, "Model", &authors);
        row(corrected > 0, "Match the correction", &|it| share(it.corrections_matched, corrected));
        row(corrected > 0, "Similarity to it", &|it| mean(it.corrections_similarity));
        row(judged > 0, &score, &|it| mean(it.judge_score));
        row(judged > 0, "The judge prefers", &|it| share(it.judge_wins, judged));
        row(true, "Latency p50 / p95 / p99", &latency);
        row(true, "Prompt tokens", &|it| it.prompt_tokens.to_string());
        row(task == Some(Task::Generate), "Completion tokens", &|it| it.completion_tokens.to_string());
        rows
    }

    /// The texts are quoted, so none can steer the terminal.
    fn write_example(&self, f: &mut Formatter, example: &Example) -> fmt::Result {
        let Example { id, similarity, question, original, replayed, correction, .. } = example;
        writeln!(
            f,
            "{}{}",
            id.escape_debug(),
            similarity.map(|it| format!(", similarity {it:.3}")).unwrap_or_default()
        )?;
        let column = self.column.to_lowercase();
        for (name, text) in
            [("asked", question), ("original", original), (&column, replayed), ("correction", correction)]
        {
            text.iter().try_for_each(|text| writeln!(f, "  {name:10}  {text:?}"))?;
        }
        Ok(())
    }
}

pub fn state(status: &ReplayStatus) -> String {
    match (status.state, status.done) {
        (ReplayState::Running, Some(done)) => format!("running, {done}/{}", status.total),
        (ReplayState::Running, None) => "running".to_owned(),
        (ReplayState::Finished, _) => "finished".to_owned(),
        (ReplayState::Cancelled, _) => "cancelled".to_owned(),
    }
}

fn share(part: u64, whole: u64) -> String {
    format!("{part} of {whole} ({:.1}%)", 100.0 * part as f64 / whole as f64)
}

fn time(ms: i64) -> String {
    // The formatter fails past the year 9999.
    humantime::format_rfc3339_seconds(time_at(ms)).to_string()
}
