//! A topic as a manifest declares it, and its settings once every default is filled in.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::InertConfigs;

/// `[topics.NAME]`. A key that is left out keeps the topic's current value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSpec {
    pub partitions: Option<u32>,
    pub retention: Option<Retention>,
    pub retention_bytes: Option<SizeLimit>,
    pub max_batch_bytes: Option<SizeLimit>,
    pub replication: Option<u8>,
    // These are not sent unless they are given, so that a node from before them still takes the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compact: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstone_retention: Option<Retention>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction_lag_min: Option<Retention>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction_lag_max: Option<Retention>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dirty_ratio_min: Option<Ratio>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment_age: Option<Retention>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment_bytes: Option<SizeLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicSettings {
    pub partitions: u32,
    pub retention: Retention,
    /// For each partition, as in Kafka.
    pub retention_bytes: Option<u64>,
    pub max_batch_bytes: usize,
    /// How many voting replicas each partition has, once the cluster has that many nodes.
    pub replication: u8,
    pub cleanup: Cleanup,
    /// How long a tombstone stays once every replica has compacted past it.
    pub tombstone_retention: Retention,
    /// A record is not compacted until it is this old.
    pub compaction_lag_min: Retention,
    /// A record this old is compacted, whatever the dirty ratio.
    pub compaction_lag_max: Retention,
    /// Compaction waits until this share of the sealed segments is new to it.
    pub dirty_ratio_min: Ratio,
    /// The active segment is sealed once its first records are this old.
    pub segment_age: Retention,
    /// Taken as the nearest size within [`TopicSettings::SEGMENT_BYTES`].
    pub segment_bytes: u64,
    #[serde(skip_serializing_if = "InertConfigs::is_empty")]
    pub inert: InertConfigs,
}

/// Kafka's `cleanup.policy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    #[default]
    Delete,
    /// The retention limits do not apply.
    Compact,
    CompactAndDelete,
}

impl TopicSpec {
    /// Whether it has records deleted for their age or their size.
    pub fn gives_limit(&self) -> bool {
        self.retention.is_some_and(|retention| retention != Retention::Forever)
            || self.retention_bytes.is_some_and(|limit| limit.0.is_some())
    }
}

impl Cleanup {
    pub fn compacts(self) -> bool {
        self != Cleanup::Delete
    }

    pub fn deletes(self) -> bool {
        self != Cleanup::Compact
    }
}

impl TopicSettings {
    pub const PARTITIONS_MAX: u32 = 4096;
    /// Room for the largest record that a compressed batch may hold, with the headers of a dead letter.
    pub const BATCH_BYTES_MAX: usize = 65 << 20;
    pub const REPLICATION_MAX: u8 = 5;
    pub const SEGMENT_BYTES: RangeInclusive<u64> = 1 << 10..=1 << 30;

    /// These settings, with the keys that `spec` gives.
    pub fn with(self, spec: &TopicSpec) -> TopicSettings {
        let batch_bytes = |limit: SizeLimit| limit.0.map_or(Self::BATCH_BYTES_MAX, |bytes| bytes as usize);
        let segment_bytes = |limit: SizeLimit| limit.0.unwrap_or(*Self::SEGMENT_BYTES.end());
        let cleanup = self.cleanup_with(spec);
        // A size limit on a compacted topic must not bring an age limit that nobody asked for.
        let begins_deleting = cleanup == Cleanup::CompactAndDelete && self.cleanup != cleanup;
        TopicSettings {
            partitions: spec.partitions.unwrap_or(self.partitions),
            retention: spec.retention.unwrap_or(if begins_deleting { Retention::Forever } else { self.retention }),
            retention_bytes: spec.retention_bytes.map_or(self.retention_bytes, |limit| limit.0),
            max_batch_bytes: spec.max_batch_bytes.map_or(self.max_batch_bytes, batch_bytes),
            replication: spec.replication.unwrap_or(self.replication),
            cleanup,
            tombstone_retention: spec.tombstone_retention.unwrap_or(self.tombstone_retention),
            compaction_lag_min: spec.compaction_lag_min.unwrap_or(self.compaction_lag_min),
            compaction_lag_max: spec.compaction_lag_max.unwrap_or(self.compaction_lag_max),
            dirty_ratio_min: spec.dirty_ratio_min.unwrap_or(self.dirty_ratio_min),
            segment_age: spec.segment_age.unwrap_or(self.segment_age),
            segment_bytes: spec.segment_bytes.map_or(self.segment_bytes, segment_bytes),
            inert: self.inert,
        }
    }

    /// A compacted topic also deletes once a manifest says `compact` and gives a limit. A limit alone must not
    /// delete the keys of a topic that a client made compacted.
    fn cleanup_with(self, spec: &TopicSpec) -> Cleanup {
        match spec.compact.unwrap_or(self.cleanup.compacts()) {
            false => Cleanup::Delete,
            true if spec.gives_limit() && spec.compact.is_some() || self.cleanup == Cleanup::CompactAndDelete => {
                Cleanup::CompactAndDelete
            }
            true => Cleanup::Compact,
        }
    }
}

impl Default for TopicSettings {
    fn default() -> TopicSettings {
        let day = Duration::from_secs(24 * 60 * 60);
        TopicSettings {
            partitions: 1,
            retention: Retention::For(7 * day),
            retention_bytes: None,
            max_batch_bytes: 8 << 20,
            replication: 3,
            cleanup: Cleanup::Delete,
            tombstone_retention: Retention::For(day),
            compaction_lag_min: Retention::For(Duration::ZERO),
            compaction_lag_max: Retention::Forever,
            dirty_ratio_min: Ratio(0.5),
            segment_age: Retention::For(7 * day),
            segment_bytes: 128 << 20,
            inert: InertConfigs::default(),
        }
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Ratio(f64);

/// It is never NaN.
impl Eq for Ratio {}

impl TryFrom<f64> for Ratio {
    type Error = String;

    fn try_from(share: f64) -> Result<Ratio, String> {
        (0.0..=1.0).contains(&share).then_some(Ratio(share)).ok_or_else(|| format!("{share} is not from 0 to 1"))
    }
}

impl From<Ratio> for f64 {
    fn from(ratio: Ratio) -> f64 {
        ratio.0
    }
}

/// `"7d"` or `"forever"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Retention {
    Forever,
    For(Duration),
}

impl Retention {
    /// `None` is forever.
    pub fn limit(self) -> Option<Duration> {
        match self {
            Retention::Forever => None,
            Retention::For(age) => Some(age),
        }
    }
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
