//! The newest offset of each key, in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::Offset;

/// Keys are known by 128 bits of a hash with a secret seed, so no producer can make two of them collide.
pub(super) struct Keys {
    newest: HashMap<[u64; 2], Offset>,
    seed: RandomState,
    count_max: usize,
}

impl Keys {
    pub fn new(count_max: usize) -> Keys {
        Keys { newest: HashMap::new(), seed: RandomState::new(), count_max }
    }

    /// False if there is no room. Offsets come in rising order.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.digest(key);
        let has_room = self.newest.len() < self.count_max || self.newest.contains_key(&digest);
        if has_room {
            self.newest.insert(digest, offset);
        }
        has_room
    }

    pub fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        self.newest.get(&self.digest(key)).is_some_and(|&newest| newest > offset)
    }

    fn digest(&self, key: &[u8]) -> [u64; 2] {
        [0_u8, 1].map(|half| self.seed.hash_one((half, key)))
    }
}
