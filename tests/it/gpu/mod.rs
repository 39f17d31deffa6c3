//! The CUDA build on emulated GPUs. `tests/cuda/run` runs these, under `engine/emulator`.

mod choosing;
mod replicas;
mod steps;

use std::fs;
use std::ops::Range;
use std::path::Path;

use crate::references::reference;
use crate::support::{Finished, Message, Node, PATIENCE, Stored, eventually, fatwood};

const ANSWER_TOKENS: usize = 12;

/// A pipeline `chat` on a tiny model, in f32 so that every device gives the same tokens.
fn chat_manifest() -> String {
    let source = reference("tiny/qwen3");
    format!(
        "models.tiny = {{ source = {source:?}, precision = 'f32' }}
        pipelines.chat = {{ input = 'in', output = 'out', model = 'tiny', format = 'text', max_tokens = {ANSWER_TOKENS} }}"
    )
}

fn ask(node: &Node, numbers: Range<usize>) {
    let questions: Vec<_> = numbers.map(|number| Message::new(format!("question {number}"))).collect();
    node.connect().produce("in", 0, &questions);
}

/// Every answer there is once the pipeline has no lag, with the offset that it answers, in that order.
fn answers(node: &Node) -> Vec<(i64, String)> {
    node.drained("chat");
    let answer = |record: &Stored| {
        let result = record.json();
        (result["source"]["offset"].as_i64().unwrap(), result["text"].as_str().unwrap().to_owned())
    };
    let mut answers: Vec<_> = node.connect().records("out").iter().map(answer).collect();
    answers.sort();
    answers
}

fn read_trace(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect()
}
