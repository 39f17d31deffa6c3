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
/// Bounds the search for where one begins.
const SENTENCE_BYTES_MAX: usize = 1024;
/// A field with fewer is taken for a name or a code, and a sentence for a greeting.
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
    within: Vec<Vec<String>>,
}

/// Where a template has put the question of a record's `value`, in whatever case: its prose, or its only string there.
///
/// A field is taken only in its last place if it `is_quoted` by something else in the prompt, as a question is by the
/// passage that answers it. That is given the field in ASCII lower case.
pub fn fields(prompt: &str, value: &Value, is_quoted: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let (prompt, strings) = (prompt.to_ascii_lowercase(), strings(value));
    let mut texts = Vec::from_iter(strings.iter().filter_map(Value::as_str).map(str::trim).filter(|it| !it.is_empty()));
    texts.sort_by_cached_key(|text| Reverse((is_prose(text), text.len())));
    let (mut places, mut written) = (Vec::<Range<usize>>::new(), 0);
    for text in texts.into_iter().take(FIELDS_MAX).map(str::to_ascii_lowercase) {
        let found = prompt.rmatch_indices(&text).map(|(at, _)| at..at + text.len());
        let is_free = |new: &Range<usize>| places.iter().all(|old| new.end <= old.start || old.end <= new.start);
        let mut found = Vec::from_iter(found.filter(is_free).take(PIECES_MAX));
        if found.len() > 1 && is_quoted(&text) {
            found.truncate(1);
        }
        written += usize::from(!found.is_empty());
        places.extend(found);
    }
    places.retain(|place| written == 1 || is_prose(&prompt[place.clone()]));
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
        around: starts.zip(ends).map(|(start, end)| prompt[start..end].trim()).collect(),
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

/// The last first, each with the space that follows it. A "Hi!" or a "Thanks." goes with its neighbour.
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
        let marks = words.rmatch_indices(['.', '!', '?', '\n', '。', '！', '？']);
        let mut starts = marks.take_while(|(at, _)| words.len() - at <= SENTENCE_BYTES_MAX).filter_map(after_end);
        let start = starts.find(|&at| is_prose(&words[at..])).filter(|&at| !is_short && is_prose(&words[..at]));
        let start = start.unwrap_or(0);
        let sentence = place.start + start..place.start + rest.len();
        rest = &rest[..start];
        Some(sentence)
    })
}

/// Addresses, numbers, and the symbols next to numbers. "Order 1041" and "order 1042" embed almost alike.
fn literals(piece: &str) -> Vec<String> {
    let words = piece.split_whitespace().map(|word| word.trim_start_matches(['"', '\'', '“', '‘', '(', '#']));
    let words = words.map(|word| word.trim_end_matches(['.', ',', ';', ':', '!', '?', '…', '"', '\'', '”', '’', ')']));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let has_digit = |word: &&str| word.contains(char::is_numeric);
    let is_literal = |&(at, word): &(usize, &&str)| match word.contains(char::is_alphabetic) {
        true => has_digit(word) || word.contains('@'),
        false => words[at.saturating_sub(1)..words.len().min(at + 2)].iter().any(has_digit),
    };
    words.iter().enumerate().filter(is_literal).map(|(_, word)| word.to_lowercase()).collect()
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
            (true, &["FAQ: is it open? Yes.\nAnn Lee asks:", "Be brief."][..]),
            (false, &["FAQ:", "Yes.\nAnn Lee asks:", "Be brief."]),
        ] {
            assert_eq!(frame(prompt, &pieces(prompt, fields(prompt, &record, |_| is_quoted))).around, around);
        }
    }

    #[test]
    fn a_question_is_found_in_any_case_and_a_short_one_if_it_is_the_only_string_written() {
        let record = value(r#"{"name": "Ann", "topic": "Opening hours", "blank": " ", "asks": "Is it open?"}"#);
        for (prompt, expected) in [
            ("Ann: IS IT OPEN?", &["IS IT OPEN?"][..]),
            ("Tell of Opening hours.", &["Opening hours"]),
            ("Tell Ann of Opening hours.", &[]),
        ] {
            assert_eq!(Vec::from_iter(fields(prompt, &record, |_| false).into_iter().map(|it| &prompt[it])), expected);
        }
    }

    #[test]
    fn a_long_text_is_its_last_sentences_and_a_short_one_is_whole() {
        let cut = |text: &str| Vec::from_iter(whole(text).into_iter().map(|piece| text[piece].to_owned()));
        let long = format!("{}Is v1.2 out?\n\n你们今天开门。Is that so? Thanks!", "The bell rings. ".repeat(20));
        assert_eq!(cut(&long)[4..], ["The bell rings. ", "Is v1.2 out?\n\n", "你们今天开门。", "Is that so? Thanks!"]);
        assert_eq!(frame(&long, &whole(&long)).around[0], "The bell rings. ".repeat(15).trim());
        assert_eq!(cut(&format!("Hi! {}", "The bell rings all day long. ".repeat(6))).len(), 6);
        assert_eq!((cut("The bell rings. Are you open?").len(), cut(" \n").len()), (1, 0));
    }

    #[test]
    fn numbers_and_addresses_are_part_of_the_frame_but_case_and_punctuation_are_not() {
        let is_same = |first, second| frame(first, &whole(first)) == frame(second, &whole(second));
        for (first, second) in [
            ("Where is order 1041?", "where's my order (#1041) ?"),
            ("Set up 2FA", "set up “2fa”…"),
            ("Lights and locks, how much?", "Lights & locks - how much? :-/"),
        ] {
            assert!(is_same(first, second), "{first}");
        }
        for (first, second) in [
            ("order 1041", "order 1042"),
            ("order AB-1", "order AC-1"),
            ("2 + 2", "2 - 2"),
            ("at -5", "at 5"),
            ("for 5 €", "for 5 $"),
            ("ann@a.example", "anne@a.example"),
        ] {
            assert!(!is_same(first, second), "{first}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_frame_and_the_pieces_are_the_whole_prompt_but_for_space(
            texts in prop::collection::vec(prop::collection::vec(select(&["a b c", " ", ".", "\n", "好。", "é?"][..]), 0..90), 1..4),
        ) {
            let texts = Vec::from_iter(texts.iter().map(|text| text.concat()));
            let prompt = texts.join("a");
            let pieces = pieces(&prompt, fields(&prompt, &value(&serde_json::to_string(&texts).unwrap()), |_| false));
            let cut = pieces.iter().map(|piece| &prompt[piece.clone()]).chain([""]);
            let joined = String::from_iter(frame(&prompt, &pieces).around.into_iter().zip(cut).flat_map(<[&str; 2]>::from));
            let ink = |text: &str| text.replace(char::is_whitespace, "");
            prop_assert!(pieces.len() <= PIECES_MAX && ink(&joined) == ink(&prompt));
        }
    }
}
