//! An encoder's attention, in which a token sees its whole sequence and nothing is cached.

use super::sheet::Sheet;
use super::{Attend, score_words};
use crate::backend::cpu::Cpu;
use crate::backend::cpu::batch::Batch;
use crate::backend::cpu::buffer::Scratch;
use crate::backend::cpu::matrix::{Matrix, SharedRows};
use crate::backend::cpu::simd::{Kernel, Vector};
use crate::backend::{Heads, Queries};
use crate::types::PAGE_TOKENS;

pub fn attend(
    cpu: &Cpu,
    batch: &Batch,
    (queries, which): (&Matrix, Queries),
    keys_values: &Matrix,
    heads: Heads,
    output: &mut Matrix,
) {
    let rows = batch.query_rows(which);
    assert_eq!((queries.rows(), queries.columns()), (rows, heads.query_width()));
    assert_eq!((keys_values.rows(), keys_values.columns()), (batch.rows(), 2 * heads.key_width()));
    output.reshape(rows, heads.query_width());
    let kernel = FullAttention { batch, queries, which, keys_values, heads, output: output.share() };
    cpu.run(batch.sequences.len() * heads.key_value, &kernel);
}

/// A task is one key-value head of one sequence.
struct FullAttention<'a> {
    batch: &'a Batch,
    queries: &'a Matrix,
    which: Queries,
    keys_values: &'a Matrix,
    heads: Heads,
    output: SharedRows<'a>,
}

impl Kernel for FullAttention<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize) {
        let heads = self.heads;
        let (sequence, key_value_head) = (task / heads.key_value, task % heads.key_value);
        let rows = self.batch.sequences[sequence].clone();
        let (tokens, sheet) = (rows.len(), Sheet { head_size: heads.size });
        let sheet_words = tokens.div_ceil(PAGE_TOKENS) * sheet.elements();
        let mut scratch = Scratch::take();
        let (sheets, scores) = scratch.reuse(sheet_words + score_words(tokens)).split_at_mut(sheet_words);

        // Stale bits in the last sheet could be subnormal numbers, which would be ignored but slow.
        sheets[sheet_words - sheet.elements()..][..sheet.values_start()].fill(0.0);
        for (token, row) in rows.clone().enumerate() {
            let (keys, values) = self.keys_values.row(row).split_at(heads.key_width());
            let head = key_value_head * heads.size..(key_value_head + 1) * heads.size;
            let target = &mut sheets[token / PAGE_TOKENS * sheet.elements()..][..sheet.elements()];
            // SAFETY: `target` is a whole sheet, borrowed exclusively.
            unsafe { sheet.write(target.as_mut_ptr(), token % PAGE_TOKENS, &keys[head.clone()], &values[head]) };
        }

        let sheets = &*sheets;
        let attend = Attend {
            heads,
            key_value_head,
            rows: if self.which == Queries::EveryToken { rows } else { sequence..sequence + 1 },
            queries: self.queries,
            sheets: |page| &sheets[page * sheet.elements()..][..sheet.elements()],
            visible: |_| tokens,
            output: &self.output,
        };
        // SAFETY: no other task has this sequence and this head.
        unsafe { attend.run::<V>(scores) };
    }
}
