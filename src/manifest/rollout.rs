//! The keys of a pipeline that say which models share its records, and when one replaces another.

use serde::{Deserialize, Serialize};

use super::Name;

/// An entry of `variants`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { model = \"chat\", weight = 9 }")]
pub struct Variant {
    pub model: Name,
    pub weight: Option<u32>,
    #[serde(default)]
    pub shadow: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in { promote = \"auto\" }")]
pub struct Rollout {
    pub promote: Promotion,
    pub rollback_when: Vec<String>,
    /// The share of the keys that a tuned candidate answers.
    pub canary: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promotion {
    #[default]
    Manual,
    Auto,
}
