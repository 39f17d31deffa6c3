//! An answer has the same bits however the work was arranged.

use super::*;
use crate::backend::cpu::Isa;

/// Each instruction set and precision, on one thread and on three.
fn every_setting() -> impl Iterator<Item = (Cpu, Cpu, Precision)> {
    let settings = Isa::available().into_iter().flat_map(|isa| [(isa, Precision::F32), (isa, Precision::Bf16)]);
    settings.map(|(isa, precision)| (Cpu::with_isa(1, isa).unwrap(), Cpu::with_isa(3, isa).unwrap(), precision))
}

fn bits(values: &[f32]) -> Vec<u32> {
    assert!(values.iter().all(|value| value.is_finite()));
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn logits_do_not_depend_on_neighbours_chunks_pages_or_threads() {
    let (tiny, text, neighbour) = (Tiny::llama(), tokens(1, 75), tokens(2, 40));
    let (plain_pages, pages, neighbour_pages) =
        ([0, 1, 2, 3, 4].map(PageId), [9, 3, 7, 1, 5].map(PageId), [0, 2, 4].map(PageId));
    for (single, several, precision) in every_setting() {
        let (mut alone, mut crowded) = (tiny.decoder(&single, precision), tiny.decoder(&several, precision));
        for chunk in [0..1, 1..16, 16..17, 17..60, 60..61, 61..75] {
            let expected = bits(alone.forward(&[prompt(&text[..chunk.end], &plain_pages)]));
            let beside = Span { wants_logits: false, ..prompt(&neighbour[..chunk.end % 40 + 1], &neighbour_pages) };
            let span = Span { position: chunk.start, ..prompt(&text[chunk], &pages) };
            assert_eq!(expected.len(), VOCABULARY);
            assert_eq!(bits(crowded.forward(&[beside, span])), expected, "{} {precision}", single.describe());
        }
    }
}

#[test]
fn a_span_reads_the_prefix_that_another_writes_in_the_same_step() {
    let (tiny, text) = (Tiny::llama(), tokens(1, 45));
    let (pages, shared_pages) = ([0, 1, 2].map(PageId), [5, 6, 7].map(PageId));
    for (_, cpu, precision) in every_setting() {
        let mut decoder = tiny.decoder(&cpu, precision);
        let expected = [45, 32].map(|len| bits(decoder.forward(&[prompt(&text[..len], &pages)]))).concat();
        let reader = Span { position: 32, ..prompt(&text[32..], &shared_pages) };
        assert_eq!(bits(decoder.forward(&[reader, prompt(&text[..32], &shared_pages)])), expected);
    }
}

#[test]
fn a_step_that_wants_no_logits_still_fills_the_cache() {
    let (text, pages, other_pages) = (tokens(1, 20), [0, 1].map(PageId), [2, 3].map(PageId));
    let mut decoder = Tiny::llama().decoder(&Cpu::new(2).unwrap(), Precision::Bf16);
    let expected = bits(decoder.forward(&[prompt(&text, &other_pages)]));
    assert!(decoder.forward(&[Span { wants_logits: false, ..prompt(&text[..19], &pages) }]).is_empty());
    assert_eq!(bits(decoder.forward(&[Span { position: 19, ..prompt(&text[19..], &pages) }])), expected);
}

#[test]
fn scores_and_embeddings_do_not_depend_on_neighbours_or_threads() {
    let texts = [tokens(1, 1), tokens(2, 64), tokens(3, 17), tokens(4, 5)];
    let texts = texts.each_ref().map(Vec::as_slice);
    for tiny in [Tiny::bert("BertModel"), Tiny::bert("BertForSequenceClassification")] {
        for (single, several, precision) in every_setting() {
            let mut alone = tiny.encoder(&single, precision);
            let expected = texts.map(|text| alone.forward(&[text]).concat());
            assert_ne!(expected[0], expected[1]);
            assert_eq!(bits(&tiny.encoder(&several, precision).forward(&texts).concat()), bits(&expected.concat()));
        }
    }
}
