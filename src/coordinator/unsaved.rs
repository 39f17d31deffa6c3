//! Changes that the log does not have yet. One that is made again during a write waits for the next.

use std::borrow::Borrow;
use std::collections::BTreeMap;

pub struct Unsaved<K, V> {
    /// With whether a write has taken it as it now is.
    entries: BTreeMap<K, (V, bool)>,
}

impl<K, V> Default for Unsaved<K, V> {
    fn default() -> Self {
        Unsaved { entries: BTreeMap::new() }
    }
}

impl<K: Ord, V> Unsaved<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.entries.insert(key, (value, false));
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.entries.get(key)?.0)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// A write that fails needs no undoing: the next takes the same again.
    pub fn begin_save(&mut self) -> impl Iterator<Item = &K> {
        self.entries.values_mut().for_each(|(_, taken)| *taken = true);
        self.entries.keys()
    }

    pub fn finish_save(&mut self) {
        self.entries.retain(|_, (_, taken)| !*taken);
    }
}
