//! Decides whether a failure is the request's fault or the model's. It has no clock, and asks for the probes it needs.

use std::mem::take;
use std::time::Duration;

/// A model is to blame once so many different requests have failed with no answer in between, whatever probes say.
pub const SUSPECTS_MAX: usize = 5;
const PAUSE_FIRST: Duration = Duration::from_millis(250);
const DOWN_PAUSE_MAX: Duration = Duration::from_secs(5);
/// Longer, since each of these rounds can cost a record an attempt.
const HOLLOW_PAUSE_MAX: Duration = Duration::from_secs(30);

/// The same for every attempt at a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Why the last probe failed.
    Down(String),
    /// It answers probes and nothing else. So would a sound model that is sent only bad records, and those must not
    /// stop a pipeline for ever. Each probe therefore lets one request through, whose failure counts against it.
    Hollow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Ordinary,
    /// The one request that may try a hollow model.
    Trial,
}

/// A failure that awaits its verdict.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The number of the first probe to begin after it.
    probe: u64,
    /// A failed probe of this number or a later one shows that the model was broken at about that time.
    alibi: u64,
    excused_if_hollow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Blamed,
    Excused,
}

#[derive(Default)]
pub struct Circuit {
    /// The breaker is open while there is one.
    outage: Option<Outage>,
    /// The numbers of the last probes to begin, to end and to fail, and of the last that a case awaits.
    begun: u64,
    ended: u64,
    missed: u64,
    awaited: u64,
    /// Requests that have failed since the last answer: those that no probe has begun after, those that the running
    /// probe has, and those that a probe has found no excuse for.
    unexamined: Vec<RequestId>,
    examined: Vec<RequestId>,
    suspects: Vec<RequestId>,
    offers_trial: bool,
    /// Probes since the breaker opened.
    rounds: u32,
}

impl Circuit {
    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    /// `None` if the request must wait.
    pub fn admit(&mut self, may_try: bool) -> Option<Admission> {
        match self.outage {
            None => Some(Admission::Ordinary),
            Some(_) => (may_try && take(&mut self.offers_trial)).then_some(Admission::Trial),
        }
    }

    pub fn handle_answer(&mut self) {
        [&mut self.unexamined, &mut self.examined, &mut self.suspects].into_iter().for_each(Vec::clear);
        if self.outage == Some(Outage::Hollow) {
            self.set(None);
        }
    }

    pub fn handle_failure(&mut self, request: RequestId, admission: Admission) -> Case {
        note(&mut self.unexamined, request);
        Case { excused_if_hollow: admission == Admission::Ordinary, ..self.handle_doubt() }
    }

    /// For a request that was refused, or never arrived. It says nothing of the model unless a probe fails too.
    pub fn handle_doubt(&mut self) -> Case {
        self.awaited = self.begun + 1;
        let alibi = self.ended + u64::from(!matches!(self.outage, Some(Outage::Down(_))));
        Case { probe: self.awaited, alibi, excused_if_hollow: false }
    }

    /// `None` until its probe has ended, and while the model is down.
    pub fn verdict(&self, case: Case) -> Option<Verdict> {
        match self.outage {
            _ if self.ended < case.probe => None,
            Some(Outage::Down(_)) => None,
            Some(Outage::Hollow) if case.excused_if_hollow => Some(Verdict::Excused),
            _ if self.missed >= case.alibi => Some(Verdict::Excused),
            _ => Some(Verdict::Blamed),
        }
    }

    /// How long to wait before the next probe, if one is wanted.
    pub fn poll_probe(&self) -> Option<Duration> {
        let pause = PAUSE_FIRST.saturating_mul(2u32.saturating_pow(self.rounds.saturating_sub(1)));
        match self.outage {
            None => (self.awaited > self.begun).then_some(Duration::ZERO),
            Some(Outage::Down(_)) => Some(pause.min(DOWN_PAUSE_MAX)),
            Some(Outage::Hollow) => Some(pause.min(HOLLOW_PAUSE_MAX)),
        }
    }

    pub fn begin_probe(&mut self) {
        assert_eq!(self.begun, self.ended, "probes run one at a time");
        self.begun += 1;
        self.examined = take(&mut self.unexamined);
    }

    pub fn end_probe(&mut self, outcome: Result<(), String>) {
        self.ended = self.begun;
        let examined = take(&mut self.examined);
        if let Err(cause) = outcome {
            self.missed = self.ended;
            return self.set(Some(Outage::Down(cause)));
        }
        examined.iter().for_each(|&request| note(&mut self.suspects, request));
        // A trial that no request has taken up leaves nothing to hold the breaker open for.
        let is_in_demand = !examined.is_empty() || (self.outage == Some(Outage::Hollow) && !self.offers_trial);
        self.set((self.suspects.len() == SUSPECTS_MAX && is_in_demand).then_some(Outage::Hollow));
    }

    fn set(&mut self, outage: Option<Outage>) {
        self.rounds = if outage.is_some() { self.rounds.saturating_add(1) } else { 0 };
        self.offers_trial = outage == Some(Outage::Hollow);
        self.outage = outage;
    }
}

fn note(requests: &mut Vec<RequestId>, request: RequestId) {
    if requests.len() < SUSPECTS_MAX && !requests.contains(&request) {
        requests.push(request);
    }
}
