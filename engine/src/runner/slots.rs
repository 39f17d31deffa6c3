//! Room for a model's requests, given by priority.
//!
//! A request gets in beyond the capacity by half the number of lower ones that hold slots. So each level leaves room
//! for those above it, and there are never more than twice the capacity.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use crate::precedence::{Precedence, Ticket};

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Books>>);

struct Books {
    capacity: usize,
    /// How many slots each priority holds.
    held: BTreeMap<i32, usize>,
    waiting: Precedence<(i32, oneshot::Sender<Permit>)>,
}

/// Holds a slot until it is dropped.
pub struct Permit {
    slots: Slots,
    priority: i32,
}

/// Leaves the queue when it is dropped.
struct Place<'a>(&'a Slots, Ticket);

impl Books {
    fn has_room(&self, priority: i32) -> bool {
        let lower: usize = self.held.range(..priority).map(|(_, count)| count).sum();
        self.held.values().sum::<usize>() < self.capacity + lower / 2
    }

    fn next(&mut self) -> Option<(i32, oneshot::Sender<Permit>)> {
        self.waiting.highest().filter(|&highest| self.has_room(highest))?;
        let (priority, waiter) = self.waiting.pop()?;
        *self.held.entry(priority).or_default() += 1;
        Some((priority, waiter))
    }
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Books { capacity, held: BTreeMap::new(), waiting: Precedence::default() })))
    }

    /// Cancel-safe.
    pub async fn acquire(&self, priority: i32) -> Permit {
        let (waiter, permit) = oneshot::channel();
        let _place = {
            let mut books = self.0.lock();
            let ticket = books.waiting.push(priority, (priority, waiter));
            self.hand_out(books);
            Place(self, ticket)
        };
        permit.await.expect("a waiter leaves the queue only with a slot")
    }

    fn hand_out(&self, mut books: MutexGuard<'_, Books>) {
        let chosen: Vec<_> = std::iter::from_fn(|| books.next()).collect();
        // The permit of a waiter that has just left is dropped here, which takes the lock.
        drop(books);
        for (priority, waiter) in chosen {
            _ = waiter.send(Permit { slots: self.clone(), priority });
        }
    }
}

impl Permit {
    pub fn priority(&self) -> i32 {
        self.priority
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut books = self.slots.0.lock();
        let count = books.held.get_mut(&self.priority).expect("a permit is in the books");
        *count -= 1;
        if *count == 0 {
            books.held.remove(&self.priority);
        }
        self.slots.hand_out(books);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting.remove(self.1);
    }
}
