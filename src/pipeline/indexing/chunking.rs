//! Cuts a text into chunks of so many tokens, which overlap, and end where a sentence or a word does if they can.

use std::ops::Range;

/// Keeps the work for a chunk bounded where tokens are few and far between.
const BYTES_PER_TOKEN_MAX: usize = 32;
/// What a token is taken to be without a tokenizer. Few languages have shorter ones.
const BYTES_PER_TOKEN_GUESSED: usize = 3;
const CLOSERS: [char; 8] = ['"', '\'', ')', '”', '’', '»', '」', '）'];
/// Thai begins here, and no earlier script is written without spaces.
const UNSPACED_FIRST: char = '\u{e00}';
const JOINER: char = '\u{200d}';

#[derive(Clone, Copy, Debug)]
pub struct Chunking {
    pub tokens: usize,
    pub overlap: usize,
}

pub struct Cutter<'a> {
    chunking: Chunking,
    text: &'a str,
    /// The byte at which each token begins, in order.
    starts: Vec<usize>,
    /// Where the next chunk begins, but for white space.
    from: usize,
    /// Where the last one ended.
    done: usize,
}

/// How good a place is for a cut.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seam {
    /// Within what a reader sees as one character.
    Joint,
    Letter,
    Word,
    Line,
    Sentence,
}

pub fn guess_token_starts(text: &str) -> Vec<usize> {
    (0..text.len()).step_by(BYTES_PER_TOKEN_GUESSED).map(|at| text.floor_char_boundary(at)).collect()
}

impl<'a> Cutter<'a> {
    pub fn new(chunking: Chunking, text: &'a str, starts: Vec<usize>) -> Cutter<'a> {
        Cutter { chunking, text: if starts.is_empty() { "" } else { text.trim_end() }, starts, from: 0, done: 0 }
    }

    /// The next chunk, with what `admit` made of it. A text that is cut within a word can have more tokens than it had
    /// in its place, so `admit` is offered ever shorter ones. Its refusal of a single character is final.
    pub fn cut<T, E>(&mut self, mut admit: impl FnMut(&str) -> Result<T, E>) -> Option<Result<(&'a str, T), E>> {
        let (text, fresh, mut from) = (self.text, self.past_space(self.done), self.past_space(self.from));
        let least = fresh + text[fresh..].chars().next()?.len_utf8();
        let mut limit = self.reach(from);
        loop {
            if limit < least && from < fresh {
                // The overlap leaves no room for anything new.
                (from, limit) = (fresh, self.reach(fresh));
            }
            let end = self.best_end(least.max(from.midpoint(limit)), least.max(limit));
            let chunk = text[from..end].trim_end();
            match admit(chunk) {
                Ok(admitted) => {
                    (self.from, self.done) = (self.overlap_start(from..end), end);
                    return Some(Ok((chunk, admitted)));
                }
                Err(refusal) if (from, end) == (fresh, least) => return Some(Err(refusal)),
                Err(_) => limit = text.floor_char_boundary(from + (end - from) * 7 / 8),
            }
        }
    }

    fn past_space(&self, at: usize) -> usize {
        self.text.len() - self.text[at..].trim_start().len()
    }

    /// How far a chunk can go that begins at this byte, which may be within a token.
    fn reach(&self, from: usize) -> usize {
        let next = self.starts.partition_point(|&start| start < from);
        let first = if self.starts.get(next) == Some(&from) { next } else { next.saturating_sub(1) };
        let full = self.starts.get(first + self.chunking.tokens).copied().unwrap_or(self.text.len());
        self.text.floor_char_boundary(full.min(from + self.chunking.tokens * BYTES_PER_TOKEN_MAX))
    }

    /// The last of the best seams from `least` to `limit`.
    fn best_end(&self, least: usize, limit: usize) -> usize {
        if limit == self.text.len() {
            return limit;
        }
        self.seams(least..limit + 1).max().map_or(limit, |(_, at)| at)
    }

    /// Where the chunk after this one begins: at the first word of its overlap, or in a script without spaces at the
    /// first letter.
    fn overlap_start(&self, chunk: Range<usize>) -> usize {
        let [first, after] = [chunk.start, chunk.end].map(|at| self.starts.partition_point(|&start| start < at));
        let shared = self.chunking.overlap.min((after - first) / 2);
        let region = self.starts.get(after - shared).map_or(chunk.end, |&start| start.max(chunk.start + 1))..chunk.end;
        let word = self.seams(region.clone()).find(|&(seam, _)| seam >= Seam::Word);
        let is_unspaced = |at: usize| self.text[at..].starts_with(|letter: char| letter >= UNSPACED_FIRST);
        let letter = || self.seams(region).find(|&(seam, at)| seam == Seam::Letter && is_unspaced(at));
        word.or_else(letter).map_or(chunk.end, |(_, at)| at)
    }

    fn seams(&self, places: Range<usize>) -> impl Iterator<Item = (Seam, usize)> {
        places.filter_map(|at| Some((Seam::between(self.text.split_at_checked(at)?), at)))
    }
}

impl Seam {
    fn between((before, after): (&str, &str)) -> Seam {
        let ends_sentence = |ends: &[char]| before.strip_suffix(CLOSERS).unwrap_or(before).ends_with(ends);
        let is_spaced = after.starts_with(char::is_whitespace);
        if before.ends_with(JOINER) || after.starts_with(extends) || splits_flag(before, after) {
            Seam::Joint
        } else if is_spaced && ends_sentence(&['.', '!', '?', '…', '।'])
            || ends_sentence(&['。', '！', '？']) && !after.starts_with(CLOSERS)
            || after.starts_with("\n\n")
        {
            Seam::Sentence
        } else if after.starts_with(['\n', '\r']) {
            Seam::Line
        } else if is_spaced || before.ends_with(char::is_whitespace) || before.ends_with(['、', '，', '；', '：']) {
            Seam::Word
        } else {
            Seam::Letter
        }
    }
}

/// Whether it belongs to the character before it: a joiner, an accent, a variation selector, a skin tone or a tag.
fn extends(letter: char) -> bool {
    matches!(letter, JOINER | '\u{300}'..='\u{36f}' | '\u{20d0}'..='\u{20ff}' | '\u{3099}'..='\u{309a}')
        || matches!(letter, '\u{fe00}'..='\u{fe0f}' | '\u{1f3fb}'..='\u{1f3ff}' | '\u{e0020}'..='\u{e01ef}')
}

/// A flag is two letters of an alphabet of its own.
fn splits_flag(before: &str, after: &str) -> bool {
    let is_half = |letter: char| matches!(letter, '\u{1f1e6}'..='\u{1f1ff}');
    after.starts_with(is_half) && before.chars().rev().take(64).take_while(|&letter| is_half(letter)).count() % 2 == 1
}
