//! The pause that a server has asked for, which all requests sit out.

use std::time::{Duration, Instant, SystemTime};

use ureq::http::HeaderMap;

/// For a 429 that names none.
pub const PAUSE_DEFAULT: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(100);
/// A wrong header must not stop a pipeline for days. The server can ask again.
const PAUSE_MAX: Duration = Duration::from_secs(600);
/// Pauses with no answer between them are routine up to this long.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Option<Spell>);

struct Spell {
    /// The last answer, or else the first pause.
    since: Instant,
    until: Instant,
}

impl Throttle {
    pub fn handle_pause(&mut self, pause: Duration, now: Instant) {
        let until = now + pause.clamp(PAUSE_MIN, PAUSE_MAX);
        self.0 = Some(match self.spell(now) {
            Some(spell) => Spell { since: spell.since, until: until.max(spell.until) },
            None => Spell { since: now, until },
        });
    }

    pub fn handle_answer(&mut self, now: Instant) {
        self.0.take_if(|spell| spell.until <= now);
        self.0.iter_mut().for_each(|spell| spell.since = now);
    }

    pub fn pause(&self, now: Instant) -> Option<Duration> {
        Some(self.0.as_ref()?.until.saturating_duration_since(now)).filter(|left| !left.is_zero())
    }

    /// Whether it has gone on, or will, for long enough that someone should know.
    pub fn is_lasting(&self, now: Instant) -> bool {
        self.spell(now).is_some_and(|spell| spell.until > spell.since + PATIENCE)
    }

    fn spell(&self, now: Instant) -> Option<&Spell> {
        self.0.as_ref().filter(|spell| now < spell.until + PATIENCE)
    }
}

/// From `Retry-After`, which holds seconds or a date.
pub fn pause_in(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(parse_date(text)?.duration_since(now).unwrap_or_default()),
    }
}

/// Such as `Sun, 06 Nov 1994 08:49:37 GMT`.
fn parse_date(text: &str) -> Option<SystemTime> {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let [_, day, month, year, time, "GMT"] = Vec::from_iter(text.split(' '))[..] else { return None };
    let month = 1 + MONTHS.iter().position(|name| *name == month)?;
    humantime::parse_rfc3339(&format!("{year}-{month:02}-{day}T{time}Z")).ok()
}
