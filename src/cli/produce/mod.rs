//! `fatwood produce`

mod batch;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, stdin};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use fatwood_storage::batch::{BatchBuilder, record_bytes_max};

use super::lines::Lines;
use super::remote::Remote;
use crate::cluster::catalog::CatalogError;
use crate::cluster::now_ms;
use crate::kafka::client::Client;
use crate::manifest::Name;
use crate::partition::partition_of;

/// Lines are sent once this many bytes of them have gathered, or when no more are at hand.
const SEND_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Produce {
    /// It is created if it does not exist
    topic: Name,

    /// [default: standard input]
    file: Option<PathBuf>,

    /// Take what comes before this on each line as the record's key. In bash, a tab is $'\t'
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// Read an OpenAI batch file: each line's body becomes a record, with its custom_id as the key
    #[arg(long, conflicts_with = "key_separator")]
    openai_batch: bool,

    /// Take each line as a key, and write a tombstone for it. That removes a table's row, or an index's document
    #[arg(long, conflicts_with_all = ["key_separator", "openai_batch"])]
    tombstones: bool,

    #[command(flatten)]
    node: Remote,
}

/// The records of one line.
struct Keyed {
    key: Option<String>,
    values: Vec<Option<Bytes>>,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let mut input = match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => File::open(path).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?,
            None => File::from(stdin().as_fd().try_clone_to_owned()?),
        };
        if self.topic.is_internal() {
            return Err(CatalogError::Internal(self.topic).into());
        }
        let status = self.node.status()?;
        let known = status.topics.iter().find(|topic| topic.name == self.topic);
        let batch_bytes_max = known.and_then(|topic| topic.settings.whole()).unwrap_or_default().max_batch_bytes;
        // A pipe can be read only once, so its lines are checked as they are sent.
        if self.openai_batch && input.metadata()?.is_file() {
            let start = input.stream_position()?;
            batch::check(Lines::new(&input, batch_bytes_max))?;
            input.seek(SeekFrom::Start(start))?;
        }
        let mut client = self.node.kafka(&status).await?;
        let partitions = client.partitions(self.topic.as_str(), true).await?;
        if known.is_none() {
            eprintln!("Created the topic {}.", self.topic);
        }
        let mut producer = Producer::new(client, self.topic.clone(), partitions, batch_bytes_max.min(SEND_BYTES));

        let copied = self.copy(Lines::new(input, batch_bytes_max), &mut producer).await;
        let records = if producer.stored == 1 { "1 record".to_owned() } else { format!("{} records", producer.stored) };
        copied.map_err(|error| anyhow!("{error} (produced {records} before that)"))?;
        eprintln!("Produced {records} to {}.", self.topic);
        Ok(())
    }

    /// Every line before a bad one is stored, so that the rest can be sent once it is mended.
    async fn copy(&self, mut lines: Lines<impl Read>, producer: &mut Producer) -> Result<()> {
        loop {
            let Keyed { key, values } = match self.read(&mut lines) {
                Ok(Some(record)) => record,
                end => return producer.flush().await.and(end.map(drop)),
            };
            for value in values {
                producer.push(key.as_deref().map(str::as_bytes), value.as_deref()).await?;
            }
            if !lines.has_more_at_hand() {
                producer.flush().await?;
            }
        }
    }

    fn read(&self, lines: &mut Lines<impl Read>) -> Result<Option<Keyed>> {
        let Some(line) = lines.read()? else { return Ok(None) };
        if self.openai_batch {
            let request = batch::Request::parse(&line).map_err(|error| anyhow!("line {}: {error}", lines.number()))?;
            let values = request.values.into_iter().map(Some).collect();
            return Ok(Some(Keyed { key: Some(request.custom_id), values }));
        }
        if self.tombstones {
            return Ok(Some(Keyed { key: Some(line), values: vec![None] }));
        }
        let Some(separator) = &self.key_separator else {
            return Ok(Some(Keyed { key: None, values: vec![Some(line.into())] }));
        };
        let missing = || format!("line {} has no {separator:?} to end its key", lines.number());
        let (key, value) = line.split_once(separator).with_context(missing)?;
        Ok(Some(Keyed { key: Some(key.to_owned()), values: vec![Some(value.to_owned().into())] }))
    }
}

struct Producer {
    client: Client,
    topic: Name,
    partitions: u32,
    send_bytes: usize,
    gathered: BTreeMap<u32, BatchBuilder>,
    gathered_bytes: usize,
    /// Records without a key go here, and to the next partition after each send.
    keyless: u32,
    stored: u64,
}

impl Producer {
    fn new(client: Client, topic: Name, partitions: u32, batch_bytes: usize) -> Producer {
        let send_bytes = batch_bytes.saturating_sub(fatwood_storage::batch::HEADER_BYTES);
        let keyless = rand::random_range(0..partitions);
        Producer {
            client,
            topic,
            partitions,
            send_bytes,
            gathered: BTreeMap::new(),
            gathered_bytes: 0,
            keyless,
            stored: 0,
        }
    }

    async fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let bytes = record_bytes_max(key, value, &[]);
        if self.gathered_bytes + bytes > self.send_bytes {
            self.flush().await?;
        }
        let partition = key.map_or(self.keyless, |key| partition_of(key, self.partitions));
        self.gathered.entry(partition).or_default().push(now_ms(), key, value, &[]);
        self.gathered_bytes += bytes;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        while let Some((partition, batch)) = self.gathered.pop_first() {
            let batch = batch.finish();
            let records = batch.record_count();
            self.client.produce(self.topic.as_str(), partition, batch).await?;
            self.stored += u64::from(records);
        }
        self.gathered_bytes = 0;
        self.keyless = (self.keyless + 1) % self.partitions;
        Ok(())
    }
}
