//! Who may use the cluster, and for what: its users, their API keys, the ACLs and the quotas.
//!
//! This is what is stored. `crate::auth` makes the hashes, and judges clients by all of it.

mod acl;
mod news;
mod plan;
#[cfg(test)]
mod tests;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::acl::{Acl, AclFilter, Host, Operation, Pattern, PatternFilter, Permission, Principal, ResourceKind};
pub use self::plan::{AccessError, USERS_MAX};
pub use self::user::{ApiKey, Credential, KeyId, ScramHash, Secret, User, UserId, UserName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub users: BTreeMap<UserName, User>,
    pub keys: BTreeMap<KeyId, ApiKey>,
    /// Shared, so that an index of them can tell when it is out of date.
    pub acls: Arc<BTreeSet<Acl>>,
    /// That of [`Principal::Anyone`] is the default, which each user has to itself.
    pub quotas: BTreeMap<Principal, Quota>,
    /// The salts of users that do not exist are made from this, so that every node gives the same ones.
    pub decoy_key: Secret,
}

/// In bytes per second, on each node. Where a user's is `None`, the default's applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub producer_byte_rate: Option<NonZeroU64>,
    pub consumer_byte_rate: Option<NonZeroU64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessChange {
    PutUser(UserName, User),
    RemoveUser(UserName),
    PutKey(KeyId, ApiKey),
    RemoveKey(KeyId),
    PutAcl(Acl),
    RemoveAcl(Acl),
    /// One with no rates is removed.
    PutQuota(Principal, Quota),
    PutDecoyKey(Secret),
}

impl Access {
    pub fn apply(&mut self, change: AccessChange) {
        match change {
            AccessChange::PutUser(name, user) => drop(self.users.insert(name, user)),
            AccessChange::RemoveUser(name) => drop(self.users.remove(&name)),
            AccessChange::PutKey(id, key) => drop(self.keys.insert(id, key)),
            AccessChange::RemoveKey(id) => drop(self.keys.remove(&id)),
            AccessChange::PutAcl(acl) => drop(Arc::make_mut(&mut self.acls).insert(acl)),
            AccessChange::RemoveAcl(acl) => drop(Arc::make_mut(&mut self.acls).remove(&acl)),
            AccessChange::PutQuota(owner, quota) if quota == Quota::default() => drop(self.quotas.remove(&owner)),
            AccessChange::PutQuota(owner, quota) => drop(self.quotas.insert(owner, quota)),
            AccessChange::PutDecoyKey(key) => self.decoy_key = key,
        }
    }

    pub fn keys_of<'a>(&'a self, user: &'a UserName) -> impl Iterator<Item = (&'a KeyId, &'a ApiKey)> {
        self.keys.iter().filter(move |(_, key)| key.user == *user)
    }

    /// The rates that hold for `user`, with the default's where it has none.
    pub fn quota_for(&self, user: &UserName) -> Quota {
        let of = |owner| self.quotas.get(&owner).copied().unwrap_or_default();
        let (own, default) = (of(Principal::User(user.clone())), of(Principal::Anyone));
        Quota {
            producer_byte_rate: own.producer_byte_rate.or(default.producer_byte_rate),
            consumer_byte_rate: own.consumer_byte_rate.or(default.consumer_byte_rate),
        }
    }
}
