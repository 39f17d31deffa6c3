//! What a caller has been told of an answer's text, and what it has yet to be told. It does no I/O.
//!
//! Phrases may come from several attempts, so each says where in the text it belongs. Only the result is final.

use fatwood_engine::TokenLogprob;

use super::Piece;
use crate::pipeline::Phrase;
use crate::record::Choice;

#[derive(Default)]
pub struct Transcript {
    /// One for each choice.
    strands: Vec<Strand>,
    /// Once two attempts differ, there is no telling which will give the result.
    is_closed: bool,
}

#[derive(Default)]
struct Strand {
    text: String,
    told_bytes: usize,
    told_logprobs: usize,
    untold_logprobs: Vec<TokenLogprob>,
}

/// The result does not begin with what was told.
#[derive(Debug, PartialEq)]
pub struct Departure;

impl Transcript {
    pub fn hear(&mut self, phrase: Phrase) {
        if self.is_closed {
            return;
        }
        let strand = self.strand(phrase.choice);
        let Some(known) = strand.text.get(phrase.text_from..) else { return };
        if let Some(new) = phrase.text.strip_prefix(known).filter(|new| !new.is_empty()) {
            let repeated = (strand.told_logprobs + strand.untold_logprobs.len()).saturating_sub(phrase.logprobs_from);
            strand.text.push_str(new);
            strand.untold_logprobs.extend(phrase.logprobs.into_iter().skip(repeated));
        } else if !known.starts_with(&phrase.text) {
            self.is_closed = true;
        }
    }

    /// Whatever is still untold gives way to the rest of the result.
    pub fn conclude(&mut self, choices: Vec<Choice>) -> Result<(), Departure> {
        self.is_closed = true;
        if self.strands.drain(choices.len().min(self.strands.len())..).any(|strand| strand.told_bytes > 0) {
            return Err(Departure);
        }
        for (place, Choice { text, logprobs, .. }) in choices.into_iter().enumerate() {
            let strand = self.strand(place);
            if !text.starts_with(&strand.text[..strand.told_bytes]) {
                return Err(Departure);
            }
            strand.text = text;
            strand.untold_logprobs = logprobs.into_iter().flatten().skip(strand.told_logprobs).collect();
        }
        Ok(())
    }

    /// All that one choice has untold, so the pieces of a slow caller merge. The one furthest behind goes first.
    pub fn tell(&mut self) -> Option<Piece> {
        let due = self.strands.iter_mut().enumerate().filter(|(_, strand)| strand.told_bytes < strand.text.len());
        let (choice, strand) = due.min_by_key(|(_, strand)| strand.told_bytes)?;
        let (text, logprobs) =
            (strand.text[strand.told_bytes..].to_owned(), std::mem::take(&mut strand.untold_logprobs));
        (strand.told_bytes, strand.told_logprobs) = (strand.text.len(), strand.told_logprobs + logprobs.len());
        Some(Piece { choice, text, logprobs })
    }

    fn strand(&mut self, choice: usize) -> &mut Strand {
        if self.strands.len() <= choice {
            self.strands.resize_with(choice + 1, Strand::default);
        }
        &mut self.strands[choice]
    }
}

#[cfg(test)]
mod tests {
    use fatwood_engine::FinishReason;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each character is a token.
    fn logprobs(text: &str) -> Vec<TokenLogprob> {
        let token = |it: char| TokenLogprob { token: it.into(), logprob: -1.0, bytes: vec![], top_logprobs: vec![] };
        text.chars().map(token).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn pieces_join_to_the_result_unless_another_text_was_told(
            start in "[a한👩]{0,8}",
            ends in [(); 2].map(|()| "[a한]{0,3}"),
            steps in vec((0..3_usize, 1..4_usize), 0..16),
        ) {
            let attempts = ends.map(|end| format!("{start}{end}"));
            let (mut transcript, mut spoken, mut pieces) = (Transcript::default(), [0, 0], Vec::new());
            for (who, count) in steps {
                let Some(attempt) = attempts.get(who) else {
                    pieces.extend(transcript.tell());
                    continue;
                };
                let (before, rest) = attempt.split_at(spoken[who]);
                let text = String::from_iter(rest.chars().take(count));
                spoken[who] += text.len();
                let (text_from, logprobs_from) = (before.len(), before.chars().count());
                transcript.hear(Phrase { choice: 0, text_from, logprobs_from, logprobs: logprobs(&text), text });
            }
            let (told, result) = (String::from_iter(pieces.iter().map(|it| it.text.as_str())), &attempts[1]);
            prop_assert!(attempts.iter().any(|attempt| attempt.starts_with(&told)));

            let (text, whole) = (result.clone(), Some(logprobs(result)));
            let choice = Choice { text, finish_reason: FinishReason::Stop, tool_calls: vec![], logprobs: whole };
            prop_assert_eq!(transcript.conclude(vec![choice]).is_ok(), result.starts_with(&told));
            if result.starts_with(&told) {
                pieces.extend(transcript.tell());
                prop_assert_eq!(&String::from_iter(pieces.iter().map(|it| it.text.as_str())), result);
                prop_assert!(pieces.iter().all(|it| !it.text.is_empty() && it.logprobs == logprobs(&it.text)));
            }
        }
    }
}
