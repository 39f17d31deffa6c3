//! The compiled schemas that were used last.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{Schema, SchemaError, Source};
use crate::cluster::catalog::schemas::{Schema as Stored, SchemaId, Schemas};

/// Room for the largest schema.
const WEIGHT_BYTES_MAX: usize = 128 << 20;
/// What the smallest schema weighs.
const ENTRY_BYTES: usize = 4 << 10;

static CACHE: LazyLock<Cache> = LazyLock::new(|| Cache::with_room(WEIGHT_BYTES_MAX));

type Outcome = Result<Arc<Schema>, SchemaError>;

pub struct Cache {
    shelf: Mutex<Shelf>,
    weight_bytes_max: usize,
}

#[derive(Default)]
struct Shelf {
    entries: BTreeMap<SchemaId, Entry>,
    weight_bytes: usize,
    uses: u64,
}

struct Entry {
    stored: Arc<Stored>,
    outcome: Outcome,
    last_use: u64,
}

/// `stored` is one of `schemas`.
pub fn compiled(schemas: &Schemas, stored: &Arc<Stored>) -> Outcome {
    CACHE.get(schemas, stored)
}

impl Cache {
    pub fn with_room(weight_bytes_max: usize) -> Cache {
        Cache { shelf: Mutex::default(), weight_bytes_max }
    }

    pub fn get(&self, schemas: &Schemas, stored: &Arc<Stored>) -> Outcome {
        if let Some(known) = self.shelf.lock().get(stored) {
            return known;
        }
        let references = Source::all(schemas, &stored.references);
        let outcome = Schema::compile(stored.kind, &stored.text, &references).map(Arc::new);
        self.shelf.lock().put(stored, outcome.clone(), self.weight_bytes_max);
        outcome
    }
}

impl Shelf {
    fn get(&mut self, stored: &Stored) -> Option<Outcome> {
        let entry = self.entries.get_mut(&stored.id).filter(|entry| entry.stored.fingerprint == stored.fingerprint)?;
        self.uses += 1;
        entry.last_use = self.uses;
        Some(entry.outcome.clone())
    }

    fn put(&mut self, stored: &Arc<Stored>, outcome: Outcome, weight_bytes_max: usize) {
        self.uses += 1;
        let entry = Entry { stored: stored.clone(), outcome, last_use: self.uses };
        self.weight_bytes += entry.weight_bytes();
        self.weight_bytes -= self.entries.insert(stored.id, entry).map_or(0, |old| old.weight_bytes());
        while self.weight_bytes > weight_bytes_max
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.weight_bytes -= self.entries.remove(&oldest).map_or(0, |old| old.weight_bytes());
        }
    }
}

impl Entry {
    fn weight_bytes(&self) -> usize {
        ENTRY_BYTES + self.outcome.as_ref().map_or(self.stored.text.len(), |schema| schema.weight_bytes())
    }
}
