//! Who is at a gate, and why they wait, in a bounded form that adds up over nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Nodes each have their own busiest, so each tells of more than are shown.
pub(super) const TOLD_TENANTS_MAX: usize = 100;
const SHOWN_TENANTS_MAX: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    #[serde(flatten)]
    pub all: Headcount,
    /// Those with the most records first.
    pub tenants: Vec<TenantCensus>,
    /// Whether some tenants that have records here are not listed.
    pub more_tenants: bool,
}

/// Of the records that have been read, and have no outcome yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Headcount {
    pub running: usize,
    pub waiting_for_turn: usize,
    pub waiting_for_limit: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantCensus {
    /// A user's text. `None` for the records that name no tenant.
    pub name: Option<String>,
    #[serde(flatten)]
    pub records: Headcount,
    /// The limit that keeps it waiting longest.
    pub held_by: Option<Hold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hold {
    /// Until its next record may go.
    pub wait_ms: u64,
    pub limit: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    RequestsPerMinute,
    TokensPerMinute,
}

impl Headcount {
    pub fn total(self) -> usize {
        self.running + self.waiting_for_turn + self.waiting_for_limit
    }

    pub(super) fn add(&mut self, other: Headcount) {
        self.running += other.running;
        self.waiting_for_turn += other.waiting_for_turn;
        self.waiting_for_limit += other.waiting_for_limit;
    }
}

impl<'a> std::iter::Sum<&'a Census> for Census {
    fn sum<I: Iterator<Item = &'a Census>>(nodes: I) -> Census {
        let (mut sum, mut tenants) = (Census::default(), BTreeMap::<_, TenantCensus>::new());
        for node in nodes {
            sum.all.add(node.all);
            sum.more_tenants |= node.more_tenants;
            for there in &node.tenants {
                let new = || TenantCensus { name: there.name.clone(), ..TenantCensus::default() };
                let tenant = tenants.entry(&there.name).or_insert_with(new);
                tenant.records.add(there.records);
                tenant.held_by = tenant.held_by.max(there.held_by);
            }
        }
        sum.tenants.extend(tenants.into_values());
        sum.tenants.sort_by_key(|tenant| Reverse(tenant.records.total()));
        sum.more_tenants |= sum.tenants.len() > SHOWN_TENANTS_MAX;
        sum.tenants.truncate(SHOWN_TENANTS_MAX);
        sum
    }
}
