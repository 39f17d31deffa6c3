//! The circuit breaker of one loaded model: requests wait here while it is broken, and it is probed until it is not.

mod circuit;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

pub use self::circuit::{Admission, Health, RequestId, Verdict};
use self::circuit::{Case, Circuit, Outage, SUSPECTS_MAX};
use crate::manifest::Name;
use crate::telemetry::Event;

#[derive(Default)]
pub struct Breaker {
    state: Mutex<State>,
    changed: Notify,
    /// Cloned by each waiting request that has never failed.
    untried: Arc<()>,
}

#[derive(Default)]
struct State {
    circuit: Circuit,
    /// What manifests call the model. Several names can share one.
    names: Vec<Name>,
    /// Whether it has lost the last of its names.
    is_retired: bool,
    /// How many names it has lost.
    dismissals: u64,
    figures: BreakerFigures,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BreakerFigures {
    pub is_open: bool,
    pub openings: u64,
    pub probes: u64,
}

/// Another version has taken the model's place, so nothing is gained by waiting for this one.
pub struct Retired;

/// A model's time under one name.
pub struct Tenure {
    breaker: Arc<Breaker>,
    name: Name,
}

impl Breaker {
    pub fn appoint(self: &Arc<Self>, name: &Name) -> Tenure {
        let mut state = self.state.lock();
        state.names.push(name.clone());
        state.is_retired = false;
        Tenure { breaker: self.clone(), name: name.clone() }
    }

    /// A trial goes to a request that has never failed if one waits, since that is the likeliest to succeed.
    pub async fn admit(&self, has_failed: bool) -> Result<Admission, Retired> {
        let _untried = (!has_failed).then(|| self.untried.clone());
        self.unless_retired(|circuit| circuit.admit(!has_failed || Arc::strong_count(&self.untried) == 1)).await
    }

    pub fn note_answer(&self) {
        self.change(Circuit::handle_answer);
    }

    pub async fn judge_failure(&self, request: RequestId, admission: Admission) -> Result<Verdict, Retired> {
        self.judge(self.change(|circuit| circuit.handle_failure(request, admission))).await
    }

    /// See [`Circuit::handle_refusal`].
    pub async fn judge_refusal(&self, admission: Admission) -> Result<Verdict, Retired> {
        self.judge(self.change(|circuit| circuit.handle_refusal(admission))).await
    }

    /// See [`Circuit::handle_doubt`].
    pub async fn judge_doubt(&self) -> Result<Verdict, Retired> {
        self.judge(self.change(Circuit::handle_doubt)).await
    }

    pub async fn sit_out(&self, pause: Duration) -> Result<(), Retired> {
        timeout(pause, self.unless_retired(|_| None)).await.unwrap_or(Ok(()))
    }

    /// It continues a sentence whose subject is the model.
    pub fn outage(&self) -> Option<String> {
        self.state.lock().circuit.outage().map(describe)
    }

    pub fn figures(&self) -> BreakerFigures {
        self.state.lock().figures
    }

    /// Runs every probe that is called for, and never ends.
    pub async fn keep_probing<F: Future<Output = Health>>(self: Arc<Self>, probe: impl Fn() -> F) {
        loop {
            let pause = self.until(|state| state.circuit.poll_probe()).await;
            let closed = self.until(|state| state.circuit.outage().is_none().then_some(()));
            if !pause.is_zero() && timeout(pause, closed).await.is_ok() {
                continue;
            }
            self.state.lock().circuit.begin_probe();
            let health = probe().await;
            self.state.lock().figures.probes += 1;
            self.change(|circuit| circuit.end_probe(health));
        }
    }

    async fn judge(&self, case: Case) -> Result<Verdict, Retired> {
        self.unless_retired(|circuit| circuit.verdict(case)).await
    }

    /// When it loses one of several names, all that wait begin again, and those of the other names come back.
    async fn unless_retired<T>(&self, look: impl Fn(&mut Circuit) -> Option<T>) -> Result<T, Retired> {
        let dismissals = self.state.lock().dismissals;
        let retired = move |state: &State| (state.is_retired || state.dismissals != dismissals).then_some(Err(Retired));
        self.until(|state| look(&mut state.circuit).map(Ok).or_else(|| retired(state))).await
    }

    async fn until<T>(&self, look: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Circuit) -> T) -> T {
        let State { circuit, names, figures, .. } = &mut *self.state.lock();
        let outcome = change(circuit);
        if figures.is_open != circuit.outage().is_some() {
            figures.is_open = !figures.is_open;
            figures.openings += u64::from(figures.is_open);
            for name in names {
                match circuit.outage() {
                    Some(outage) => announce_open(name, outage),
                    None => announce_closed(name, "the model answers again"),
                }
            }
        }
        self.changed.notify_waiters();
        outcome
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        let mut state = self.breaker.state.lock();
        let own = state.names.iter().position(|name| *name == self.name).expect("it was added at the appointment");
        state.names.swap_remove(own);
        state.is_retired = state.names.is_empty();
        state.dismissals += 1;
        if state.figures.is_open && !state.names.contains(&self.name) {
            announce_closed(&self.name, "this version is no longer in use");
        }
        self.breaker.changed.notify_waiters();
    }
}

/// Only a probe's error is quoted. That of a real request may hold a user's text.
fn describe(outage: &Outage) -> String {
    match outage {
        Outage::Down(cause) => format!("does not answer, and is being probed: {cause}"),
        Outage::Lame(cause) => format!("fails every request of one kind, and is being probed: {cause}"),
        Outage::Hollow => {
            format!("answers probes, but has failed {SUSPECTS_MAX} records in a row, and is sent one at a time")
        }
    }
}

fn announce_open(model: &Name, outage: &Outage) {
    let reason = format!("the model {}", describe(outage));
    tracing::warn!(%model, "{reason}");
    Event::BreakerOpened { model: model.to_string() }.announce(reason);
}

fn announce_closed(model: &Name, reason: &str) {
    tracing::info!(%model, "{reason}");
    Event::BreakerClosed { model: model.to_string() }.announce(reason);
}
