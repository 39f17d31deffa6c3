//! Bounds and counts a node's followers.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::ending::Ending;
use crate::browse::{Berth, Tenancy};
use crate::http::connections::Link;
use crate::http::error::{ErrorBody, ErrorKind};

/// How many beats make a timeout.
pub const BEATS: u32 = 4;
/// For the last message, once the node stops.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// For the last message otherwise. It is long, since a reader that has stalled finds it behind all that is under way.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(60);
/// While any follower waits for a berth, a holder may take nothing for so many of these.
const CROWDED_BEAT: Duration = Duration::from_millis(500);
const CROWDED_BEATS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FollowLimits {
    pub followers: usize,
    /// For a follower that takes nothing.
    pub timeout: Duration,
}

pub struct Seats {
    limits: FollowLimits,
    stop: CancellationToken,
    taken: Gauge,
    endings: Family<[(&'static str, &'static str); 1], Counter>,
}

/// Held until its connection is closed.
pub struct Seat {
    seats: Arc<Seats>,
    pub link: Link,
    pub tenancy: Tenancy,
}

impl Default for FollowLimits {
    /// Fewer than one address may have connections, so that a proxy has some left for other requests.
    fn default() -> FollowLimits {
        FollowLimits { followers: 1000, timeout: Duration::from_secs(60) }
    }
}

impl Seats {
    pub fn new(limits: FollowLimits, stop: CancellationToken, registry: &mut Registry) -> Arc<Seats> {
        let seats = Seats { limits, stop, taken: Gauge::default(), endings: Family::default() };
        registry.register("http_followers", "Open WebSockets and event streams of records", seats.taken.clone());
        registry.register("http_follower_endings", "Those that have ended, by the reason", seats.endings.clone());
        drop(seats.endings.get_or_create(&[("reason", "stalled")]));
        Arc::new(seats)
    }

    pub fn take(self: &Arc<Self>, link: Link) -> Result<Seat, ErrorBody> {
        let (others, seat) = (self.taken.inc(), Seat { seats: self.clone(), link, tenancy: Tenancy::default() });
        if (others as usize) < self.limits.followers {
            return Ok(seat);
        }
        let advice = "try again, ask another node, or raise --max-followers";
        Err(ErrorBody::new(ErrorKind::Busy, format!("the node has {} followers; {advice}", self.limits.followers)))
    }
}

impl Seat {
    pub fn timeout(&self) -> Duration {
        self.seats.limits.timeout
    }

    /// Counting these, a stall of the node itself is not taken for one of the client.
    pub fn beats(&self) -> Interval {
        let period = (self.timeout() / BEATS).max(Duration::from_millis(1));
        let mut beats = interval_at(Instant::now() + period, period);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats
    }

    pub async fn stopping(&self) {
        self.seats.stop.cancelled().await;
    }

    /// Returns once it holds a berth that another waits for, while its client takes nothing.
    pub async fn crowding(&self) {
        let (mut last, mut beats) = (None, 0);
        loop {
            Berth::wanted().await;
            let jam = self.link.traffic.jam();
            beats = if jam.is_some() && jam == last { beats + 1 } else { 0 };
            if beats >= CROWDED_BEATS && self.tenancy.holds_any() {
                return;
            }
            last = jam;
            sleep(CROWDED_BEAT).await;
        }
    }

    /// Gives `farewell` its time to tell the client of `ending`.
    pub async fn part(&self, ending: &Ending, farewell: impl Future<Output = ()>) {
        self.seats.endings.get_or_create(&[("reason", ending.reason())]).inc();
        // It would wait behind the very record that must go.
        if matches!(ending, Ending::Crowding) {
            return;
        }
        // One that answers no ping is not there to be told.
        let patience = if matches!(ending, Ending::Silent(_)) { STOP_PATIENCE } else { FAREWELL_PATIENCE };
        tokio::select! {
            () = farewell => {}
            () = sleep(patience) => {}
            () = self.crowding() => {}
            () = async { self.stopping().await; sleep(STOP_PATIENCE).await } => {}
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.taken.dec();
    }
}
