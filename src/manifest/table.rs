//! A table as a manifest declares it.

use serde::{Deserialize, Serialize};

use super::{Format, Name};

/// `[tables.NAME]`: the latest value of each key in a topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSpec {
    pub topic: Name,
    #[serde(default)]
    pub format: Format,
}
