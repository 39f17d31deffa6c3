//! An adapter answers as the model would with its weights merged in, and touches no other sequence.

use super::invariance::{bits, every_setting};
use super::*;
use crate::adapter::{Adapter, CLASSIFIER, Lora};
use crate::backend::Fitted;

const PAGES: [[PageId; 2]; 4] =
    [[PageId(0), PageId(1)], [PageId(2), PageId(3)], [PageId(4), PageId(5)], [PageId(6), PageId(7)]];

/// Its queries, keys and values end in the middle of every instruction set's vectors.
fn ragged() -> Tiny {
    Tiny::decoder("Qwen2ForCausalLM", Heads { query: 3, key_value: 1, size: 6 })
}

fn merged(mut tiny: Tiny, adapter: &Adapter) -> Tiny {
    for (module, Lora { a, b, scale }) in &adapter.loras {
        let weight = tiny.tensors.get_mut(&format!("{module}.weight")).unwrap();
        *weight = (&*weight + (b.matmul(a).unwrap() * *scale).unwrap()).unwrap();
    }
    for (module, dense) in &adapter.replaced {
        tiny.tensors.insert(format!("{module}.weight"), dense.weight.clone());
        tiny.tensors.insert(format!("{module}.bias"), dense.bias.clone());
    }
    tiny
}

fn span<'a>(text: &'a [crate::TokenId], pages: &'a [PageId], adapter: Option<&'a Fitted>) -> Span<'a> {
    Span { adapter, ..Span::whole(text, pages) }
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], precision: Precision) {
    let length = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
    let error = length(&mut found.iter().zip(expected).map(|(a, b)| a - b)) / length(&mut expected.iter().copied());
    assert!(found.len() == expected.len() && error < if precision == Precision::F32 { 1e-5 } else { 4e-2 }, "{error}");
}

#[test]
fn a_decoder_gives_the_logits_of_merged_weights() {
    let text = tokens(1, 23);
    for make in [Tiny::llama, ragged] {
        for (rank, words) in [(16, &["_proj"][..]), (3, &["q_proj", "v_proj", "up_proj"]), (41, &["k_proj", "gate"])] {
            let adapter = make().adapter(rank, words);
            let mut whole = merged(make(), &adapter).load_decoder(&Cpu::new(1).unwrap(), Precision::F32);
            let expected = step(&mut whole, &[span(&text, &PAGES[0], None)]).concat();
            for (_, cpu, precision) in every_setting() {
                let mut decoder = make().load_decoder(&cpu, precision);
                let fitted = decoder.fitter()(&adapter).unwrap();
                assert_close(&step(&mut decoder, &[span(&text, &PAGES[0], Some(&fitted))])[0], &expected, precision);
            }
        }
    }
}

#[test]
fn logits_do_not_depend_on_the_adapters_of_neighbours_or_on_chunks_or_threads() {
    let (tiny, text) = (Tiny::llama(), tokens(1, 31));
    for (single, several, precision) in every_setting() {
        let (mut alone, mut crowded) = (tiny.load_decoder(&single, precision), tiny.load_decoder(&several, precision));
        let fit = |rank| crowded.fitter()(&tiny.adapter(rank, &["_proj"])).unwrap();
        let (first, second) = (fit(8), fit(21));
        let adapters = [Some(&first), None, Some(&second), Some(&second)];
        for chunk in [0..1, 1..20, 20..21, 21..24, 24..31] {
            let expected = adapters.map(|it| bits(&step(&mut alone, &[span(&text[..chunk.end], &PAGES[0], it)])[0]));
            let spans = [0, 1, 2, 3].map(|i| span(&text[chunk.clone()], &PAGES[i], adapters[i]));
            let found = step(&mut crowded, &spans.map(|span| Span { position: chunk.start, ..span }));
            assert!(expected[0] != expected[1] && expected[0] != expected[2]);
            assert_eq!(bits(&found.concat()), expected.concat(), "{} {precision}", single.describe());
        }
    }
}

#[test]
fn an_encoder_gives_the_numbers_of_merged_weights_whatever_shares_its_step() {
    let texts = [tokens(1, 17), tokens(2, 1), tokens(3, 30)];
    for architecture in ["BertModel", "BertForSequenceClassification"] {
        let tiny = Tiny::bert(architecture);
        let (layers, mut other) = (tiny.adapter(6, &["self", "dense"]), tiny.adapter(2, &["value"]));
        if architecture != "BertModel" {
            let head = [(CLASSIFIER.into(), Tiny::dense(3)), ("bert.pooler.dense".into(), Tiny::dense(HIDDEN))];
            other.replaced = head.into();
        }
        let adapters = [layers, Adapter::default(), other];
        let expected = [0, 1, 2].map(|i| {
            let whole = merged(Tiny::bert(architecture), &adapters[i]);
            whole.load_encoder(&Cpu::new(1).unwrap(), Precision::F32).forward(&[&texts[i]]).wait().unwrap().concat()
        });
        for (_, cpu, precision) in every_setting() {
            let mut encoder = tiny.load_encoder(&cpu, precision);
            let fitted = [0, 1, 2].map(|i| (i != 1).then(|| encoder.fitter()(&adapters[i]).unwrap()));
            let spans = [0, 1, 2].map(|i| span(&texts[i], &[], fitted[i].as_ref()));
            let together = encoder.encode(&spans).wait().unwrap();
            for i in 0..3 {
                assert_close(&together[i], &expected[i], precision);
                assert_eq!(bits(&encoder.encode(&spans[i..=i]).wait().unwrap()[0]), bits(&together[i]));
            }
        }
    }
}

#[test]
fn an_adapter_that_does_not_fit_is_refused_with_the_module() {
    let (llama, bert) = (Tiny::llama(), Tiny::bert("BertForSequenceClassification"));
    let head = |module: &str, outputs| Adapter {
        replaced: [(module.into(), Tiny::dense(outputs))].into(),
        ..Adapter::default()
    };
    for (tiny, adapter, reason) in [
        (&llama, ragged().adapter(2, &["k_proj"]), "k_proj has 64 inputs and 6 outputs, but the model's has 64 and 64"),
        (&llama, llama.adapter(2, &["embed_tokens"]), "it adapts model.embed_tokens, which is not"),
        (&llama, bert.adapter(2, &["query"]), "it adapts bert.encoder.layer.0.attention.self.query, which"),
        (&llama, head(CLASSIFIER, 2), "it brings a classifier, but the model does not classify"),
        (&Tiny::bert("BertModel"), head(CLASSIFIER, 2), "but the model does not classify"),
        (&bert, head("pre_classifier", HIDDEN), "it replaces pre_classifier, which the model does not have"),
        (&bert, head("bert.pooler.dense", 5), "64 inputs and 5 outputs, but the model's has 64 and 64"),
    ] {
        let network = tiny.load(&Cpu::new(1).unwrap(), Precision::F32).unwrap();
        let error = network.fitter()(&adapter).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
