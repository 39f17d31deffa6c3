//! A run's losses, in a bounded number of points.

use serde::{Deserialize, Serialize};

use crate::cluster::catalog::{Point, RunProgress};

const POINTS_MAX: usize = 100;

/// Kept beside a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Curve {
    losses: Vec<f32>,
    tokens: u64,
    seconds: f64,
}

impl Curve {
    pub fn push(&mut self, loss: f32, tokens: usize, seconds: f64) {
        self.losses.push(loss);
        self.tokens += tokens as u64;
        self.seconds += seconds;
    }

    /// False if it does not reach that far.
    pub fn cut_to(&mut self, steps: usize) -> bool {
        self.losses.truncate(steps);
        self.losses.len() == steps
    }

    pub fn progress(&self, steps: usize) -> RunProgress {
        let stride = steps.div_ceil(POINTS_MAX).max(1);
        let point = |(place, losses): (usize, &[f32])| Point {
            step: place * stride + losses.len(),
            loss: losses.iter().copied().map(f64::from).sum::<f64>() / losses.len() as f64,
        };
        RunProgress {
            steps,
            steps_done: self.losses.len(),
            tokens_per_second: if self.seconds > 0.0 { (self.tokens as f64 / self.seconds).round() } else { 0.0 },
            curve: self.losses.chunks(stride).enumerate().map(point).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_averaged_into_a_hundred_points_that_end_at_its_last_step() {
        let mut curve = Curve::default();
        (1..=995).for_each(|step| curve.push(step as f32, 50, 0.5));
        let RunProgress { curve, tokens_per_second, .. } = curve.progress(1000);
        assert_eq!((curve.len(), tokens_per_second), (100, 100.0));
        assert_eq!((curve[0], curve[99]), (Point { step: 10, loss: 5.5 }, Point { step: 995, loss: 993.0 }));
    }
}
