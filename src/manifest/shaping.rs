//! The keys of a pipeline that check its records and send them their ways.

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// An expression on the result.
    pub when: String,
    pub output: Name,
}

/// A classifier that rejects a text if it gives `label` a probability over `above`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    pub model: Name,
    pub label: String,
    #[serde(default = "Guard::even_odds")]
    pub above: f64,
    #[serde(default = "Guard::both_sides")]
    pub check: Vec<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Input,
    Output,
}

impl Guard {
    fn even_odds() -> f64 {
        0.5
    }

    fn both_sides() -> Vec<Side> {
        vec![Side::Input, Side::Output]
    }
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Side::Input => "input",
            Side::Output => "output",
        }
    }
}
