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

/// What a probe finds. Each string says why it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// It fails the kind of request that it is being sent, and answers another kind.
    Lame(String),
    Down(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Why the last probe failed.
    Down(String),
    /// No request is to blame. Each probe lets one through, in case it is of the kind that the model answers.
    Lame(String),
    /// It answers probes and nothing else. So would a sound model that is sent only bad records, and those must not
    /// stop a pipeline for ever. Each probe therefore lets one request through, whose failure counts against it.
    Hollow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Ordinary,
    /// The one request that may try a hollow model.
    Trial,
    /// The one that may try a lame model, and is never blamed.
    Scout,
}

/// A failure that awaits its verdict.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The number of the first probe to begin after it.
    probe: u64,
    /// A failed probe of this number or a later one shows that the model was broken at about that time.
    alibi: u64,
    /// The same for a probe that found it hollow, where that is an excuse.
    hollow_alibi: Option<u64>,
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
    /// The numbers of the last probes to begin, to end, to fail and to find it hollow, and of the last that a case
    /// awaits.
    begun: u64,
    ended: u64,
    missed: u64,
    hollowed: u64,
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
            Some(Outage::Lame(_)) => (may_try && take(&mut self.offers_trial)).then_some(Admission::Scout),
            Some(_) => (may_try && take(&mut self.offers_trial)).then_some(Admission::Trial),
        }
    }

    pub fn handle_answer(&mut self) {
        [&mut self.unexamined, &mut self.examined, &mut self.suspects].into_iter().for_each(Vec::clear);
        if matches!(self.outage, Some(Outage::Hollow | Outage::Lame(_))) {
            self.set(None);
        }
    }

    pub fn handle_failure(&mut self, request: RequestId, admission: Admission) -> Case {
        note(&mut self.unexamined, request);
        self.handle_refusal(admission)
    }

    /// Anyone can send a run of records that a sound model refuses, so these never make it hollow.
    pub fn handle_refusal(&mut self, admission: Admission) -> Case {
        let (case, hollow_alibi) = (self.handle_doubt(), self.ended + u64::from(self.outage != Some(Outage::Hollow)));
        match admission {
            Admission::Ordinary => Case { hollow_alibi: Some(hollow_alibi), ..case },
            Admission::Trial => case,
            Admission::Scout => Case { alibi: 0, ..case },
        }
    }

    /// For a request that never arrived, or was told to wait. It says nothing of the model unless a probe fails too.
    pub fn handle_doubt(&mut self) -> Case {
        self.awaited = self.begun + 1;
        let alibi = self.ended + u64::from(!matches!(self.outage, Some(Outage::Down(_) | Outage::Lame(_))));
        Case { probe: self.awaited, alibi, hollow_alibi: None }
    }

    /// `None` until its probe has ended, and while the model is down.
    pub fn verdict(&self, case: Case) -> Option<Verdict> {
        match self.outage {
            _ if self.ended < case.probe => None,
            Some(Outage::Down(_)) => None,
            _ if case.hollow_alibi.is_some_and(|alibi| self.hollowed >= alibi) => Some(Verdict::Excused),
            _ if self.missed >= case.alibi => Some(Verdict::Excused),
            _ => Some(Verdict::Blamed),
        }
    }

    /// How long to wait before the next probe, if one is wanted.
    pub fn poll_probe(&self) -> Option<Duration> {
        let pause = PAUSE_FIRST.saturating_mul(2u32.saturating_pow(self.rounds.saturating_sub(1)));
        match self.outage {
            None => (self.awaited > self.begun).then_some(Duration::ZERO),
            Some(Outage::Down(_) | Outage::Lame(_)) => Some(pause.min(DOWN_PAUSE_MAX)),
            Some(Outage::Hollow) => Some(pause.min(HOLLOW_PAUSE_MAX)),
        }
    }

    pub fn begin_probe(&mut self) {
        assert_eq!(self.begun, self.ended, "probes run one at a time");
        self.begun += 1;
        self.examined = take(&mut self.unexamined);
    }

    pub fn end_probe(&mut self, health: Health) {
        self.ended = self.begun;
        let examined = take(&mut self.examined);
        match health {
            Health::Sound => {}
            Health::Lame(cause) => return self.miss(Outage::Lame(cause)),
            Health::Down(cause) => return self.miss(Outage::Down(cause)),
        }
        examined.iter().for_each(|&request| note(&mut self.suspects, request));
        // A trial that no request has taken up leaves nothing to hold the breaker open for.
        let is_in_demand = !examined.is_empty() || (self.outage == Some(Outage::Hollow) && !self.offers_trial);
        self.set((self.suspects.len() == SUSPECTS_MAX && is_in_demand).then_some(Outage::Hollow));
    }

    fn miss(&mut self, outage: Outage) {
        self.missed = self.ended;
        self.set(Some(outage));
    }

    fn set(&mut self, outage: Option<Outage>) {
        self.rounds = if outage.is_some() { self.rounds.saturating_add(1) } else { 0 };
        self.hollowed = if outage == Some(Outage::Hollow) { self.ended } else { self.hollowed };
        self.offers_trial = matches!(outage, Some(Outage::Hollow | Outage::Lame(_)));
        self.outage = outage;
    }
}

fn note(requests: &mut Vec<RequestId>, request: RequestId) {
    if requests.len() < SUSPECTS_MAX && !requests.contains(&request) {
        requests.push(request);
    }
}
