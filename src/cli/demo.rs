//! `fatwood demo`

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::{Context, Result, bail};
use fatwood_storage::batch::BatchBuilder;
use serde::Deserialize;

use super::serve::start;
use super::tail::{Position, Tail};
use crate::cluster::catalog::Catalog;
use crate::cluster::now_ms;
use crate::kafka::client::Client;
use crate::manifest::{Manifest, PipelineSpec};
use crate::node::{Given, Node};
use crate::service::Service;

const MANIFEST: &str = include_str!("demo.toml");
const QUESTIONS: &[&str] =
    &["What is the capital of France?", "Why do bicycles have gears?", "Give me one tip for lighting a campfire."];
const REVIEWS: &[&str] =
    &["This stove lights on the first try, every time.", "The zip broke on day two and nobody answered my emails."];

#[derive(clap::Args)]
#[group(skip)]
pub struct Demo {
    /// Stop once the answers are printed
    #[arg(long)]
    exit: bool,

    #[command(flatten)]
    settings: Given,
}

/// The parts of a result that the demo shows.
#[derive(Deserialize)]
struct Shown {
    input: String,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Text { text: String },
    Label { label: String, scores: BTreeMap<String, f32> },
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let service = Service::begin(self.settings).await?;
        let mut manifest = service.settings().manifest()?;
        let demo: Manifest = toml::from_str(MANIFEST)?;
        manifest.models.extend(demo.models.clone());
        manifest.pipelines.extend(demo.pipelines.clone());
        let show = async |node: &mut Node| {
            check_harmless(&demo, &node.catalog())?;
            start(node, &manifest).await?;
            show(node, &manifest.pipelines["chat"], QUESTIONS).await?;
            show(node, &manifest.pipelines["sentiment"], REVIEWS).await?;
            invite(node, self.exit)?;
            if self.exit { Ok(()) } else { std::future::pending().await }
        };
        service.run(show).await
    }
}

/// The demo must not redefine what a user has put in the same data folder.
fn check_harmless(demo: &Manifest, catalog: &Catalog) -> Result<()> {
    let models = catalog.models.values().filter(|own| demo.models.get(&own.name).is_some_and(|spec| *spec != own.spec));
    let pipelines =
        catalog.pipelines.values().filter(|own| demo.pipelines.get(&own.name).is_some_and(|spec| *spec != own.spec));
    if let Some(name) = models.map(|model| &model.name).chain(pipelines.map(|pipeline| &pipeline.name)).next() {
        bail!("the demo would replace this data folder's own {name:?}; give it another folder with --data");
    }
    Ok(())
}

/// Produces `samples` through the Kafka port, and prints their answers as they come.
async fn show(node: &Node, pipeline: &PipelineSpec, samples: &[&str]) -> Result<()> {
    let (address, PipelineSpec { input, output, .. }) = (node.kafka.to_string(), pipeline);
    let mut results = Tail::open(Client::connect(&address).await?, output, Position::Latest).await?;
    let mut batch = BatchBuilder::new();
    samples.iter().for_each(|sample| batch.push(now_ms(), None, Some(sample.as_bytes()), &[]));
    Client::connect(&address).await?.produce(input.as_str(), 0, batch.finish()).await?;

    writeln!(stdout(), "\n{input} -> {output}")?;
    let mut unanswered = samples.to_vec();
    while !unanswered.is_empty() {
        for (_, record) in results.poll().await? {
            let value = record?.value.context("a result has no value")?;
            let Shown { input, answer } = serde_json::from_slice(&value)?;
            let answer = match answer {
                Answer::Text { text } => text.split_whitespace().collect::<Vec<_>>().join(" "),
                Answer::Label { label, scores } => format!("{label} ({:.1}%)", 100.0 * scores[&label]),
            };
            writeln!(stdout(), "  > {input}\n    {answer}")?;
            unanswered.retain(|sample| *sample != input);
        }
    }
    Ok(())
}

fn invite(node: &Node, exit: bool) -> std::io::Result<()> {
    let (kafka, http) = (node.kafka, node.http);
    let when = if exit { "Without --exit the node keeps serving" } else { "The node keeps serving until Ctrl-C" };
    writeln!(
        stdout(),
        "\n{when}. Try it with any Kafka client:\n\n  \
         echo 'How do I patch a tyre?' | kcat -P -b {kafka} -t questions\n  \
         kcat -C -b {kafka} -t answers\n  \
         curl http://{http}/"
    )
}
