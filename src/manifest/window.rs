//! How a pipeline gathers each key's records into windows of time, and what that asks of its other keys.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Period, PipelineSpec};

const RECORDS_MAX: u32 = 10_000;
/// The input's retention waits for an open window.
const LENGTH_MAX: Duration = Duration::from_secs(31 * 24 * 3600);

/// `window` of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { size = \"5s\", grace = \"1s\" }")]
pub struct WindowSpec {
    pub size: Period,
    /// How long after its end a window still takes records.
    #[serde(default = "default_grace", serialize_with = "write_grace", deserialize_with = "read_grace")]
    pub grace: Duration,
    #[serde(default = "default_max_records")]
    pub max_records: u32,
}

impl WindowSpec {
    /// The key of `pipeline` to refuse, and why.
    pub fn fault(&self, pipeline: &PipelineSpec) -> Option<(&'static str, String)> {
        let is_odd = |length: Duration| length > LENGTH_MAX || !length.subsec_nanos().is_multiple_of(1_000_000);
        let (has_model, lengths) =
            (pipeline.first_model().is_some(), "this is whole milliseconds, and at most 31 days");
        let (key, problem) = if is_odd(self.size.0) {
            ("window.size", lengths)
        } else if is_odd(self.grace) {
            ("window.grace", lengths)
        } else if !(1..=RECORDS_MAX).contains(&self.max_records) {
            return Some(("window.max_records", format!("this is from 1 to {RECORDS_MAX}")));
        } else if has_model && pipeline.prompt.is_none() {
            ("window", "a prompt must make one request of its records, as in prompt = \"{{ records | tojson }}\"")
        } else if !has_model && pipeline.value.is_none() {
            ("window", "a value must make one result of its records, as in value = \"records | length\"")
        } else if pipeline.deadline.is_some_and(|deadline| deadline.0 <= self.grace) {
            ("deadline", "it counts from a window's end, so it must be longer than the window's grace")
        } else {
            return None;
        };
        Some((key, problem.to_owned()))
    }
}

fn default_grace() -> Duration {
    Duration::from_secs(1)
}

fn default_max_records() -> u32 {
    1000
}

fn write_grace<S: Serializer>(grace: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*grace))
}

/// Unlike a [`Period`], it may be zero.
fn read_grace<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    let refuse = |_| de::Error::custom(format!("{text:?} is not a duration; write one like \"1s\" or \"0s\""));
    humantime::parse_duration(&text).map_err(refuse)
}
