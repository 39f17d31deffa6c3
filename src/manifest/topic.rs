//! A topic as a manifest declares it, and its settings once every default is filled in.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// `[topics.NAME]`. A key that is left out keeps the topic's current value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSpec {
    pub partitions: Option<u32>,
    pub retention: Option<Retention>,
    pub retention_bytes: Option<SizeLimit>,
    pub max_batch_bytes: Option<SizeLimit>,
    pub replication: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub partitions: u32,
    pub retention: Retention,
    /// For each partition, as in Kafka.
    pub retention_bytes: Option<u64>,
    pub max_batch_bytes: usize,
    /// How many voting replicas each partition has, once the cluster has that many nodes.
    #[serde(default = "default_replication")]
    pub replication: u8,
}

fn default_replication() -> u8 {
    3
}

impl TopicSettings {
    pub const PARTITIONS_MAX: u32 = 4096;
    /// Room for the largest record that a compressed batch may hold, with the headers of a dead letter.
    pub const BATCH_BYTES_MAX: usize = 65 << 20;
    pub const REPLICATION_MAX: u8 = 5;

    /// These settings, with the keys that `spec` gives.
    pub fn with(self, spec: &TopicSpec) -> TopicSettings {
        let batch_bytes = |limit: SizeLimit| limit.0.map_or(Self::BATCH_BYTES_MAX, |bytes| bytes as usize);
        TopicSettings {
            partitions: spec.partitions.unwrap_or(self.partitions),
            retention: spec.retention.unwrap_or(self.retention),
            retention_bytes: spec.retention_bytes.map_or(self.retention_bytes, |limit| limit.0),
            max_batch_bytes: spec.max_batch_bytes.map_or(self.max_batch_bytes, batch_bytes),
            replication: spec.replication.unwrap_or(self.replication),
        }
    }
}

impl Default for TopicSettings {
    fn default() -> TopicSettings {
        let week = Duration::from_secs(7 * 24 * 60 * 60);
        TopicSettings {
            partitions: 1,
            retention: Retention::For(week),
            retention_bytes: None,
            max_batch_bytes: 8 << 20,
            replication: default_replication(),
        }
    }
}

/// `"7d"` or `"forever"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Retention {
    Forever,
    For(Duration),
}

impl TryFrom<String> for Retention {
    type Error = String;

    fn try_from(text: String) -> Result<Retention, String> {
        if text == "forever" {
            return Ok(Retention::Forever);
        }
        humantime::parse_duration(&text)
            .map(Retention::For)
            .map_err(|_| format!("{text:?} is not a duration; write one like \"12h\" or \"7d\", or \"forever\""))
    }
}

impl From<Retention> for String {
    fn from(retention: Retention) -> String {
        match retention {
            Retention::Forever => "forever".to_owned(),
            Retention::For(age) => humantime::format_duration(age).to_string(),
        }
    }
}

/// `"1GiB"`, a number of bytes, or `"unlimited"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "WrittenSize", into = "WrittenSize")]
pub struct SizeLimit(pub Option<u64>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a size like \"1GiB\"")]
enum WrittenSize {
    Bytes(u64),
    Text(String),
}

impl TryFrom<WrittenSize> for SizeLimit {
    type Error = String;

    fn try_from(written: WrittenSize) -> Result<SizeLimit, String> {
        match written {
            WrittenSize::Bytes(bytes) => Ok(SizeLimit(Some(bytes))),
            WrittenSize::Text(text) if text == "unlimited" => Ok(SizeLimit(None)),
            WrittenSize::Text(text) => text
                .parse()
                .map(|size: ByteSize| SizeLimit(Some(size.as_u64())))
                .map_err(|_| format!("{text:?} is not a size; write one like \"512MiB\" or \"1GiB\"")),
        }
    }
}

impl From<SizeLimit> for WrittenSize {
    fn from(limit: SizeLimit) -> WrittenSize {
        limit.0.map_or_else(|| WrittenSize::Text("unlimited".to_owned()), WrittenSize::Bytes)
    }
}
