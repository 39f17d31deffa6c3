use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Skewed lengths and times, and 77 labels of which a few are common.
fn ordinary(random: &mut StdRng) -> Sample {
    let mut tail = || -(1.0 - random.random::<f64>()).ln();
    Sample {
        pace_ms: 10.0 + 5.0 * tail(),
        load: 0,
        tokens: (1.0 + 40.0 * tail()) as usize,
        label: Some((3.0 * tail()) as usize % 77),
        log_probability: Some(-0.5 * tail()),
    }
}

/// The anomalies among `count` answers, each with its place. They are so far apart that none is kept quiet.
fn watch(seed: u64, count: usize, change: impl Fn(usize, Sample) -> Sample) -> Vec<(usize, Signal)> {
    let (mut drift, mut random, began) = (Drift::default(), StdRng::seed_from_u64(seed), Instant::now());
    let observe = |place: usize| {
        let anomalies = drift.observe(&change(place, ordinary(&mut random)), began + QUIET * place as u32);
        anomalies.into_iter().map(move |anomaly| (place, anomaly.signal))
    };
    (0..count).flat_map(observe).collect()
}

#[test]
fn a_million_ordinary_answers_raise_next_to_no_anomaly() {
    let alarms: usize = (0..200).map(|seed| watch(seed, 5000, |_, sample| sample).len()).sum();
    println!("{alarms} false alarms");
    assert!(alarms <= 2, "{alarms}");
}

#[test]
fn each_signal_is_noticed_soon_and_once() {
    type Change = fn(Sample) -> Sample;
    let changes: [(Signal, Change); 4] = [
        (Signal::Latency, |it| Sample { pace_ms: 3.0 * it.pace_ms, ..it }),
        (Signal::Length, |it| Sample { tokens: it.tokens / 5, ..it }),
        (Signal::LabelMix, |it| Sample { label: it.label.map(|label| if label < 4 { 9 } else { label }), ..it }),
        (Signal::LogProbability, |it| Sample { log_probability: it.log_probability.map(|log| log - 0.7), ..it }),
    ];
    for (seed, (signal, change)) in (0..40).zip(changes.into_iter().cycle()) {
        let raised = watch(seed, 2000, |place, sample| if place < 500 { sample } else { change(sample) });
        assert!(matches!(raised[..], [(500..=700, found)] if found == signal), "{signal:?}: {raised:?}");
    }
}

#[test]
fn a_backlog_a_short_stall_and_a_gain_in_speed_are_no_drift() {
    let under = |load: u64, it: Sample| Sample { load, pace_ms: it.pace_ms * (1.0 + load as f64 / 4.0), ..it };
    assert_eq!(watch(1, 6000, |place, it| under([0, 63, 2, 40, 0, 7][place / 1000], it)), []);
    let stalled = |place, it| if (320..352).contains(&place) { Sample { pace_ms: 5000.0, ..it } } else { it };
    assert_eq!(watch(2, 1000, stalled), []);
    assert_eq!(watch(3, 1000, |place, it| if place < 500 { it } else { Sample { pace_ms: 1.0, ..it } }), []);
}

#[test]
fn a_signal_that_keeps_shifting_is_quiet_for_a_while() {
    let (mut drift, now) = (Drift::default(), Instant::now());
    let swinging = (0..5000).map(|place| Sample { tokens: [5, 500][place / 500 % 2], ..Sample::default() });
    assert_eq!(swinging.flat_map(|sample| drift.observe(&sample, now)).count(), 1);
}
