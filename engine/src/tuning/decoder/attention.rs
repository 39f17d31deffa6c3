//! `x + out(attend(rotate(qkv(norm(x)))))`, as one node of the graph.

use std::ops::Range;
use std::sync::Arc;

use super::pack::Pack;
use super::projection::Projection;
use crate::backend::Heads;
use crate::tuning::autograd::{Gradients, Layer};
use crate::tuning::kernels::attention::{Branch, Head};
use crate::tuning::kernels::product::View;
use crate::tuning::kernels::rows::{Norm, NormBackward, Normalise};
use crate::tuning::kernels::{Cores, add};

pub struct Attention {
    pub cores: Arc<Cores>,
    pub heads: Heads,
    pub norm: Norm,
    pub qkv: Projection,
    /// For each head of the queries, and of the keys.
    pub head_norms: Option<[Norm; 2]>,
    pub out: Projection,
}

/// Where a pack's rows stand.
pub struct Places {
    branches: Vec<Branch>,
    /// For each row, the sine and cosine of each frequency times its position.
    rotations: Vec<(f32, f32)>,
}

impl Places {
    pub fn new(pack: &Pack, frequencies: &[f32]) -> Self {
        let turns = |position: usize| frequencies.iter().map(move |frequency| (position as f32 * frequency).sin_cos());
        Self { branches: pack.branches.clone(), rotations: pack.positions().flat_map(turns).collect() }
    }
}

/// A layer's attention on one pack.
pub struct Attending {
    pub attention: Arc<Attention>,
    pub places: Arc<Places>,
}

pub struct Saved {
    /// Empty unless heads are normalised.
    unnormalised: Vec<f32>,
    qkv: Vec<f32>,
    attended: Vec<f32>,
    summaries: [Vec<f32>; 2],
}

impl Layer for Attending {
    type Saved = Saved;

    fn forward(&self, input: &[f32], weights: &[f32]) -> (Vec<f32>, Saved) {
        let Attention { cores, heads, norm, qkv: projection, head_norms, out } = &*self.attention;
        let (first, second) = weights.split_at(projection.weights());
        let mut qkv = vec![0.0; input.len() / out.outputs * heads.qkv_width()];
        let summary = projection.forward(cores, &norm.apply(cores, input), first, &mut qkv);
        let unnormalised = if head_norms.is_some() { qkv.clone() } else { Vec::new() };
        self.for_each_row(&mut qkv, heads.qkv_width(), |index, row| {
            self.normalised().for_each(|(norm, part)| cores.compute(Normalise { norm, rows: &mut row[part] }));
            self.rotate(index, row, 1.0);
        });
        let (attended, mut output) = (self.attend(&qkv), input.to_vec());
        let summaries = [summary, out.forward(cores, &attended, second, &mut output)];
        (output, Saved { unnormalised, qkv, attended, summaries })
    }

    fn backward(&self, input: &[f32], weights: &[f32], saved: Saved, gradient: &[f32]) -> Gradients {
        let Attention { cores, heads, norm, qkv: projection, out, .. } = &*self.attention;
        let Saved { unnormalised, qkv, attended, summaries } = saved;
        let mut of_weights = vec![0.0; weights.len()];
        let (first, second) = weights.split_at(projection.weights());
        let (of_first, of_second) = of_weights.split_at_mut(first.len());

        let of_attended = out.backward(cores, (&attended, second, &summaries[1]), gradient, of_second);
        let mut of_qkv = self.attend_backward(&qkv, &of_attended);
        self.for_each_row(&mut of_qkv, heads.qkv_width(), |index, row| {
            self.rotate(index, row, -1.0);
            for (norm, part) in self.normalised() {
                let inputs = &unnormalised[index * row.len() + part.start..];
                cores.compute(NormBackward { norm, inputs, gradients: &mut row[part] });
            }
        });
        let normed = norm.apply(cores, input);
        let mut of_input = projection.backward(cores, (&normed, first, &summaries[0]), &of_qkv, of_first);
        norm.backward(cores, input, &mut of_input, Some(gradient));
        Gradients { input: of_input, weights: of_weights }
    }
}

impl Attending {
    fn attend(&self, qkv: &[f32]) -> Vec<f32> {
        let Attention { cores, heads, .. } = &*self.attention;
        let part = qkv.len() / heads.qkv_width() * heads.size;
        let [mut by_head, mut output] = [(); 2].map(|()| vec![0.0; heads.query * part]);
        cores.for_each(by_head.chunks_mut(part), |head, output| self.head(qkv, head).forward(output));
        self.for_each_row(&mut output, heads.query_width(), |index, row| {
            for (output, head) in row.chunks_mut(heads.size).zip(by_head.chunks(part)) {
                output.copy_from_slice(&head[index * heads.size..][..heads.size]);
            }
        });
        output
    }

    fn attend_backward(&self, qkv: &[f32], gradient: &[f32]) -> Vec<f32> {
        let Attention { cores, heads, .. } = &*self.attention;
        let part = qkv.len() / heads.qkv_width() * heads.size;
        // Query heads that share keys and values each give them gradients of their own, which are summed in order.
        let mut by_head = vec![Vec::new(); heads.query];
        cores.for_each(&mut by_head, |head, parts| {
            let gradient = View::new(gradient, heads.query_width()).columns(self.columns(head)[0].clone());
            let mut gradients = [(); 3].map(|()| vec![0.0; part]);
            self.head(qkv, head).backward(gradient, gradients.each_mut().map(Vec::as_mut_slice));
            *parts = gradients.into();
        });
        let mut of_qkv = vec![0.0; qkv.len()];
        self.for_each_row(&mut of_qkv, heads.qkv_width(), |index, row| {
            for (head, parts) in by_head.iter().enumerate() {
                for (columns, part) in self.columns(head).into_iter().zip(parts) {
                    add(&mut row[columns], &part[index * heads.size..]);
                }
            }
        });
        of_qkv
    }

    /// Where a query head's query, key and value are in a row.
    fn columns(&self, head: usize) -> [Range<usize>; 3] {
        let Heads { query, key_value, size } = self.attention.heads;
        let shared = head / (query / key_value);
        [head, query + shared, query + key_value + shared].map(|nth| nth * size..(nth + 1) * size)
    }

    fn head<'a>(&'a self, qkv: &'a [f32], head: usize) -> Head<'a> {
        let Attention { cores, heads, .. } = &*self.attention;
        let [queries, keys, values] =
            self.columns(head).map(|columns| View::new(qkv, heads.qkv_width()).columns(columns));
        Head { cores, branches: &self.places.branches, size: heads.size, queries, keys, values }
    }

    /// Each head norm, with the part of a row that it is for.
    fn normalised(&self) -> impl Iterator<Item = (&Norm, Range<usize>)> {
        let (queries, keys) = (self.attention.heads.query_width(), self.attention.heads.key_width());
        self.attention.head_norms.iter().flatten().zip([0..queries, queries..queries + keys])
    }

    /// Turns a row's queries and keys by its position, or with a `direction` of −1 their gradients back.
    fn rotate(&self, index: usize, row: &mut [f32], direction: f32) {
        let Heads { query, key_value, size } = self.attention.heads;
        let rotations = &self.places.rotations[index * size / 2..][..size / 2];
        for head in row.chunks_exact_mut(size).take(query + key_value) {
            let (firsts, seconds) = head.split_at_mut(size / 2);
            for ((first, second), (sine, cosine)) in firsts.iter_mut().zip(seconds).zip(rotations) {
                let sine = sine * direction;
                (*first, *second) = (*first * cosine - *second * sine, *second * cosine + *first * sine);
            }
        }
    }

    fn for_each_row(&self, rows: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
        self.attention.cores.for_rows(rows, width, |first, rows| {
            (first..).zip(rows.chunks_mut(width)).for_each(|(index, row)| work(index, row));
        });
    }
}
