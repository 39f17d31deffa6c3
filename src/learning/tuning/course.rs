//! What a run learns from, what it is examined on, and whether it has passed. It does no I/O.

use std::collections::BTreeSet;

use fatwood_engine::Input;
use fatwood_engine::tuning::{Assessment, Example};
use sha2::{Digest, Sha256};

use crate::cluster::catalog::Marks;
use crate::learning::feedback::Lesson;
use crate::manifest::{Method, PipelineSpec};
use crate::record::Judged;

/// These count different requests.
pub const REQUESTS_MIN: usize = 8;
const HELD_OUT_MIN: usize = 3;
const HELD_OUT_MAX: usize = 256;
const HELD_OUT_ONE_IN: u64 = 5;
/// The newest are kept.
const EXAMPLES_MAX: usize = 20_000;
/// A smaller fall in the loss is what a run that has learnt nothing may show.
const GAIN_MIN: f64 = 0.01;

/// What the model is to get better at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Answers,
    Preferences,
    Labels,
    Scores,
}

#[derive(Debug, PartialEq)]
pub struct Course {
    pub training: Vec<Example>,
    pub held_out: Vec<Example>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it needs {} on {REQUESTS_MIN} different requests, and has that on {found}", subject.needs())]
pub struct TooFew {
    subject: Subject,
    found: usize,
}

impl Subject {
    /// A classifier with one label is a reward model.
    pub fn of(method: Method, labels: usize) -> Subject {
        match method {
            Method::Sft => Subject::Answers,
            Method::Dpo => Subject::Preferences,
            Method::Head if labels == 1 => Subject::Scores,
            Method::Head => Subject::Labels,
        }
    }

    pub fn example(self, judged: &Judged, min_score: f64) -> Option<Example> {
        let lesson = Lesson::of(judged)?;
        let answer = lesson.answer(min_score).map(str::to_owned);
        match (self, lesson.preference(), lesson.input) {
            (Subject::Labels, _, Input::Text(text)) => Some(Example::Label { text, label: answer? }),
            (Subject::Scores, _, Input::Text(text)) => Some(Example::Score { text, score: lesson.score? as f32 }),
            (Subject::Labels | Subject::Scores, ..) | (.., Input::Text(_)) => None,
            (Subject::Answers, _, input) => Some(Example::Answer { input, answer: answer? }),
            (Subject::Preferences, pair, input) => pair.map(|(chosen, rejected)| Example::Preference {
                input,
                chosen: chosen.into(),
                rejected: rejected.into(),
            }),
        }
    }

    fn needs(self) -> &'static str {
        match self {
            Subject::Answers | Subject::Labels => "a correction or a score of min_score",
            Subject::Preferences => "a correction that differs from the answer",
            Subject::Scores => "a score",
        }
    }

    /// A head can get more right and be surer of its mistakes, which raises its loss.
    pub fn is_better(self, tuned: Marks, live: Marks) -> bool {
        match self {
            Subject::Labels if tuned.accuracy != live.accuracy => tuned.accuracy > live.accuracy,
            _ => tuned.loss < (1.0 - GAIN_MIN) * live.loss,
        }
    }
}

impl Course {
    /// `examples` are oldest first. The requests whose hashes are lowest are held out, and more examples only lower the
    /// bar. So none is on both sides, or is held out after an earlier run has learnt it.
    pub fn of(subject: Subject, examples: impl Iterator<Item = Example>) -> Result<Course, TooFew> {
        let examples = Vec::from_iter(examples.map(|example| (hash_of(&example), example)));
        let hashes = Vec::from_iter(BTreeSet::from_iter(examples.iter().map(|(hash, _)| *hash)));
        if hashes.len() < REQUESTS_MIN {
            return Err(TooFew { subject, found: hashes.len() });
        }
        let share = hashes.partition_point(|&hash| hash < u64::MAX / HELD_OUT_ONE_IN);
        let mut unasked = BTreeSet::from_iter(&hashes[..share.clamp(HELD_OUT_MIN, HELD_OUT_MAX.min(hashes.len() - 1))]);
        let bar = **unasked.last().expect("some are held out");
        let mut course = Course { training: Vec::new(), held_out: Vec::new() };
        for (hash, example) in examples.into_iter().rev() {
            if unasked.remove(&hash) {
                course.held_out.push(example);
            } else if hash > bar && course.training.len() < EXAMPLES_MAX {
                course.training.push(example);
            }
        }
        Ok(course)
    }

    pub fn count_labels_beyond(&self, known: &[String]) -> usize {
        let taught = self.training.iter().filter_map(|example| match example {
            Example::Label { label, .. } => Some(label),
            _ => None,
        });
        BTreeSet::from_iter(taught).difference(&BTreeSet::from_iter(known)).count()
    }
}

/// What a tenant asks of a model of its own must not reach the model that answers the others.
pub fn is_shared(judged: &Judged, spec: &PipelineSpec) -> bool {
    judged.variant.is_some() || spec.tenant_models.values().all(|own| *own != judged.model)
}

/// With the number that could be assessed. `None` if that is 0.
pub fn marks(assessments: Vec<Option<Assessment>>) -> Option<(Marks, usize)> {
    let all = Vec::from_iter(assessments.into_iter().flatten());
    let mean = |sum: f64| sum / all.len() as f64;
    let right: Option<f64> = all.iter().map(|it| it.is_right.map(f64::from)).sum();
    let marks = Marks { loss: mean(all.iter().map(|it| f64::from(it.loss)).sum()), accuracy: right.map(mean) };
    (!all.is_empty()).then_some((marks, all.len()))
}

/// Of what was asked, without the system prompt, which an edit of the pipeline changes.
fn hash_of(example: &Example) -> u64 {
    let asked = match example {
        Example::Label { text, .. } | Example::Score { text, .. } => text.as_str(),
        Example::Answer { input, .. } | Example::Preference { input, .. } => match input {
            Input::Text(text) | Input::Completion(text) => text.as_str(),
            Input::Chat(messages) => messages.last().map_or("", |last| &last.content),
        },
    };
    u64::from_be_bytes(*Sha256::digest(asked).first_chunk().expect("a digest has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn course(requests: usize, repeats: usize) -> Result<Course, TooFew> {
        let example = |n: usize| Example::Label { text: format!("question {}", n % requests), label: n.to_string() };
        Course::of(Subject::Labels, (0..requests * repeats).map(example))
    }

    #[test]
    fn a_request_is_held_out_once_and_never_after_it_was_learnt() {
        let mut learnt = BTreeSet::new();
        for requests in (REQUESTS_MIN..80).chain([500, 1000, 2000, 4000]) {
            let Course { training, held_out } = course(requests, 2).unwrap();
            learnt.extend(training.iter().map(hash_of));
            assert!(held_out.iter().all(|example| !learnt.contains(&hash_of(example))), "{requests}");
            assert_eq!(held_out.len() + training.len() / 2, requests);
            assert!((HELD_OUT_MIN..=HELD_OUT_MAX).contains(&held_out.len()));
        }
        assert!((80..120).contains(&course(500, 1).unwrap().held_out.len()));
    }

    #[test]
    fn one_request_with_much_feedback_is_too_few() {
        let expected = "it needs a correction or a score of min_score on 8 different requests, and has that on 1";
        assert_eq!(course(1, 50).unwrap_err().to_string(), expected);
    }

    #[test]
    fn a_head_goes_by_its_accuracy_and_the_rest_by_a_clear_fall_in_the_loss() {
        let marks = |loss, accuracy| Marks { loss, accuracy: Some(accuracy) };
        let live = marks(1.0, 0.5);
        assert!(Subject::Labels.is_better(marks(1.2, 0.6), live) && !Subject::Labels.is_better(marks(0.5, 0.4), live));
        assert!(
            Subject::Answers.is_better(marks(0.9, 0.4), live) && !Subject::Answers.is_better(marks(0.995, 0.6), live)
        );
        assert!(!Subject::Labels.is_better(live, live));
    }
}
