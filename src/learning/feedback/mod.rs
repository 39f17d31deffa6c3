//! Taking feedback in, and reading what it says from `<pipeline>.judged`, where the joiner has put each with its result.

mod counts;
mod lesson;
mod newest;
mod post;

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use self::counts::Tallies;
pub use self::counts::{Counts, catch_up, held};
pub use self::lesson::Lesson;
pub(super) use self::newest::Extent;
pub use self::newest::{Judgements, newest};
pub use self::post::{Bundle, PostError};
use super::Parts;
use crate::cluster::Metadata;
use crate::partition::{Courier, Scribe};

/// Where feedback is handed in, counted and exported.
#[derive(Clone)]
pub struct Desk {
    pub metadata: Metadata,
    pub(super) courier: Courier,
    scribe: Scribe,
    tallies: Arc<Tallies>,
    posted: Counter,
    pub(super) exported: Counter,
}

impl Desk {
    pub(super) fn open(parts: &Parts, registry: &mut Registry) -> Desk {
        let (posted, exported) = (Counter::default(), Counter::default());
        registry.register("feedback_posted", "Feedback that this node has taken over HTTP", posted.clone());
        registry.register("export_rows", "Rows that this node has exported", exported.clone());
        let (metadata, courier, scribe) = (parts.metadata.clone(), parts.courier.clone(), parts.scribe.clone());
        Desk { metadata, courier, scribe, tallies: Arc::default(), posted, exported }
    }
}
