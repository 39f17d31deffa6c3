//! Drawing tokens. The device must draw the very tokens that the CPU does.

use std::fmt;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Case;
use super::rig::{Rig, Rows, random};
use crate::backend::cpu::sample::{Scratch, sample};
use crate::backend::{Activation, Backend, Draw, Mask, Span};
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
    /// For each row, if the case has masks. Every third row goes without.
    allowed: Vec<Option<Vec<u32>>>,
}

pub fn cases() -> [Drawing; 3] {
    [Drawing::new(101, 4, false), Drawing::new(151_936, 1, false), Drawing::new(2077, 3, true)]
}

impl Drawing {
    fn new(vocabulary: usize, rounds: usize, has_masks: bool) -> Self {
        let settings = SETTINGS.repeat(rounds);
        // The cubes give a few likely tokens and a long tail, and the rounding gives ties.
        let shape = |row: Vec<f32>| row.iter().map(|x| (x.powi(3) * 4.0).round() / 4.0 - 30.0).collect();
        let logits: Rows = random(1, settings.len(), vocabulary, 2.5).into_iter().map(shape).collect();
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        let mut mask = || (0..vocabulary.div_ceil(32)).map(|_| rng.random::<u32>() & rng.random::<u32>()).collect();
        let allowed: Vec<_> = (0..logits.len()).map(|row| (has_masks && row % 3 > 0).then(&mut mask)).collect();
        let mut draw = |(logits, (temperature, top_k, top_p)): (Vec<f32>, _)| loop {
            let draw = Draw { temperature, top_k, top_p, point: rng.random() };
            if is_clear_cut(&logits, draw) {
                return draw;
            }
        };
        let draws = logits.iter().zip(&allowed).map(masked).zip(settings).map(&mut draw).collect();
        Self { logits, draws, allowed }
    }
}

fn masked((logits, allowed): (&Vec<f32>, &Option<Vec<u32>>)) -> Vec<f32> {
    let allows = |token: usize| allowed.as_ref().is_none_or(|words| words[token / 32] >> (token % 32) & 1 == 1);
    logits.iter().enumerate().map(|(token, &logit)| if allows(token) { logit } else { f32::NEG_INFINITY }).collect()
}

/// Whether the draw falls so far inside a token that rounding cannot move it to the next.
fn is_clear_cut(logits: &[f32], draw: Draw) -> bool {
    let at = |point| sample(logits, Draw { point, ..draw }, &mut Scratch::default());
    at(draw.point.saturating_sub(1 << 16)) == at(draw.point.saturating_add(1 << 16))
}

impl fmt::Display for Drawing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let masks = if self.allowed.iter().any(Option::is_some) { ", with masks" } else { "" };
        write!(f, "sample: greedy, top-k and top-p among {} tokens{masks}", self.logits[0].len())
    }
}

impl Case for Drawing {
    /// It is for the log-probabilities. A wrong token is a far larger error.
    const TOLERANCES: &[f64] = &[1e-4];

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let (rows, vocabulary) = (self.logits.len(), self.logits[0].len());
        let last = [TokenId(vocabulary as u32 - 1)];
        let spans: Vec<_> = self.draws.iter().map(|&draw| Span { draw, ..Span::whole(&last, &[]) }).collect();
        let masks = self.allowed.iter().enumerate();
        let masks: Vec<_> = masks.filter_map(|(span, words)| Some(Mask { span, allowed: words.as_ref()? })).collect();
        let (batch, mut logits) = (rig.batch(&spans)?, rig.blank(rows, vocabulary)?);
        // Logits of any width come only out of a layer. This one's input picks a row of them out of its weights.
        let input = rig.matrix(&(0..rows).map(|row| (0..rows).map(|i| f32::from(i == row)).collect()).collect())?;
        let weights = (0..vocabulary).map(|token| self.logits.iter().map(|row| row[token]).collect()).collect();

        let (mut drawn, mut totals) = (Vec::new(), rig.blank(rows, 1)?);
        for last_bias in [0.0, f32::NAN, f32::INFINITY] {
            let bias = [vec![0.0; vocabulary - 1], vec![last_bias]].concat();
            rig.backend.linear(&input, &rig.layer(&weights, Some(bias), Activation::Identity)?, &mut logits);
            rig.backend.log_totals(&logits, &mut totals);
            // As under penalties. The fourth draw takes the likeliest token, so it is clear-cut in any row.
            rig.backend.set_row(&rig.backend.row_to_host(&logits, 2).wait()?, 3, &mut logits);
            rig.backend.restrict(&batch, &masks, &mut logits);
            let tokens = rig.backend.sample(&batch, &logits, &totals).wait()?;
            for token in tokens {
                drawn.push(digits(token.map_or(u32::MAX, |drawn| drawn.token.0)));
                // A mask can hide the last logit from the draw, but not from the total.
                drawn.extend(token.filter(|_| last_bias == 0.0).map(|drawn| vec![drawn.log_probability - 1.0]));
            }
        }
        Ok(drawn)
    }
}

/// In binary, so that neighbouring tokens are far apart.
fn digits(token: u32) -> Vec<f32> {
    (0..u32::BITS).map(|bit| (token >> bit & 1) as f32).collect()
}
