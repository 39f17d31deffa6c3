//! Gets a case's numbers onto a backend and back.

use candle_core::{Device, Tensor};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::backend::{Activation, Backend, Bounds, LinearWeights, Norm, Span, StepSize};
use crate::load_error::LoadError;
use crate::types::{Precision, TokenId};

pub type Rows = Vec<Vec<f32>>;

/// Numbers up to `size` either side of zero, which bf16 holds exactly.
pub fn random(seed: u64, rows: usize, columns: usize, size: f32) -> Rows {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..rows).map(|_| (0..columns).map(|_| bf16::from_f32(rng.random_range(-size..size)).to_f32()).collect()).collect()
}

pub struct Rig<'a, B> {
    pub backend: &'a B,
    pub precision: Precision,
}

impl<B: Backend> Rig<'_, B> {
    pub fn in_f32(&self) -> Self {
        Self { backend: self.backend, precision: Precision::F32 }
    }

    pub fn batch(&self, spans: &[Span]) -> Result<B::Batch, LoadError> {
        let tokens = || spans.iter().flat_map(|span| span.tokens);
        let mut batch = self.backend.new_batch(Bounds {
            step: StepSize { tokens: tokens().count(), sequences: spans.len() },
            vocabulary: tokens().map(|token| token.0 as usize + 1).max().unwrap_or(0),
            context_tokens: spans.iter().map(Span::end).max().unwrap_or(0),
            pages: spans.iter().flat_map(|span| span.pages).map(|page| page.0 as usize + 1).max().unwrap_or(0),
        })?;
        self.backend.lay_out(spans, &mut batch);
        Ok(batch)
    }

    /// A batch of whole sequences of these lengths, with no pages.
    pub fn texts(&self, lengths: &[usize]) -> Result<B::Batch, LoadError> {
        let texts: Vec<_> = lengths.iter().map(|&length| vec![TokenId(0); length]).collect();
        self.batch(&texts.iter().map(|text| Span::whole(text, &[])).collect::<Vec<_>>())
    }

    pub fn layer(&self, rows: &Rows, bias: Option<Vec<f32>>, activation: Activation) -> Result<B::Linear, LoadError> {
        let weights = Tensor::from_vec(rows.concat(), (rows.len(), rows[0].len()), &Device::Cpu)?;
        self.backend.new_linear(&LinearWeights { weights, bias, activation }, self.precision)
    }

    pub fn table(&self, rows: &Rows) -> Result<B::Linear, LoadError> {
        self.layer(rows, None, Activation::Identity)
    }

    pub fn norm(&self, width: usize, centres: bool) -> Result<Norm<B::Vector>, LoadError> {
        let vector = |seed| self.backend.new_vector(random(seed, 1, width, 2.0).concat());
        Ok(Norm { scale: vector(11)?, shift: centres.then(|| vector(12)).transpose()?, epsilon: 0.125 })
    }

    /// Numbers reach a device only as weights, so they go as a table whose rows are then looked up in order.
    pub fn matrix(&self, rows: &Rows) -> Result<B::Matrix, LoadError> {
        let tokens: Vec<_> = (0..rows.len() as u32).map(TokenId).collect();
        let mut matrix = self.backend.new_matrix(rows.len(), rows[0].len(), self.precision)?;
        self.backend.embed(&self.batch(&[Span::whole(&tokens, &[])])?, &self.table(rows)?, None, &mut matrix);
        Ok(matrix)
    }

    /// Room for an output, full of NaN.
    pub fn blank(&self, rows: usize, columns: usize) -> Result<B::Matrix, LoadError> {
        self.matrix(&vec![vec![f32::NAN; columns.next_multiple_of(8)]; rows])
    }

    pub fn read(&self, matrix: &B::Matrix) -> Result<Rows, LoadError> {
        Ok(self.backend.to_host(matrix).wait()?)
    }
}
