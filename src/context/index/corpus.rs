//! What is kept in memory of one generation: each passage's vector, who may find it, and whether the graph has it.
//!
//! It does no I/O. The graph holds the vectors of the passages that are not `unlinked`, and those that have `departed`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::slots::{Slot, SlotSet, Slots};
use super::vector::{Nearness, Vector};
use crate::context::document::Scalar;

/// About what the maps take for a passage that is a document of its own.
const BOOKKEEPING_BYTES: usize = 200;

/// A vector's digest, so a graph that was saved at any time is right about those that it has. Passages with equal
/// vectors share one place in it. Many places would be linked only to each other, and trap the searches that meet them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VectorId(pub u64);

/// Something that a search can demand of a document.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    Tenant(String),
    Field(String, Scalar),
}

/// A document must have one of these.
pub type Demand = Vec<Label>;

#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub key: Arc<str>,
    pub chunk: u32,
    pub score: f32,
}

pub struct Corpus {
    slots: Slots<Holder>,
    documents: HashMap<Arc<str>, Entry>,
    by_id: BTreeSet<(VectorId, Slot)>,
    by_label: HashMap<Arc<Label>, BTreeSet<Slot>>,
    unlinked: BTreeSet<Slot>,
    departed: BTreeSet<VectorId>,
}

struct Holder {
    id: VectorId,
    key: Arc<str>,
    chunk: u32,
}

struct Entry {
    slots: Box<[Slot]>,
    labels: Box<[Arc<Label>]>,
    /// Of the documents' topic. Its texts are filed under it.
    partition: u32,
}

impl Default for Corpus {
    fn default() -> Corpus {
        Corpus {
            slots: Slots::new(0),
            documents: HashMap::new(),
            by_id: BTreeSet::new(),
            by_label: HashMap::new(),
            unlinked: BTreeSet::new(),
            departed: BTreeSet::new(),
        }
    }
}

impl Corpus {
    pub fn dimensions(&self) -> usize {
        self.slots.dimensions()
    }

    pub fn documents(&self) -> usize {
        self.documents.len()
    }

    pub fn passages(&self) -> usize {
        self.by_id.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.slots.vector_bytes() + self.passages() * BOOKKEEPING_BYTES
    }

    /// For a key that it does not have. False, and nothing is added, if the vectors are not as long as the others.
    pub fn add(&mut self, key: &str, labels: BTreeSet<Label>, vectors: &[Vector]) -> bool {
        let Some(dimensions) = vectors.first().map(|vector| vector.numbers().len()) else { return false };
        if self.documents.is_empty() && dimensions != self.dimensions() {
            self.slots = Slots::new(dimensions);
        }
        if dimensions == 0 || vectors.iter().any(|vector| vector.numbers().len() != self.dimensions()) {
            return false;
        }
        let key = Arc::<str>::from(key);
        let slots = Box::<[_]>::from_iter((0..).zip(vectors).map(|(chunk, vector)| self.seat(&key, chunk, vector)));
        let labels = labels.into_iter().map(|label| {
            let label = self.by_label.get_key_value(&label).map_or_else(|| Arc::new(label), |(known, _)| known.clone());
            self.by_label.entry(label.clone()).or_default().extend(&slots);
            label
        });
        let labels = labels.collect();
        self.documents.insert(key, Entry { slots, labels, partition: 0 });
        true
    }

    pub fn note_partition(&mut self, key: &str, partition: u32) {
        if let Some(entry) = self.documents.get_mut(key) {
            entry.partition = partition;
        }
    }

    pub fn partition_of(&self, key: &str) -> Option<u32> {
        self.documents.get(key).map(|entry| entry.partition)
    }

    /// Gives how many passages it had.
    pub fn remove(&mut self, key: &str) -> usize {
        let Some(Entry { slots, labels, .. }) = self.documents.remove(key) else { return 0 };
        for label in labels {
            let bearers = self.by_label.get_mut(&label).expect("this document bears it");
            slots.iter().for_each(|slot| _ = bearers.remove(slot));
            if bearers.is_empty() {
                self.by_label.remove(&label);
            }
        }
        for &slot in &slots {
            let Holder { id, .. } = self.slots.release(slot);
            self.by_id.remove(&(id, slot));
            if !self.unlinked.remove(&slot) && self.slots_of(id).next().is_none() {
                self.departed.insert(id);
            }
        }
        slots.len()
    }

    fn seat(&mut self, key: &Arc<str>, chunk: u32, vector: &Vector) -> Slot {
        let digest = Sha256::digest(vector.to_bytes());
        // usearch keeps the largest key for itself.
        let id = VectorId(u64::from_le_bytes(digest[..8].try_into().expect("it is longer")) >> 1);
        let is_linked = self.departed.remove(&id) || self.slots_of(id).take(1).any(|it| !self.unlinked.contains(&it));
        let slot = self.slots.take(Holder { id, key: key.clone(), chunk }, vector.numbers());
        self.by_id.insert((id, slot));
        if !is_linked {
            self.unlinked.insert(slot);
        }
        slot
    }

    /// The passages that meet every demand. `None` if there is none to meet.
    pub fn sift(&self, demands: &[Demand]) -> Option<SlotSet> {
        let bearers = |label| self.by_label.get(label).into_iter().flatten().copied();
        demands.iter().map(|demand| self.slots.set_of(demand.iter().flat_map(bearers))).reduce(SlotSet::intersect)
    }

    /// The nearest `top` of distinct `candidates`. Ties go by key and then by chunk.
    pub fn best(&self, query: &Vector, candidates: impl Iterator<Item = Slot>, top: usize) -> Vec<Hit> {
        let measure = |slot| (Nearness::of(query.numbers(), self.slots.vector(slot)), slot);
        let mut measured = Vec::from_iter(candidates.map(measure));
        let name = |slot| (&self.slots.holder(slot).key, self.slots.holder(slot).chunk);
        let order = |one: &(Nearness, Slot), other: &(Nearness, Slot)| {
            other.0.cmp(&one.0).then_with(|| name(one.1).cmp(&name(other.1)))
        };
        if measured.len() > top {
            measured.select_nth_unstable_by(top, order);
            measured.truncate(top);
        }
        measured.sort_unstable_by(order);
        let hit = |(nearness, slot): (Nearness, Slot)| {
            let (key, chunk) = name(slot);
            Hit { key: key.clone(), chunk, score: nearness.cosine() }
        };
        measured.into_iter().map(hit).collect()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.taken()
    }

    pub fn slots_of(&self, id: VectorId) -> impl Iterator<Item = Slot> {
        self.by_id.range((id, Slot::FIRST)..).take_while(move |(own, _)| *own == id).map(|&(_, slot)| slot)
    }

    pub fn id_of(&self, slot: Slot) -> VectorId {
        self.slots.holder(slot).id
    }

    pub fn vector(&self, slot: Slot) -> &[i16] {
        self.slots.vector(slot)
    }

    pub fn unlinked(&self) -> &BTreeSet<Slot> {
        &self.unlinked
    }

    /// The graph must lose these before it gains any more.
    pub fn take_departed(&mut self, most: usize) -> Vec<VectorId> {
        std::iter::from_fn(|| self.departed.pop_first()).take(most).collect()
    }

    /// Its passages may have left while it was being linked.
    pub fn note_linked(&mut self, id: VectorId) {
        let slots = Vec::from_iter(self.slots_of(id));
        slots.iter().for_each(|slot| _ = self.unlinked.remove(slot));
        self.departed.extend(slots.is_empty().then_some(id));
    }

    /// Another graph takes over, which has these.
    pub fn note_graph(&mut self, linked: &HashSet<VectorId>) {
        self.unlinked = self.slots().filter(|&slot| !linked.contains(&self.id_of(slot))).collect();
        self.departed = linked.iter().copied().filter(|&id| self.slots_of(id).next().is_none()).collect();
    }
}
