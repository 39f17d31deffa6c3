//! Rotation, the KV cache and attention: odd lengths, page edges, grouped heads and every head size.

use std::fmt;
use std::ops::Range;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Case;
use super::rig::{Rig, Rows, random};
use crate::backend::{Backend, CacheBudget, CacheShape, Heads, Norm, Pooling, Queries, Span};
use crate::load_error::LoadError;
use crate::types::{PAGE_TOKENS, PageId, TokenId};

const SHAPES: [Heads; 4] = [
    Heads { query: 2, key_value: 2, size: 32 },
    Heads { query: 6, key_value: 2, size: 64 },
    Heads { query: 8, key_value: 2, size: 128 },
    Heads { query: 7, key_value: 1, size: 128 },
];

/// Large enough that softmax favours a few tokens, so a wrong or missing one shows.
const INPUT_SIZE: f32 = 2.0;

fn in_words(Heads { query, key_value, size }: Heads) -> String {
    format!("{query} heads on {key_value}, size {size}")
}

/// Sequences on shuffled pages, in the second layer of a cache that starts full of NaN.
struct Sequences<'a, B: Backend> {
    rig: Rig<'a, B>,
    heads: Heads,
    cache: B::KvCache,
    pages: Vec<Vec<PageId>>,
    head_norm: Option<Norm<B::Vector>>,
}

impl<'a, B: Backend> Sequences<'a, B> {
    fn new(rig: Rig<'a, B>, heads: Heads, lengths: &[usize]) -> Result<Self, LoadError> {
        let counts = lengths.iter().map(|length| length.div_ceil(PAGE_TOKENS));
        let mut unused: Vec<_> = (0..counts.clone().sum::<usize>() as u32).map(PageId).collect();
        unused.shuffle(&mut ChaCha8Rng::seed_from_u64(1));
        let (context_tokens, layers) = (unused.len() * PAGE_TOKENS, 2);
        let budget = CacheBudget::of(context_tokens * layers * 2 * heads.key_width() * rig.precision.bytes());
        let shape = CacheShape { layers, heads, precision: rig.precision, context_tokens };
        let pages: Vec<Vec<_>> = counts.map(|count| unused.drain(..count).collect()).collect();
        let whole: Vec<_> = pages.iter().map(|pages| 0..pages.len() * PAGE_TOKENS).collect();

        let mut qkv = rig.blank(context_tokens, heads.qkv_width())?;
        let mut sequences =
            Self { cache: rig.backend.new_kv_cache(shape, &budget)?.0, rig, heads, pages, head_norm: None };
        sequences.write(&whole, &mut qkv)?;
        Ok(sequences)
    }

    /// Rotates and caches a span of each sequence, unless it is empty.
    fn write(&mut self, spans: &[Range<usize>], qkv: &mut B::Matrix) -> Result<B::Batch, LoadError> {
        let (backend, size) = (self.rig.backend, self.heads.size);
        let tokens = vec![TokenId(0); spans.iter().map(Range::len).sum()];
        let spans: Vec<_> = (spans.iter().zip(&self.pages).filter(|(span, _)| !span.is_empty()))
            .map(|(span, pages)| Span { position: span.start, ..Span::whole(&tokens[..span.len()], pages) })
            .collect();
        let batch = self.rig.batch(&spans)?;
        let mut rotations = self.rig.in_f32().blank(tokens.len(), size)?;
        backend.rotations(&batch, &backend.new_vector(random(2, 1, size / 2, 1.0).concat())?, &mut rotations);
        backend.rotate_and_cache(&batch, qkv, self.head_norm.as_ref(), &rotations, &mut self.cache, 1);
        Ok(batch)
    }

    fn write_random(&mut self, seed: u64, spans: &[Range<usize>]) -> Result<(B::Batch, B::Matrix), LoadError> {
        let rows = spans.iter().map(Range::len).sum();
        let mut qkv = self.rig.matrix(&random(seed, rows, self.heads.qkv_width(), INPUT_SIZE))?;
        Ok((self.write(spans, &mut qkv)?, qkv))
    }
}

pub struct Rotation {
    heads: Heads,
    normalises: bool,
}

pub fn rotations() -> impl Iterator<Item = Rotation> {
    SHAPES[..3].iter().flat_map(|&heads| [false, true].map(|normalises| Rotation { heads, normalises }))
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rotate: {}{}", in_words(self.heads), if self.normalises { ", head norm" } else { "" })
    }
}

impl Case for Rotation {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let width = self.heads.query_width() + self.heads.key_width();
        let head_norm = self.normalises.then(|| rig.norm(width, false)).transpose()?;
        let mut sequences = Sequences { head_norm, ..Sequences::new(rig, self.heads, &[3, 150])? };
        let (_, qkv) = sequences.write_random(3, &[0..3, 140..150])?;
        sequences.rig.read(&qkv)
    }
}

pub struct Paged {
    heads: Heads,
    kind: &'static str,
    /// One step's part of each sequence. What comes before is in the cache.
    spans: Vec<Range<usize>>,
}

pub fn paged() -> impl Iterator<Item = Paged> {
    let newest = |lengths: &[usize]| lengths.iter().map(|&length| length - 1..length).collect::<Vec<_>>();
    let steps = [
        ("decode at page edges", newest(&[1, 2, 15, 16, 17, 32, 33, 64, 65, 131])),
        ("decode in splits", newest(&[1031])),
        ("prefill beside decode", vec![0..33, 16..17, 15..17, 0..32, 70..71, 29..100]),
    ];
    let crowd =
        Paged { heads: SHAPES[0], kind: "decode in a crowd", spans: newest(&[&[3; 139], &[2700][..]].concat()) };
    let cases = move |heads| steps.clone().map(|(kind, spans)| Paged { heads, kind, spans });
    SHAPES.into_iter().flat_map(cases).chain([crowd])
}

impl fmt::Display for Paged {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "paged attention: {}, {}", self.kind, in_words(self.heads))
    }
}

impl Case for Paged {
    /// Queries and keys are rounded once more after their rotation, and softmax magnifies that.
    const TOLERANCES: &[f64] = &[1e-4, 2e-2];

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let lengths: Vec<_> = self.spans.iter().map(|span| span.end).collect();
        let mut sequences = Sequences::new(rig, self.heads, &lengths)?;
        sequences.write_random(3, &self.spans.iter().map(|span| 0..span.start).collect::<Vec<_>>())?;
        let (batch, qkv) = sequences.write_random(4, &self.spans)?;

        let Sequences { rig, cache, .. } = sequences;
        let mut every = rig.blank(self.spans.iter().map(Range::len).sum(), self.heads.query_width())?;
        rig.backend.paged_attention(&batch, (&qkv, Queries::EveryToken), &cache, 1, &mut every);
        let mut last_qkv = rig.blank(lengths.len(), self.heads.qkv_width())?;
        let mut last = rig.blank(lengths.len(), self.heads.query_width())?;
        rig.backend.pool(&batch, &qkv, Pooling::Last, &mut last_qkv);
        rig.backend.paged_attention(&batch, (&last_qkv, Queries::OnePerSequence), &cache, 1, &mut last);
        Ok([rig.read(&every)?, rig.read(&last)?].concat())
    }
}

pub struct Full(Heads);

pub fn full() -> impl Iterator<Item = Full> {
    SHAPES[..3].iter().copied().map(Full)
}

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "encoder attention: {}", in_words(self.0))
    }
}

impl Case for Full {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        const LENGTHS: [usize; 5] = [1, 22, 32, 33, 75];
        let (heads, batch, tokens) = (self.0, rig.texts(&LENGTHS)?, LENGTHS.iter().sum());
        let keys_values = rig.matrix(&random(1, tokens, 2 * heads.key_width(), INPUT_SIZE))?;
        let mut rows = Vec::new();
        for (which, count) in [(Queries::EveryToken, tokens), (Queries::OnePerSequence, LENGTHS.len())] {
            let queries = rig.matrix(&random(2, count, heads.query_width(), INPUT_SIZE))?;
            let mut output = rig.blank(count, heads.query_width())?;
            rig.backend.full_attention(&batch, (&queries, which), &keys_values, heads, &mut output);
            rows.extend(rig.read(&output)?);
        }
        Ok(rows)
    }
}
