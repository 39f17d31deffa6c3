//! An answer has the same bits however the work was arranged.

use super::*;
use crate::backend::cpu::Isa;

/// Each instruction set and precision, on one thread and on three.
pub fn every_setting() -> impl Iterator<Item = (Cpu, Cpu, Precision)> {
    let settings = Isa::available().into_iter().flat_map(|isa| [(isa, Precision::F32), (isa, Precision::Bf16)]);
    settings.map(|(isa, precision)| (Cpu::with_isa(1, isa).unwrap(), Cpu::with_isa(3, isa).unwrap(), precision))
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    assert!(values.iter().all(|value| value.is_finite()));
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn logits_do_not_depend_on_neighbours_chunks_pages_or_threads() {
    let (tiny, text, neighbour) = (Tiny::llama(), tokens(1, 75), tokens(2, 40));
    let (plain_pages, pages, neighbour_pages) =
        ([0, 1, 2, 3, 4].map(PageId), [9, 3, 7, 1, 5].map(PageId), [0, 2, 4].map(PageId));
    for (single, several, precision) in every_setting() {
        let (mut alone, mut crowded) = (tiny.load_decoder(&single, precision), tiny.load_decoder(&several, precision));
        for chunk in [0..1, 1..16, 16..17, 17..60, 60..61, 61..75] {
            let expected = bits(&step(&mut alone, &[Span::whole(&text[..chunk.end], &plain_pages)])[0]);
            let beside = Span::whole(&neighbour[..chunk.end % 40 + 1], &neighbour_pages);
            let span = Span { position: chunk.start, ..Span::whole(&text[chunk], &pages) };
            assert_eq!(expected.len(), VOCABULARY);
            assert_eq!(bits(&step(&mut crowded, &[beside, span])[1]), expected, "{} {precision}", single.describe());
        }
    }
}

#[test]
fn a_span_reads_the_prefix_that_another_writes_in_the_same_step() {
    let (tiny, text) = (Tiny::llama(), tokens(1, 45));
    let (pages, shared_pages) = ([0, 1, 2].map(PageId), [5, 6, 7].map(PageId));
    for (_, cpu, precision) in every_setting() {
        let mut decoder = tiny.load_decoder(&cpu, precision);
        let expected = [45, 32].map(|len| bits(&step(&mut decoder, &[Span::whole(&text[..len], &pages)])[0])).concat();
        let reader = Span { position: 32, ..Span::whole(&text[32..], &shared_pages) };
        assert_eq!(bits(&step(&mut decoder, &[reader, Span::whole(&text[..32], &shared_pages)]).concat()), expected);
    }
}

#[test]
fn scores_and_embeddings_do_not_depend_on_neighbours_or_threads() {
    let texts = [tokens(1, 1), tokens(2, 64), tokens(3, 17), tokens(4, 5)];
    let texts = texts.each_ref().map(Vec::as_slice);
    for tiny in [Tiny::bert("BertModel"), Tiny::bert("BertForSequenceClassification")] {
        for (single, several, precision) in every_setting() {
            let mut alone = tiny.load_encoder(&single, precision);
            let expected = texts.map(|text| alone.forward(&[text]).wait().unwrap().concat());
            assert_ne!(expected[0], expected[1]);
            assert_eq!(
                bits(&tiny.load_encoder(&several, precision).forward(&texts).wait().unwrap().concat()),
                bits(&expected.concat())
            );
        }
    }
}
