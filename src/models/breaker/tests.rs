//! The circuit under a crowd of records, in any order of events.

use futures::FutureExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::circuit::*;
use super::{Arc, Breaker};

const RECORDS: usize = 12;
const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy)]
enum Step {
    Waiting,
    Running(Admission),
    /// With the number of probes that had begun when it failed.
    Accused(Case, usize),
    Answered,
    Dead,
}

struct Crowd {
    circuit: Circuit,
    /// Each with how often it has been blamed.
    records: [(Step, u32); RECORDS],
    /// Whether each probe succeeded. `None` while it runs.
    probes: Vec<Option<bool>>,
    /// What a probe that fails finds.
    ailment: Health,
    random: StdRng,
}

impl Crowd {
    fn new(seed: u64) -> Crowd {
        let (records, random) = ([(Step::Waiting, 0); RECORDS], StdRng::seed_from_u64(seed));
        let ailment = if seed.is_multiple_of(2) { Health::Down } else { Health::Lame }("why".to_owned());
        Crowd { circuit: Circuit::default(), records, probes: Vec::new(), ailment, random }
    }

    fn run(&mut self, steps: usize, probe_odds: f64, record_odds: impl Fn(usize) -> f64) {
        for _ in 0..steps {
            match self.random.random_range(0..=RECORDS) {
                RECORDS => self.step_prober(probe_odds),
                index => self.step_record(index, record_odds(index)),
            }
        }
    }

    fn step_prober(&mut self, odds: f64) {
        if let Some(running @ None) = self.probes.last_mut() {
            let succeeds = *running.insert(self.random.random_bool(odds));
            self.circuit.end_probe(if succeeds { Health::Sound } else { self.ailment.clone() });
        } else if self.circuit.poll_probe().is_some() {
            self.circuit.begin_probe();
            self.probes.push(None);
        }
    }

    fn step_record(&mut self, index: usize, odds: f64) {
        let (step, blames) = &mut self.records[index];
        *step = match *step {
            Step::Waiting => self.circuit.admit(true).map_or(Step::Waiting, Step::Running),
            Step::Running(_) if self.random.random_bool(odds) => {
                self.circuit.handle_answer();
                Step::Answered
            }
            Step::Running(admission) => {
                Step::Accused(self.circuit.handle_failure(RequestId(index as u64), admission), self.probes.len())
            }
            Step::Accused(case, earlier) => match self.circuit.verdict(case) {
                None => *step,
                Some(Verdict::Excused) => Step::Waiting,
                Some(Verdict::Blamed) => {
                    assert_eq!(self.probes.get(earlier), Some(&Some(true)), "blamed without a good probe after it");
                    *blames += 1;
                    if *blames == ATTEMPTS { Step::Dead } else { Step::Waiting }
                }
            },
            ended => ended,
        };
    }

    fn answered(&self) -> Vec<usize> {
        assert!(self.records.iter().all(|(step, _)| matches!(step, Step::Answered | Step::Dead)));
        (0..RECORDS).filter(|&index| matches!(self.records[index].0, Step::Answered)).collect()
    }

    fn assert_at_rest(&self) {
        assert_eq!((self.circuit.outage(), self.circuit.poll_probe()), (None, None));
    }
}

#[test]
fn an_outage_costs_no_record_an_attempt() {
    for seed in 0..50 {
        let mut crowd = Crowd::new(seed);
        crowd.run(600, 0.0, |_| 0.0);
        assert!(matches!(crowd.circuit.outage(), Some(Outage::Down(cause) | Outage::Lame(cause)) if cause == "why"));
        crowd.run(600, 1.0, |_| 1.0);
        assert_eq!(crowd.answered().len(), RECORDS);
        assert!(crowd.records.iter().all(|(_, blames)| *blames == 0));
        crowd.assert_at_rest();
    }
}

#[test]
fn bad_records_end_however_many_they_are_and_whatever_probes_do() {
    for seed in 0..100 {
        let (mut crowd, bad) = (Crowd::new(seed), seed as usize % (RECORDS + 1));
        let odds = |index| if index < bad { 0.0 } else { 1.0 };
        crowd.run(300, 0.5, odds);
        crowd.run(4000, 1.0, odds);
        assert_eq!(crowd.answered(), Vec::from_iter(bad..RECORDS));
        crowd.assert_at_rest();
    }
}

#[test]
fn a_model_that_answers_only_probes_is_sent_one_request_for_each() {
    let mut circuit = Circuit::default();
    let probe = |circuit: &mut Circuit| {
        circuit.begin_probe();
        circuit.end_probe(Health::Sound);
    };
    for request in [0, 0, 0, 1, 2, 3] {
        let case = circuit.handle_failure(RequestId(request), Admission::Ordinary);
        probe(&mut circuit);
        assert_eq!((circuit.verdict(case), circuit.outage()), (Some(Verdict::Blamed), None));
    }
    let case = circuit.handle_failure(RequestId(4), Admission::Ordinary);
    probe(&mut circuit);
    assert_eq!((circuit.verdict(case), circuit.outage()), (Some(Verdict::Excused), Some(&Outage::Hollow)));

    for pause_ms in [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
        assert_eq!([false, true, true].map(|may_try| circuit.admit(may_try)), [None, Some(Admission::Trial), None]);
        let case = circuit.handle_failure(RequestId(4), Admission::Trial);
        assert_eq!(circuit.poll_probe().unwrap().as_millis(), pause_ms);
        probe(&mut circuit);
        assert_eq!(circuit.verdict(case), Some(Verdict::Blamed));
    }
    // One that was under way all along is excused, though the model recovers before its probe.
    let late = circuit.handle_failure(RequestId(5), Admission::Ordinary);
    circuit.handle_answer();
    probe(&mut circuit);
    assert_eq!((circuit.verdict(late), circuit.admit(false)), (Some(Verdict::Excused), Some(Admission::Ordinary)));
}

#[test]
fn a_failure_during_an_outage_is_excused_though_the_next_probe_succeeds() {
    let mut circuit = Circuit::default();
    circuit.begin_probe();
    let during_probe = circuit.handle_failure(RequestId(0), Admission::Ordinary);
    circuit.end_probe(Health::Down("down".to_owned()));
    let after_probe = circuit.handle_doubt();
    circuit.begin_probe();
    circuit.end_probe(Health::Sound);
    assert_eq!([during_probe, after_probe].map(|case| circuit.verdict(case)), [Some(Verdict::Excused); 2]);
}

#[test]
fn waiting_ends_when_a_model_loses_any_of_its_names() {
    let breaker = Arc::<Breaker>::default();
    let [first, _second] = ["first", "second"].map(|name| breaker.appoint(&name.parse().unwrap()));
    let mut waiting = Box::pin(breaker.judge_doubt());
    assert!((&mut waiting).now_or_never().is_none());
    drop(first);
    assert!(matches!(waiting.now_or_never(), Some(Err(_))));
    assert!(breaker.judge_doubt().now_or_never().is_none());
}
