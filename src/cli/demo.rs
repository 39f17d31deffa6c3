//! `fatwood demo`

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::{Context, Result, bail};
use fatwood_storage::batch::BatchBuilder;
use serde::Deserialize;

use super::credentials::{Credentials, Misuse};
use super::serve::start;
use super::tail::{Position, Tail};
use crate::cluster::catalog::Catalog;
use crate::cluster::now_ms;
use crate::kafka::client::{Access, Client, Login};
use crate::manifest::{Manifest, PipelineSpec};
use crate::node::{ADMIN, Given, Node, Secret, Settings};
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

    #[command(flatten)]
    credentials: Credentials,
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
        let access = access(&self.credentials, service.settings())?;
        let mut manifest = service.settings().manifest()?;
        let demo: Manifest = toml::from_str(MANIFEST)?;
        manifest.models.extend(demo.models.clone());
        manifest.pipelines.extend(demo.pipelines.clone());
        let show = async |node: &mut Node| {
            check_harmless(&demo, &node.catalog())?;
            start(node, &manifest).await?;
            if access.login.is_none() && !self.credentials.has_certificate() && !node.catalog().access.users.is_empty()
            {
                bail!(Misuse("this data folder has users; give the demo one with --user".to_owned()));
            }
            show(node, &access, &manifest.pipelines["chat"], QUESTIONS).await?;
            show(node, &access, &manifest.pipelines["sentiment"], REVIEWS).await?;
            invite(node, self.exit)?;
            if self.exit { Ok(()) } else { std::future::pending().await }
        };
        service.run(show).await
    }
}

/// Without credentials of its own, the demo is the admin that the node is to make.
fn access(credentials: &Credentials, settings: &Settings) -> Result<Access> {
    let as_admin = |Secret(secret)| Login { user: ADMIN.to_owned(), secret };
    let login = match credentials.login()? {
        None if !credentials.has_certificate() => settings.admission.admin_password()?.map(as_admin),
        login => login,
    };
    let trust = credentials.trust()?;
    let tls = settings.tls.as_ref().map(|_| trust.connector()).transpose()?;
    let advertised = settings.advertise_kafka.as_ref().map(|address| address.host.clone());
    let first_name = advertised.or_else(|| settings.kafka.ip().is_unspecified().then(|| "localhost".to_owned()));
    Ok(Access { tls, first_name, login })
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
async fn show(node: &Node, access: &Access, pipeline: &PipelineSpec, samples: &[&str]) -> Result<()> {
    let (address, PipelineSpec { input, output, .. }) = (node.kafka.to_string(), pipeline);
    let connect = || Client::connect_with(&address, access.clone());
    let mut results = Tail::open(connect().await?, output, Position::Latest).await?;
    let mut batch = BatchBuilder::new();
    samples.iter().for_each(|sample| batch.push(now_ms(), None, Some(sample.as_bytes()), &[]));
    connect().await?.produce(input.as_str(), 0, batch.finish()).await?;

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
    let (kafka, http) = (node.kafka, node.url());
    let when = if exit { "Without --exit the node keeps serving" } else { "The node keeps serving until Ctrl-C" };
    writeln!(
        stdout(),
        "\n{when}. Try it with any Kafka client:\n\n  \
         echo 'How do I patch a tyre?' | kcat -P -b {kafka} -t questions\n  \
         kcat -C -b {kafka} -t answers\n  \
         curl {http}/"
    )
}
