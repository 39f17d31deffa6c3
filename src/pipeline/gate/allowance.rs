//! How much a tenant may still use of something that is limited by the minute.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const WAIT_MIN: Duration = Duration::from_millis(1);
const WAIT_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// Refills evenly, up to a minute's worth. What is used beyond it is a debt, which the refill pays off first.
pub struct Allowance {
    per_minute: f64,
    balance: f64,
    refilled: Instant,
    unreported: f64,
}

/// What one node tells the others about an allowance.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Statement {
    used: f64,
    balance: f64,
}

impl Allowance {
    pub fn new(per_minute: NonZeroU64, now: Instant) -> Allowance {
        let per_minute = per_minute.get() as f64;
        Allowance { per_minute, balance: per_minute, refilled: now, unreported: 0.0 }
    }

    /// A negative amount is a refund.
    pub fn spend(&mut self, amount: f64, now: Instant) {
        self.deduct(amount, now);
        self.unreported += amount;
    }

    /// `None` if something may be spent now.
    pub fn open_at(&self, now: Instant) -> Option<Instant> {
        self.reaches(1.0, now)
    }

    /// `None` if it is as good as new.
    pub fn full_at(&self, now: Instant) -> Option<Instant> {
        self.reaches(self.per_minute, now)
    }

    pub fn report(&mut self, now: Instant) -> Statement {
        Statement { used: std::mem::take(&mut self.unreported), balance: self.balance_at(now) }
    }

    /// The lower balance stands. Otherwise a node that had missed a report would stay ahead, and take every refill.
    pub fn hear(&mut self, Statement { used, balance }: Statement, now: Instant) {
        self.deduct(used, now);
        self.balance = self.balance.min(balance);
    }

    fn deduct(&mut self, amount: f64, now: Instant) {
        self.balance = (self.balance_at(now) - amount).min(self.per_minute);
        self.refilled = now;
    }

    fn balance_at(&self, now: Instant) -> f64 {
        (self.balance + (now - self.refilled).as_secs_f64() * self.per_minute / 60.0).min(self.per_minute)
    }

    fn reaches(&self, balance: f64, now: Instant) -> Option<Instant> {
        let seconds = (balance - self.balance_at(now)) * 60.0 / self.per_minute;
        let wait = || Duration::try_from_secs_f64(seconds).unwrap_or(WAIT_MAX).clamp(WAIT_MIN, WAIT_MAX);
        (seconds > 0.0).then(|| now + wait())
    }
}
