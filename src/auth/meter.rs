//! Counts each user's bytes against its quota. Bytes are never refused: a user runs into debt, and waits that off.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::UserName;
use crate::cluster::catalog::access::USERS_MAX;

/// How many seconds of its quota an idle user saves up.
const BURST_SECONDS: f64 = 1.0;
/// Kafka's field for it holds a little more.
const WAIT_MAX: Duration = Duration::from_hours(24 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Produce,
    Consume,
}

#[derive(Default)]
pub(super) struct Meters(Mutex<HashMap<(UserName, Flow), Meter>>);

struct Meter {
    /// In bytes, so that a raised quota pays a debt off sooner.
    balance: f64,
    read_at: Instant,
}

impl Meters {
    /// Gives how long it will take until the user is out of debt.
    pub fn charge(&self, user: &UserName, flow: Flow, rate: NonZeroU64, bytes: usize, now: Instant) -> Duration {
        let mut meters = self.0.lock();
        // Only the meters of removed users can make this many.
        if meters.len() > 4 * USERS_MAX {
            meters.clear();
        }
        let meter = meters.entry((user.clone(), flow)).or_insert(Meter { balance: f64::INFINITY, read_at: now });
        let rate = rate.get() as f64;
        let earned = now.saturating_duration_since(meter.read_at).as_secs_f64() * rate;
        meter.balance = (meter.balance + earned).min(rate * BURST_SECONDS) - bytes as f64;
        meter.read_at = meter.read_at.max(now);
        Duration::from_secs_f64((-meter.balance / rate).clamp(0.0, WAIT_MAX.as_secs_f64()).abs())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_client_that_waits_as_it_is_told_moves_at_its_quota() {
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        proptest!(config, |(sizes in vec(1..1_usize << 20, 1..50), rate in 1000..1_u64 << 22)| {
            let (meters, user, start) = (Meters::default(), "ann".parse().unwrap(), Instant::now());
            let mut now = start;
            for &bytes in &sizes {
                now += meters.charge(&user, Flow::Produce, rate.try_into().unwrap(), bytes, now);
            }
            let due = (sizes.iter().sum::<usize>() as f64 / rate as f64 - BURST_SECONDS).max(0.0);
            prop_assert!(((now - start).as_secs_f64() - due).abs() < 0.001);
        });
    }

    #[test]
    fn a_debt_is_one_users_in_one_direction_and_shrinks_with_a_raised_quota() {
        let (meters, now) = (Meters::default(), Instant::now());
        let charge = |user: &str, flow, rate: u64, bytes, later| {
            let at = now + Duration::from_secs(later);
            meters.charge(&user.parse().unwrap(), flow, rate.try_into().unwrap(), bytes, at).as_secs()
        };
        assert_eq!(charge("ann", Flow::Produce, 10, 1010, 0), 100);
        assert_eq!(charge("ann", Flow::Consume, 10, 10, 0), 0);
        assert_eq!(charge("bob", Flow::Produce, 10, 10, 0), 0);
        assert_eq!(charge("ann", Flow::Produce, 500, 0, 0), 2);
        assert_eq!(charge("ann", Flow::Produce, 500, 1500, 3600), 2, "an idle hour saves up no more than a burst");
    }
}
