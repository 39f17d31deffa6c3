//! No transaction commits while a backup cuts the logs. Each pause is a lease, because the node that asked may die.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const LEASE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Pauses(HashMap<u64, Instant>);

impl Pauses {
    pub fn begin(&mut self, token: u64, now: Instant) {
        self.0.insert(token, now + LEASE);
    }

    /// One that has lapsed stays so.
    pub fn renew(&mut self, token: u64, now: Instant) {
        self.0.entry(token).and_modify(|until| *until = now + LEASE);
    }

    /// Returns whether it lasted until now.
    pub fn end(&mut self, token: u64) -> bool {
        self.0.remove(&token).is_some()
    }

    pub fn may_commit(&mut self, now: Instant) -> bool {
        self.0.retain(|_, until| *until > now);
        self.0.is_empty()
    }
}
