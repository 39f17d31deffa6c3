//! One client's rights, as they are at each moment.

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::rules::Asker;
use super::{Access, Anonymous, Auth, Flow, KeyId, Operation, Resource, ResourceKind, UserName};
use crate::cluster::catalog::access::UserId;

/// Whose quota a cluster with no users applies, as in Kafka.
static ANONYMOUS: LazyLock<UserName> = LazyLock::new(|| "ANONYMOUS".parse().expect("it is a valid name"));

#[derive(Clone)]
pub struct Pass {
    auth: Auth,
    identity: Identity,
    client: IpAddr,
    provisional: bool,
}

/// What a client has proved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Identity {
    Anonymous,
    /// Outlasts a change of the password, so that one can be rotated under running clients.
    Password(UserName, UserId),
    Key(UserName, KeyId),
    Certificate(UserName),
}

enum Standing<'a> {
    Nobody,
    Admin,
    User(Asker<'a>),
}

impl Pass {
    pub(super) fn new(auth: &Auth, identity: Identity, client: IpAddr) -> Pass {
        Pass { auth: auth.clone(), identity, client: client.to_canonical(), provisional: false }
    }

    /// The same pass, judged by this node's catalog even before it has caught up. Only for showing that catalog, as
    /// the status of a node that waits for a majority does.
    pub fn provisional(&self) -> Pass {
        Pass { provisional: true, ..self.clone() }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The name that the client has proved.
    pub fn user(&self) -> Option<&UserName> {
        match &self.identity {
            Identity::Anonymous => None,
            Identity::Password(name, _) | Identity::Key(name, _) | Identity::Certificate(name) => Some(name),
        }
    }

    /// If not, it allows nothing, and the client must authenticate.
    pub fn is_valid(&self) -> bool {
        !matches!(self.standing(&self.auth.access()), Standing::Nobody)
    }

    /// Everyone is, while there are no users.
    pub fn is_admin(&self) -> bool {
        matches!(self.standing(&self.auth.access()), Standing::Admin)
    }

    pub fn allows(&self, operation: Operation, resource: Resource) -> bool {
        let access = self.auth.access();
        match self.standing(&access) {
            Standing::Nobody => false,
            Standing::Admin => true,
            Standing::User(asker) => self.auth.rules(&access).allow(asker, operation, resource),
        }
    }

    /// Whether there can be a resource of this kind on which it is allowed.
    pub fn allows_some(&self, operation: Operation, kind: ResourceKind) -> bool {
        let access = self.auth.access();
        match self.standing(&access) {
            Standing::Nobody => false,
            Standing::Admin => true,
            Standing::User(asker) => self.auth.rules(&access).allow_some(asker, operation, kind),
        }
    }

    /// Kafka's "authorized operations": a bit for each operation on `resource` that is allowed.
    pub fn operations(&self, resource: Resource) -> i32 {
        let allowed = resource.operations().iter().filter(|&&operation| self.allows(operation, resource));
        allowed.fold(0, |bits, &operation| bits | 1 << operation as i32)
    }

    /// The client's quota on this node, in bytes per second.
    pub fn rate(&self, flow: Flow) -> Option<NonZeroU64> {
        let access = self.auth.access();
        if access.quotas.is_empty() {
            return None;
        }
        let quota = access.quota_for(self.payer());
        match flow {
            Flow::Produce => quota.producer_byte_rate,
            Flow::Consume => quota.consumer_byte_rate,
        }
    }

    /// Counts `bytes` against the quota. Gives how long the user must now wait before it moves more.
    pub fn charge(&self, flow: Flow, bytes: usize) -> Duration {
        let Some(rate) = self.rate(flow) else { return Duration::ZERO };
        let wait = self.auth.0.meters.charge(self.payer(), flow, rate, bytes, Instant::now());
        if bytes > 0 && !wait.is_zero() {
            self.auth.0.metrics.count_throttle(flow);
        }
        wait
    }

    /// How long the user must still wait before it moves more.
    pub fn delay(&self, flow: Flow) -> Duration {
        self.charge(flow, 0)
    }

    fn payer(&self) -> &UserName {
        self.user().unwrap_or(&ANONYMOUS)
    }

    fn standing(&self, access: &Access) -> Standing<'_> {
        if !self.provisional && !self.auth.is_ready() {
            return Standing::Nobody;
        }
        if access.users.is_empty() {
            return if self.auth.0.anonymous == Anonymous::Anywhere { Standing::Admin } else { Standing::Nobody };
        }
        let Some((name, user)) = self.user().and_then(|name| Some((name, access.users.get(name)?))) else {
            return Standing::Nobody;
        };
        match &self.identity {
            Identity::Password(_, id) if *id != user.id => Standing::Nobody,
            Identity::Key(_, id) if !access.keys.contains_key(id) => Standing::Nobody,
            _ if user.admin => Standing::Admin,
            _ => Standing::User(Asker { user: name, client: self.client }),
        }
    }
}
