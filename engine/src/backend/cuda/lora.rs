//! An adapter on the GPU: its matrices end to end, and a table that says where each layer's are.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use candle_core::{Device, Tensor};

use super::batch::Batch;
use super::memory::{ALIGNMENT, Address, Buffer, Matrix, dtype, padded};
use super::queue::{Grid, Queue};
use crate::adapter::RANK_MAX;
use crate::backend::{LoraPart, LoraWeights, Site};
use crate::load_error::LoadError;
use crate::types::Precision;

/// As in `lora.cuh`.
const THREADS: usize = 256;
const PARTS_MAX: usize = 3;

/// As in `lora.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    a: u64,
    b: u64,
    rank: u32,
    first_output: u32,
    outputs: u32,
    padding: u32,
}

pub struct Loras {
    /// `None` for an adapter that has only a head.
    _matrices: Option<Buffer>,
    table: Buffer,
}

impl Loras {
    pub(super) fn upload(queue: &Arc<Queue>, sites: &[LoraWeights], precision: Precision) -> Result<Self, LoadError> {
        let flat = sites.iter().flat_map(|site| &site.parts).flat_map(|part| [&part.a, &part.b]);
        let flat = flat.map(|matrix| matrix.flatten_all()?.to_dtype(dtype(precision)));
        let flat = flat.collect::<Result<Vec<_>, _>>()?;
        let matrices = if flat.is_empty() { None } else { Some(Buffer::upload(queue, &Tensor::cat(&flat, 0)?)?) };

        let (mut table, mut next) = (vec![Part::zeroed(); sites.len() * PARTS_MAX], Address::of(matrices.as_ref()));
        for (site, entries) in sites.iter().zip(table.chunks_mut(PARTS_MAX)) {
            assert!(site.parts.len() <= PARTS_MAX);
            for (LoraPart { a, b, outputs }, entry) in site.parts.iter().zip(entries) {
                let rank = a.dim(0)?;
                assert!(rank <= RANK_MAX && outputs.end <= site.outputs);
                assert_eq!((a.dims2()?, b.dims2()?), ((rank, site.inputs), (rank, outputs.len())));
                assert!([site.inputs, outputs.start, outputs.end].iter().all(|size| size.is_multiple_of(ALIGNMENT)));
                let [a, b] = [a, b].map(|matrix| {
                    let start = next;
                    next = next.plus(matrix.elem_count() * precision.bytes());
                    start.0
                });
                let [rank, first_output, outputs] = [rank, outputs.start, outputs.len()].map(|size| size as u32);
                *entry = Part { a, b, rank, first_output, outputs, padding: 0 };
            }
        }
        let words: &[u32] = bytemuck::cast_slice(&table);
        Ok(Self { _matrices: matrices, table: Buffer::upload(queue, &Tensor::new(words, &Device::Cpu)?)? })
    }

    pub(super) fn address(&self) -> Address {
        self.table.address
    }
}

/// Launches nothing for a batch with no adapter.
pub fn add(queue: &Queue, Site { batch, index }: Site<Batch>, input: &Matrix, output: &Matrix) {
    let Some(adapters) = batch.adapters_of(input.rows()) else { return };
    assert_eq!((input.rows(), input.precision), (output.rows(), output.precision));
    // SAFETY: there is an entry for each padded row, and a model is given only adapters that were fitted to its layers.
    // Dropping one waits for this stream.
    unsafe {
        queue.launch(
            &format!("add_lora_{}", output.precision),
            Grid::per_row(padded(input.rows()), THREADS),
            &[&input.argument(), &output.argument(), &adapters, &(index as u32)],
        );
    }
}
