//! The small values that the scheduler, the models and the backends all speak in.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// An index into a model's vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TokenId(pub u32);

impl TokenId {
    /// Stands for the token that the step before this one draws for its span at `index`. The device fills it in, so
    /// the host can queue a step without waiting for the last.
    pub fn awaited(index: usize) -> Self {
        Self(AWAITED | index as u32)
    }

    /// The index that [`TokenId::awaited`] was given, if this came from there.
    pub fn awaits(self) -> Option<usize> {
        (self.0 & AWAITED != 0).then_some((self.0 ^ AWAITED) as usize)
    }
}

/// No vocabulary reaches this bit.
const AWAITED: u32 = 1 << 31;

/// A page of a decoder's KV cache. It holds the keys and values of [`PAGE_TOKENS`] tokens, for every layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId(pub u32);

/// Names one loading of an adapter, whose weights never change. No id is used twice, so whatever is kept under one
/// cannot go stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdapterId(u64);

impl AdapterId {
    pub(crate) fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Ordering::Relaxed))
    }
}

/// How many consecutive tokens of a sequence share one page.
pub const PAGE_TOKENS: usize = 16;

/// How a model's weights are held. Sums are always accumulated in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

impl Precision {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        })
    }
}

/// What a model does with its input. It follows from the model's architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Generate,
    Classify,
    Embed,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Generate => "generate",
            Self::Classify => "classify",
            Self::Embed => "embed",
        })
    }
}
