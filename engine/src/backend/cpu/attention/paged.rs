//! A decoder's KV cache, and causal attention over it.
//!
//! The cache is sheets in the order `[page][layer][head]`. A page is contiguous, so memory becomes resident only as
//! pages are first used.

use std::marker::PhantomData;
use std::slice;

use half::bf16;

use super::sheet::{Element, Sheet};
use super::{Attend, score_words};
use crate::backend::cpu::Cpu;
use crate::backend::cpu::batch::{Batch, Piece};
use crate::backend::cpu::buffer::{Buffer, Scratch};
use crate::backend::cpu::matrix::{Matrix, SharedRows};
use crate::backend::cpu::rows::RowKernel;
use crate::backend::cpu::simd::{Cache, Kernel, Vector, prefetch};
use crate::backend::{CacheShape, Heads, Queries};
use crate::load_error::LoadError;
use crate::types::{PAGE_TOKENS, PageId, Precision};

/// The size of a cache when none is given.
const DEFAULT_BYTES: usize = 2 << 30;

pub struct KvCache {
    words: Buffer,
    precision: Precision,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    pages: usize,
    layers: usize,
    heads: Heads,
}

impl Shape {
    #[inline(always)]
    fn sheet(self) -> Sheet {
        Sheet { head_size: self.heads.size }
    }

    /// Where a sheet starts, in elements. The whole sheet is within the cache.
    #[inline(always)]
    fn offset(self, page: PageId, layer: usize, head: usize) -> usize {
        assert!((page.0 as usize) < self.pages && layer < self.layers && head < self.heads.key_value);
        ((page.0 as usize * self.layers + layer) * self.heads.key_value + head) * self.sheet().elements()
    }
}

impl KvCache {
    pub(in crate::backend::cpu) fn new(
        shape: CacheShape,
        bytes_max: Option<usize>,
    ) -> Result<(Self, usize), LoadError> {
        let CacheShape { layers, heads, precision, .. } = shape;
        let bytes = bytes_max.unwrap_or(DEFAULT_BYTES);
        let page_bytes = layers * heads.key_value * Sheet { head_size: heads.size }.elements() * precision.bytes();
        let pages = (bytes / page_bytes).min(u32::MAX as usize);
        if pages == 0 {
            return Err(LoadError::CacheTooSmall { bytes, page_bytes });
        }
        let words = Buffer::zeroed(pages * page_bytes / size_of::<f32>())?;
        Ok((Self { words, precision, shape: Shape { pages, layers, heads } }, pages))
    }
}

pub fn rotate_and_cache(
    cpu: &Cpu,
    batch: &Batch,
    qkv: &mut Matrix,
    rotations: &Matrix,
    cache: &mut KvCache,
    layer: usize,
) {
    let heads = cache.shape.heads;
    assert_eq!((qkv.rows(), qkv.columns()), (batch.slots.len(), heads.qkv_width()));
    assert_eq!((rotations.rows(), rotations.columns()), (qkv.rows(), heads.size));
    let (start, shape) = (cache.words.as_mut_ptr(), cache.shape);
    match cache.precision {
        Precision::F32 => cpu.for_each_row(qkv, &RotateAndCache { batch, rotations, start, shape, layer }),
        Precision::Bf16 => {
            cpu.for_each_row(qkv, &RotateAndCache { batch, rotations, start: start.cast::<bf16>(), shape, layer })
        }
    }
}

struct RotateAndCache<'a, E> {
    batch: &'a Batch,
    rotations: &'a Matrix,
    /// The cache, borrowed exclusively.
    start: *mut E,
    shape: Shape,
    layer: usize,
}

// SAFETY: each row writes only its own slot of the cache, and a batch's slots are distinct.
unsafe impl<E> Sync for RotateAndCache<'_, E> {}

impl<E: Element> RowKernel for RotateAndCache<'_, E> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, qkv: &mut [f32]) {
        let heads = self.shape.heads;
        let (rotated, values) = qkv.split_at_mut(heads.query_width() + heads.key_width());
        let (cosines, sines) = self.rotations.row(row).split_at(heads.size / 2);
        for head in rotated.chunks_exact_mut(heads.size) {
            let (firsts, seconds) = head.split_at_mut(heads.size / 2);
            for ((x, y), (cosine, sine)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
                (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
            }
        }
        let (page, token) = self.batch.slots[row];
        let keys = rotated[heads.query_width()..].chunks_exact(heads.size);
        for (head, (key, value)) in keys.zip(values.chunks_exact(heads.size)).enumerate() {
            let offset = self.shape.offset(page, self.layer, head);
            // SAFETY: `offset` gives a whole sheet, and no other row has this slot.
            unsafe { self.shape.sheet().write(self.start.add(offset), token, key, value) };
        }
    }
}

pub fn attend(
    cpu: &Cpu,
    batch: &Batch,
    (queries, which): (&Matrix, Queries),
    cache: &KvCache,
    layer: usize,
    output: &mut Matrix,
) {
    let heads = cache.shape.heads;
    let pieces = if which == Queries::EveryToken { &batch.pieces } else { &batch.ends };
    assert!(queries.rows() == batch.query_rows(which) && batch.slots.len() == batch.rows());
    output.reshape(queries.rows(), heads.query_width());
    let (tasks, output) = (pieces.len() * heads.key_value, output.share());
    match cache.precision {
        Precision::F32 => {
            let element = PhantomData::<f32>;
            cpu.run(tasks, &PagedAttention { batch, pieces, queries, cache, layer, output, element })
        }
        Precision::Bf16 => {
            let element = PhantomData::<bf16>;
            cpu.run(tasks, &PagedAttention { batch, pieces, queries, cache, layer, output, element })
        }
    }
}

/// A task is one key-value head of one piece of a sequence.
struct PagedAttention<'a, E> {
    batch: &'a Batch,
    pieces: &'a [Piece],
    queries: &'a Matrix,
    cache: &'a KvCache,
    layer: usize,
    output: SharedRows<'a>,
    /// What the cache holds.
    element: PhantomData<E>,
}

impl<E: Element> Kernel for PagedAttention<'_, E> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize) {
        let (shape, words) = (self.cache.shape, &*self.cache.words);
        // SAFETY: an element is an f32 or half of one, and any bits are a valid element.
        let elements =
            unsafe { slice::from_raw_parts(words.as_ptr().cast::<E>(), size_of_val(words) / size_of::<E>()) };
        let (piece, key_value_head) = (&self.pieces[task / shape.heads.key_value], task % shape.heads.key_value);
        let pages = self.batch.pages(piece);
        let attend = Attend {
            heads: shape.heads,
            key_value_head,
            rows: piece.rows.clone(),
            queries: self.queries,
            sheets: |page: usize| {
                &elements[shape.offset(pages[page], self.layer, key_value_head)..][..shape.sheet().elements()]
            },
            visible: |row: usize| piece.position + (row - piece.rows.start) + 1,
            output: &self.output,
        };
        if piece.rows.len() == 1 {
            for page in 0..pages.len().min(16) {
                for line in (attend.sheets)(page).chunks(64 / size_of::<E>()) {
                    prefetch(line.as_ptr(), Cache::L2);
                }
            }
        }
        let mut scratch = Scratch::take();
        // SAFETY: no other task has this piece and this head.
        unsafe { attend.run::<V>(scratch.reuse(score_words(pages.len() * PAGE_TOKENS))) };
    }
}
