//! An adapter's matrices for one linear layer, in the order that `deltas` reads them.
//!
//! Both are runs of *steps*, each two vectors of weights. In sixteen bits the two share one vector of words, which
//! halves what a small batch waits for. The parts of a joined layer have their ranks end to end.
//!
//! ```text
//! A:  for each four ranks, for each two vectors of inputs, a step for each of the four
//! B:  for each of the layer's panels, a step for each rank that its outputs depend on
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::format::bf16_pair;
use crate::backend::cpu::buffer::Buffer;
use crate::backend::{Activation, LoraPart, LoraWeights};
use crate::load_error::LoadError;
use crate::types::Precision;

/// How many ranks are multiplied at once.
pub const GROUP: usize = 4;

/// By site.
pub type Loras = Arc<[Option<Lora>]>;

pub struct Lora {
    pub(super) words: Buffer,
    pub(super) is_narrow: bool,
    pub(super) lanes: usize,
    pub(super) inputs: usize,
    /// Of all its parts, padded to whole groups.
    pub(super) ranks: usize,
    pub(super) panels: Vec<Panel>,
}

pub(super) struct Panel {
    pub steps: Range<usize>,
    /// For each of the two vectors, the rank of the first step.
    pub first_ranks: [usize; 2],
}

/// One row of A with its column of B.
struct Rank {
    a: Vec<f32>,
    b: Vec<f32>,
    /// The outputs of the layer that `b` is for.
    outputs: Range<usize>,
}

impl Lora {
    pub(in crate::backend::cpu) fn pack(
        weights: &LoraWeights,
        precision: Precision,
        lanes: usize,
    ) -> Result<Self, LoadError> {
        let ranks = ranks_of(&weights.parts)?;
        let (inputs, padded) = (weights.inputs, ranks.len().next_multiple_of(GROUP));
        // Each step's two vectors, end to end.
        let mut numbers = Vec::new();
        let mut push = |present: &[f32], skipped: usize| {
            let start = numbers.len();
            numbers.resize(start + lanes, 0.0);
            numbers[start + skipped..][..present.len()].copy_from_slice(present);
        };

        for group in (0..padded).step_by(GROUP) {
            for input in (0..inputs).step_by(2 * lanes) {
                for rank in group..group + GROUP {
                    let row = ranks.get(rank).map_or(&[][..], |rank| &rank.a);
                    for start in [input, input + lanes] {
                        push(&row[start.min(row.len())..(start + lanes).min(row.len())], 0);
                    }
                }
            }
        }

        let (mut panels, mut step) = (Vec::new(), padded * inputs.div_ceil(2 * lanes));
        for vectors in outputs_by_panel(weights, lanes) {
            let needed = vectors.each_ref().map(|outputs| ranks_for(&ranks, outputs));
            let depth = needed[0].len().max(needed[1].len());
            let first_ranks = needed.map(|needed| needed.start.min(ranks.len() - depth));
            for nth in 0..depth {
                for (outputs, first) in vectors.iter().zip(first_ranks) {
                    let rank = &ranks[first + nth];
                    match overlap(outputs, &rank.outputs) {
                        shared if shared.is_empty() => push(&[], 0),
                        shared => {
                            let present = &rank.b[shared.start - rank.outputs.start..][..shared.len()];
                            push(present, shared.start - outputs.start);
                        }
                    }
                }
            }
            panels.push(Panel { steps: step..step + depth, first_ranks });
            step += depth;
        }

        let is_narrow = precision == Precision::Bf16;
        if is_narrow {
            let pairs = numbers.chunks(2 * lanes).flat_map(|step| step[..lanes].iter().zip(&step[lanes..]));
            numbers = pairs.map(|(&first, &second)| bf16_pair([first, second])).collect();
        }
        let mut words = Buffer::zeroed(numbers.len())?;
        words.copy_from_slice(&numbers);
        Ok(Self { words, is_narrow, lanes, inputs, ranks: padded, panels })
    }

    /// The words of these steps.
    #[inline(always)]
    pub(super) fn steps(&self, steps: Range<usize>) -> &[f32] {
        let words = if self.is_narrow { self.lanes } else { 2 * self.lanes };
        &self.words[steps.start * words..steps.end * words]
    }
}

fn ranks_of(parts: &[LoraPart]) -> Result<Vec<Rank>, LoadError> {
    let mut ranks = Vec::new();
    for LoraPart { a, b, outputs } in parts {
        let pairs = a.to_vec2()?.into_iter().zip(b.to_vec2()?);
        ranks.extend(pairs.map(|(a, b)| Rank { a, b, outputs: outputs.clone() }));
    }
    Ok(ranks)
}

/// The rows of the layer's weights that the two vectors of each panel have, as `packed` places them.
fn outputs_by_panel(weights: &LoraWeights, lanes: usize) -> Vec<[Range<usize>; 2]> {
    let (all, half) = (weights.outputs, weights.outputs / 2);
    let vector = |start: usize, end: usize| start..(start + lanes).min(end);
    if weights.activation == Activation::SwiGlu {
        (0..half).step_by(lanes).map(|start| [vector(start, half), vector(half + start, all)]).collect()
    } else {
        (0..all).step_by(2 * lanes).map(|start| [vector(start, all), vector(start + lanes, all)]).collect()
    }
}

/// Those that add to any of `outputs`.
fn ranks_for(ranks: &[Rank], outputs: &Range<usize>) -> Range<usize> {
    let adds = |rank: &Rank| !overlap(&rank.outputs, outputs).is_empty();
    ranks.iter().position(adds).zip(ranks.iter().rposition(adds)).map_or(0..0, |(first, last)| first..last + 1)
}

#[inline(always)]
pub(super) fn overlap(first: &Range<usize>, second: &Range<usize>) -> Range<usize> {
    first.start.max(second.start)..first.end.min(second.end)
}
