//! All that systemd is told, over the socket of `Type=notify`. Without that socket, nothing is sent.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sd_notify::NotifyState;

use crate::http::Observer;
use crate::telemetry::Activity;

/// How much longer a start, a reload or a stop may take after each sign of life.
pub const EXTENSION: Duration = Duration::from_secs(60);
/// No record depends on a clean stop, so one that hangs where the probe does not look is left to systemd's timeout.
const STOP_EXTENDED_MAX: Duration = Duration::from_secs(300);
const OBSERVE_PERIOD: Duration = Duration::from_secs(2);
/// systemd drops a message of over 4,096 bytes, with the `READY=1` in it.
const STATUS_BYTES_MAX: usize = 1024;

#[derive(Default)]
pub enum Stage {
    #[default]
    Starting,
    /// With what the last reload left to say.
    Serving(Option<String>),
    Reloading,
    /// Since when.
    Stopping(Instant),
    /// With the failure.
    Stopped(Option<String>),
}

pub struct Herald {
    is_heard: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// Whether and where the node serves.
    condition: String,
    /// Why the watchdog gets no beats.
    stuck: Option<String>,
    sent: String,
}

impl Herald {
    pub fn new() -> Arc<Herald> {
        let is_heard = std::env::var_os("NOTIFY_SOCKET").is_some();
        let herald = Arc::new(Herald { is_heard, state: Mutex::default() });
        let listener = herald.clone();
        Activity::on_change(move || listener.tell(Vec::new(), |_| {}));
        herald
    }

    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    /// Whether systemd is timing a start, a reload or a stop that may take longer.
    pub fn is_timed(&self) -> bool {
        self.state.lock().stage.is_extended(Instant::now())
    }

    pub fn enter(&self, stage: Stage) {
        let news = match stage {
            Stage::Starting => vec![extension()],
            Stage::Serving(_) => vec![NotifyState::Ready],
            Stage::Reloading => {
                [NotifyState::Reloading, extension()].into_iter().chain(NotifyState::monotonic_usec_now()).collect()
            }
            Stage::Stopping(_) => vec![NotifyState::Stopping, extension()],
            Stage::Stopped(_) => Vec::new(),
        };
        self.tell(news, |state| state.stage = stage);
    }

    /// Ends systemd's wait for a node that is still starting.
    pub fn release(&self) {
        self.tell(vec![NotifyState::Ready], |_| {});
    }

    /// An extension also puts the watchdog off, so it must be earned like a beat.
    pub fn beat(&self, is_watched: bool) {
        let news = [is_watched.then_some(NotifyState::Watchdog), self.is_timed().then(extension)];
        self.tell(news.into_iter().flatten().collect(), |state| state.stuck = None);
    }

    pub fn stuck(&self, why: String) {
        self.tell(Vec::new(), |state| state.stuck = Some(why));
    }

    pub fn observe(&self, observer: &Observer) {
        let condition = match observer.obstacle() {
            Some(obstacle) => format!("Not ready: {obstacle}"),
            None => format!("Serving Kafka on {} and HTTP on {}", observer.node.kafka, observer.node.http),
        };
        self.tell(Vec::new(), |state| state.condition = condition);
    }

    pub async fn follow(&self, observer: &Observer) {
        if self.is_heard {
            loop {
                tokio::time::sleep(OBSERVE_PERIOD).await;
                self.observe(observer);
            }
        }
    }

    /// Sends `news`, and the status if `change` has made it another. The lock keeps the messages in order.
    fn tell(&self, news: Vec<NotifyState<'static>>, change: impl FnOnce(&mut State)) {
        static COMPLAINT: Once = Once::new();
        if !self.is_heard {
            return;
        }
        let mut state = self.state.lock();
        change(&mut state);
        let status = state.status(Activity::latest().as_deref());
        let changed = (status != state.sent).then_some(NotifyState::Status(&status));
        let message = Vec::from_iter(changed.into_iter().chain(news.iter().cloned()));
        if !message.is_empty()
            && let Err(error) = sd_notify::notify(&message)
        {
            COMPLAINT.call_once(|| tracing::warn!("cannot reach systemd through NOTIFY_SOCKET: {error}"));
        }
        state.sent = status;
    }
}

impl Stage {
    fn is_extended(&self, now: Instant) -> bool {
        match *self {
            Stage::Starting | Stage::Reloading => true,
            Stage::Stopping(since) => now < since + STOP_EXTENDED_MAX,
            Stage::Serving(_) | Stage::Stopped(_) => false,
        }
    }
}

impl State {
    /// One line, since a second would be taken for another command.
    fn status(&self, activity: Option<&str>) -> String {
        let stage = |name: &str| activity.map_or(name.to_owned(), |activity| format!("{name}: {activity}"));
        let status = match (&self.stage, &self.stuck) {
            (Stage::Stopped(None), _) => "Stopped".to_owned(),
            (Stage::Stopped(Some(failure)), _) => format!("Failed: {failure}"),
            (_, Some(why)) => format!("Stuck: {why}"),
            (Stage::Starting, _) => stage("Starting"),
            (Stage::Reloading, _) => stage("Reloading"),
            (Stage::Stopping(_), _) => stage("Stopping"),
            (Stage::Serving(remark), _) => {
                let parts = [Some(self.condition.as_str()), activity, remark.as_deref()];
                Vec::from_iter(parts.into_iter().flatten()).join("; ")
            }
        };
        status[..status.floor_char_boundary(STATUS_BYTES_MAX)].replace(char::is_control, " ")
    }
}

fn extension() -> NotifyState<'static> {
    NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_is_not_extended_for_ever() {
        let since = Instant::now();
        let is_extended = |seconds| Stage::Stopping(since).is_extended(since + Duration::from_secs(seconds));
        assert_eq!([0, 299, 300].map(is_extended), [true, true, false]);
    }

    #[test]
    fn a_status_is_one_short_line() {
        let stage = Stage::Serving(Some(format!("a\nSTOPPING=1 {}", "é".repeat(5000))));
        let status = State { stage, condition: "Serving".to_owned(), ..State::default() }.status(Some("loading"));
        assert!(status.starts_with("Serving; loading; a STOPPING=1 é") && status.len() <= STATUS_BYTES_MAX, "{status}");
    }
}
