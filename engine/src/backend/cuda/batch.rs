//! What the kernels need to know about a step, in one run of words that goes to the GPU in one copy.
//!
//! A graph replays fixed addresses. So every list but the last is padded, and in a decode step its place then depends
//! on nothing but the padded number of sequences.

use std::iter;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::graphs::Graphs;
use super::lora::Loras;
use super::memory::{Address, Buffer, padded};
use super::queue::Queue;
use super::transfer::Transfers;
use crate::backend::{Bounds, Draw, Queries, Span};
use crate::load_error::LoadError;
use crate::types::PAGE_TOKENS;

/// `TILE` in `tiled_attention.cuh`.
const TILE_QUERIES: usize = 32;
/// As in `cache.cuh`.
const NO_SLOT: u32 = u32::MAX;

/// As in `cache.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Work {
    row: u32,
    queries: u32,
    keys: u32,
    source: u32,
}

/// Where a list is on the GPU, and how many of its items are not padding.
#[derive(Clone, Copy)]
pub struct List {
    pub address: Address,
    pub len: usize,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub tokens: List,
    pub positions: List,
    /// Where each row is cached, as `page × PAGE_TOKENS + token`.
    pub slots: List,
    /// Each sequence's first row, and then the end.
    pub starts: List,
    pub draws: List,
    /// The spans that have pages and only one token.
    pub singles: List,
    /// The other spans, in pieces.
    pub tiles: List,
    /// One query for each sequence, in a matrix that has only those.
    pub ends: List,
    pub pages: List,
}

pub struct Batch {
    pub(super) bounds: Bounds,
    /// What the last step drew, as `rows.cuh` lays it out: a token and its log-probability for each sequence.
    pub(super) drawn: Buffer,
    /// Room for a mask of each sequence, as `sample.cuh` lays them out.
    pub(super) masks: Buffer,
    pub(super) graphs: Graphs,
    layout: Option<Layout>,
    words: Buffer,
    /// The address of each padded row's adapter, or 0, and then of each padded sequence's.
    adapters: Buffer,
    has_adapters: bool,
    /// How many tokens each sequence has.
    lengths: Vec<usize>,
}

/// The lists on the host, before they are padded.
#[derive(Default)]
struct Lists {
    tokens: Vec<u32>,
    positions: Vec<u32>,
    slots: Vec<u32>,
    starts: Vec<u32>,
    draws: Vec<Draw>,
    singles: Vec<Work>,
    tiles: Vec<Work>,
    ends: Vec<Work>,
    pages: Vec<u32>,
}

impl Batch {
    pub(super) fn new(queue: &Arc<Queue>, bounds: Bounds) -> Result<Self, LoadError> {
        let (rows, sequences) = (padded(bounds.step.tokens), padded(bounds.step.sequences));
        let tiles = rows / TILE_QUERIES + sequences;
        let pages = sequences * bounds.context_tokens.div_ceil(PAGE_TOKENS).min(bounds.pages);
        let words = 3 * rows + (sequences + 1) + 4 * (3 * sequences + tiles) + pages;
        let (drawn, words) = (Buffer::words(queue, 2 * sequences)?, Buffer::words(queue, words)?);
        let masks = Buffer::words(queue, sequences * (1 + bounds.vocabulary.div_ceil(32)))?;
        let adapters = Buffer::words(queue, 2 * (rows + sequences))?;
        let (graphs, layout, has_adapters, lengths) = Default::default();
        Ok(Self { bounds, drawn, masks, graphs, layout, words, adapters, has_adapters, lengths })
    }

    pub(super) fn lay_out(&mut self, transfers: &Transfers, spans: &[Span]) {
        let mut lists = Lists::default();
        for span in spans {
            self.check(span);
            lists.push(span);
        }
        let step = self.bounds.step;
        assert!((1..=step.sequences).contains(&spans.len()) && lists.tokens.len() <= step.tokens);

        let mut words = Words { start: self.words.address, words: Vec::new() };
        let (no_work, end) = (Work::zeroed(), lists.tokens.len() as u32);
        let layout = Layout {
            tokens: words.padded(&lists.tokens, 0),
            positions: words.padded(&lists.positions, 0),
            slots: words.padded(&lists.slots, NO_SLOT),
            starts: (words.padded(&lists.starts, end), words.exactly(&[end])).0,
            draws: words.padded(&lists.draws, Draw::GREEDY),
            singles: words.padded(&lists.singles, no_work),
            tiles: words.exactly(&lists.tiles),
            ends: words.padded(&lists.ends, no_work),
            pages: words.exactly(&lists.pages),
        };
        assert!(words.words.len() <= self.words.len);
        // SAFETY: the words fit.
        unsafe { transfers.upload(bytemuck::cast_slice(&words.words), self.words.address) };
        (self.layout, self.has_adapters) = (Some(layout), false);
        self.lengths = spans.iter().map(|span| span.tokens.len()).collect();
    }

    pub(super) fn assign(&mut self, transfers: &Transfers, adapters: &[Option<&Loras>]) {
        assert_eq!(adapters.len(), self.lengths.len());
        self.has_adapters = adapters.iter().any(Option::is_some);
        if !self.has_adapters {
            return;
        }
        let by_sequence = adapters.iter().map(|loras| loras.map_or(Address::NONE, Loras::address).0);
        let by_row = by_sequence.clone().zip(&self.lengths).flat_map(|(address, &rows)| iter::repeat_n(address, rows));
        let mut addresses = Vec::from_iter(by_row);
        let padded_rows = padded(addresses.len());
        addresses.resize(padded_rows, 0);
        addresses.extend(by_sequence);
        addresses.resize(padded_rows + padded(adapters.len()), 0);
        assert!(2 * addresses.len() <= self.adapters.len);
        // SAFETY: the addresses fit.
        unsafe { transfers.upload(bytemuck::cast_slice(&addresses), self.adapters.address) };
    }

    pub(super) fn has_adapters(&self) -> bool {
        self.has_adapters
    }

    /// The list for a matrix that has a row for each token or for each sequence, unless no span has an adapter.
    pub(super) fn adapters_of(&self, rows: usize) -> Option<Address> {
        let layout = self.layout();
        assert!(rows == layout.rows() || rows == layout.sequences());
        let skipped = if rows == layout.rows() { 0 } else { padded(layout.rows()) };
        self.has_adapters.then(|| self.adapters.address.plus(skipped * size_of::<u64>()))
    }

    /// A wrong index would take down the GPU with all its models, where a panic fails one request.
    fn check(&self, span: &Span) {
        let Bounds { vocabulary, context_tokens, pages, .. } = self.bounds;
        assert!(!span.tokens.is_empty() && span.end() + span.leap.by <= context_tokens);
        for token in span.tokens {
            let exists = token.awaits().map_or((token.0 as usize) < vocabulary, |index| index < self.drawn.len / 2);
            assert!(exists, "there is no {token:?}");
        }
        assert!(span.pages.iter().all(|page| (page.0 as usize) < pages) && span.pages.is_empty() == (pages == 0));
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout.expect("a batch is laid out before it is used")
    }
}

impl Layout {
    pub fn rows(&self) -> usize {
        self.tokens.len
    }

    pub fn sequences(&self) -> usize {
        self.starts.len
    }

    pub fn query_rows(&self, which: Queries) -> usize {
        if which == Queries::EveryToken { self.rows() } else { self.sequences() }
    }

    pub fn is_decode(&self) -> bool {
        self.tiles.len == 0
    }
}

impl Lists {
    fn push(&mut self, span: &Span) {
        let (row, is_causal) = (self.tokens.len(), !span.pages.is_empty());
        let source = if is_causal { self.pages.len() } else { row };
        let work = |row: usize, queries: usize, keys: usize| Work {
            row: row as u32,
            queries: queries as u32,
            keys: keys as u32,
            source: source as u32,
        };
        self.tokens.extend(span.tokens.iter().map(|token| token.0));
        self.positions.extend(span.positions().map(|position| position as u32));
        self.ends.push(work(self.starts.len(), 1, span.end()));
        self.starts.push(row as u32);
        self.draws.push(span.draw);

        if is_causal {
            let slot = |at: usize| span.pages[at / PAGE_TOKENS].0 * PAGE_TOKENS as u32 + (at % PAGE_TOKENS) as u32;
            self.slots.extend((span.position..span.end()).map(slot));
            self.pages.extend(span.pages[..span.end().div_ceil(PAGE_TOKENS)].iter().map(|page| page.0));
        }
        if is_causal && span.tokens.len() == 1 {
            return self.singles.push(work(row, 1, span.end()));
        }
        for skipped in (0..span.tokens.len()).step_by(TILE_QUERIES) {
            let queries = TILE_QUERIES.min(span.tokens.len() - skipped);
            let keys = if is_causal { span.position + skipped + queries } else { span.tokens.len() };
            self.tiles.push(work(row + skipped, queries, keys));
        }
    }
}

/// Lists end to end, as they will lie from `start`.
struct Words {
    start: Address,
    words: Vec<u32>,
}

impl Words {
    fn exactly<T: Pod>(&mut self, items: &[T]) -> List {
        let list = List { address: self.start.plus(size_of_val(&self.words[..])), len: items.len() };
        self.words.extend(bytemuck::cast_slice(items));
        list
    }

    fn padded<T: Pod>(&mut self, items: &[T], padding: T) -> List {
        let list = self.exactly(items);
        (items.len()..padded(items.len())).for_each(|_| _ = self.exactly(&[padding]));
        list
    }
}
