//! Runs one tuning job with no node, for benchmarks and for work on the defaults.
//!
//! ```text
//! cargo run --release -p fatwood-engine --example tune < job.json
//! ```
//!
//! It reads a [`Job`], and prints a line of JSON for each step and each assessment.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use fatwood_engine::tuning::{self, Example, Settings, Tuner};
use fatwood_engine::{DeviceChoice, Engine, EngineOptions, Input, Message, Precision};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    model: PathBuf,
    threads: usize,
    examples: Vec<Row>,
    #[serde(default)]
    held_out: Vec<Row>,
    from: Option<PathBuf>,
    save: Option<PathBuf>,
    precision: Option<Precision>,
    rank: Option<usize>,
    epochs: Option<usize>,
    learning_rate: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Row {
    Answer { prompt: Vec<Message>, answer: String },
    Preference { prompt: Vec<Message>, chosen: String, rejected: String },
    Label { text: String, label: String },
    Score { text: String, score: f32 },
}

impl From<Row> for Example {
    fn from(row: Row) -> Self {
        match row {
            Row::Answer { prompt, answer } => Self::Answer { input: Input::Chat(prompt), answer },
            Row::Preference { prompt, chosen, rejected } => {
                Self::Preference { input: Input::Chat(prompt), chosen, rejected }
            }
            Row::Label { text, label } => Self::Label { text, label },
            Row::Score { text, score } => Self::Score { text, score },
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: no other thread has been started.
    unsafe { tuning::confine_candle() };
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let [examples, held_out] =
        [job.examples, job.held_out].map(|rows| Vec::from_iter(rows.into_iter().map(Example::from)));
    let engine = Engine::start(&DeviceChoice::Cpu, EngineOptions { threads: job.threads, kv_cache_bytes: None })?;
    let settings = Settings { rank: job.rank, epochs: job.epochs, learning_rate: job.learning_rate, seed: 0 };

    let start = Instant::now();
    let mut tuner = engine.tuner(&job.model, job.from.as_deref(), job.precision, &examples, settings)?;
    let (seconds, steps, skipped) = (start.elapsed().as_secs_f64(), tuner.steps(), tuner.skipped());
    println!("{}", json!({"loaded_in_seconds": seconds, "steps": steps, "skipped": skipped}));
    assess(&tuner, &held_out)?;
    while tuner.steps_done() < tuner.steps() {
        let (batch, start) = (tuner.batch(), Instant::now());
        let step = tuner.step()?;
        let seconds = start.elapsed().as_secs_f64();
        println!("{}", json!({"batch": batch, "loss": step.loss, "tokens": step.tokens, "seconds": seconds}));
    }
    assess(&tuner, &held_out)?;
    Ok(job.save.map_or(Ok(()), |folder| tuner.save(&folder))?)
}

fn assess(tuner: &Tuner, examples: &[Example]) -> Result<(), Box<dyn Error>> {
    let all: Vec<_> = tuner.assess(examples)?.into_iter().flatten().collect();
    if !all.is_empty() {
        let loss = all.iter().map(|it| it.loss).sum::<f32>() / all.len() as f32;
        let right = all.iter().filter(|it| it.is_right == Some(true)).count();
        println!("{}", json!({"held_out": all.len(), "mean_loss": loss, "right": right}));
    }
    Ok(())
}
