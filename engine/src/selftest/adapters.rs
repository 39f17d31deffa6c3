//! Tiny random models whose sequences have different adapters, or none.

use std::fmt;

use super::Case;
use super::models::MODEL_TOLERANCES;
use super::rig::{Rig, Rows};
use crate::adapter::CLASSIFIER;
use crate::backend::{Backend, Heads, Span};
use crate::load_error::LoadError;
use crate::models::Network;
use crate::models::tiny::{HIDDEN, Tiny, tokens};
use crate::types::PageId;

pub struct Decoder;

impl fmt::Display for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("adapters: several in a decoder's steps")
    }
}

impl Case for Decoder {
    const TOLERANCES: &[f64] = MODEL_TOLERANCES;

    /// Gives the logits of every step. The decode steps are all of one size, so a GPU replays one graph for the base
    /// alone and one for every mix of adapters. An adapter is dropped while its last step is still queued.
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        /// Each sequence's adapter in each step, where 0 is none.
        const STEPS: [[usize; 3]; 9] =
            [[1, 0, 2], [0, 0, 0], [0, 0, 0], [1, 1, 2], [2, 0, 1], [0, 3, 0], [0, 0, 0], [3, 2, 1], [1, 3, 3]];
        const PROMPTS: [usize; 3] = [5, 1, 7];

        let tiny = Tiny::decoder("Qwen2ForCausalLM", Heads { query: 3, key_value: 1, size: 32 });
        let Network::Decoder(mut decoder) = tiny.load(rig.backend, rig.precision)? else {
            unreachable!("the architecture generates")
        };
        let fit = |rank, words| decoder.fitter()(&tiny.adapter(rank, words)).map(Some);
        let adapters = [None, fit(8, &["_proj"])?, fit(3, &["v_proj", "up_proj"])?, fit(37, &["q_proj", "down"])?];
        let (texts, pages) = ([1, 2, 3].map(|seed| tokens(seed, 16)), [0, 1, 2].map(|page| [PageId(page)]));
        let mut queued = Vec::new();
        for (step, choices) in STEPS.iter().enumerate() {
            let spans = [0, 1, 2].map(|i| {
                let (position, end) = (if step == 0 { 0 } else { PROMPTS[i] + step - 1 }, PROMPTS[i] + step);
                let adapter = adapters[choices[i]].as_ref();
                Span { position, adapter, ..Span::whole(&texts[i][position..end], &pages[i]) }
            });
            decoder.compute(&spans);
            queued.push(decoder.logits());
        }
        drop(adapters);
        Ok(queued.into_iter().map(|logits| logits.wait()).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

pub struct Classifier;

impl fmt::Display for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("adapters: several, and their heads, in a classifier's step")
    }
}

impl Case for Classifier {
    const TOLERANCES: &[f64] = MODEL_TOLERANCES;

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let tiny = Tiny::bert("BertForSequenceClassification");
        let Network::Encoder(mut encoder) = tiny.load(rig.backend, rig.precision)? else {
            unreachable!("the architecture encodes")
        };
        let (mut both, mut head) = (tiny.adapter(4, &["query", "value"]), tiny.adapter(1, &[]));
        both.replaced = [(CLASSIFIER.into(), Tiny::dense(1))].into();
        head.replaced =
            [(CLASSIFIER.into(), Tiny::dense(11)), ("bert.pooler.dense".into(), Tiny::dense(HIDDEN))].into();
        let fit = encoder.fitter();
        let (layers, both, head) = (fit(&tiny.adapter(5, &["self", "dense"]))?, fit(&both)?, fit(&head)?);
        let texts = [tokens(1, 1), tokens(2, 9), tokens(3, 17), tokens(4, 3), tokens(5, 2)];
        let adapters = [Some(&head), Some(&layers), None, Some(&both), Some(&head)];
        let spans = texts.iter().zip(adapters).map(|(text, adapter)| Span { adapter, ..Span::whole(text, &[]) });
        Ok(encoder.encode(&Vec::from_iter(spans)).wait()?)
    }
}
