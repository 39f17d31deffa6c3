use std::convert::Infallible;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::chunking::{Chunking, Cutter, guess_token_starts};

/// A token for each word of ASCII, and for each other character that is not white space.
fn word_starts(text: &str) -> Vec<usize> {
    let continues = |at: usize| text[..at].ends_with(|before: char| before.is_ascii_alphanumeric());
    let begins = |&(at, it): &(usize, char)| !(it.is_whitespace() || it.is_ascii_alphanumeric() && continues(at));
    text.char_indices().filter(begins).map(|(at, _)| at).collect()
}

fn cut(text: &str, tokens: usize, overlap: usize) -> Vec<&str> {
    let mut cutter = Cutter::new(Chunking { tokens, overlap }, text, word_starts(text));
    std::iter::from_fn(|| cutter.cut(|_| Ok::<_, Infallible>(()))).map(|chunk| chunk.unwrap().0).collect()
}

#[test]
fn chunks_end_with_sentences_or_words_and_overlap_by_whole_words() {
    assert_eq!(cut("  One two. \n", 8, 2), ["One two."]);
    assert_eq!(cut(" \n\t", 8, 2), [""; 0]);
    assert_eq!(cut("a b c d e f g h i j", 4, 0), ["a b c d", "e f g h", "i j"]);
    assert_eq!(cut("a b c d e f g h i j", 4, 1), ["a b c d", "d e f g", "g h i j"]);
    assert_eq!(cut("a b c d. e f g", 5, 1), ["a b c d.", "e f g"]);
    assert_eq!(cut("一二三四五六七", 4, 1), ["一二三四", "四五六七"]);
    assert_eq!(cut("We fix all bikes. Wheels take two days.", 7, 0), ["We fix all bikes.", "Wheels take two days."]);
    assert_eq!(cut("他说「修好了。」明天来取车。", 10, 0), ["他说「修好了。」", "明天来取车。"]);
}

#[test]
fn a_joined_emoji_or_a_flag_is_kept_whole() {
    let family = "👩\u{200d}👩\u{200d}👧";
    assert_eq!(cut(&family.repeat(3), 8, 0), [family; 3]);
    assert_eq!(cut("🇰🇷🇯🇵🇫🇷🇩🇪", 5, 0), ["🇰🇷🇯🇵", "🇫🇷🇩🇪"]);
}

#[test]
fn a_character_that_the_model_cannot_take_is_an_error() {
    let mut cutter = Cutter::new(Chunking { tokens: 8, overlap: 2 }, "ab!", vec![0, 2]);
    let mut next = || cutter.cut(|chunk| if chunk.contains('!') { Err("refused") } else { Ok(()) });
    assert_eq!((next(), next()), (Some(Ok(("ab", ()))), Some(Err("refused"))));
}

#[test]
fn any_text_is_covered_in_order_by_chunks_that_fit_with_work_in_proportion() {
    let long = ["x".repeat(100), " ".repeat(300)];
    let pieces = ["spoke", " ", " ", ". ", "\n", "\n\n", "车", "。", "👍🏽", "\u{200d}", "é", "🇰", &long[0], &long[1]];
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let kinds = Vec::from_iter((0..=seed % 8).map(|_| *pieces.choose(&mut random).unwrap()));
        let length = random.random_range(0..40);
        let text = String::from_iter((0..length).map(|_| *kinds.choose(&mut random).unwrap()));
        let (tokens, bytes_max): (usize, usize) = (random.random_range(8..40), random.random_range(4..200));
        let starts = if random.random() { word_starts(&text) } else { guess_token_starts(&text) };
        let chunking = Chunking { tokens, overlap: random.random_range(0..=tokens / 2) };

        let (mut cutter, mut offered, mut covered) = (Cutter::new(chunking, &text, starts.clone()), 0, 0);
        let mut admit = |chunk: &str| {
            offered += 1;
            if chunk.len() <= bytes_max { Ok(()) } else { Err(()) }
        };
        while let Some(chunk) = cutter.cut(&mut admit) {
            let (chunk, ()) = chunk.unwrap();
            let from = chunk.as_ptr().addr() - text.as_ptr().addr();
            let (end, gap) = (from + chunk.len(), &text[covered..from.max(covered)]);
            assert!(end > covered && gap.trim().is_empty() && chunk == chunk.trim(), "seed {seed}: {chunk:?}");
            let before = |at: usize| starts.partition_point(|&start| start < at);
            assert!(before(end) - before(from) <= tokens, "seed {seed}");
            covered = end;
        }
        assert_eq!(covered, text.trim_end().len(), "seed {seed}");
        assert!(offered <= 64 * text.len(), "seed {seed}");
    }
}
