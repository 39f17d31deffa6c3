//! Sums up pairs of answers, in memory that does not grow with their number. It does no I/O.

use std::collections::BTreeMap;

use super::pair::Pair;
use super::{Author, Example, Failures, Percentiles, Report, Side, likeness};
use crate::pipeline::Answered;

const EXAMPLES_MAX: usize = 10;
const AUTHORS_MAX: usize = 32;
const EMBEDDINGS_MAX: usize = 200;

#[derive(Default)]
pub struct Tally {
    report: Report,
    similarity: Mean,
    sides: [SideTally; 2],
    embeddings: Vec<[Vec<f32>; 2]>,
}

#[derive(Default)]
struct SideTally {
    side: Side,
    corrections_similarity: Mean,
    judge_score: Mean,
    /// How many took each number of milliseconds.
    latencies: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Tally {
    pub fn add(&mut self, Pair { task, answers, similarity, correction, verdict, difference }: Pair) {
        let report = &mut self.report;
        report.task = Some(task);
        report.compared += 1;
        report.agreed += u64::from(difference.is_none());
        report.corrected += u64::from(correction.is_some());
        report.judged += u64::from(verdict.is_some());
        self.similarity.add(similarity);
        let scores = verdict.map(|verdict| [verdict.original, verdict.replayed]);
        for (place, tally) in self.sides.iter_mut().enumerate() {
            tally.add(&answers[place]);
            tally.side.corrections_matched += u64::from(correction.is_some_and(|both| both[place].0));
            tally.corrections_similarity.add(correction.map(|both| both[place].1));
            tally.side.judge_wins += u64::from(scores.is_some_and(|both| both[place] > both[1 - place]));
            tally.judge_score.add(scores.map(|both| both[place].into()));
        }
        if let Some(example) = difference {
            // The id decides ties, so that the order of reading does not.
            let comes_first = |kept: &Example| (kept.similarity, &kept.id) < (example.similarity, &example.id);
            let place = report.examples.partition_point(comes_first);
            report.examples.insert(place, example);
            report.examples.truncate(EXAMPLES_MAX);
        }
        if let [Some(original), Some(replayed)] = answers.map(|answer| answer.embedding)
            && self.embeddings.len() < EMBEDDINGS_MAX
        {
            self.embeddings.push([original, replayed]);
        }
    }

    pub fn add_failure(&mut self, kind: String, message: String) {
        self.report.failed += 1;
        match self.report.failures.iter_mut().find(|failures| failures.kind == kind) {
            Some(failures) => failures.count += 1,
            None => self.report.failures.push(Failures { kind, count: 1, message }),
        }
    }

    pub fn report(self) -> Report {
        let [original, replayed] = self.sides.map(SideTally::side);
        let neighbours = likeness::neighbours(&self.embeddings);
        Report { similarity: self.similarity.get(), neighbours, original, replayed, ..self.report }
    }
}

impl SideTally {
    fn add(&mut self, Answered { model, version, usage, timing_ms, cached, .. }: &Answered) {
        let Side { models, prompt_tokens, completion_tokens, .. } = &mut self.side;
        match models.iter().position(|author| (&author.model, &author.version) == (model, version)) {
            Some(place) => models[place].results += 1,
            None if models.len() < AUTHORS_MAX => {
                models.push(Author { model: model.clone(), version: version.clone(), results: 1 })
            }
            None => {}
        }
        *prompt_tokens = prompt_tokens.saturating_add(usage.prompt_tokens);
        *completion_tokens = completion_tokens.saturating_add(usage.completion_tokens);
        if let Some((prefill, decode)) = timing_ms.get("prefill").zip(timing_ms.get("decode")).filter(|_| !cached) {
            *self.latencies.entry(prefill.saturating_add(*decode)).or_default() += 1;
        }
    }

    fn side(self) -> Side {
        let total: u64 = self.latencies.values().sum();
        let at = |percent: u64| {
            let mut seen = 0;
            self.latencies.iter().find_map(|(&ms, count)| {
                seen += count;
                (seen * 100 >= total * percent).then_some(ms)
            })
        };
        Side {
            latency_ms: at(50).zip(at(95)).zip(at(99)).map(|((p50, p95), p99)| Percentiles { p50, p95, p99 }),
            corrections_similarity: self.corrections_similarity.get(),
            judge_score: self.judge_score.get(),
            ..self.side
        }
    }
}

impl Mean {
    fn add(&mut self, value: Option<f64>) {
        self.sum += value.unwrap_or_default();
        self.count += u64::from(value.is_some());
    }

    fn get(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}
