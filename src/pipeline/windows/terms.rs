//! What the cutter is told of a record, and what it makes of it.

use fatwood_storage::Offset;

use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::gate::Claim;

/// A record that is less far ahead waits for its time to come, and holds the watermark meanwhile.
pub const AHEAD_MS_MAX: i64 = 10 * 60_000;

/// Stands for a key and a tenant.
pub type Group = [u8; 32];

/// What is known of a record.
#[derive(Clone, Debug)]
pub struct Entry {
    pub offset: Offset,
    pub time_ms: i64,
    pub bytes: usize,
    pub nature: Nature,
}

#[derive(Clone, Debug)]
pub enum Nature {
    Settled,
    Dropped,
    Failed(Failure),
    /// It adds so many JSON `values` to `records`.
    Member {
        group: Group,
        values: usize,
        claim: Claim,
    },
    /// One that is settled, and still fills its window.
    FormerMember {
        group: Group,
        values: usize,
    },
}

impl Nature {
    pub fn once_settled(self) -> Nature {
        match self {
            Nature::Member { group, values, .. } => Nature::FormerMember { group, values },
            _ => Nature::Settled,
        }
    }
}

/// What a record means for the watermark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// It is settled, or will be with an earlier one.
    Passed,
    Dropped,
    /// It will be the first of a cut.
    Held,
}

/// Records that share an outcome: a window to answer, or dead letters.
#[derive(Debug)]
pub struct Cut {
    /// Ascending, and never empty.
    pub offsets: Vec<Offset>,
    pub bytes: usize,
    pub verdict: Result<Window, Failure>,
}

#[derive(Debug)]
pub struct Window {
    pub start_ms: i64,
    pub end_ms: i64,
    /// With the highest priority among its records.
    pub claim: Claim,
}

/// Why a record's time has no window.
pub enum Untimely {
    Unstamped,
    Ahead,
    Late { end_ms: i64 },
}

impl From<Untimely> for Failure {
    fn from(untimely: Untimely) -> Failure {
        match untimely {
            Untimely::Unstamped => Failure::new(FailureKind::Request, "it has no timestamp, and so no window"),
            Untimely::Ahead => {
                let minutes = AHEAD_MS_MAX / 60_000;
                let problem = format!("its timestamp is over {minutes} minutes ahead of the node's clock");
                Failure::new(FailureKind::Request, problem)
            }
            Untimely::Late { end_ms } => {
                let problem = format!("its window, which ends at {end_ms}, had closed before it came");
                Failure::new(FailureKind::Late, problem)
            }
        }
    }
}
