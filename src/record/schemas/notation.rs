//! How dates, times and decimals are written. Each gives `None` for a value that its notation has no room for.

pub const SECOND_NANOS: i128 = 1_000_000_000;
const DAY_NANOS: i128 = 86_400 * SECOND_NANOS;
/// Finding the digits takes the square of this.
const DECIMAL_BYTES_MAX: usize = 64;
const SCALE_MAX: u64 = 128;

/// Of days since 1970, for the years 1 to 9999.
pub fn date(days: i64) -> Option<String> {
    // Years that begin in March have their leap day last, and repeat after 400.
    let since_year_0 = Some(days).filter(|days| (-719_162..=2_932_896).contains(days))? + 719_468;
    let (cycles, mut day) = (since_year_0 / 146_097, since_year_0 % 146_097);
    let mut year = cycles * 400;
    for (years, days, count_max) in [(100, 36_524, 3), (4, 1_461, 24), (1, 365, 3)] {
        let count = (day / days).min(count_max);
        (year, day) = (year + count * years, day - count * days);
    }
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    Some(format!("{:04}-{:02}-{day:02}", year + month / 10, (month + 2) % 12 + 1))
}

/// Of nanoseconds since midnight.
pub fn time(nanos: i128) -> Option<String> {
    let seconds = Some(nanos).filter(|nanos| (0..DAY_NANOS).contains(nanos))? / SECOND_NANOS;
    Some(format!("{:02}:{:02}:{:02}{}", seconds / 3600, seconds / 60 % 60, seconds % 60, fraction(nanos)))
}

/// Of nanoseconds since 1970. `zone` ends it.
pub fn timestamp(nanos: i128, zone: &str) -> Option<String> {
    let date = date(nanos.div_euclid(DAY_NANOS).try_into().ok()?)?;
    Some(format!("{date}T{}{zone}", time(nanos.rem_euclid(DAY_NANOS))?))
}

pub fn duration(nanos: i128) -> String {
    format!("{}{}{}s", if nanos < 0 { "-" } else { "" }, nanos.abs() / SECOND_NANOS, fraction(nanos.abs()))
}

/// In as many threes of digits as it needs.
fn fraction(nanos: i128) -> String {
    format!(".{:09}", nanos % SECOND_NANOS).trim_end_matches("000").trim_end_matches('.').to_owned()
}

/// The JSON number for a big-endian two's complement integer, with `scale` of its digits after the point.
pub fn decimal(unscaled: &[u8], scale: i64) -> Option<String> {
    if unscaled.len() > DECIMAL_BYTES_MAX || scale.unsigned_abs() > SCALE_MAX {
        return None;
    }
    let (is_negative, mut magnitude) = (unscaled.first().is_some_and(|&byte| byte >= 0x80), unscaled.to_vec());
    if is_negative {
        let mut carry = true;
        magnitude.iter_mut().rev().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
    }
    let (places, mut reversed) = (scale.max(0) as usize, String::new());
    while reversed.len() <= places || magnitude.iter().any(|&byte| byte != 0) {
        let remainder = magnitude.iter_mut().fold(0, |remainder, byte| {
            let dividend = remainder * 256 + u16::from(*byte);
            *byte = (dividend / 10) as u8;
            dividend % 10
        });
        reversed.push(char::from(b'0' + remainder as u8));
    }
    if places > 0 {
        reversed.insert(places, '.');
    }
    let exponent = if scale < 0 { format!("e{}", -scale) } else { String::new() };
    Some(is_negative.then_some('-').into_iter().chain(reversed.chars().rev()).chain(exponent.chars()).collect())
}
