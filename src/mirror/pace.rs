//! How much to send at once.

use std::time::Duration;

const BYTES_MIN: usize = 64 << 10;
const BYTES_MAX: usize = 4 << 20;
/// A fetch is measured compressed, and is held decompressed.
const SWOLLEN_BYTES: usize = 32 << 20;
const QUICK: Duration = Duration::from_secs(1);
/// Far below the time after which a request is given up.
const SLOW: Duration = Duration::from_secs(8);

/// The bytes of one round trip. Too few would leave a fast link idle, and too many would never cross a slow one in time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace(pub usize);

impl Pace {
    pub const FIRST: Pace = Pace(4 * BYTES_MIN);

    /// The pace after `bytes` took so long. A round trip that was not nearly full says nothing of a larger one.
    pub fn after(self, bytes: usize, took: Duration) -> Pace {
        if took > SLOW || bytes > SWOLLEN_BYTES {
            Pace((self.0 / 4).max(BYTES_MIN))
        } else if took < QUICK && (self.0 / 2..=SWOLLEN_BYTES / 4).contains(&bytes) {
            Pace((self.0 * 4).min(BYTES_MAX))
        } else {
            self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_where_a_round_trip_fills_the_link_and_ends_in_time() {
        for bytes_per_second in [10e3, 100e3, 1e6, 1e9] {
            let took = |pace: Pace| Duration::from_secs_f64(0.05 + pace.0 as f64 / bytes_per_second);
            for first in [Pace::FIRST, Pace(BYTES_MAX)] {
                let pace = (0..5).fold(first, |pace, _| pace.after(pace.0, took(pace)));
                assert!(took(pace) <= SLOW && (took(pace) >= QUICK || pace.0 == BYTES_MAX), "{pace:?}");
            }
        }
        assert_eq!(Pace::FIRST.after(100, Duration::ZERO), Pace::FIRST);
    }

    #[test]
    fn records_that_compress_well_are_fetched_in_smaller_hauls() {
        for ratio in [10, 100, 400] {
            for first in [Pace::FIRST, Pace(BYTES_MAX)] {
                let next = |pace: Pace| pace.after(pace.0 * ratio, Duration::ZERO);
                let pace = (0..5).fold(first, |pace, _| next(pace));
                assert!(pace.0 * ratio <= SWOLLEN_BYTES && next(pace) == pace, "{ratio}: {pace:?}");
            }
        }
    }
}
