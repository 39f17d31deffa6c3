//! One tenant's waiting records, its turns and its allowances.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::allowance::{Allowance, Statement};
use super::census::{Hold, Rate};
use crate::manifest::Limit;

/// `None` for the records that name none, which are one tenant.
pub type TenantName = Option<Arc<str>>;

/// A waiting record. Tickets rise in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// Tokens divided by weight, in fixed point.
pub type Service = i128;

/// How many requests' worth of overestimates a tenant may set against later underestimates.
const CREDIT_REQUESTS_MAX: u64 = 16;

pub struct Tenant {
    /// By how much it has been served more than the tenant whose turn it is.
    pub lead: Service,
    /// How many turns a higher priority has had while its oldest record was the next in age.
    pub overtakes: u32,
    pub turns: usize,
    /// What its requests have cost lately, in tokens.
    pub typical: Option<u64>,
    /// Tokens that it was charged and did not use. Giving them back at once would put it far ahead of a newcomer.
    credit: u64,
    weight: NonZeroU32,
    requests: Option<Allowance>,
    tokens: Option<Allowance>,
    by_rank: BTreeSet<(Reverse<i32>, Ticket)>,
    by_age: BTreeSet<Ticket>,
}

/// What one node tells the others about a tenant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub tenant: Option<String>,
    statements: [Option<Statement>; 2],
}

impl Tenant {
    pub fn new(name: &TenantName, limits: &BTreeMap<String, Limit>, now: Instant) -> Tenant {
        let limit = Limit::of(name.as_deref(), limits);
        let allowance = |per_minute| Allowance::new(per_minute, now);
        Tenant {
            lead: 0,
            overtakes: 0,
            turns: 0,
            typical: None,
            credit: 0,
            weight: limit.weight.unwrap_or(NonZeroU32::MIN),
            requests: limit.requests_per_minute.map(allowance),
            tokens: limit.tokens_per_minute.map(allowance),
            by_rank: BTreeSet::new(),
            by_age: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, priority: i32, ticket: Ticket) {
        self.by_rank.insert((Reverse(priority), ticket));
        self.by_age.insert(ticket);
    }

    pub fn remove(&mut self, priority: i32, ticket: Ticket) {
        if self.oldest() == Some(ticket) {
            self.overtakes = 0;
        }
        self.by_rank.remove(&(Reverse(priority), ticket));
        self.by_age.remove(&ticket);
    }

    /// The oldest of its records of the highest priority.
    pub fn first(&self) -> Option<(i32, Ticket)> {
        self.by_rank.first().map(|&(Reverse(priority), ticket)| (priority, ticket))
    }

    pub fn waiting(&self) -> usize {
        self.by_age.len()
    }

    pub fn oldest(&self) -> Option<Ticket> {
        self.by_age.first().copied()
    }

    /// What a turn costs is known only at its end, so until then it is charged an `estimate`.
    pub fn begin_turn(&mut self, estimate: u64, now: Instant) {
        self.turns += 1;
        self.lead += self.service(estimate);
        self.requests.iter_mut().for_each(|requests| requests.spend(1.0, now));
        self.tokens.iter_mut().for_each(|tokens| tokens.spend(estimate as f64, now));
    }

    pub fn end_turn(&mut self, estimate: u64, used: u64, now: Instant) {
        self.turns -= 1;
        let (paid, cost) = (self.credit + estimate, used.max(1));
        self.lead += self.service(cost.saturating_sub(paid));
        self.credit = paid.saturating_sub(cost).min(CREDIT_REQUESTS_MAX * self.typical.unwrap_or(1));
        self.tokens.iter_mut().for_each(|tokens| tokens.spend(used as f64 - estimate as f64, now));
    }

    pub fn is_limited(&self) -> bool {
        self.allowances().next().is_some()
    }

    /// `None` if its limits allow a turn now.
    pub fn open_at(&self, now: Instant) -> Option<Instant> {
        self.allowances().filter_map(|allowance| allowance.open_at(now)).max()
    }

    pub fn held_by(&self, now: Instant) -> Option<Hold> {
        let hold = |(limit, allowance): (Rate, &Option<Allowance>)| {
            Some(Hold { limit, wait_ms: (allowance.as_ref()?.open_at(now)? - now).as_millis() as u64 })
        };
        [(Rate::RequestsPerMinute, &self.requests), (Rate::TokensPerMinute, &self.tokens)]
            .into_iter()
            .filter_map(hold)
            .max()
    }

    /// `None` if its allowances are as good as new.
    pub fn full_at(&self, now: Instant) -> Option<Instant> {
        self.allowances().filter_map(|allowance| allowance.full_at(now)).max()
    }

    pub fn report(&mut self, name: &TenantName, now: Instant) -> Usage {
        let statements = [&mut self.requests, &mut self.tokens].map(|it| it.as_mut().map(|it| it.report(now)));
        Usage { tenant: name.as_deref().map(str::to_owned), statements }
    }

    pub fn hear(&mut self, usage: &Usage, now: Instant) {
        for pair in [&mut self.requests, &mut self.tokens].into_iter().zip(usage.statements) {
            if let (Some(allowance), Some(statement)) = pair {
                allowance.hear(statement, now);
            }
        }
    }

    fn allowances(&self) -> impl Iterator<Item = &Allowance> {
        self.requests.iter().chain(&self.tokens)
    }

    fn service(&self, tokens: u64) -> Service {
        (Service::from(tokens) << 32) / Service::from(self.weight.get())
    }
}
