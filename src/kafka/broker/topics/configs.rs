//! Kafka's topic configs, to and from a topic's settings.

use std::time::Duration;

use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::{CreatedTopicConfig, NewTopicConfig};
use crate::kafka::wire::ErrorCode;
use crate::manifest::{Retention, TopicSettings};

const CLEANUP_POLICY: &str = "cleanup.policy";
const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const RETENTION_BYTES: &str = "retention.bytes";
const RETENTION_MS: &str = "retention.ms";

/// Where Kafka says that a value comes from.
const SOURCE_TOPIC: i8 = 1;
const SOURCE_DEFAULT: i8 = 5;

/// A config that would not take effect is refused.
pub fn apply(settings: &mut TopicSettings, config: &NewTopicConfig) -> Result<(), Refusal> {
    let name = config.name.as_str();
    let value = config.value.as_deref().unwrap_or_default().trim();
    let refuse = |problem: String| Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name}: {problem}"));
    let limit = || match value {
        "-1" => Ok(None),
        _ => value.parse::<u64>().map(Some).map_err(|_| refuse(format!("{value:?} is not a whole number, or -1"))),
    };
    match name {
        CLEANUP_POLICY if value == "delete" => {}
        CLEANUP_POLICY => return Err(refuse(format!("{value:?} is not supported; the only policy is \"delete\""))),
        MAX_MESSAGE_BYTES => {
            settings.max_batch_bytes = value.parse().map_err(|_| refuse(format!("{value:?} is not a whole number")))?;
        }
        RETENTION_BYTES => settings.retention_bytes = limit()?,
        RETENTION_MS => {
            settings.retention = limit()?.map_or(Retention::Forever, |ms| Retention::For(Duration::from_millis(ms)));
        }
        _ => {
            let supported = [CLEANUP_POLICY, MAX_MESSAGE_BYTES, RETENTION_BYTES, RETENTION_MS].join(", ");
            return Err(refuse(format!("this config is not supported; the supported ones are {supported}")));
        }
    }
    Ok(())
}

pub fn describe(settings: &TopicSettings, given: &[NewTopicConfig]) -> Vec<CreatedTopicConfig> {
    let retention_ms = match settings.retention {
        Retention::Forever => "-1".to_owned(),
        Retention::For(age) => age.as_millis().to_string(),
    };
    let values = [
        (CLEANUP_POLICY, "delete".to_owned()),
        (MAX_MESSAGE_BYTES, settings.max_batch_bytes.to_string()),
        (RETENTION_BYTES, settings.retention_bytes.map_or("-1".to_owned(), |bytes| bytes.to_string())),
        (RETENTION_MS, retention_ms),
    ];
    let describe = |(name, value): (&str, String)| CreatedTopicConfig {
        name: name.to_owned(),
        value: Some(value),
        source: if given.iter().any(|config| config.name == name) { SOURCE_TOPIC } else { SOURCE_DEFAULT },
        ..Default::default()
    };
    values.map(describe).into()
}
