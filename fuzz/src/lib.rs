//! What makes a fuzz target of two functions. `docs/fuzzing.md` has the method.

#[path = "../../storage/tests/batch/allocator.rs"]
mod allocator;

use std::path::PathBuf;
use std::{env, fs};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub use allocator::measured;

const MUTANTS_PER_SEED: usize = 50;

/// Declares a program's entry: libFuzzer's under `fuzz/run`, and otherwise a [`rehearse`].
///
/// `$check` panics on a fault, and returns whether a parser accepted the input. `$seeds` returns inputs that it does.
#[macro_export]
macro_rules! target {
    ($check:path, $seeds:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $crate::plant($seeds()), |input: &[u8]| {
            $check(input);
        });

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::rehearse($check, $seeds());
        }
    };
}

/// Writes the seeds into the folder `$CORPUS`, before libFuzzer reads it.
pub fn plant(seeds: Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is a writable folder");
    }
}

/// Checks every seed, and the same few mutants of it on every run.
pub fn rehearse(check: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>) {
    let mut random = StdRng::seed_from_u64(1);
    let (mut accepted, mut refused) = (0, 0);
    for seed in &seeds {
        assert!(check(seed), "a seed is refused: {seed:02x?}");
        for _ in 0..MUTANTS_PER_SEED {
            let mut mutant = seed.clone();
            let (at, byte) = (random.random_range(0..seed.len()), random.random::<u8>() >> random.random_range(0..8));
            match random.random_range(0..4) {
                0 => mutant.truncate(at),
                1 => mutant.insert(at, byte),
                _ => mutant[at] = byte,
            }
            if check(&mutant) { accepted += 1 } else { refused += 1 }
        }
    }
    assert!(accepted > seeds.len() && refused > seeds.len(), "{accepted} mutants were accepted and {refused} refused");
}
