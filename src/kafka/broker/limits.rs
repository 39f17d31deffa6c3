//! How many connections there may be, and for how long.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tracing::warn;

/// As good as for ever, and safe to add to a clock.
const TIMEOUT_MAX: Duration = Duration::from_hours(24 * 365);
/// Clients that are turned away come back at once.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_address: usize,
    /// How long a connection may have no request under way.
    pub idle: Duration,
    /// How long a new connection has for TLS and SASL.
    pub login: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            connections: 50_000,
            connections_per_address: 20_000,
            idle: Duration::from_mins(30),
            login: Duration::from_secs(30),
        }
    }
}

impl Limits {
    /// Keeps a quarter of the process's file descriptors for the log and for HTTP.
    pub(super) fn feasible(self) -> Limits {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        Limits {
            connections: self.connections.min(descriptors - descriptors / 4),
            idle: self.idle.min(TIMEOUT_MAX),
            login: self.login.min(TIMEOUT_MAX),
            ..self
        }
    }
}

/// Counts the open connections.
#[derive(Clone, Default)]
pub(super) struct Seats(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
    warned: Option<Instant>,
}

/// One connection's place, given back on drop.
pub(super) struct Seat {
    seats: Seats,
    client: IpAddr,
}

impl Seats {
    pub fn take(&self, client: IpAddr, limits: &Limits) -> Option<Seat> {
        let mut taken = self.0.lock();
        let (setting, limit) = if taken.total >= limits.connections {
            ("--max-connections", limits.connections)
        } else if taken.by_address.get(&client).copied().unwrap_or(0) >= limits.connections_per_address {
            ("--max-connections-per-address", limits.connections_per_address)
        } else {
            taken.total += 1;
            *taken.by_address.entry(client).or_default() += 1;
            return Some(Seat { seats: self.clone(), client });
        };
        if taken.warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL) {
            taken.warned = Some(Instant::now());
            warn!(%client, limit, "turning Kafka connections away, because {setting} has been reached");
        }
        None
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.0.lock();
        taken.total -= 1;
        match taken.by_address.get_mut(&self.client) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.by_address.remove(&self.client)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seats_run_out_for_an_address_then_for_all_and_come_back() {
        let (seats, limits) =
            (Seats::default(), Limits { connections: 3, connections_per_address: 2, ..Limits::default() });
        let take = |client: &str| seats.take(client.parse().unwrap(), &limits);
        let mut held = ["::1", "::1", "::1", "::2", "::3"].map(take);
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        held[0] = None;
        assert!(take("::1").is_some() && take("::3").is_some());
        drop(held);
        assert!(seats.0.lock().by_address.is_empty());
    }
}
