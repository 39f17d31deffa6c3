//! What each row of a flat batch is: its token, its position, and the sequence and pages it belongs to.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::linear::{Lora, Loras};
use super::matrix::Matrix;
use crate::backend::{Draw, Queries, Span};
use crate::types::{PAGE_TOKENS, PageId, TokenId};

/// The most tokens of one sequence that a task of attention takes, so that a long prompt is shared among threads.
const PIECE_TOKENS: usize = 32;

#[derive(Default)]
pub struct Batch {
    pub(super) tokens: Vec<TokenId>,
    pub(super) positions: Vec<usize>,
    /// The rows of each sequence.
    pub(super) sequences: Vec<Range<usize>>,
    pub(super) draws: Vec<Draw>,
    /// The sequences that have pages, cut into pieces. Together they cover each such row once.
    pub(super) pieces: Vec<Piece>,
    /// For each of those sequences its last token, in a matrix that has only such rows.
    pub(super) ends: Vec<Piece>,
    /// Where each row that has pages is cached: a page, and a token within it. No two are the same.
    pub(super) slots: Vec<(PageId, usize)>,
    adapters: Vec<Assigned>,
    /// Working space for the adapters.
    pub(super) shrunk: Mutex<Matrix>,
    pages: Vec<PageId>,
    sorted_slots: Vec<(PageId, usize)>,
}

/// Consecutive sequences and their adapter, which an idle model must not keep once it is dropped.
type Assigned = (Range<usize>, Weak<[Option<Lora>]>);

pub(super) struct Piece {
    pub rows: Range<usize>,
    /// That of its first row.
    pub position: usize,
    pages: Range<usize>,
}

impl Batch {
    pub(super) fn lay_out(&mut self, spans: &[Span]) {
        self.tokens.clear();
        self.positions.clear();
        self.sequences.clear();
        self.draws.clear();
        self.pieces.clear();
        self.ends.clear();
        self.slots.clear();
        self.pages.clear();
        self.adapters.clear();
        spans.iter().for_each(|span| self.push(span));

        self.sorted_slots.clone_from(&self.slots);
        self.sorted_slots.sort_unstable();
        if let Some(clash) = self.sorted_slots.windows(2).position(|pair| pair[0] == pair[1]) {
            self.slots.clear();
            panic!("two rows of one step would both write {:?}", self.sorted_slots[clash]);
        }
    }

    pub(super) fn assign(&mut self, adapters: &[Option<&Loras>]) {
        assert!(adapters.len() == self.sequences.len() && self.adapters.is_empty());
        let mut start = 0;
        for run in adapters.chunk_by(|first, second| first.zip(*second).is_some_and(|(a, b)| Arc::ptr_eq(a, b))) {
            self.adapters.extend(run[0].map(|loras| (start..start + run.len(), Arc::downgrade(loras))));
            start += run.len();
        }
    }

    /// Each adapter with its rows, in a matrix that has one for each token or for each sequence.
    pub(super) fn adapters_of(&self, rows: usize) -> Vec<(Range<usize>, Loras)> {
        assert!(rows == self.rows() || rows == self.sequences.len());
        let with_rows = |(run, loras): &Assigned| {
            let tokens = self.sequences[run.start].start..self.sequences[run.end - 1].end;
            let loras = loras.upgrade().expect("an adapter outlives its step");
            (if rows == self.rows() { tokens } else { run.clone() }, loras)
        };
        self.adapters.iter().map(with_rows).collect()
    }

    fn push(&mut self, span: &Span) {
        assert!(!span.tokens.is_empty(), "a span has no tokens");
        let rows = self.rows()..self.rows() + span.tokens.len();
        let positions = span.position..span.end();
        self.tokens.extend(span.tokens);
        self.positions.extend(span.positions());
        self.sequences.push(rows.clone());
        self.draws.push(span.draw);
        if span.pages.is_empty() {
            return;
        }
        let first_page = self.pages.len();
        self.pages.extend(&span.pages[..positions.end.div_ceil(PAGE_TOKENS)]);
        self.slots.extend(positions.map(|position| (span.pages[position / PAGE_TOKENS], position % PAGE_TOKENS)));
        let (pages, sequence) = (first_page..self.pages.len(), self.ends.len());
        for start in rows.clone().step_by(PIECE_TOKENS) {
            let rows = start..rows.end.min(start + PIECE_TOKENS);
            self.pieces.push(Piece { rows, position: self.positions[start], pages: pages.clone() });
        }
        self.ends.push(Piece { rows: sequence..sequence + 1, position: span.end() - 1, pages });
    }

    pub(super) fn rows(&self) -> usize {
        self.tokens.len()
    }

    pub(super) fn query_rows(&self, which: Queries) -> usize {
        if which == Queries::EveryToken { self.rows() } else { self.sequences.len() }
    }

    /// The pages of the piece's whole sequence.
    pub(super) fn pages(&self, piece: &Piece) -> &[PageId] {
        &self.pages[piece.pages.clone()]
    }
}
