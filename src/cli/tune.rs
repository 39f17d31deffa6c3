//! `fatwood tune`

use std::io::{Write, stderr, stdout};
use std::num::NonZeroU32;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::remote::{Remote, may_pass};
use crate::cluster::catalog::{Point, Run, RunProgress, RunReport, RunState};
use crate::http::{RunNumber, Runs};
use crate::learning::tuning::RunStatus;
use crate::manifest::{Method, Name, TuneSpec};

const POLL_PERIOD: Duration = Duration::from_millis(250);
/// How long the command waits for a node that has stopped answering, as in a restart.
const SILENCE_MAX: Duration = Duration::from_secs(120);
/// How often the progress is printed in a run.
const LINES: usize = 20;
const CURVE_WIDTH: usize = 50;

#[derive(clap::Args)]
pub struct Tune {
    /// The pipeline, whose feedback it learns from
    pipeline: Name,

    #[command(flatten)]
    settings: Settings,

    /// Start the run, and do not wait for it
    #[arg(long)]
    detach: bool,

    /// Start none, and wait for the latest run or show how it ended
    #[arg(long, conflicts_with_all = ["Settings", "detach"])]
    follow: bool,

    /// Stop the run that is under way
    #[arg(long, conflicts_with_all = ["Settings", "detach", "follow"])]
    cancel: bool,

    /// Print the run as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

/// What these leave open comes from the pipeline's `tune` key, or else from the examples.
#[derive(clap::Args)]
struct Settings {
    /// By default sft for a model that generates, and head for one that classifies
    #[arg(long)]
    method: Option<Method>,

    /// The score from which an answer is learnt as it stands [default: 0.8]
    #[arg(long, value_name = "SCORE")]
    min_score: Option<f64>,

    /// How often it goes through the examples
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroU32>,

    /// The size of its steps, at their largest
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f64>,

    /// Of a new LoRA adapter
    #[arg(long, value_name = "N")]
    rank: Option<NonZeroU32>,
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let (name, Settings { method, min_score, epochs, learning_rate, rank }) = (&self.pipeline, &self.settings);
        let (method, min_score, epochs, learning_rate, rank) = (*method, *min_score, *epochs, *learning_rate, *rank);
        let settings = TuneSpec { method, min_score, epochs, learning_rate, rank, every_examples: None };
        let number: RunNumber = if self.follow {
            let latest = self.runs()?.pop().with_context(|| format!("pipeline {name:?} has had no run"))?;
            RunNumber { run: latest.run.number }
        } else if self.cancel {
            self.node.post(&format!("pipelines/{name}/runs/cancel"), &())?
        } else {
            self.node.post(&format!("pipelines/{name}/runs"), &settings)?
        };
        let run = number.run;
        match (self.cancel || self.detach, self.json) {
            (false, _) => self.report(self.wait_for(run)?),
            (true, true) => Ok(writeln!(stdout(), "{}", serde_json::to_string(&number)?)?),
            _ if self.cancel => Ok(writeln!(stdout(), "Run {run} of {name} is cancelled.")?),
            _ => Ok(writeln!(stdout(), "Run {run} of {name} is queued. `fatwood tune {name} --follow` waits for it.")?),
        }
    }

    fn runs(&self) -> Result<Vec<RunStatus>> {
        Ok(self.node.get::<Runs>(&format!("pipelines/{}/runs", self.pipeline))?.runs)
    }

    fn wait_for(&self, number: u32) -> Result<Run> {
        let (mut heard, mut shown) = (Instant::now(), None);
        loop {
            match self.runs() {
                Ok(runs) => {
                    let status = runs.into_iter().find(|status| status.run.number == number);
                    let RunStatus { run, progress } = status.with_context(|| format!("run {number} is gone"))?;
                    if !run.is_open() {
                        return Ok(run);
                    }
                    let stage = (run.starts, progress.as_ref().map(|it| it.steps_done * LINES / it.steps));
                    if shown < Some(stage) {
                        let _ = writeln!(stderr(), "{}", describe(&run, progress.as_ref()));
                    }
                    (heard, shown) = (Instant::now(), shown.max(Some(stage)));
                }
                Err(error) if !may_pass(&error) => {
                    return Err(error);
                }
                Err(error) if heard.elapsed() > SILENCE_MAX => {
                    bail!("{error}. Run {number} is not lost, and --follow waits for it again");
                }
                Err(_) => {}
            }
            sleep(POLL_PERIOD);
        }
    }

    fn report(&self, run: Run) -> Result<()> {
        let (name, number, mut out) = (&self.pipeline, run.number, stdout());
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&run)?)?;
        }
        let (report, candidate) = match run.state {
            RunState::Done { .. } if self.json => return Ok(()),
            RunState::Done { report, candidate } => (report, candidate),
            RunState::Failed { error } => bail!("run {number} of {name} failed: {error}"),
            _ => bail!("run {number} of {name} was cancelled"),
        };
        let RunReport { examples, skipped, new_labels, progress: RunProgress { steps, curve, .. }, .. } = &*report;
        let skipped =
            if *skipped > 0 { format!(", and skipped {skipped} as too long or unusable") } else { String::new() };
        writeln!(out, "Run {number} learnt from {examples} examples in {steps} steps{skipped}.")?;
        if *new_labels > 0 {
            writeln!(
                out,
                "Labels that the corrections add to the live version's: {new_labels}. A misspelt one is new too."
            )?;
        }
        if let (Some(first), Some(last)) = (curve.first(), curve.last()) {
            writeln!(out, "Loss {:.3} {} {:.3}", first.loss, sparkline(curve), last.loss)?;
        }
        let comparison = report.comparison();
        match candidate {
            Some(model) => {
                writeln!(out, "It is better: {comparison}.")?;
                Ok(writeln!(out, "{model} is now a candidate. `fatwood promote {name}` makes it live.")?)
            }
            None => Ok(writeln!(out, "It is no better, so nothing has changed: {comparison}.")?),
        }
    }
}

fn describe(run: &Run, progress: Option<&RunProgress>) -> String {
    match (run.shift(), progress) {
        (None, _) => format!("Run {} is waiting for a node that has the model and no other run.", run.number),
        (Some(shift), Some(RunProgress { steps, steps_done, tokens_per_second, curve })) if !curve.is_empty() => {
            let (loss, node) = (curve[curve.len() - 1].loss, shift.worker);
            format!("Step {steps_done} of {steps}: loss {loss:.3}, {tokens_per_second} tokens/s on node {node}.")
        }
        (Some(shift), _) => format!("Node {} is preparing run {}.", shift.worker, run.number),
    }
}

fn sparkline(curve: &[Point]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let mean = |points: &[Point]| points.iter().map(|point| point.loss).sum::<f64>() / points.len() as f64;
    let losses = Vec::from_iter(curve.chunks(curve.len().div_ceil(CURVE_WIDTH)).map(mean));
    let highest = losses.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    losses.iter().map(|loss| BARS[(7.0 * loss / highest).round() as usize]).collect()
}
