//! A pipeline's service levels, and who waits under them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::manifest::{DEFAULT_TENANT, Limit, Period, PipelineSpec};
use crate::pipeline::Census;

/// Besides the default, and those of the tenants in the queue.
const LIMITS_MAX: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub priority: i32,
    pub deadline: Option<Period>,
    pub tenant: Option<String>,
    pub limits: BTreeMap<String, Limit>,
    /// Whether some entries of `limits` are left out.
    pub more_limits: bool,
    /// Over all nodes.
    pub queue: Census,
}

impl ServiceStatus {
    pub(super) fn new(spec: &PipelineSpec, queue: Census) -> ServiceStatus {
        let queued = queue.tenants.iter().filter_map(|tenant| tenant.name.as_deref());
        let in_use = queued.chain([DEFAULT_TENANT]).filter_map(|name| spec.limits.get_key_value(name));
        let shown = spec.limits.iter().take(LIMITS_MAX).chain(in_use);
        let limits = BTreeMap::from_iter(shown.map(|(name, limit)| (name.clone(), *limit)));
        ServiceStatus {
            priority: spec.priority,
            deadline: spec.deadline,
            tenant: spec.tenant.clone(),
            more_limits: limits.len() < spec.limits.len(),
            limits,
            queue,
        }
    }

    /// Whether it has a key set, or a record that waits.
    pub(super) fn is_notable(&self) -> bool {
        let all = self.queue.all;
        self.priority != 0 || self.deadline.is_some() || self.has_tenants() || all.total() > all.running
    }

    pub(super) fn has_tenants(&self) -> bool {
        self.tenant.is_some() || !self.limits.is_empty()
    }

    /// Tenants are other users' business, and the expression says how to pass for one.
    pub(super) fn screen(&mut self) {
        let queue = Census { all: self.queue.all, ..Census::default() };
        *self = ServiceStatus { priority: self.priority, deadline: self.deadline, queue, ..ServiceStatus::default() };
    }
}
