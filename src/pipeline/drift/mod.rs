//! Notices when a version's answers stop being like its earlier ones. It keeps a few sums, and has no clock.

mod series;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use fatwood_engine::Output;

use self::series::{Series, Shift};
use crate::models::Answer;

/// After an anomaly, the same signal raises no other for this long.
const QUIET: Duration = Duration::from_secs(600);
/// By powers of two of the model's load.
const LOAD_BANDS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Latency,
    Length,
    LabelMix,
    LogProbability,
}

/// What drift is looked for in, of one answer.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// From when the model began on it, for each token of the answer.
    pub pace_ms: f64,
    /// How many other requests the model had.
    pub load: u64,
    /// The answer's, or the input's if the model does not generate.
    pub tokens: usize,
    /// The place of the likeliest.
    pub label: Option<usize>,
    pub log_probability: Option<f64>,
}

#[derive(Debug)]
pub struct Anomaly {
    pub signal: Signal,
    shift: Shift,
}

#[derive(Default)]
pub struct Drift {
    /// A full batch is slower for each of its requests, so latency is compared only with that under a like load.
    latency: [Series; LOAD_BANDS],
    length: Series,
    labels: Series,
    log_probability: Series,
    /// By signal.
    raised: [Option<Instant>; 4],
}

impl Drift {
    pub fn observe(&mut self, sample: &Sample, now: Instant) -> Vec<Anomaly> {
        let band = (sample.load.saturating_add(1).ilog2() as usize).min(LOAD_BANDS - 1);
        let readings = [
            (Signal::Latency, &mut self.latency[band], Some((0, sample.pace_ms.ln_1p()))),
            (Signal::Length, &mut self.length, Some((0, (sample.tokens as f64).ln_1p()))),
            (Signal::LabelMix, &mut self.labels, sample.label.map(|label| (label, 1.0))),
            (Signal::LogProbability, &mut self.log_probability, sample.log_probability.map(|value| (0, value))),
        ];
        let mut anomalies = Vec::new();
        for (signal, series, reading) in readings {
            let Some((place, value)) = reading.filter(|(_, value)| value.is_finite()) else { continue };
            let Some(shift) = series.observe(place, value, signal.least_shift()) else { continue };
            let raised = &mut self.raised[signal as usize];
            let is_welcome = signal == Signal::Latency && shift.to < shift.from;
            if !is_welcome && raised.is_none_or(|raised| now - raised >= QUIET) {
                *raised = Some(now);
                anomalies.push(Anomaly { signal, shift });
            }
        }
        anomalies
    }
}

impl Signal {
    pub fn as_str(self) -> &'static str {
        match self {
            Signal::Latency => "latency",
            Signal::Length => "length",
            Signal::LabelMix => "label_mix",
            Signal::LogProbability => "log_probability",
        }
    }

    /// A smaller one is not worth an event, however certain it is.
    fn least_shift(self) -> f64 {
        match self {
            Signal::Latency => 2.0_f64.ln(),
            Signal::Length => 1.5_f64.ln(),
            Signal::LabelMix => 0.2,
            Signal::LogProbability => 0.15,
        }
    }
}

impl Sample {
    pub fn of(answer: &Answer, finished: Instant, load: u64) -> Sample {
        // Choices are generated side by side, so their mean length is what the time goes by.
        let (response, completion_tokens) = (&answer.response, answer.completion_tokens / answer.outputs().count());
        let (tokens, label) = match &response.output {
            Output::Text { .. } => (completion_tokens, None),
            Output::Scores(scores) => {
                (response.prompt_tokens, (0..scores.len()).max_by(|&a, &b| scores[a].1.total_cmp(&scores[b].1)))
            }
            Output::Embedding(_) => (response.prompt_tokens, None),
        };
        let pace_ms = 1000.0 * (finished - response.started).as_secs_f64() / completion_tokens.max(1) as f64;
        Sample { pace_ms, load, tokens, label, log_probability: response.log_probability.map(f64::from) }
    }
}

impl Anomaly {
    /// `answer` is the one that raised it.
    pub fn describe(&self, answer: &Answer) -> String {
        let Shift { place, from, to } = self.shift;
        let (was, is) = (from.exp_m1(), to.exp_m1());
        match self.signal {
            Signal::Latency if answer.completion_tokens > 0 => {
                format!("a token typically took {was:.1} ms, and now takes {is:.1} ms under a like load")
            }
            Signal::Latency => {
                format!("an answer typically took {was:.1} ms, and now takes {is:.1} ms under a like load")
            }
            Signal::Length => format!("the typical length was {was:.0} tokens, and is now {is:.0}"),
            Signal::LogProbability => format!("the mean log-probability was {from:.2}, and is now {to:.2}"),
            // A tuned head's labels are users' text.
            Signal::LabelMix => {
                format!("label number {place} had {:.0}% of the answers, and now has {:.0}%", 100.0 * from, 100.0 * to)
            }
        }
    }
}
