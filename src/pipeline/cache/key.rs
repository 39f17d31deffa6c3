//! What makes two requests equal.

use fatwood_engine::{Request, Sampling, TokenId};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::wording::Frame;
use crate::cluster::catalog::PipelineId;
use crate::models::{Prepared, Subject};

/// Another release may lay out an entry differently, or compute another answer.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub(super) pipeline: PipelineId,
    pub(super) digest: [u8; 32],
}

#[derive(Serialize)]
struct Identity<'a> {
    release: &'a str,
    pipeline: PipelineId,
    tenant: Option<&'a str>,
    version: &'a str,
    subject: Subject<'a>,
    /// A chat template can add what is in no message, such as the date.
    tokens: &'a [TokenId],
    truncate: bool,
    sampling: Option<Sampling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dimensions: Option<u32>,
}

impl Key {
    /// `None` for a request that samples with `own_seed`, which is its record's alone.
    pub fn of(
        pipeline: PipelineId,
        tenant: Option<&str>,
        version: &str,
        request: &Request,
        prepared: &Prepared,
        own_seed: u64,
    ) -> Option<Key> {
        let sampling = match prepared.sampling() {
            Some(greedy) if greedy.temperature == 0.0 => Some(Sampling { seed: 0, ..greedy.clone() }),
            Some(_) if request.sampling.seed == own_seed => return None,
            seeded => seeded.cloned(),
        };
        let (subject, tokens, truncate) = (Subject::of(&request.input), prepared.tokens(), request.truncate);
        let dimensions = request.sampling.dimensions;
        let identity =
            Identity { release: RELEASE, pipeline, tenant, version, subject, tokens, truncate, sampling, dimensions };
        let mut hash = Sha256::new();
        serde_json::to_writer(&mut hash, &identity).expect("a request has only string keys");
        Some(Key { pipeline, digest: hash.finalize().into() })
    }

    /// What two questions must share to be compared. `self` is the key of either's request without its last text.
    pub(super) fn scope(&self, embedder_version: &str, frame: &Frame) -> [u8; 32] {
        let mut hash = Sha256::new_with_prefix(self.digest);
        serde_json::to_writer(&mut hash, &(embedder_version, frame)).expect("a frame is only strings");
        hash.finalize().into()
    }
}
