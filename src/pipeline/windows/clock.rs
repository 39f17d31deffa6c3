//! How far a partition has come in record time. One stray timestamp does not move it far.

pub struct Clock {
    /// A time that is further ahead than this counts only if the next record's is too.
    leap_ms: i64,
    reached_ms: Option<i64>,
    /// The last record's time, if it has not counted.
    stray_ms: Option<i64>,
}

impl Clock {
    pub fn new(leap_ms: i64) -> Clock {
        Clock { leap_ms, reached_ms: None, stray_ms: None }
    }

    pub fn reached_ms(&self) -> Option<i64> {
        self.reached_ms
    }

    /// If no record follows, the last one is believed.
    pub fn presumed_ms(&self) -> Option<i64> {
        self.reached_ms.max(self.stray_ms)
    }

    pub fn note(&mut self, time_ms: i64) {
        if let Some(before_ms) = self.stray_ms.take().filter(|_| !self.is_near(time_ms)) {
            let (earlier_ms, later_ms) = (before_ms.min(time_ms), before_ms.max(time_ms));
            self.raise(earlier_ms);
            if self.is_near(later_ms) {
                self.raise(later_ms);
            }
        }
        if self.is_near(time_ms) {
            self.raise(time_ms);
        } else {
            self.stray_ms = Some(time_ms);
        }
    }

    pub fn raise(&mut self, time_ms: i64) {
        self.reached_ms = self.reached_ms.max(Some(time_ms));
    }

    fn is_near(&self, time_ms: i64) -> bool {
        self.reached_ms.is_some_and(|reached_ms| time_ms <= reached_ms + self.leap_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached(times: &[i64]) -> Option<i64> {
        let mut clock = Clock::new(60);
        times.iter().for_each(|&time| clock.note(time));
        clock.reached_ms()
    }

    #[test]
    fn a_leap_counts_once_the_next_record_makes_it_too() {
        assert_eq!(reached(&[5]), None);
        assert_eq!(reached(&[5, 1]), Some(5));
        assert_eq!(reached(&[1, 2, 62, 3]), Some(62));
        assert_eq!(reached(&[1, 2, 900, 3, 900, 4]), Some(4));
        assert_eq!(reached(&[900, 1, 2]), Some(2));
        assert_eq!(reached(&[1, 2, 900, 901]), Some(901));
        assert_eq!(reached(&[1, 2, 9000, 900, 901]), Some(901));
        assert_eq!(reached(&[100, 200, 300, 400]), Some(300));
    }
}
