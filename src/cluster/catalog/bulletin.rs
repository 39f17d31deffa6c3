//! The stages of the learning loop, as events. Each is committed together with what it tells of, and stays in the
//! catalog until it is in `fatwood.events`, so no crash can lose one.

use serde::{Deserialize, Serialize};

use super::{Catalog, Change, VariantId};
use crate::cluster::{NodeId, now_ms};
use crate::manifest::{Method, Name};

/// Past it the oldest go, as when the topic has been offline for long.
const UNTOLD_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub pipeline: Name,
    pub milestone: Milestone,
    pub reason: String,
    pub time_ms: i64,
}

/// The names are the JSON's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Milestone {
    TuningQueued {
        run: u32,
    },
    TuningStarted {
        run: u32,
        method: Method,
        worker: NodeId,
    },
    TuningDone {
        run: u32,
        better: bool,
    },
    TuningFailed {
        run: u32,
    },
    TuningCancelled {
        run: u32,
    },
    CandidateAdded {
        model: Name,
        variant: VariantId,
    },
    Promoted {
        model: Name,
        variant: VariantId,
    },
    /// `model` is what has been withdrawn, and `live` what answers in its place.
    RolledBack {
        model: Name,
        variant: VariantId,
        live: Name,
    },
    ReplayStarted {
        replay: u32,
        model: Name,
    },
    ReplayFinished {
        replay: u32,
        model: Name,
    },
    ReplayCancelled {
        replay: u32,
        model: Name,
    },
}

impl Milestone {
    /// `reason` holds no record's text.
    pub fn of(self, pipeline: &Name, reason: impl ToString) -> Change {
        let (pipeline, reason) = (pipeline.clone(), reason.to_string());
        Change::Announce(Bulletin { pipeline, milestone: self, reason, time_ms: now_ms() })
    }
}

impl Catalog {
    /// Those that are not known to be in the topic yet, each with its serial number.
    pub fn untold(&self) -> impl Iterator<Item = (u64, &Bulletin)> {
        (self.bulletins_told + 1..).zip(&self.bulletins)
    }

    /// Whether all of a pipeline's stages so far are in the topic. The next one waits for that.
    pub fn has_told_of(&self, pipeline: &Name) -> bool {
        self.bulletins.iter().all(|bulletin| bulletin.pipeline != *pipeline)
    }

    pub(super) fn post(&mut self, bulletin: Bulletin) {
        self.bulletins.push_back(bulletin);
        self.note_told(self.bulletins_told + self.bulletins.len().saturating_sub(UNTOLD_MAX) as u64);
    }

    pub(super) fn note_told(&mut self, serial: u64) {
        while self.bulletins_told < serial && self.bulletins.pop_front().is_some() {
            self.bulletins_told += 1;
        }
    }
}
