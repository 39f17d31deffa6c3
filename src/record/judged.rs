//! A result together with the feedback on it: a record of the topic `<pipeline>.judged`.

use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cluster::catalog::VariantId;
use crate::manifest::Name;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judged {
    /// The result's.
    pub id: String,
    pub score: Option<f64>,
    pub correction: Option<String>,
    pub comment: Option<String>,
    pub feedback: Postmark,
    /// When the result was written.
    pub time_ms: i64,
    pub key: Option<String>,
    pub model: Name,
    pub version: String,
    pub variant: Option<VariantId>,
    /// Of a model that generates.
    pub text: Option<String>,
    /// Of one that classifies.
    pub label: Option<String>,
    pub input: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Box<RawValue>>,
    /// A request body. It is missing if the pipeline does not `include` it.
    pub request: Option<Box<RawValue>>,
}

impl Judged {
    /// `None` for a record that no joiner wrote.
    pub fn read(record: &Record) -> Option<Judged> {
        serde_json::from_slice(record.value.as_deref()?).ok()
    }

    /// Feedback that says nothing withdraws what came before it.
    pub fn says_anything(&self) -> bool {
        self.score.is_some() || self.correction.is_some() || self.comment.is_some()
    }
}

/// Where a piece of feedback stands in its topic. Of two on one result, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Postmark {
    pub time_ms: i64,
    pub partition: u32,
    pub offset: i64,
}
