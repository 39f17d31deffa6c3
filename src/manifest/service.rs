//! The keys of a pipeline that say how soon, and how often, its records are answered.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Name;

/// The entry of `limits` for the tenants that have none of their own.
pub const DEFAULT_TENANT: &str = "default";

/// What one tenant may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a tenant's limits, as in default = { requests_per_minute = 10 }")]
pub struct Limit {
    pub weight: Option<NonZeroU32>,
    pub requests_per_minute: Option<NonZeroU64>,
    pub tokens_per_minute: Option<NonZeroU64>,
}

impl Limit {
    /// A tenant's own entry of `limits`, filled in from the default.
    pub fn of(tenant: Option<&str>, limits: &BTreeMap<String, Limit>) -> Limit {
        let entry = |name: Option<&str>| name.and_then(|name| limits.get(name)).copied().unwrap_or_default();
        let (own, default) = (entry(tenant), entry(Some(DEFAULT_TENANT)));
        Limit {
            weight: own.weight.or(default.weight),
            requests_per_minute: own.requests_per_minute.or(default.requests_per_minute),
            tokens_per_minute: own.tokens_per_minute.or(default.tokens_per_minute),
        }
    }
}

/// How equal requests reuse an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { ttl = \"1h\" }")]
pub struct CacheSpec {
    pub ttl: Period,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub similar: Option<SimilarSpec>,
}

/// How near-identical questions do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { model = \"embedder\", above = 0.97 }")]
pub struct SimilarSpec {
    pub model: Name,
    /// The cosine of two questions' embeddings.
    #[serde(default = "SimilarSpec::above_default")]
    pub above: f64,
}

impl SimilarSpec {
    fn above_default() -> f64 {
        0.97
    }
}

/// A duration above zero, written like `"30s"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Period, String> {
        let parsed = humantime::parse_duration(&text).ok().filter(|duration| !duration.is_zero());
        parsed
            .map(Period)
            .ok_or_else(|| format!("{text:?} is not a duration above zero; write one like \"30s\" or \"1h\""))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        humantime::format_duration(period.0).to_string()
    }
}
