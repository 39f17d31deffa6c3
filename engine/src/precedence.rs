//! A queue in which a higher priority goes first, and a lower one never starves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Wherever requests compete, those that are outranked get one turn for this many of the others.
pub const OVERTAKES_MAX: u32 = 15;

/// A place in a [`Precedence`]. Tickets rise in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Gives the oldest item of the highest priority, or the oldest of all once that has been overtaken too often.
pub struct Precedence<T> {
    items: BTreeMap<Ticket, (i32, T)>,
    ranks: BTreeSet<(Reverse<i32>, Ticket)>,
    arrivals: u64,
    overtakes: u32,
}

impl<T> Default for Precedence<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), ranks: BTreeSet::new(), arrivals: 0, overtakes: 0 }
    }
}

impl<T> Precedence<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn highest(&self) -> Option<i32> {
        self.ranks.first().map(|&(Reverse(priority), _)| priority)
    }

    pub fn priorities(&self) -> impl Iterator<Item = i32> {
        self.items.values().map(|&(priority, _)| priority)
    }

    pub fn push(&mut self, priority: i32, item: T) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket(self.arrivals);
        self.items.insert(ticket, (priority, item));
        self.ranks.insert((Reverse(priority), ticket));
        ticket
    }

    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let (&oldest, _) = self.items.first_key_value()?;
        let next = if self.overtakes < OVERTAKES_MAX { self.ranks.first()?.1 } else { oldest };
        if !wanted(&self.items[&next].1) {
            return None;
        }
        self.overtakes = if next == oldest { 0 } else { self.overtakes + 1 };
        self.remove(next)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let (priority, item) = self.items.remove(&ticket)?;
        self.ranks.remove(&(Reverse(priority), ticket));
        Some(item)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for (ticket, (priority, _)) in self.items.extract_if(.., |_, (_, item)| !keep(item)) {
            self.ranks.remove(&(Reverse(priority), ticket));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_priority_goes_first_and_equals_in_order_of_arrival() {
        let mut queue = Precedence::default();
        let tickets = [(0, 'a'), (5, 'b'), (-1, 'c'), (5, 'd'), (0, 'e'), (9, 'f'), (9, 'g')]
            .map(|(priority, item)| queue.push(priority, item));
        assert_eq!(queue.remove(tickets[5]), Some('f'));
        queue.retain(|&item| item != 'g');
        assert_eq!(queue.highest(), Some(5));
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<String>(), "bdaec");
    }

    #[test]
    fn every_sixteenth_turn_goes_to_whoever_has_waited_longest() {
        let mut queue = Precedence::default();
        [1, 0, 1].into_iter().chain([2; 100]).for_each(|priority| _ = queue.push(priority, priority));
        let order = std::iter::from_fn(|| queue.pop()).enumerate();
        assert_eq!(order.filter(|&(_, priority)| priority < 2).collect::<Vec<_>>(), [(15, 1), (31, 0), (47, 1)]);
    }
}
