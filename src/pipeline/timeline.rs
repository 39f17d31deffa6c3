//! When each thing happened to one record. Its metrics, its spans and its result's timings all come from here.

use std::ops::Range;
use std::time::{Duration, Instant};

/// What users know as a record's stages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// From its arrival on this node until the model begins on it.
    Queue,
    /// Look-ups and retrieval, in a pipeline that has any.
    Enrich,
    /// Decoding, the templates and tokenising. That is done ahead of the model, so it lies within the queue.
    Prompt,
    Prefill,
    Decode,
    /// It includes the wait for earlier records with the same key.
    Commit,
}

#[derive(Clone, Copy)]
pub struct Timeline {
    pub arrived: Instant,
    /// When its turn came.
    pub read: Instant,
    /// `None` if there was nothing to look up or retrieve.
    pub enriched: Option<Instant>,
    pub prepared: Instant,
    /// How long the guards took, over its input and its output.
    pub guarding: Duration,
    /// `None` unless the model answered.
    pub run: Option<Run>,
    /// When its outcome was known.
    pub concluded: Instant,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub started: Instant,
    pub first_token: Instant,
    pub finished: Instant,
    pub generates: bool,
}

impl Step {
    pub const ALL: [Step; 6] = [Step::Queue, Step::Enrich, Step::Prompt, Step::Prefill, Step::Decode, Step::Commit];

    pub fn as_str(self) -> &'static str {
        match self {
            Step::Queue => "queue",
            Step::Enrich => "enrich",
            Step::Prompt => "prompt",
            Step::Prefill => "prefill",
            Step::Decode => "decode",
            Step::Commit => "commit",
        }
    }
}

impl Timeline {
    /// Of a record that has just been prepared, and has no other history yet.
    pub fn prepared_since(read: Instant) -> Timeline {
        let now = Instant::now();
        Timeline {
            arrived: read,
            read,
            enriched: None,
            prepared: now,
            guarding: Duration::ZERO,
            run: None,
            concluded: now,
        }
    }

    /// Its turn has come, so what was done before counts as waiting.
    pub fn take_up(&mut self) {
        self.read = Instant::now();
        self.prepared = self.read;
    }

    pub fn enrich_until(&mut self, now: Instant) {
        (self.enriched, self.prepared) = (Some(now), now);
    }

    /// Those that the record went through, in the order in which they began.
    pub fn steps(&self, committed: Instant) -> impl Iterator<Item = (Step, Range<Instant>)> + Clone + use<> {
        let Timeline { arrived, read, enriched, prepared, run, concluded, .. } = *self;
        let steps = [
            Some((Step::Queue, arrived..run.map_or(prepared, |run| run.started))),
            enriched.map(|enriched| (Step::Enrich, read..enriched)),
            Some((Step::Prompt, enriched.unwrap_or(read)..prepared)),
            run.map(|run| (Step::Prefill, run.started..run.first_token)),
            run.filter(|run| run.generates).map(|run| (Step::Decode, run.first_token..run.finished)),
            Some((Step::Commit, concluded..committed)),
        ];
        steps.into_iter().flatten()
    }
}
