//! A point in time, as flags such as `--from` take it.

use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use crate::cluster::now_ms;

/// In milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub i64);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Moment, Self::Err> {
        Moment::parse(text.trim(), now_ms())
            .ok_or("expected a time like 2026-03-01T09:30:00Z, a date like 2026-03-01, or how long ago, like 2h")
    }
}

impl Moment {
    fn parse(text: &str, now_ms: i64) -> Option<Moment> {
        let ago =
            if text == "now" { Ok(Duration::ZERO) } else { humantime::parse_duration(text.trim_end_matches(" ago")) };
        if let Ok(ago) = ago {
            return Some(Moment(now_ms.saturating_sub(ago.as_millis().try_into().ok()?).max(0)));
        }
        let (local, ahead_ms) = split_zone(text).unwrap_or((text, 0));
        let midnight = if local.len() == "2026-03-01".len() { "T00:00:00" } else { "" };
        let time = humantime::parse_rfc3339_weak(&format!("{}{midnight}", local.to_ascii_uppercase())).ok()?;
        Some(Moment(time.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64 - ahead_ms))
    }
}

/// Takes off an ending such as `+05:30`, and gives how far that zone is ahead of UTC.
fn split_zone(text: &str) -> Option<(&str, i64)> {
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+05:30".len())?)?;
    let (sign, zone) = zone.strip_prefix('+').map(|zone| (1, zone)).or_else(|| Some((-1, zone.strip_prefix('-')?)))?;
    let (hours, minutes) = zone.split_once(':')?;
    let (hours, minutes) = (i64::from(hours.parse::<u8>().ok()?), i64::from(minutes.parse::<u8>().ok()?));
    (hours < 24 && minutes < 60).then_some((local, sign * (hours * 60 + minutes) * 60_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_a_date_or_a_while_ago() {
        let (day, hour) = (1_772_323_200_000, 3_600_000);
        let cases = [
            ("2026-03-01", day),
            ("2026-03-01T02:00:00.25Z", day + 2 * hour + 250),
            ("2026-03-01 02:00:00", day + 2 * hour),
            ("2026-03-01T05:30:00+05:30", day),
            ("2026-02-28T16:00:00-08:00", day),
            ("now", day),
            ("1h 30m", day - hour * 3 / 2),
            ("2d ago", day - 48 * hour),
            ("100years", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(Moment::parse(text, day), Some(Moment(expected)), "{text}");
        }
        for text in ["", "yesterday", "12", "-2h", "2026-02-30", "2026-03-01T00:00:00+25:00", "2026-03-0é"] {
            assert_eq!(Moment::parse(text, day), None, "{text}");
        }
    }
}
