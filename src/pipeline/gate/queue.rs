//! Decides whose turn it is. A plain state machine: time is an argument, and a waiter is any `W`.
//!
//! No turn looks at more than one tenant, and each takes time logarithmic in the records that wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use fatwood_engine::OVERTAKES_MAX;

use super::Claim;
use super::census::{Census, Headcount, TOLD_TENANTS_MAX, TenantCensus};
use super::lineup::{Lineup, Spot};
use super::tenant::{Tenant, TenantName, Ticket, Usage};
use crate::manifest::Limit;

/// Past this many, the idle tenants whose allowances are nearest to full are forgotten early.
const RESTING_MAX: usize = 65_536;

pub struct Queue<W> {
    limits: BTreeMap<String, Limit>,
    pub capacity: usize,
    /// What a request costs, for a tenant that has had none answered: a guess at first, and then the recent mean.
    guess: u64,
    typical: Option<u64>,
    arrivals: u64,
    waiting: HashMap<Ticket, (Claim, W)>,
    tenants: HashMap<TenantName, (Tenant, Standing)>,
    lineup: Lineup,
    throttled: BTreeSet<(Instant, TenantName)>,
    resting: BTreeSet<(Instant, TenantName)>,
    /// Tenants with limits, which have used something since the last report.
    unreported: BTreeSet<TenantName>,
    /// How many turns there are, and how many of each priority.
    turns: usize,
    held: BTreeMap<i32, usize>,
    /// While this is set, a record that joins waits for no allowance. It is charged all the same.
    pub waives_limits: bool,
}

enum Standing {
    InLine(Spot),
    /// Its records wait for its allowances until then.
    Throttled(Instant),
    /// It has turns, and no record waits.
    Working,
    /// It has nothing here, and is forgotten then, when its allowances are full.
    Resting(Instant),
}

/// A turn, which must be given back.
#[derive(Debug)]
pub struct Grant {
    claim: Claim,
    estimate: u64,
}

impl<W> Queue<W> {
    pub fn new(limits: BTreeMap<String, Limit>, capacity: usize, guess: u64) -> Queue<W> {
        Queue {
            limits,
            capacity,
            guess,
            typical: None,
            arrivals: 0,
            waiting: HashMap::new(),
            tenants: HashMap::new(),
            lineup: Lineup::default(),
            throttled: BTreeSet::new(),
            resting: BTreeSet::new(),
            unreported: BTreeSet::new(),
            turns: 0,
            held: BTreeMap::new(),
            waives_limits: false,
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// When [`Queue::poll_turn`] may give a turn although nothing else has happened.
    pub fn alarm(&self) -> Option<Instant> {
        self.throttled.first().map(|&(at, _)| at)
    }

    pub fn join(&mut self, claim: Claim, waiter: W, now: Instant) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket(self.arrivals);
        self.update(&claim.tenant, now, |tenant| tenant.add(claim.priority, ticket));
        self.waiting.insert(ticket, (claim, waiter));
        ticket
    }

    /// Does nothing if the ticket has had its turn.
    pub fn leave(&mut self, ticket: Ticket, now: Instant) {
        if let Some((claim, _)) = self.waiting.remove(&ticket) {
            self.update(&claim.tenant, now, |tenant| tenant.remove(claim.priority, ticket));
        }
    }

    pub fn poll_turn(&mut self, now: Instant) -> Option<(W, Grant)> {
        self.advance(now);
        let highest = self.lineup.highest().filter(|&highest| self.has_room(highest))?;
        let ticket = self.overdue(highest).or_else(|| self.lineup.call())?;
        let (claim, waiter) = self.waiting.remove(&ticket).expect("a ticket in line waits");
        let typical = self.typical.unwrap_or(self.guess);
        let estimate = self.update(&claim.tenant, now, |tenant| {
            let estimate = tenant.typical.unwrap_or(typical);
            tenant.remove(claim.priority, ticket);
            tenant.begin_turn(estimate, now);
            estimate
        });
        self.note_use(&claim.tenant);
        self.turns += 1;
        *self.held.entry(claim.priority).or_default() += 1;
        Some((waiter, Grant { claim, estimate }))
    }

    pub fn finish(&mut self, Grant { claim, estimate }: &Grant, tokens: u64, now: Instant) {
        self.turns -= 1;
        let held = self.held.get_mut(&claim.priority).expect("a turn is held");
        *held -= 1;
        if *held == 0 {
            self.held.remove(&claim.priority);
        }
        learn(&mut self.typical, tokens);
        self.note_use(&claim.tenant);
        self.update(&claim.tenant, now, |tenant| {
            learn(&mut tenant.typical, tokens);
            tenant.end_turn(*estimate, tokens, now);
        });
    }

    /// For the other nodes: what has been used here since the last report, and who waits for an allowance.
    pub fn report(&mut self, now: Instant) -> Vec<Usage> {
        let mut names = std::mem::take(&mut self.unreported);
        names.extend(self.throttled.iter().map(|(_, name)| name.clone()));
        names.iter().filter_map(|name| Some(self.tenants.get_mut(name)?.0.report(name, now))).collect()
    }

    pub fn hear(&mut self, usage: &Usage, now: Instant) {
        self.update(&usage.tenant.as_deref().map(Into::into), now, |tenant| tenant.hear(usage, now));
    }

    pub fn census(&self, now: Instant) -> Census {
        let (mut all, mut present) = (Headcount::default(), Vec::new());
        for (name, (tenant, standing)) in &self.tenants {
            let mut records = Headcount { running: tenant.turns, ..Headcount::default() };
            match standing {
                Standing::InLine(_) => records.waiting_for_turn = tenant.waiting(),
                Standing::Throttled(_) => records.waiting_for_limit = tenant.waiting(),
                Standing::Working => {}
                Standing::Resting(_) => continue,
            }
            all.add(records);
            present.push((name, tenant, records));
        }
        let more_tenants = present.len() > TOLD_TENANTS_MAX;
        if more_tenants {
            present
                .select_nth_unstable_by_key(TOLD_TENANTS_MAX, |&(name, _, records)| (Reverse(records.total()), name));
        }
        let describe = |(name, tenant, records): (&TenantName, &Tenant, Headcount)| TenantCensus {
            name: name.as_deref().map(str::to_owned),
            records,
            held_by: tenant.held_by(now).filter(|_| records.waiting_for_limit > 0),
        };
        Census { all, tenants: present.into_iter().take(TOLD_TENANTS_MAX).map(describe).collect(), more_tenants }
    }

    /// Drops every waiter.
    pub fn clear(&mut self, now: Instant) {
        Vec::from_iter(self.waiting.keys().copied()).into_iter().for_each(|ticket| self.leave(ticket, now));
    }

    /// A record gets in beyond the capacity by half the number of turns that lower ones hold. So each priority leaves
    /// room for those above it, and there are never more turns than twice the capacity.
    fn has_room(&self, priority: i32) -> bool {
        let lower = || self.held.range(..priority).map(|(_, turns)| turns).sum::<usize>();
        self.turns < self.capacity || self.turns < self.capacity + lower() / 2
    }

    /// The oldest record, if the `highest` priority has overtaken it too often. Otherwise this turn is counted.
    fn overdue(&mut self, highest: i32) -> Option<Ticket> {
        let oldest = self.lineup.oldest()?;
        let (claim, _) = &self.waiting[&oldest];
        let (tenant, _) = self.tenants.get_mut(&claim.tenant).filter(|_| claim.priority < highest)?;
        tenant.overtakes += 1;
        (tenant.overtakes > OVERTAKES_MAX).then_some(oldest)
    }

    fn note_use(&mut self, name: &TenantName) {
        if self.tenants[name].0.is_limited() {
            self.unreported.insert(name.clone());
        }
    }

    fn advance(&mut self, now: Instant) {
        while let Some((_, name)) = self.throttled.first().filter(|&&(at, _)| at <= now).cloned() {
            self.update(&name, now, |_| ());
        }
        while self.resting.len() > RESTING_MAX || self.resting.first().is_some_and(|&(at, _)| at <= now) {
            let (_, name) = self.resting.pop_first().expect("it is not empty");
            self.tenants.remove(&name);
        }
    }

    /// Takes a tenant out of where it stands, changes it, and puts it where it then belongs.
    fn update<T>(&mut self, name: &TenantName, now: Instant, change: impl FnOnce(&mut Tenant) -> T) -> T {
        let known = self.tenants.remove(name);
        let (mut tenant, standing) = known.unwrap_or_else(|| (Tenant::new(name, &self.limits, now), Standing::Working));
        match standing {
            Standing::InLine(spot) => tenant.lead = self.lineup.leave(spot),
            Standing::Throttled(until) => _ = self.throttled.remove(&(until, name.clone())),
            Standing::Working => {}
            Standing::Resting(until) => _ = self.resting.remove(&(until, name.clone())),
        }
        let changed = change(&mut tenant);
        if let Some(standing) = self.place(name, &mut tenant, now) {
            self.tenants.insert(name.clone(), (tenant, standing));
        }
        changed
    }

    /// `None` if there is nothing to remember about it.
    fn place(&mut self, name: &TenantName, tenant: &mut Tenant, now: Instant) -> Option<Standing> {
        let opens = tenant.open_at(now).filter(|_| !self.waives_limits);
        let standing = match (tenant.first().zip(tenant.oldest()), opens) {
            (Some((first, oldest)), None) => Standing::InLine(self.lineup.enter(first, oldest, tenant.lead)),
            (Some(_), Some(until)) => {
                self.throttled.insert((until, name.clone()));
                Standing::Throttled(until)
            }
            (None, _) if tenant.turns > 0 => Standing::Working,
            (None, _) => {
                let until = tenant.full_at(now)?;
                self.resting.insert((until, name.clone()));
                Standing::Resting(until)
            }
        };
        Some(standing)
    }

    #[cfg(test)]
    pub fn tenants(&self) -> usize {
        self.tenants.len()
    }
}

/// A record that failed before the model says nothing about the next.
fn learn(typical: &mut Option<u64>, tokens: u64) {
    if tokens > 0 {
        *typical = Some(typical.map_or(tokens, |typical| (3 * typical + tokens) / 4));
    }
}
