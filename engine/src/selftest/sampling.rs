//! Drawing tokens. The device must draw the very tokens that the CPU does.

use std::fmt;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Case;
use super::rig::{Rig, Rows, random};
use crate::backend::cpu::sample::{Scratch, sample};
use crate::backend::{Activation, Backend, Draw, Span};
use crate::load_error::LoadError;
use crate::types::TokenId;

/// Temperature, top-k and top-p.
const SETTINGS: [(f32, u32, f32); 8] = [
    (0.0, 0, 1.0),
    (1.0, 0, 1.0),
    (0.7, 20, 1.0),
    (1.0, 1, 1.0),
    (0.6, 0, 0.9),
    (0.6, 50, 0.8),
    (0.8, u32::MAX, 0.5),
    (1.0, 0, 1e-9),
];

pub struct Drawing {
    logits: Rows,
    draws: Vec<Draw>,
}

pub fn cases() -> [Drawing; 2] {
    [Drawing::new(101, 4), Drawing::new(151_936, 1)]
}

impl Drawing {
    fn new(vocabulary: usize, rounds: usize) -> Self {
        let settings = SETTINGS.repeat(rounds);
        // The cubes give a few likely tokens and a long tail, and the rounding gives ties.
        let shape = |row: Vec<f32>| row.iter().map(|x| (x.powi(3) * 4.0).round() / 4.0 - 30.0).collect();
        let logits: Rows = random(1, settings.len(), vocabulary, 2.5).into_iter().map(shape).collect();
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        let mut draw = |(logits, (temperature, top_k, top_p)): (&Vec<f32>, _)| loop {
            let draw = Draw { temperature, top_k, top_p, point: rng.random() };
            if is_clear_cut(logits, draw) {
                return draw;
            }
        };
        let draws = logits.iter().zip(settings).map(&mut draw).collect();
        Self { logits, draws }
    }
}

/// Whether the draw falls so far inside a token that rounding cannot move it to the next.
fn is_clear_cut(logits: &[f32], draw: Draw) -> bool {
    let at = |point| sample(logits, Draw { point, ..draw }, &mut Scratch::default());
    at(draw.point.saturating_sub(1 << 16)) == at(draw.point.saturating_add(1 << 16))
}

impl fmt::Display for Drawing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sample: greedy, top-k and top-p among {} tokens", self.logits[0].len())
    }
}

impl Case for Drawing {
    const TOLERANCES: &[f64] = &[0.0];

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let (rows, vocabulary) = (self.logits.len(), self.logits[0].len());
        let spans: Vec<_> = self.draws.iter().map(|&draw| Span { draw, ..Span::whole(&[TokenId(0)], &[]) }).collect();
        let (batch, mut logits) = (rig.batch(&spans)?, rig.blank(rows, vocabulary)?);
        // Logits of any width come only out of a layer. This one's input picks a row of them out of its weights.
        let input = rig.matrix(&(0..rows).map(|row| (0..rows).map(|i| f32::from(i == row)).collect()).collect())?;
        let weights = (0..vocabulary).map(|token| self.logits.iter().map(|row| row[token]).collect()).collect();

        let mut drawn = Vec::new();
        for last_bias in [0.0, f32::NAN, f32::INFINITY] {
            let bias = [vec![0.0; vocabulary - 1], vec![last_bias]].concat();
            rig.backend.linear(&input, &rig.layer(&weights, Some(bias), Activation::Identity)?, &mut logits);
            let tokens = rig.backend.sample(&batch, &logits).wait()?;
            drawn.extend(tokens.iter().map(|token| vec![token.map_or(-1.0, |token| token.0 as f32)]));
        }
        Ok(drawn)
    }
}
