//! Which pieces of a prompt may be worded differently. All the rest, its frame, must be the same to the letter.
//!
//! An embedding blends all of its text, so whatever two prompts share hides what they do not. Templates, look-ups and
//! passages therefore stay in the frame, and a long text is compared sentence by sentence.

use std::cmp::Reverse;
use std::ops::Range;

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::Serialize;

/// Each costs an embedding.
const PIECES_MAX: usize = 8;
/// A longer text is cut into sentences.
const WHOLE_BYTES_MAX: usize = 160;
/// A field with fewer is taken for a name, an id or a code.
const WORDS_MIN: usize = 3;
/// Each is searched for in the whole prompt.
const FIELDS_MAX: usize = 16;
/// From here on, most scripts put no space between words.
const UNSPACED: char = '\u{2e80}';

/// Serialises to the same only for prompts that have the same frame.
#[derive(Debug, PartialEq, Serialize)]
pub struct Frame<'a> {
    around: Vec<&'a str>,
    /// The words of each piece that embeddings hardly tell apart.
    within: Vec<Vec<&'a str>>,
}

/// Where a template has put the prose of a record's `value`. A field is taken only in its last place if it
/// `is_quoted` by something else in the prompt, as a question is by the passage that answers it.
pub fn fields(prompt: &str, value: &Value, is_quoted: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let mut strings = strings(value);
    strings.retain(|string| string.as_str().is_some_and(is_prose));
    let mut texts = Vec::from_iter(strings.iter().filter_map(Value::as_str).map(str::trim));
    texts.sort_by_key(|text| Reverse(text.len()));
    let mut places = Vec::<Range<usize>>::new();
    for text in texts.into_iter().take(FIELDS_MAX) {
        let found = prompt.rmatch_indices(text).map(|(at, _)| at..at + text.len());
        let is_free = |new: &Range<usize>| places.iter().all(|old| new.end <= old.start || old.end <= new.start);
        let mut found = Vec::from_iter(found.filter(is_free).take(PIECES_MAX));
        if found.len() > 1 && is_quoted(text) {
            found.truncate(1);
        }
        places.extend(found);
    }
    places
}

/// Cuts those `places` of a prompt into pieces, in order. Where there are too many, short texts and the ends of long
/// ones are kept, which is where questions are.
pub fn pieces(prompt: &str, mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_by_key(Range::len);
    let mut pieces =
        Vec::from_iter(places.into_iter().flat_map(|place| last_sentences(prompt, place)).take(PIECES_MAX));
    pieces.sort_by_key(|piece| piece.start);
    pieces
}

pub fn frame<'a>(prompt: &'a str, pieces: &[Range<usize>]) -> Frame<'a> {
    let starts = [0].into_iter().chain(pieces.iter().map(|piece| piece.end));
    let ends = pieces.iter().map(|piece| piece.start).chain([prompt.len()]);
    Frame {
        around: starts.zip(ends).map(|(start, end)| &prompt[start..end]).collect(),
        within: pieces.iter().map(|piece| literals(&prompt[piece.clone()])).collect(),
    }
}

fn strings(value: &Value) -> Vec<Value> {
    let (mut found, mut unseen) = (Vec::new(), vec![value.clone()]);
    while let Some(value) = unseen.pop() {
        let items = || value.try_iter().into_iter().flatten();
        match value.kind() {
            ValueKind::String => found.push(value),
            ValueKind::Seq => unseen.extend(items()),
            ValueKind::Map => unseen.extend(items().filter_map(|key| value.get_item(&key).ok())),
            _ => {}
        }
    }
    found
}

fn is_prose(text: &str) -> bool {
    let is_unspaced = |letter: &char| *letter >= UNSPACED;
    // A name in such a script has up to four characters.
    text.split_whitespace().nth(WORDS_MIN - 1).is_some() || text.chars().filter(is_unspaced).nth(4).is_some()
}

/// The last first, each with the space that follows it.
fn last_sentences(prompt: &str, place: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (is_short, mut rest) = (place.len() <= WHOLE_BYTES_MAX, &prompt[place.clone()]);
    std::iter::from_fn(move || {
        let words = Some(rest.trim_end()).filter(|words| !words.is_empty())?;
        let after_end = |(at, mark): (usize, &str)| {
            let next = &words[at + mark.len()..];
            let is_end =
                !next.is_empty() && (next.starts_with(char::is_whitespace) || !matches!(mark, "." | "!" | "?"));
            is_end.then(|| words.len() - next.trim_start().len())
        };
        let mut marks = words.rmatch_indices(['.', '!', '?', '\n', '。', '！', '？']);
        let start = if is_short { 0 } else { marks.find_map(after_end).unwrap_or(0) };
        let sentence = place.start + start..place.start + rest.len();
        rest = &rest[..start];
        Some(sentence)
    })
}

/// Numbers, addresses and symbols. "Order 1041" and "order 1042" embed almost alike.
fn literals(piece: &str) -> Vec<&str> {
    let words = piece.split_whitespace().map(|word| word.trim_start_matches(['"', '\'', '(']));
    let words = words.map(|word| word.trim_end_matches(['.', ',', ';', ':', '!', '?', '"', '\'', ')']));
    let is_literal = |word: &&str| {
        word.contains(|letter: char| letter.is_numeric() || letter == '@') || !word.contains(char::is_alphabetic)
    };
    words.filter(|word| !word.is_empty()).filter(is_literal).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::manifest::Format;
    use crate::record::Decoded;

    fn value(json: &str) -> Value {
        Decoded::new(Format::Json, json.as_bytes()).unwrap().to_template_value().unwrap()
    }

    fn whole(text: &str) -> Vec<Range<usize>> {
        pieces(text, Vec::from_iter(Some(0..text.len())))
    }

    #[test]
    fn only_the_records_prose_is_cut_out_of_a_prompt() {
        let record = value(r#"{"name": "Ann Lee", "note": "not in the prompt", "asks": [{"q": " is it open? "}]}"#);
        let prompt = "FAQ: is it open? Yes.\nAnn Lee asks: is it open?\nBe brief.";
        for (is_quoted, around) in [
            (true, &["FAQ: is it open? Yes.\nAnn Lee asks: ", "\nBe brief."][..]),
            (false, &["FAQ: ", " Yes.\nAnn Lee asks: ", "\nBe brief."]),
        ] {
            assert_eq!(frame(prompt, &pieces(prompt, fields(prompt, &record, |_| is_quoted))).around, around);
        }
    }

    #[test]
    fn a_long_text_is_its_last_sentences_and_a_short_one_is_whole() {
        let long = format!("{}Is v1.2 out?\n\n好。Really", "The bell rings. ".repeat(20));
        let cut = Vec::from_iter(whole(&long).into_iter().map(|piece| &long[piece]));
        assert_eq!(cut[4..], ["The bell rings. ", "Is v1.2 out?\n\n", "好。", "Really"]);
        assert_eq!(frame(&long, &whole(&long)).around[0], "The bell rings. ".repeat(15));
        assert_eq!((whole("Hi. Are you open?").len(), whole(" \n").len()), (1, 0));
    }

    #[test]
    fn numbers_addresses_and_symbols_are_part_of_the_frame() {
        let is_same = |first, second| frame(first, &whole(first)) == frame(second, &whole(second));
        assert!(is_same("Where is order 1041?", "where's my order (1041) ?"));
        for (first, second) in
            [("order 1041", "order 1042"), ("2 + 2", "2 - 2"), ("at -5", "at 5"), ("ann@a.example", "anne@a.example")]
        {
            assert!(!is_same(first, second), "{first}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_frame_and_the_pieces_are_the_whole_prompt(
            texts in prop::collection::vec(prop::collection::vec(select(&["a b c", " ", ".", "\n", "好。", "é?"][..]), 0..90), 1..4),
        ) {
            let texts = Vec::from_iter(texts.iter().map(|text| text.concat()));
            let prompt = texts.join("a");
            let pieces = pieces(&prompt, fields(&prompt, &value(&serde_json::to_string(&texts).unwrap()), |_| false));
            let cut = pieces.iter().map(|piece| &prompt[piece.clone()]).chain([""]);
            let joined = String::from_iter(frame(&prompt, &pieces).around.into_iter().zip(cut).flat_map(<[&str; 2]>::from));
            prop_assert!(pieces.len() <= PIECES_MAX && joined == prompt);
        }
    }
}
