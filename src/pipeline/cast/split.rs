//! Gives each key to one version, the same on every node, by weighted rendezvous hashing.
//!
//! Each version draws a waiting time for the key, at a rate that is its share, and the shortest wins. A draw depends on
//! nothing but the key and the version, so a change to one version's weight moves keys only to it or from it.

use sha2::{Digest, Sha256};

use crate::cluster::catalog::VariantId;
use crate::manifest::Name;

#[derive(Default)]
pub struct Split {
    /// Has the pipeline's name in it, so that the same keys are not in every canary.
    hasher: Sha256,
    shares: Vec<(VariantId, f64)>,
}

impl Split {
    pub fn new(pipeline: &Name, shares: impl Iterator<Item = (VariantId, f64)>) -> Split {
        let hasher = Sha256::new().chain_update(pipeline.as_str()).chain_update([0]);
        Split { hasher, shares: shares.filter(|&(_, share)| share > 0.0).collect() }
    }

    pub fn draw(&self, key: &[u8]) -> Option<VariantId> {
        let digest = self.hasher.clone().chain_update(key).finalize();
        let seed = u64::from_le_bytes(std::array::from_fn(|place| digest[place]));
        let waits = self.shares.iter().map(|&(id, share)| (id, -uniform(seed, id).ln() / share));
        waits.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(id, _)| id)
    }
}

/// The `id`th number of SplitMix64, above 0 and at most 1. It is written out because it may never change.
fn uniform(seed: u64, id: VariantId) -> f64 {
    let mut bits = seed.wrapping_add(u64::from(id.0).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (((bits ^ (bits >> 31)) >> 11) + 1) as f64 / (1_u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 10_000;

    /// The version of each key.
    fn drawn(weights: &[f64]) -> Vec<usize> {
        let split = Split::new(&"p".parse().unwrap(), (0..).map(VariantId).zip(weights.iter().copied()));
        (0..KEYS).map(|key| split.draw(format!("user-{key}").as_bytes()).unwrap().0 as usize).collect()
    }

    #[test]
    fn keys_are_shared_by_weight() {
        let (weights, versions) = ([0.6, 0.0, 0.3, 0.1], drawn(&[0.6, 0.0, 0.3, 0.1]));
        for (version, weight) in weights.into_iter().enumerate() {
            let share = versions.iter().filter(|&&drawn| drawn == version).count() as f64 / KEYS as f64;
            assert!((share - weight).abs() <= 0.15 * weight.min(0.1), "{version} has {share}");
        }
    }

    #[test]
    fn a_version_that_grows_or_comes_takes_keys_and_no_others_move() {
        let before = drawn(&[6.0, 3.0, 1.0]);
        for (weights, taker) in [(&[6.0, 3.0, 4.0][..], 2), (&[6.0, 3.0, 1.0, 2.0], 3), (&[9.0, 3.0, 1.0], 0)] {
            let moved = Vec::from_iter(drawn(weights).into_iter().zip(&before).filter(|(now, was)| now != *was));
            assert!(!moved.is_empty() && moved.iter().all(|&(now, _)| now == taker));
        }
    }
}
