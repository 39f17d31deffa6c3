use std::ops::Range;

use super::*;
use crate::types::{PageId, TokenId};

const SHAPES: [Heads; 5] = [
    Heads { query: 2, key_value: 2, size: 32 },
    Heads { query: 9, key_value: 3, size: 64 },
    Heads { query: 8, key_value: 1, size: 128 },
    Heads { query: 4, key_value: 2, size: 26 },
    Heads { query: 1, key_value: 1, size: 80 },
];

const TOKENS: [TokenId; 70] = [TokenId(0); 70];

/// One row of queries over rows of `[keys | values]` that were stored at `precision`.
fn attended(heads: Heads, queries: &[f32], keys_values: &[&[f32]], precision: Precision) -> Vec<f64> {
    let head = |head: usize| {
        let (query, key) =
            (&queries[head * heads.size..][..heads.size], head * heads.key_value / heads.query * heads.size);
        let dot = |row: &[f32]| {
            query.iter().zip(&row[key..]).map(|(&q, &k)| f64::from(q) * rounded(k, precision)).sum::<f64>()
        };
        let weights: Vec<_> = keys_values.iter().map(|row| (dot(row) / (heads.size as f64).sqrt()).exp()).collect();
        (key..key + heads.size).map(move |column| {
            let values = keys_values.iter().map(|row| rounded(row[heads.key_width() + column], precision));
            values.zip(&weights).map(|(value, weight)| value * weight).sum::<f64>() / weights.iter().sum::<f64>()
        })
    };
    (0..heads.query).flat_map(head).collect()
}

fn two_layers(heads: Heads, precision: Precision) -> CacheShape {
    CacheShape { layers: 2, heads, precision, context_tokens: TOKENS.len() }
}

/// A cache of two layers, of which the steps use the second.
struct Paged<'a> {
    cpu: &'a Cpu,
    cache: KvCache,
    frequencies: Vec<f32>,
}

impl<'a> Paged<'a> {
    fn new(cpu: &'a Cpu, heads: Heads, precision: Precision) -> Self {
        let (cache, _) = cpu.new_kv_cache(two_layers(heads, precision), &CacheBudget::of(1 << 20)).unwrap();
        Self { cpu, cache, frequencies: random(9, 1, heads.size / 2).concat() }
    }

    /// Runs `positions` of a sequence, and returns its rotated rows and their attention.
    fn step(&mut self, sequence: &Rows, positions: Range<usize>, pages: [u32; 5]) -> (Rows, Rows) {
        let (cpu, mut batch, mut qkv) = (self.cpu, Batch::default(), matrix(&sequence[positions.clone()]));
        let (mut rotations, mut output) = (Matrix::default(), Matrix::default());
        let pages = pages.map(PageId);
        cpu.lay_out(&[Span { position: positions.start, ..Span::whole(&TOKENS[positions], &pages) }], &mut batch);
        cpu.rotations(&batch, &self.frequencies, &mut rotations);
        cpu.rotate_and_cache(&batch, &mut qkv, None, &rotations, &mut self.cache, 1);
        cpu.paged_attention(&batch, (&qkv, Queries::EveryToken), &self.cache, 1, &mut output);
        (read(&qkv), read(&output))
    }
}

fn sequence(heads: Heads) -> Rows {
    random(1, TOKENS.len(), heads.qkv_width())
}

#[test]
fn queries_and_keys_turn_by_their_position_and_values_do_not() {
    for (cpu, heads) in every_cpu().flat_map(|cpu| SHAPES.map(|heads| (cpu.clone(), heads))) {
        let (mut paged, input, half) = (Paged::new(&cpu, heads, Precision::F32), sequence(heads), heads.size / 2);
        let mut expected: Vec<Vec<f64>> = input.iter().map(|row| row.iter().map(|&x| x.into()).collect()).collect();
        for (position, row) in expected.iter_mut().enumerate() {
            for head in row.chunks_mut(heads.size).take(heads.query + heads.key_value) {
                for (i, frequency) in paged.frequencies.iter().enumerate() {
                    let (sine, cosine) = f64::from(position as f32 * frequency).sin_cos();
                    (head[i], head[i + half]) =
                        (head[i] * cosine - head[i + half] * sine, head[i + half] * cosine + head[i] * sine);
                }
            }
        }
        let (found, _) = paged.step(&input, 20..70, [0, 1, 2, 3, 4]);
        assert_close(&found, &expected[20..], 1e-6, &format!("{} {heads:?}", cpu.isa()));
    }
}

#[test]
fn paged_attention_matches_plain_causal_attention() {
    for (cpu, heads) in every_cpu().flat_map(|cpu| SHAPES.map(|heads| (cpu.clone(), heads))) {
        for precision in PRECISIONS {
            let (rotated, found) = Paged::new(&cpu, heads, precision).step(&sequence(heads), 0..70, [6, 2, 0, 7, 3]);
            let keys_values: Vec<_> = rotated.iter().map(|row| &row[heads.query_width()..]).collect();
            let expected: Vec<_> =
                (0..70).map(|row| attended(heads, &rotated[row], &keys_values[..=row], precision)).collect();
            assert_close(&found, &expected, 2e-6, &format!("{} {precision} {heads:?}", cpu.isa()));
        }
    }
}

#[test]
fn chunks_across_page_edges_on_pages_full_of_nan_give_the_same_bits() {
    for (cpu, heads) in every_cpu().flat_map(|cpu| SHAPES.map(|heads| (cpu.clone(), heads))) {
        for precision in PRECISIONS {
            let (mut paged, input, pages) = (Paged::new(&cpu, heads, precision), sequence(heads), [9, 5, 8, 6, 7]);
            let (_, whole) = paged.step(&input, 0..70, [0, 1, 2, 3, 4]);
            paged.step(&vec![vec![f32::NAN; input[0].len()]; 70], 0..70, pages);
            for chunk in [0..1, 1..15, 15..16, 16..17, 17..32, 32..33, 33..69, 69..70] {
                assert_eq!(bits(&paged.step(&input, chunk.clone(), pages).1), bits(&whole[chunk]), "{heads:?}");
            }
        }
    }
}

#[test]
fn full_attention_sees_all_of_its_own_sequence_and_no_other() {
    let sequences = [0..1, 1..17, 17..34, 34..69];
    let spans = sequences.clone().map(|rows| Span::whole(&TOKENS[rows], &[]));
    for (cpu, heads) in every_cpu().flat_map(|cpu| SHAPES.map(|heads| (cpu.clone(), heads))) {
        let (queries, keys_values) = (random(1, 69, heads.query_width()), random(2, 69, 2 * heads.key_width()));
        let mut expected = Vec::new();
        for rows in sequences.clone() {
            let own: Vec<_> = keys_values[rows.clone()].iter().map(Vec::as_slice).collect();
            expected.extend(queries[rows].iter().map(|query| attended(heads, query, &own, Precision::F32)));
        }
        let (mut batch, mut output) = (Batch::default(), Matrix::default());
        cpu.lay_out(&spans, &mut batch);
        cpu.full_attention(&batch, (&matrix(&queries), Queries::EveryToken), &matrix(&keys_values), heads, &mut output);
        let every_token = read(&output);
        assert_close(&every_token, &expected, 2e-6, &format!("{} {heads:?}", cpu.isa()));

        let firsts = |all: &Rows| sequences.clone().map(|rows| all[rows.start].clone());
        cpu.full_attention(
            &batch,
            (&matrix(&firsts(&queries)), Queries::OnePerSequence),
            &matrix(&keys_values),
            heads,
            &mut output,
        );
        assert_eq!(bits(&read(&output)), bits(&firsts(&every_token)));
    }
}

#[test]
fn a_cache_smaller_than_a_page_is_refused_with_both_sizes() {
    let error = Cpu::new(1)
        .unwrap()
        .new_kv_cache(two_layers(SHAPES[1], Precision::Bf16), &CacheBudget::of(1000))
        .err()
        .unwrap();
    assert!(matches!(error, LoadError::CacheTooSmall { bytes: 1000, page_bytes: 24_576 }), "{error}");
}
