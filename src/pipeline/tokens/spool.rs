//! The text that has been generated and not yet written, as a plain state machine.
//!
//! Text becomes a chunk only when the writer asks for one. So however slow the log is, a record holds no more than its
//! answer, and its pieces merge.

use std::collections::{HashMap, VecDeque};

use crate::pipeline::failure::FailureKind;

/// One record's place in a spool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(u64);

/// One request to the model. One that was given up may go on speaking for a moment.
#[derive(Clone, Copy)]
pub struct Voice(Slot, u64);

pub struct Spool<T> {
    answers: HashMap<Slot, Answer<T>>,
    /// Those that may have a chunk to give, each once.
    due: VecDeque<Slot>,
    slots: u64,
}

struct Answer<T> {
    owner: T,
    text_bytes_max: usize,
    voice: u64,
    attempt: u64,
    index: u32,
    heard_bytes: usize,
    unsent: String,
    ending: Option<Result<(), FailureKind>>,
    is_due: bool,
}

pub struct Chunk<T> {
    pub owner: T,
    pub attempt: u64,
    pub index: u32,
    pub text: String,
    /// Only a record's last chunk has one.
    pub ending: Option<Result<(), FailureKind>>,
}

impl<T> Default for Spool<T> {
    fn default() -> Spool<T> {
        Spool { answers: HashMap::new(), due: VecDeque::new(), slots: 0 }
    }
}

impl<T: Clone> Spool<T> {
    /// `text_bytes_max` is for one chunk, and has room for any character.
    pub fn admit(&mut self, owner: T, attempt: u64, text_bytes_max: usize) -> Slot {
        self.slots += 1;
        let answer = Answer {
            owner,
            text_bytes_max,
            voice: 0,
            attempt,
            index: 0,
            heard_bytes: 0,
            unsent: String::new(),
            ending: None,
            is_due: false,
        };
        self.answers.insert(Slot(self.slots), answer);
        Slot(self.slots)
    }

    /// Starts the text afresh. An attempt that has given no chunk passes on its number.
    pub fn begin(&mut self, slot: Slot) -> Voice {
        let answer = self.answers.get_mut(&slot).expect("a record that has ended is not asked again");
        answer.attempt += u64::from(answer.index > 0);
        (answer.voice, answer.index, answer.heard_bytes) = (answer.voice + 1, 0, 0);
        answer.unsent.clear();
        Voice(slot, answer.voice)
    }

    pub fn attempt(&self, slot: Slot) -> Option<u64> {
        self.answers.get(&slot).map(|answer| answer.attempt)
    }

    pub fn hear(&mut self, Voice(slot, voice): Voice, text: &str) {
        if let Some(answer) = self.answers.get_mut(&slot).filter(|it| it.voice == voice && it.ending.is_none()) {
            answer.heard_bytes += text.len();
            answer.unsent.push_str(text);
            self.make_due(slot);
        }
    }

    /// Takes the whole text, of which what was heard is the beginning.
    pub fn finish(&mut self, slot: Slot, ending: Result<&str, FailureKind>) {
        let answer = self.answers.get_mut(&slot).expect("a record ends once");
        match ending {
            Ok(text) => answer.unsent.push_str(text.get(answer.heard_bytes..).unwrap_or_default()),
            Err(_) => answer.unsent.clear(),
        }
        answer.ending = Some(ending.map(drop));
        self.make_due(slot);
    }

    pub fn abandon(&mut self, slot: Slot) {
        self.answers.remove(&slot);
    }

    /// Records take turns.
    pub fn take(&mut self) -> Option<Chunk<T>> {
        loop {
            let slot = self.due.pop_front()?;
            let Some(answer) = self.answers.get_mut(&slot) else { continue };
            answer.is_due = false;
            if answer.unsent.is_empty() && answer.ending.is_none() {
                continue;
            }
            let text =
                String::from_iter(answer.unsent.drain(..answer.unsent.floor_char_boundary(answer.text_bytes_max)));
            let has_more = !answer.unsent.is_empty();
            let ending = answer.ending.filter(|_| !has_more);
            let chunk =
                Chunk { owner: answer.owner.clone(), attempt: answer.attempt, index: answer.index, text, ending };
            answer.index += 1;
            if has_more {
                self.make_due(slot);
            } else if ending.is_some() {
                self.answers.remove(&slot);
            }
            return Some(chunk);
        }
    }

    fn make_due(&mut self, slot: Slot) {
        if self.answers.get_mut(&slot).is_some_and(|answer| !std::mem::replace(&mut answer.is_due, true)) {
            self.due.push_back(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn drain<T: Clone>(spool: &mut Spool<T>) -> Vec<Chunk<T>> {
        Vec::from_iter(std::iter::from_fn(|| spool.take()))
    }

    #[test]
    fn pieces_merge_while_nothing_is_taken_and_a_failure_drops_what_is_unsent() {
        let mut spool = Spool::default();
        let slot = spool.admit((), 7, 1000);
        let voice = spool.begin(slot);
        (0..100).for_each(|_| spool.hear(voice, "ab"));
        assert_eq!(spool.due.len(), 1);
        assert_eq!(Vec::from_iter(drain(&mut spool).into_iter().map(|it| it.text)), ["ab".repeat(100)]);

        spool.hear(voice, "unsent");
        spool.finish(slot, Err(FailureKind::Model));
        let last = drain(&mut spool).remove(0);
        assert_eq!((last.attempt, last.index, &*last.text, last.ending), (7, 1, "", Some(Err(FailureKind::Model))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_records_last_attempt_joins_to_its_text(
            steps in prop::collection::vec((0..3usize, 0..8u8, "[a한👩\u{200d}]{0,6}"), 0..80),
            text_bytes_max in 4..20usize,
        ) {
            let mut spool = Spool::default();
            let slots = [0, 1, 2].map(|record: usize| spool.admit(record, 1, text_bytes_max));
            let mut stale = slots.map(|slot| spool.begin(slot));
            let mut voices = slots.map(|slot| spool.begin(slot));
            let (mut texts, mut log) = (<[String; 3]>::default(), Vec::new());
            for (record, action, piece) in steps {
                match action {
                    0 => {
                        stale[record] = std::mem::replace(&mut voices[record], spool.begin(slots[record]));
                        texts[record].clear();
                    }
                    1 => spool.hear(stale[record], "stale"),
                    2..5 => log.extend(spool.take()),
                    _ => {
                        spool.hear(voices[record], &piece);
                        texts[record].push_str(&piece);
                    }
                }
                prop_assert!(spool.due.len() <= 3);
            }
            let attempts = slots.map(|slot| spool.attempt(slot).unwrap());
            for (slot, text) in slots.iter().zip(&mut texts) {
                text.push_str("held back");
                spool.finish(*slot, Ok(text));
            }
            log.extend(drain(&mut spool));

            prop_assert!(spool.answers.is_empty());
            for (offset, chunk) in (0..).zip(&log) {
                prop_assert!(chunk.attempt <= offset + 1 && chunk.text.len() <= text_bytes_max);
            }
            for record in 0..3 {
                let own = Vec::from_iter(log.iter().filter(|chunk| chunk.owner == record));
                for pair in own.windows(2) {
                    let (before, after) = (pair[0], (pair[1].attempt, pair[1].index));
                    prop_assert!(after == (before.attempt, before.index + 1) || after == (before.attempt + 1, 0));
                    prop_assert!(before.ending.is_none() && !before.text.is_empty());
                }
                prop_assert_eq!(own.last().unwrap().ending, Some(Ok(())));
                let last = own.iter().filter(|chunk| chunk.attempt == attempts[record]);
                prop_assert_eq!(&String::from_iter(last.map(|chunk| chunk.text.as_str())), &texts[record]);
            }
        }
    }
}
