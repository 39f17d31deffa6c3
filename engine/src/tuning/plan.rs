//! Which examples each step takes, and how far it moves. Both follow from the step's number alone.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The most examples in a step.
    pub batch: usize,
    pub epochs: usize,
    pub learning_rate: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub examples: usize,
    pub pace: Pace,
    pub seed: u64,
}

impl Plan {
    pub fn steps(&self) -> usize {
        self.pace.epochs * self.steps_per_epoch()
    }

    fn steps_per_epoch(&self) -> usize {
        self.examples.div_ceil(self.pace.batch)
    }

    /// Each epoch is shuffled anew and cut evenly, so that no step rests on a few leftovers.
    pub fn batch(&self, step: usize) -> Vec<usize> {
        let steps = self.steps_per_epoch();
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        // Stream 0 is for the first weights.
        random.set_stream(1 + (step / steps) as u64);
        let mut order: Vec<_> = (0..self.examples).collect();
        order.shuffle(&mut random);
        let start = |nth| nth * self.examples / steps;
        order[start(step % steps)..start(step % steps + 1)].to_vec()
    }

    /// Rises over the first tenth of the steps, and then falls towards 0, both in a straight line.
    pub fn learning_rate(&self, step: usize) -> f32 {
        let (steps, rising) = (self.steps(), self.steps().div_ceil(10));
        let (up, down) = ((step + 1) as f32 / rising as f32, (steps - step) as f32 / (steps - rising + 1) as f32);
        self.pace.learning_rate * up.min(down)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(examples: usize, epochs: usize) -> Plan {
        Plan { examples, pace: Pace { batch: 4, epochs, learning_rate: 1.0 }, seed: 3 }
    }

    #[test]
    fn every_epoch_has_every_example_once_in_even_batches() {
        for examples in 1..40 {
            let plan = plan(examples, 2);
            let batches: Vec<_> = (0..plan.steps()).map(|step| plan.batch(step)).collect();
            assert!(batches.iter().all(|batch| (examples.min(2)..=4).contains(&batch.len())), "{batches:?}");
            let [mut first, mut second] = [0, 1].map(|epoch| batches.concat()[epoch * examples..][..examples].to_vec());
            assert!(examples < 8 || first != second);
            first.sort_unstable();
            second.sort_unstable();
            assert!(first == second && first.into_iter().eq(0..examples));
        }
    }

    #[test]
    fn the_rate_reaches_its_peak_after_a_tenth_and_is_never_zero() {
        assert_eq!(plan(1, 1).learning_rate(0), 1.0);
        assert_eq!([0, 3, 4, 39].map(|step| plan(16, 10).learning_rate(step)), [0.25, 1.0, 36.0 / 37.0, 1.0 / 37.0]);
    }
}
