//! A decoder's KV cache, and the kernel that fills it. `cache.cuh` has its layout.

use std::sync::Arc;

use super::batch::Batch;
use super::memory::{Address, Buffer, Matrix, dtype, padded};
use super::queue::{Argument, Grid, Queue};
use super::sizing::Sizing;
use super::splits::Splits;
use crate::backend::{CacheBudget, CacheShape, Heads, Norm};
use crate::load_error::LoadError;
use crate::types::{PAGE_TOKENS, Precision};

/// A token's slot is counted in 32 bits.
const PAGES_MAX: usize = u32::MAX as usize / PAGE_TOKENS;

pub struct KvCache {
    buffer: Buffer,
    pub(super) shape: CacheShape,
    pub(super) pages: usize,
    pub(super) splits: Splits,
}

/// `Heads` in `cache.cuh`.
#[repr(C)]
pub struct HeadCounts([u32; 2]);

impl Argument for HeadCounts {}

impl From<Heads> for HeadCounts {
    fn from(heads: Heads) -> Self {
        Self([heads.query as u32, heads.key_value as u32])
    }
}

impl KvCache {
    pub(super) fn new(
        queue: &Arc<Queue>,
        shape: CacheShape,
        budget: &CacheBudget,
        sequences: usize,
    ) -> Result<Self, LoadError> {
        let splits = Splits::new(queue, shape.heads, sequences)?;
        let page_len = shape.layers * layer_len(shape.heads, 1);
        let page_bytes = page_len * shape.precision.bytes();
        let sizing = Sizing { page_bytes, context_tokens: shape.context_tokens, sequences, budget };
        let bytes = sizing.bytes(queue.card.room_for("its smallest useful KV cache", sizing.room_needed())?);
        let pages = (bytes / page_bytes).min(PAGES_MAX);
        if pages == 0 {
            return Err(LoadError::CacheTooSmall { bytes, page_bytes });
        }
        let buffer = Buffer::zeros(queue, "its KV cache", pages * page_len, dtype(shape.precision))?;
        Ok(Self { buffer, shape, pages, splits })
    }

    /// Where a layer starts, for a kernel that follows the slots and pages of `batch`.
    pub(super) fn layer(&self, layer: usize, batch: &Batch) -> Address {
        assert!(layer < self.shape.layers && (1..=self.pages).contains(&batch.bounds.pages));
        self.buffer.address.plus(layer * layer_len(self.shape.heads, self.pages) * self.shape.precision.bytes())
    }

    /// The name of the variant of `kernel` for this cache.
    pub(super) fn kernel(&self, kernel: &str) -> String {
        format!("{kernel}_{}_{}", self.shape.precision, self.shape.heads.size)
    }
}

fn layer_len(heads: Heads, pages: usize) -> usize {
    pages * 2 * PAGE_TOKENS * heads.key_width()
}

pub fn rotate_and_cache(
    queue: &Queue,
    batch: &Batch,
    qkv: &mut Matrix,
    head_norm: Option<&Norm<Buffer>>,
    rotations: &Matrix,
    cache: &mut KvCache,
    layer: usize,
) {
    let (layout, CacheShape { heads, precision, .. }) = (batch.layout(), cache.shape);
    assert_eq!((qkv.rows(), qkv.columns(), qkv.precision), (layout.rows(), heads.qkv_width(), precision));
    assert_eq!((rotations.rows(), rotations.columns(), rotations.precision), (qkv.rows(), heads.size, Precision::F32));
    assert!(head_norm.is_none_or(|norm| norm.scale.len == heads.query_width() + heads.key_width()));
    // SAFETY: the matrices have the batch's rows, and its slots are within the cache.
    unsafe {
        queue.launch(
            &cache.kernel("rotate_and_cache"),
            Grid::eights(padded(qkv.rows()), qkv.columns()),
            &[
                &qkv.argument(),
                &HeadCounts::from(heads),
                &Address::of(head_norm.map(|norm| &norm.scale)),
                &head_norm.map_or(0.0, |norm| norm.epsilon),
                &rotations.argument(),
                &layout.slots.address,
                &cache.layer(layer, batch),
            ],
        );
    }
}
