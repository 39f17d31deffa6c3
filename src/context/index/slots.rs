//! Numbered places for vectors, and sets of those places.

use std::collections::BTreeSet;

/// Memory grows by so many vectors at a time, and none is ever moved.
const PAGE_SLOTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

/// Each slot that is taken has a vector and a `T`. The lowest free one is taken next.
pub struct Slots<T> {
    dimensions: usize,
    pages: Vec<Box<[i16]>>,
    holders: Vec<Option<T>>,
    free: BTreeSet<Slot>,
}

/// A bit for each slot.
pub struct SlotSet(Vec<u64>);

impl Slot {
    pub const FIRST: Slot = Slot(0);

    fn place(self) -> usize {
        self.0 as usize
    }
}

impl<T> Slots<T> {
    pub fn new(dimensions: usize) -> Slots<T> {
        Slots { dimensions, pages: Vec::new(), holders: Vec::new(), free: BTreeSet::new() }
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn vector_bytes(&self) -> usize {
        self.pages.len() * PAGE_SLOTS * self.dimensions * size_of::<i16>()
    }

    pub fn take(&mut self, holder: T, vector: &[i16]) -> Slot {
        let slot = self.free.pop_first().unwrap_or_else(|| self.grow());
        let start = slot.place() % PAGE_SLOTS * self.dimensions;
        self.pages[slot.place() / PAGE_SLOTS][start..][..self.dimensions].copy_from_slice(vector);
        self.holders[slot.place()] = Some(holder);
        slot
    }

    pub fn release(&mut self, slot: Slot) -> T {
        self.free.insert(slot);
        self.holders[slot.place()].take().expect("the slot is taken")
    }

    pub fn holder(&self, slot: Slot) -> &T {
        self.holders[slot.place()].as_ref().expect("the slot is taken")
    }

    pub fn vector(&self, slot: Slot) -> &[i16] {
        &self.pages[slot.place() / PAGE_SLOTS][slot.place() % PAGE_SLOTS * self.dimensions..][..self.dimensions]
    }

    pub fn taken(&self) -> impl Iterator<Item = Slot> {
        (0..).zip(&self.holders).filter(|(_, holder)| holder.is_some()).map(|(number, _)| Slot(number))
    }

    pub fn set_of(&self, slots: impl Iterator<Item = Slot>) -> SlotSet {
        let mut words = vec![0; self.holders.len().div_ceil(64)];
        slots.for_each(|slot| words[slot.place() / 64] |= 1 << (slot.0 % 64));
        SlotSet(words)
    }

    fn grow(&mut self) -> Slot {
        let slot = Slot(self.holders.len().try_into().expect("memory ends before the numbers do"));
        if slot.place().is_multiple_of(PAGE_SLOTS) {
            self.pages.push(vec![0; PAGE_SLOTS * self.dimensions].into());
        }
        self.holders.push(None);
        slot
    }
}

impl SlotSet {
    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn contains(&self, slot: Slot) -> bool {
        (self.0[slot.place() / 64] >> (slot.0 % 64)) & 1 == 1
    }

    pub fn intersect(mut self, other: SlotSet) -> SlotSet {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word &= other);
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        (0u32..).zip(&self.0).flat_map(|(place, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| Slot(64 * place + rest.trailing_zeros()))
        })
    }
}
