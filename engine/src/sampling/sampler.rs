//! One request's draws.

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Sampling;
use crate::backend::Draw;

/// Below this temperature the choice is greedy in all but name, and dividing by it could overflow.
const GREEDY_BELOW: f64 = 1e-5;

pub struct Sampler {
    settings: Draw,
    random: ChaCha8Rng,
}

impl Sampler {
    /// Each of a request's choices has its own stream of the seed's numbers.
    pub fn new(sampling: &Sampling, choice: usize) -> Self {
        let Sampling { temperature, top_k, top_p, seed, .. } = *sampling;
        let drawn = Draw { temperature: temperature as f32, top_k, top_p: top_p as f32, point: 0 };
        let settings = if temperature < GREEDY_BELOW { Draw::GREEDY } else { drawn };
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(choice as u64);
        Self { settings, random }
    }

    /// The draw for the answer's token at `index`. It follows from the seed alone, so a step may be run again.
    pub fn draw(&mut self, index: usize) -> Draw {
        self.random.set_word_pos(index as u128);
        Draw { point: self.random.next_u32(), ..self.settings }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::{GenerationConfig, SamplingOptions};

    fn sampler(temperature: f64, seed: u64) -> Sampler {
        let defaults = GenerationConfig::default().resolve(&SamplingOptions::default(), 1);
        Sampler::new(&Sampling { temperature, top_p: 0.5, top_k: 3, seed, ..defaults }, 0)
    }

    #[test]
    fn a_draw_depends_on_the_seed_and_the_index_and_not_on_earlier_draws() {
        let [first, _, third, again] = {
            let mut sampler = sampler(1.0, 7);
            [0, 1, 2, 0].map(|index| sampler.draw(index))
        };
        assert_eq!((again, sampler(1.0, 7).draw(2)), (first, third));
        assert!(first != third && first != sampler(1.0, 8).draw(0));
        assert_eq!((first.temperature, first.top_k, first.top_p), (1.0, 3, 0.5));
    }

    #[test]
    fn a_temperature_too_small_to_divide_by_is_greedy() {
        assert_eq!(sampler(1e-40, 7).draw(0).temperature, 0.0);
    }
}
