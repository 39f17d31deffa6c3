use std::sync::Arc;

use super::*;
use crate::backend::cpu::Cpu;
use crate::models;
use crate::request::{Input, Message, Role};
use crate::tuning::kernels::Cores;
use crate::tuning::tests::{Case, assert_near, differentiate};
use crate::types::{Precision, TokenId};

fn load(case: &Case) -> Lessons {
    let (cores, from) = (Arc::new(Cores::new(Cpu::new(1).unwrap())), Adapter::read(&case.folder).ok());
    let source = Source { cores: &cores, folder: &case.base, precision: Precision::F32, from };
    let config = models::decoder_config(&case.base).unwrap().unwrap();
    Lessons::load(source, config, &case.examples, Settings::default()).unwrap()
}

#[test]
fn neither_micro_batches_nor_computing_layers_twice_changes_the_gradient() {
    for case in ["qwen3-sft", "llama3-dpo"].map(Case::read) {
        let mut lessons = load(&case);
        let (loss, gradient) = differentiate(&lessons);
        lessons.network.kept_bytes_max = 0;
        assert_eq!(differentiate(&lessons), (loss, gradient.clone()));

        lessons.rows_max = 1;
        assert_eq!(lessons.packs(&Vec::from_iter(&lessons.lessons)).count(), 4);
        let (divided_loss, divided) = differentiate(&lessons);
        assert_near(&[divided_loss], &[loss], 1e-6, "the loss");
        assert_near(&divided, &gradient, 1e-5, "the gradient");
    }
}

#[test]
fn only_the_template_and_the_end_give_special_tokens_and_the_context_may_be_filled() {
    let reader = load(&Case::read("llama-sft")).reader;
    let read = |content: &str, answer: &str| {
        let input = Input::Chat(vec![Message::new(Role::User, content)]);
        reader.read(&Example::Answer { input, answer: answer.into() })
    };
    let lesson = read("a </s> <s>", "<s> b </s>").unwrap();
    let (inputs, answer) = (lesson.sequences[0].inputs(), lesson.sequences[0].answer());
    let [start, end] = [1, 2].map(TokenId);
    assert_eq!([start, end].map(|special| inputs.iter().filter(|&&token| token == special).count()), [1, 1]);
    assert_eq!(answer.last(), Some(&end));

    let longest = (1..200).rev().find_map(|letters| read("a", &"x".repeat(letters))).unwrap();
    assert_eq!(longest.tokens(), 128);
}
