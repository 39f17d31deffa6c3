//! Every topic config that Kafka has, and what it is here. docs/topics.md says the same to users.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::manifest::{Cleanup, Ratio, Retention, TopicSettings};

const LONG_MAX: &str = "9223372036854775807";
const INT_MAX: i64 = i32::MAX as i64;

pub struct Config {
    pub name: &'static str,
    pub kind: Kind,
    pub meaning: Meaning,
}

/// With Kafka's codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

/// What is wrong with a value.
type Problem = String;
type Read = fn(&TopicSettings) -> String;
type Write = fn(&mut TopicSettings, &str) -> Result<(), Problem>;
type Check = fn(&TopicSettings, &str) -> Result<(), Problem>;

pub enum Meaning {
    /// It takes effect. Kafka's brokers have its default under `broker_name`.
    Setting { broker_name: &'static str, read: Read, write: Write },
    /// It changes nothing, so `check` refuses the values that an application would rely on.
    Inert { default: &'static str, check: Check },
}

const fn setting(name: &'static str, broker_name: &'static str, kind: Kind, read: Read, write: Write) -> Config {
    Config { name, kind, meaning: Meaning::Setting { broker_name, read, write } }
}

const fn inert(name: &'static str, kind: Kind, default: &'static str, check: Check) -> Config {
    Config { name, kind, meaning: Meaning::Inert { default, check } }
}

pub const CONFIGS: &[Config] = &[
    setting(
        "cleanup.policy",
        "log.cleanup.policy",
        Kind::List,
        |topic| policies(topic.cleanup).to_owned(),
        |topic, text| cleanup(text).map(|cleanup| topic.cleanup = cleanup),
    ),
    setting(
        "delete.retention.ms",
        "log.cleaner.delete.retention.ms",
        Kind::Long,
        |topic| milliseconds(topic.tombstone_retention, LONG_MAX),
        |topic, text| age(text, 0).map(|age| topic.tombstone_retention = age),
    ),
    setting(
        "max.compaction.lag.ms",
        "log.cleaner.max.compaction.lag.ms",
        Kind::Long,
        |topic| milliseconds(topic.compaction_lag_max, LONG_MAX),
        |topic, text| age(text, 1).map(|age| topic.compaction_lag_max = age),
    ),
    setting(
        "max.message.bytes",
        "message.max.bytes",
        Kind::Int,
        |topic| topic.max_batch_bytes.to_string(),
        |topic, text| {
            whole(text, 1..=TopicSettings::BATCH_BYTES_MAX as i64).map(|bytes| topic.max_batch_bytes = bytes as usize)
        },
    ),
    setting(
        "min.cleanable.dirty.ratio",
        "log.cleaner.min.cleanable.ratio",
        Kind::Double,
        |topic| f64::from(topic.dirty_ratio_min).to_string(),
        |topic, text| ratio(text).map(|ratio| topic.dirty_ratio_min = ratio),
    ),
    setting(
        "min.compaction.lag.ms",
        "log.cleaner.min.compaction.lag.ms",
        Kind::Long,
        |topic| milliseconds(topic.compaction_lag_min, LONG_MAX),
        |topic, text| age(text, 0).map(|age| topic.compaction_lag_min = age),
    ),
    setting(
        "retention.bytes",
        "log.retention.bytes",
        Kind::Long,
        |topic| topic.retention_bytes.map_or(-1, |bytes| bytes.try_into().unwrap_or(i64::MAX)).to_string(),
        |topic, text| whole(text, -1..=i64::MAX).map(|bytes| topic.retention_bytes = bytes.try_into().ok()),
    ),
    setting(
        "retention.ms",
        "log.retention.ms",
        Kind::Long,
        |topic| milliseconds(topic.retention, "-1"),
        |topic, text| age(text, -1).map(|age| topic.retention = age),
    ),
    setting(
        "segment.bytes",
        "log.segment.bytes",
        Kind::Int,
        |topic| topic.segment_bytes.min(INT_MAX as u64).to_string(),
        |topic, text| {
            let least = *TopicSettings::SEGMENT_BYTES.start() as i64;
            whole(text, least..=INT_MAX).map(|bytes| topic.segment_bytes = bytes as u64)
        },
    ),
    setting(
        "segment.ms",
        "log.roll.ms",
        Kind::Long,
        |topic| milliseconds(topic.segment_age, LONG_MAX),
        |topic, text| age(text, 1).map(|age| topic.segment_age = age),
    ),
    inert("compression.gzip.level", Kind::Int, "-1", |_, text| whole(text, -1..=9).map(drop)),
    inert("compression.lz4.level", Kind::Int, "9", |_, text| whole(text, 1..=17).map(drop)),
    inert("compression.type", Kind::Text, "producer", |_, text| {
        one_of(text, &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
    }),
    inert("compression.zstd.level", Kind::Int, "3", |_, text| whole(text, -131_072..=22).map(drop)),
    inert("file.delete.delay.ms", Kind::Long, "0", amount),
    inert("flush.messages", Kind::Long, "1", amount),
    inert("flush.ms", Kind::Long, "0", amount),
    inert("follower.replication.throttled.replicas", Kind::List, "", |_, _| Ok(())),
    inert("index.interval.bytes", Kind::Int, "4096", amount),
    inert("leader.replication.throttled.replicas", Kind::List, "", |_, _| Ok(())),
    inert("local.retention.bytes", Kind::Long, "-2", |_, text| whole(text, -2..=i64::MAX).map(drop)),
    inert("local.retention.ms", Kind::Long, "-2", |_, text| whole(text, -2..=i64::MAX).map(drop)),
    inert("message.downconversion.enable", Kind::Boolean, "false", flag),
    inert("message.format.version", Kind::Text, "3.0-IV1", |_, _| Ok(())),
    inert("message.timestamp.after.max.ms", Kind::Long, LONG_MAX, any_timestamp),
    inert("message.timestamp.before.max.ms", Kind::Long, LONG_MAX, any_timestamp),
    inert("message.timestamp.difference.max.ms", Kind::Long, LONG_MAX, any_timestamp),
    inert("message.timestamp.type", Kind::Text, "CreateTime", |_, text| {
        only(text, "CreateTime", "records keep their producers' timestamps")
    }),
    inert("min.insync.replicas", Kind::Int, "1", |topic, text| {
        let (replicas, majority) = (topic.replication, i64::from(topic.replication / 2 + 1));
        let explain = |problem| format!("{problem}: a record is acknowledged by a majority of {replicas} replicas");
        whole(text, 1..=majority).map(drop).map_err(explain)
    }),
    inert("preallocate", Kind::Boolean, "false", flag),
    inert("remote.log.copy.disable", Kind::Boolean, "false", flag),
    inert("remote.log.delete.on.disable", Kind::Boolean, "false", flag),
    inert("remote.storage.enable", Kind::Boolean, "false", |_, text| {
        only(&text.to_ascii_lowercase(), "false", "there is no tiered storage")
    }),
    inert("segment.index.bytes", Kind::Int, "10485760", amount),
    inert("segment.jitter.ms", Kind::Long, "0", amount),
    inert("unclean.leader.election.enable", Kind::Boolean, "false", flag),
];

impl Config {
    /// Its value in a topic that has these settings and states nothing.
    pub fn value_in(&self, settings: &TopicSettings) -> String {
        match self.meaning {
            Meaning::Setting { read, .. } => read(settings),
            Meaning::Inert { default, .. } => default.to_owned(),
        }
    }
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn policies(cleanup: Cleanup) -> &'static str {
    match cleanup {
        Cleanup::Delete => "delete",
        Cleanup::Compact => "compact",
        Cleanup::CompactAndDelete => "compact,delete",
    }
}

fn cleanup(list: &str) -> Result<Cleanup, Problem> {
    items(list).try_for_each(|policy| one_of(policy, &["compact", "delete"]))?;
    match ["compact", "delete"].map(|policy| items(list).any(|item| item == policy)) {
        [true, true] => Ok(Cleanup::CompactAndDelete),
        [true, false] => Ok(Cleanup::Compact),
        [false, true] => Ok(Cleanup::Delete),
        [false, false] => Err("a topic needs a policy; to keep everything, set retention.ms to -1".to_owned()),
    }
}

fn milliseconds(age: Retention, forever: &str) -> String {
    let finite = age.limit().and_then(|age| i64::try_from(age.as_millis()).ok());
    finite.map_or_else(|| forever.to_owned(), |ms| ms.to_string())
}

fn age(text: &str, least: i64) -> Result<Retention, Problem> {
    Ok(match whole(text, least..=i64::MAX)? {
        -1 | i64::MAX => Retention::Forever,
        ms => Retention::For(Duration::from_millis(ms as u64)),
    })
}

fn ratio(text: &str) -> Result<Ratio, Problem> {
    text.parse::<f64>().map_err(|_| format!("{text:?} is not a number"))?.try_into()
}

fn whole(text: &str, range: RangeInclusive<i64>) -> Result<i64, Problem> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| match (range.start(), range.end()) {
        (least, &i64::MAX) => format!("{text:?} is not a whole number of {least} or more"),
        (least, most) => format!("{text:?} is not a whole number from {least} to {most}"),
    })
}

fn amount(_: &TopicSettings, text: &str) -> Result<(), Problem> {
    whole(text, 0..=i64::MAX).map(drop)
}

fn flag(_: &TopicSettings, text: &str) -> Result<(), Problem> {
    one_of(&text.to_ascii_lowercase(), &["true", "false"])
}

fn any_timestamp(_: &TopicSettings, text: &str) -> Result<(), Problem> {
    only(text, LONG_MAX, "records are not refused for their timestamps")
}

fn one_of(text: &str, values: &[&str]) -> Result<(), Problem> {
    if values.contains(&text) { Ok(()) } else { Err(format!("{text:?} is not one of {}", values.join(", "))) }
}

fn only(text: &str, value: &str, reason: &str) -> Result<(), Problem> {
    if text == value { Ok(()) } else { Err(format!("{text:?} is not supported, only {value}: {reason}")) }
}
