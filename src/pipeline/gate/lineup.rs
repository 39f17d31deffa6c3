//! The tenants that could have a turn now, in the order in which they would.
//!
//! Each stands at the priority of its most urgent record. Within a priority this is start-time fair queueing: whoever
//! has been served least goes next. A tenant that is not in line keeps only its lead, so it saves nothing up.

use std::collections::{BTreeMap, BTreeSet};

use super::tenant::{Service, Ticket};

#[derive(Default)]
pub struct Lineup {
    levels: BTreeMap<i32, Level>,
    /// Each tenant's oldest record.
    ages: BTreeSet<Ticket>,
}

#[derive(Default)]
struct Level {
    /// How much the tenant that had the last turn had been served.
    clock: Service,
    /// With each tenant's first record.
    tenants: BTreeSet<(Service, Ticket)>,
}

/// Where a tenant stands.
pub struct Spot {
    priority: i32,
    key: (Service, Ticket),
    oldest: Ticket,
}

impl Lineup {
    pub fn enter(&mut self, (priority, first): (i32, Ticket), oldest: Ticket, lead: Service) -> Spot {
        let level = self.levels.entry(priority).or_default();
        let key = (level.clock + lead, first);
        level.tenants.insert(key);
        self.ages.insert(oldest);
        Spot { priority, key, oldest }
    }

    /// Gives the tenant's lead.
    pub fn leave(&mut self, Spot { priority, key, oldest }: Spot) -> Service {
        let level = self.levels.get_mut(&priority).expect("a spot is in a level");
        let lead = key.0 - level.clock;
        level.tenants.remove(&key);
        if level.tenants.is_empty() {
            self.levels.remove(&priority);
        }
        self.ages.remove(&oldest);
        lead
    }

    pub fn highest(&self) -> Option<i32> {
        self.levels.keys().next_back().copied()
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.ages.first().copied()
    }

    /// The record whose turn it is. The clock moves up to its tenant.
    pub fn call(&mut self) -> Option<Ticket> {
        let level = self.levels.values_mut().next_back()?;
        let &(served, first) = level.tenants.first()?;
        level.clock = served;
        Some(first)
    }
}
