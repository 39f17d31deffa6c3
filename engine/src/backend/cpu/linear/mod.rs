//! Linear layers, where nearly all of a step's time goes.
//!
//! A task is one *block* of rows times one panel of weights. The block stays in L2 while a thread works through the
//! panels, and each panel is fetched from memory while the one before it is multiplied. Within a task, the rows go
//! through the registers a *tile* at a time, and the activation or the residual is applied on the way out.

mod deltas;
mod format;
mod lora;
mod packed;
mod tile;

use std::ops::Range;

use deltas::{Deltas, Run};
pub use format::Format;
pub use lora::{Lora, Loras};
pub use packed::Linear;
use tile::{Dot, MAX_ROWS, Plain, Tile, Widen};

use super::batch::Batch;
use super::buffer::Scratch;
use super::matrix::{Matrix, SharedRows};
use super::rows::{RowKernel, sum_of_squares};
use super::simd::{Cache, Kernel, Vector, prefetch};
use super::{Cpu, math};
use crate::backend::{Activation, Site};

/// The most input that a block holds. It has to share L2 with two panels.
const BLOCK_BYTES: usize = 384 << 10;

/// A residual layer with more pairs of inputs than this is added in several passes, so that its blocks stay tall.
const PASS_PAIRS: usize = 384;

/// What happens to the numbers already in the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Replace,
    AddTo,
}

pub fn multiply(cpu: &Cpu, input: &Matrix, layer: &Linear, existing: Existing, output: SharedRows) {
    multiply_and_add(cpu, input, layer, None, existing, output);
}

pub fn multiply_adapted(
    cpu: &Cpu,
    site: Option<Site<Batch>>,
    input: &Matrix,
    layer: &Linear,
    existing: Existing,
    output: SharedRows,
) {
    let Some(Site { batch, index }) = site else { return multiply(cpu, input, layer, existing, output) };
    let adapters = batch.adapters_of(input.rows());
    let runs =
        adapters.iter().filter_map(|(rows, loras)| Some(Run { rows: rows.clone(), lora: loras[index].as_ref()? }));
    let (runs, mut shrunk) = (Vec::from_iter(runs), batch.shrunk.lock());
    let deltas = if runs.is_empty() { None } else { Some(Deltas::shrink(cpu, input, layer, &runs, &mut shrunk)) };
    multiply_and_add(cpu, input, layer, deltas.as_ref(), existing, output);
}

fn multiply_and_add(
    cpu: &Cpu,
    input: &Matrix,
    layer: &Linear,
    deltas: Option<&Deltas>,
    existing: Existing,
    output: SharedRows,
) {
    assert_eq!((input.columns(), layer.lanes), (layer.inputs(), cpu.isa().lanes()));
    assert_eq!((output.rows(), output.columns()), (input.rows(), layer.outputs()));
    assert!(existing == Existing::Replace || layer.activation == Activation::Identity);
    if input.rows() == 0 {
        return;
    }

    let mut paired = layer.format.pairs_inputs().then(|| cpu.paired_inputs.lock());
    if let Some(paired) = &mut paired {
        paired.reshape(input.rows(), layer.pairs() + 1);
        cpu.for_each_row(paired, &RoundToPairs { input, format: layer.format });
    }
    let (input, pair_words) = paired.as_deref().map_or((input, 2), |paired| (paired, 1));

    // The passes depend on the layer alone, so a row's sum is split the same way in every batch.
    let passes = if existing == Existing::AddTo { layer.pairs().div_ceil(PASS_PAIRS) } else { 1 };
    for pass in 0..passes {
        let pairs = share(layer.pairs(), passes, pass);
        let tile_rows = cpu.isa().tile_rows();
        let tiles = input.rows().div_ceil(tile_rows);
        let tile_bytes = tile_rows * pairs.len() * pair_words * size_of::<f32>();
        let blocks = tiles.div_ceil((BLOCK_BYTES / tile_bytes).max(1));
        let deltas = deltas.filter(|_| pass == 0);
        let kernel = Multiply { input, pair_words, layer, deltas, pairs, tiles, blocks, existing, output: &output };
        cpu.run(blocks * layer.panels(), &kernel);
    }
}

/// Part `index` of `0..total` cut into `parts` nearly equal ranges.
#[inline(always)]
fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    index * total / parts..(index + 1) * total / parts
}

/// Gives a word for each pair of inputs, and one more for the row's unit in [`Format::Fixed`].
struct RoundToPairs<'a> {
    input: &'a Matrix,
    format: Format,
}

impl RowKernel for RoundToPairs<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        let [words @ .., unit] = output else { unreachable!("a row has room for its unit") };
        // An odd row is followed by a zero.
        let (pairs, _) = self.input.words()[row * self.input.stride()..].as_chunks();
        if self.format == Format::Fixed {
            *unit = format::unit(sum_of_squares::<V>(self.input.row(row)));
            let units_in_one = unit.recip();
            for (word, &pair) in words.iter_mut().zip(pairs) {
                *word = format::fixed_pair(pair, units_in_one);
            }
        } else {
            for (word, &pair) in words.iter_mut().zip(pairs) {
                *word = format::bf16_pair(pair);
            }
        }
    }
}

/// One pass over a range of the layer's inputs.
struct Multiply<'a> {
    input: &'a Matrix,
    /// The words that `input` has for each pair: two of f32, or one once rounded to 16 bits.
    pair_words: usize,
    layer: &'a Linear,
    deltas: Option<&'a Deltas<'a>>,
    pairs: Range<usize>,
    tiles: usize,
    blocks: usize,
    existing: Existing,
    output: &'a SharedRows<'a>,
}

impl Kernel for Multiply<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize) {
        let layer = self.layer;
        let (block, panel) = (task / layer.panels(), task % layer.panels());
        let tiles = share(self.tiles, self.blocks, block);
        let columns = panel * layer.panel_outputs()..layer.outputs().min((panel + 1) * layer.panel_outputs());
        let (weights, upcoming) = (self.weights(panel), self.weights((panel + 1) % layer.panels()));
        let upcoming_step = size_of_val(upcoming).div_ceil(tiles.len() * self.pairs.len());
        let start = self.bias::<V>(panel);
        let mut scratch = Scratch::take();
        let widened = scratch.reuse(self.pairs.len() * 4 * V::LANES).as_mut_ptr();
        let mut sums = [start; MAX_ROWS];

        for (nth, index) in tiles.clone().enumerate() {
            let rows = share(self.input.rows(), self.tiles, index);
            for row in rows.clone() {
                prefetch(self.output.address(row, columns.start), Cache::L2);
                prefetch(self.output.address(row, columns.end - 1), Cache::L2);
            }
            if let Some(deltas) = self.deltas {
                deltas.prefetch(&rows, panel);
            }
            let reads_widened = layer.format == Format::WidenedBf16 && nth > 0;
            let tile = Tile {
                input: self.input.words()[rows.start * self.input.stride() + self.pairs.start * self.pair_words..]
                    .as_ptr(),
                input_stride: self.input.stride(),
                rows: rows.len(),
                pairs: self.pairs.len(),
                weights: if reads_widened { widened } else { weights.as_ptr() },
                widened,
                upcoming: upcoming.as_ptr().cast::<u8>().wrapping_add(nth * upcoming_step * self.pairs.len()),
                upcoming_step,
            };
            // SAFETY: `multiply` checked the shapes, each product gets the formats it names, and this task alone
            // writes these rows and columns.
            unsafe {
                match layer.format {
                    Format::F32 => tile.multiply::<V, Plain>(start, &mut sums),
                    Format::WidenedBf16 if reads_widened => tile.multiply::<V, Plain>(start, &mut sums),
                    Format::WidenedBf16 if tiles.len() > 1 => tile.multiply::<V, Widen<true>>(start, &mut sums),
                    Format::WidenedBf16 => tile.multiply::<V, Widen<false>>(start, &mut sums),
                    Format::Bf16 => tile.multiply::<V, Dot<false>>(start, &mut sums),
                    Format::Fixed => tile.multiply::<V, Dot<true>>([V::splat(0.0); 2], &mut sums),
                }
                if layer.format == Format::Fixed {
                    for (row, sums) in rows.clone().zip(&mut sums) {
                        *sums = self.scale(*sums, row, panel, start);
                    }
                }
                if let Some(deltas) = self.deltas {
                    deltas.add(&rows, panel, &mut sums);
                }
                for (row, &sums) in rows.zip(&sums) {
                    self.finish(sums, self.output.part(row, columns.clone()));
                }
            }
        }
    }
}

impl Multiply<'_> {
    /// This pass's part of a panel.
    #[inline(always)]
    fn weights(&self, panel: usize) -> &[f32] {
        let (layer, pair_words) = (self.layer, self.layer.pair_words());
        &layer.words[panel * layer.panel_words()..][self.pairs.start * pair_words..self.pairs.end * pair_words]
    }

    /// The bias goes into the first pass only.
    #[inline(always)]
    fn bias<V: Vector>(&self, panel: usize) -> [V; 2] {
        let bias = &self.layer.bias[panel * 2 * V::LANES..];
        if self.pairs.start == 0 { [V::load(bias), V::load(&bias[V::LANES..])] } else { [V::splat(0.0); 2] }
    }

    /// Turns the integer sums of [`Format::Fixed`] into the numbers that they stand for, plus `start`.
    #[inline(always)]
    fn scale<V: Vector>(&self, sums: [V; 2], row: usize, panel: usize, start: [V; 2]) -> [V; 2] {
        let row_unit = V::splat(self.input.row(row)[self.layer.pairs()]);
        let units = &self.layer.units[panel * 2 * V::LANES..];
        [
            (sums[0].integers_as_numbers() * row_unit).mul_add(V::load(units), start[0]),
            (sums[1].integers_as_numbers() * row_unit).mul_add(V::load(&units[V::LANES..]), start[1]),
        ]
    }

    #[inline(always)]
    fn finish<V: Vector>(&self, [left, right]: [V; 2], output: &mut [f32]) {
        let (first, second) = output.split_at_mut(output.len().min(V::LANES));
        let [left, right] = match self.layer.activation {
            Activation::Identity if self.existing == Existing::AddTo => {
                [left + V::load(first), right + V::load(second)]
            }
            Activation::Identity => [left, right],
            Activation::Gelu => [math::gelu(left), math::gelu(right)],
            Activation::Relu => [math::relu(left), math::relu(right)],
            Activation::Tanh => [math::tanh(left), math::tanh(right)],
            Activation::SwiGlu => return (math::silu(left) * right).store(first),
        };
        left.store(first);
        right.store(second);
    }
}
