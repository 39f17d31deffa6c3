//! Whole models, on tiny random weights.

mod adapters;
mod invariance;
mod loading;

use serde_json::{Value, json};

use super::tiny::{HIDDEN, Tiny, VOCABULARY, tokens};
use super::*;
use crate::backend::Heads;
use crate::backend::cpu::Cpu;
use crate::types::PageId;

impl Tiny {
    fn llama() -> Self {
        Self::decoder("LlamaForCausalLM", Heads { query: 6, key_value: 2, size: 32 })
    }

    fn set(mut self, option: &str, value: Value) -> Self {
        self.files.get_mut("config.json").unwrap()[option] = value;
        self
    }

    fn with_file(mut self, name: &'static str, json: Value) -> Self {
        self.files.insert(name, json);
        self
    }

    fn load_decoder(&self, cpu: &Cpu, precision: Precision) -> Box<dyn Decoder> {
        let Network::Decoder(decoder) = self.load(cpu, precision).unwrap() else { panic!("not a decoder") };
        decoder
    }

    fn load_encoder(&self, cpu: &Cpu, precision: Precision) -> Box<dyn Encoder> {
        let Network::Encoder(encoder) = self.load(cpu, precision).unwrap() else { panic!("not an encoder") };
        encoder
    }
}

/// Runs a step, and gives a row of logits for each span.
fn step(decoder: &mut Box<dyn Decoder>, spans: &[Span]) -> Vec<Vec<f32>> {
    assert_eq!(decoder.forward(spans).wait().unwrap().len(), spans.len());
    decoder.logits().wait().unwrap()
}
