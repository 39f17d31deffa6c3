//! Whole forward passes of tiny random models.

use std::fmt;

use super::Case;
use super::rig::{Rig, Rows};
use crate::backend::{Backend, Draw, Drawn, Heads, Later, Leap, Sampled, Span};
use crate::load_error::LoadError;
use crate::models::tiny::{Tiny, tokens};
use crate::models::{self, Network};
use crate::types::{PageId, TokenId};

/// Rounding adds up over the layers.
pub const MODEL_TOLERANCES: &[f64] = &[1e-4, 5e-2];

pub struct Decoder(&'static str, Heads);

pub fn decoders() -> [Decoder; 3] {
    [
        Decoder("LlamaForCausalLM", Heads { query: 6, key_value: 2, size: 32 }),
        Decoder("Qwen2ForCausalLM", Heads { query: 7, key_value: 1, size: 64 }),
        Decoder("Qwen3ForCausalLM", Heads { query: 4, key_value: 1, size: 128 }),
    ]
}

impl Decoder {
    fn load(&self, rig: &Rig<impl Backend>) -> Result<Box<dyn models::Decoder>, LoadError> {
        let Network::Decoder(decoder) = Tiny::decoder(self.0, self.1).load(rig.backend, rig.precision)? else {
            unreachable!("the architecture generates")
        };
        Ok(decoder)
    }
}

impl fmt::Display for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "model: {}, prompts and decode steps", self.0)
    }
}

impl Case for Decoder {
    const TOLERANCES: &[f64] = MODEL_TOLERANCES;

    /// Gives the logits of every step. No step is waited for until all are queued, and there are enough of one size for
    /// a GPU to record the step and then replay it.
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        /// How many tokens of each sequence are computed after each step.
        const ENDS: [[usize; 4]; 11] = [
            [0, 0, 0, 0],
            [45, 14, 1, 0],
            [61, 15, 2, 33],
            [62, 16, 3, 34],
            [63, 17, 4, 35],
            [64, 18, 4, 36],
            [65, 19, 5, 37],
            [66, 19, 5, 37],
            [67, 20, 6, 37],
            [67, 29, 7, 38],
            [68, 30, 8, 39],
        ];
        let mut decoder = self.load(&rig)?;
        let texts = [1, 2, 3, 4].map(|seed| tokens(seed, 68));
        let pages = [0, 1, 2, 3].map(|sequence| [9, 1, 13, 5, 17].map(|page| PageId(page + sequence)));
        let mut queued = Vec::new();
        for [starts, ends] in ENDS.array_windows() {
            let span = |i: usize| Span { position: starts[i], ..Span::whole(&texts[i][starts[i]..ends[i]], &pages[i]) };
            let spans: Vec<_> = (0..4).map(span).filter(|span| !span.tokens.is_empty()).collect();
            queued.push((decoder.forward(&spans), decoder.logits()));
        }

        let mut rows = Vec::new();
        for (drawn, logits) in queued {
            let logits = logits.wait()?;
            rows.push(likeliest_were_drawn(drawn, &logits)?);
            rows.extend(logits);
        }
        Ok(rows)
    }
}

/// A 1 for each row whose token has its largest logit. Two devices may round a near tie differently, so their tokens
/// cannot be compared with each other.
fn likeliest_were_drawn(drawn: Later<Sampled>, logits: &Rows) -> Result<Vec<f32>, LoadError> {
    let is_likeliest = |(drawn, row): (Option<Drawn>, &Vec<f32>)| {
        let own = drawn.and_then(|drawn| row.get(drawn.token.0 as usize));
        f32::from(own.is_some_and(|own| row.iter().all(|other| other <= own)))
    };
    Ok(drawn.wait()?.into_iter().zip(logits).map(is_likeliest).collect())
}

/// Steps that each go on from tokens that the host has not seen must give what they do when it waits for every one.
pub struct RunningAhead;

impl fmt::Display for RunningAhead {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("model: the same tokens when steps are queued ahead")
    }
}

impl Case for RunningAhead {
    const TOLERANCES: &[f64] = &[0.0; 2];

    /// Gives a 1 for each step whose tokens are the same both ways.
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let mut decoder = decoders()[0].load(&rig)?;
        let pages = [0, 1, 2].map(|page| [PageId(page)]);
        let mut generate = |waits: bool| -> Result<Vec<Sampled>, LoadError> {
            let (mut next, mut steps) = (tokens(1, pages.len()), Vec::new());
            for position in 0..8 {
                let draw = Draw { temperature: 2.0, point: (position as u32) << 29, ..Draw::GREEDY };
                let spans = next.chunks(1).zip(&pages).map(|(tokens, pages)| Span {
                    position,
                    draw,
                    ..Span::whole(tokens, pages)
                });
                let drawn = decoder.forward(&spans.collect::<Vec<_>>());
                let drawn = if waits { Later::Ready(drawn.wait()?) } else { drawn };
                next = (0..pages.len()).map(|index| token_for_next_step(&drawn, index)).collect();
                steps.push(drawn);
            }
            Ok(steps.into_iter().map(Later::wait).collect::<Result<_, _>>()?)
        };
        let (ahead, waited) = (generate(false)?, generate(true)?);
        Ok(vec![ahead.iter().zip(&waited).map(|(ahead, waited)| f32::from(ahead == waited)).collect()])
    }
}

fn token_for_next_step(drawn: &Later<Sampled>, index: usize) -> TokenId {
    match drawn {
        Later::Ready(tokens) => tokens[index].map_or(TokenId(0), |drawn| drawn.token),
        Later::Queued(_) => TokenId::awaited(index),
    }
}

pub struct Encoder(&'static str);

pub fn encoders() -> [Encoder; 2] {
    ["BertForSequenceClassification", "BertModel"].map(Encoder)
}

impl fmt::Display for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "model: {}", self.0)
    }
}

impl Case for Encoder {
    const TOLERANCES: &[f64] = MODEL_TOLERANCES;

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let Network::Encoder(mut encoder) = Tiny::bert(self.0).load(rig.backend, rig.precision)? else {
            unreachable!("the architecture encodes")
        };
        let texts = [tokens(1, 1), tokens(2, 64), tokens(3, 17), tokens(4, 33)];
        let texts = texts.each_ref().map(Vec::as_slice);
        let (all, some) = (encoder.forward(&texts), encoder.forward(&texts[1..]));
        let leap = Leap { at: 9, by: encoder.pair_leap() };
        let pairs = encoder.encode(&texts.map(|text| Span { leap, ..Span::whole(text, &[]) }));
        Ok([all.wait()?, some.wait()?, pairs.wait()?].concat())
    }
}
