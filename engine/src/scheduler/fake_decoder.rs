//! A decoder whose cache holds a running hash of each sequence, so that any wrong, stale or unfilled page shows.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::backend::{Drawn, Fitted, Later, Mask, Sampled, Span, StepSize};
use crate::device_error::DeviceError;
use crate::models::{Decoder, Fitter};
use crate::types::{PAGE_TOKENS, TokenId};

/// A step that runs this token panics.
pub const POISON: TokenId = TokenId(b'!' as u32);
/// A sequence that ends with this token gets NaN logits.
pub const NOT_A_NUMBER: TokenId = TokenId(b'?' as u32);
/// A step that runs this token takes the device down.
pub const FAULT: TokenId = TokenId(b'#' as u32);
const VOCABULARY: usize = 300;

/// A token, and the hash of its sequence up to and including it.
type Entry = Option<(TokenId, u64)>;

pub struct FakeDecoder {
    cache: Vec<Entry>,
    /// For each span of the step, its hash, unless its logits are NaN.
    hashes: Vec<Option<u64>>,
    /// Spans of the step whose logits have been replaced, each with its likeliest token.
    steered: Vec<(usize, TokenId)>,
    is_down: bool,
    drawn: Vec<Option<TokenId>>,
    /// Whether its tokens come later, as a GPU's do.
    queues: bool,
    before_step: Box<dyn FnMut() + Send>,
}

impl FakeDecoder {
    pub fn new(pages: usize) -> Self {
        Self::with_hook(pages, || ())
    }

    pub fn with_hook(pages: usize, before_step: impl FnMut() + Send + 'static) -> Self {
        Self {
            cache: vec![None; pages * PAGE_TOKENS],
            hashes: Vec::new(),
            steered: Vec::new(),
            is_down: false,
            drawn: Vec::new(),
            queues: false,
            before_step: Box::new(before_step),
        }
    }

    pub fn queueing(self, queues: bool) -> Self {
        Self { queues, ..self }
    }

    /// What it generates after `prompt`, worked out with no cache. There are only two letters, so that sequences often
    /// agree for a while.
    pub fn continuation(prompt: &[TokenId], count: usize) -> Vec<TokenId> {
        let first = prompt.iter().fold(0, |hash, &token| chain(hash, token));
        let hashes = std::iter::successors(Some(first), |&hash| Some(chain(hash, next_token(hash))));
        hashes.map(next_token).take(count).collect()
    }

    fn awaited(&self, index: usize) -> TokenId {
        assert!(self.queues, "a token was awaited although it was ready");
        self.drawn[index].unwrap_or(TokenId(0))
    }

    fn entry(&mut self, span: &Span, position: usize) -> &mut Entry {
        &mut self.cache[span.pages[position / PAGE_TOKENS].0 as usize * PAGE_TOKENS + position % PAGE_TOKENS]
    }

    /// The hash of the first `length` tokens in the span's pages, which must all belong to one sequence.
    fn read(&mut self, span: &Span, length: usize) -> u64 {
        (0..length).fold(0, |hash, position| {
            let (token, stored) = self.entry(span, position).expect("a page was read before it was filled");
            assert_eq!(stored, chain(hash, token), "a page belongs to another prefix");
            stored
        })
    }
}

impl Decoder for FakeDecoder {
    fn context_tokens(&self) -> usize {
        256
    }

    fn vocabulary(&self) -> usize {
        VOCABULARY
    }

    fn step_size(&self) -> StepSize {
        StepSize { tokens: 512, sequences: 128 }
    }

    fn cache_is_resident(&self) -> bool {
        false
    }

    fn pages(&self) -> usize {
        self.cache.len() / PAGE_TOKENS
    }

    fn fitter(&self) -> Fitter {
        Box::new(|_| Ok(Fitted::new(())))
    }

    fn compute(&mut self, spans: &[Span]) {
        (self.before_step)();
        let poisoned = spans.iter().any(|span| span.tokens.contains(&POISON));
        for span in spans {
            let mut hash = if poisoned { 0 } else { self.read(span, span.position) };
            for (position, &token) in (span.position..).zip(span.tokens) {
                let token = token.awaits().map_or(token, |index| self.awaited(index));
                hash = chain(hash, token);
                *self.entry(span, position) = (!poisoned).then_some((token, hash));
            }
        }
        if poisoned {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("poison"));
        }
        let hash = |span: &Span| Some(self.read(span, span.end())).filter(|_| !span.tokens.ends_with(&[NOT_A_NUMBER]));
        self.hashes = spans.iter().map(hash).collect();
        self.is_down = spans.iter().any(|span| span.tokens.contains(&FAULT));
    }

    /// The token that it would draw is ahead of the other letter by 1, and of the rest by 10.
    fn logits_of(&self, span: usize) -> Later<Vec<f32>> {
        let mut logits = vec![0.0; VOCABULARY];
        logits[usize::from(b'a')..=usize::from(b'b')].fill(9.0);
        logits[next_token(self.hashes[span].unwrap_or(0)).0 as usize] = 10.0;
        if self.queues { Later::Queued(Box::new(|| Ok(logits))) } else { Later::Ready(logits) }
    }

    fn set_logits(&mut self, span: usize, logits: &[f32]) {
        let likeliest = (0..VOCABULARY).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        self.steered.extend(likeliest.map(|id| (span, TokenId(id as u32))));
    }

    /// Under a mask, it takes whitespace whenever it may, and otherwise any allowed token that does no harm.
    fn draw(&mut self, masks: &[Mask]) -> Later<Sampled> {
        let mut drawn: Vec<_> = self.hashes.iter().map(|hash| hash.map(next_token)).collect();
        self.steered.drain(..).for_each(|(span, token)| drawn[span] = Some(token));
        for Mask { span, allowed } in masks {
            let is_allowed = |token: &TokenId| allowed[token.0 as usize / 32] >> (token.0 % 32) & 1 == 1;
            let harmless = (0..VOCABULARY as u32).map(TokenId).filter(|it| ![POISON, NOT_A_NUMBER, FAULT].contains(it));
            let choices = Vec::from_iter(harmless.filter(is_allowed));
            let space = choices.iter().find(|token| u8::try_from(token.0).is_ok_and(|it| it.is_ascii_whitespace()));
            drawn[*span] = self.hashes[*span].map(|hash| *space.unwrap_or(&choices[hash as usize % choices.len()]));
        }
        self.drawn.clone_from(&drawn);
        let drawn: Sampled =
            drawn.iter().map(|token| token.map(|token| Drawn { token, log_probability: -0.5 })).collect();
        if self.is_down {
            return Later::Queued(Box::new(|| Err(DeviceError { device: "fake".into(), cause: "a fault".into() })));
        }
        if self.queues { Later::Queued(Box::new(|| Ok(drawn))) } else { Later::Ready(drawn) }
    }

    fn logits(&self) -> Later<Vec<Vec<f32>>> {
        let one_hot =
            |token: &Option<TokenId>| (0..VOCABULARY as u32).map(|id| f32::from(*token == Some(TokenId(id)))).collect();
        Later::Ready(self.drawn.iter().map(one_hot).collect())
    }
}

fn chain(hash: u64, token: TokenId) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((hash, token))
}

fn next_token(hash: u64) -> TokenId {
    TokenId(u32::from(b'a') + (hash % 2) as u32)
}
