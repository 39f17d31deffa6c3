//! How decode attention divides a sequence among blocks, and where they leave their parts. See `decode_attention.cuh`.

use std::sync::Arc;

use super::memory::{ALIGNMENT, Buffer, padded};
use super::queue::{Grid, Queue};
use crate::backend::Heads;
use crate::load_error::LoadError;

/// As in the kernel.
const DECODE_THREADS: usize = 128;
const DECODE_HEADS: usize = 4;
const PARTIAL_WORDS: usize = 2 + ALIGNMENT;

/// How many blocks fit on a multiprocessor at once, by their registers.
const RESIDENT_BLOCKS: usize = 3;
/// With fewer waves of blocks than this, the last one leaves much of the GPU idle.
const WAVES: usize = 4;
/// Even in a large batch, one long sequence must not be left to a single block.
const SPLITS_MIN: usize = 4;
const SPLITS_MAX: usize = 32;

pub struct Splits {
    pub partials: Buffer,
    pub arrivals: Buffer,
    division: Division,
}

#[derive(Clone, Copy)]
struct Division {
    /// Of query heads that one block serves.
    groups: usize,
    blocks_wanted: usize,
    sequences_max: usize,
}

impl Division {
    fn plan(self, sequences: usize) -> (Grid, u32) {
        assert!(sequences <= self.sequences_max);
        let wanted = (self.blocks_wanted / (padded(sequences) * self.groups)).clamp(1, SPLITS_MAX);
        let blocks = [wanted.max(SPLITS_MIN), self.groups, padded(sequences)];
        (Grid { blocks, threads: DECODE_THREADS }, wanted as u32)
    }
}

impl Splits {
    pub fn new(queue: &Arc<Queue>, heads: Heads, sequences_max: usize) -> Result<Self, LoadError> {
        let groups = heads.key_value * (heads.query / heads.key_value).div_ceil(DECODE_HEADS);
        let division =
            Division { groups, blocks_wanted: WAVES * RESIDENT_BLOCKS * queue.card.multiprocessors, sequences_max };
        let blocks = (1..=sequences_max).map(|sequences| division.plan(sequences).0.blocks.iter().product::<usize>());
        let block_words = DECODE_HEADS * heads.size / ALIGNMENT * PARTIAL_WORDS;
        let partials = Buffer::words(queue, blocks.max().unwrap_or(0) * block_words)?;
        Ok(Self { partials, arrivals: Buffer::words(queue, padded(sequences_max) * groups)?, division })
    }

    /// The grid for so many sequences, and the splits of each that would fill the GPU.
    pub fn plan(&self, sequences: usize) -> (Grid, u32) {
        self.division.plan(sequences)
    }
}
