//! Checks a request against the users, keys, ACLs and quotas that there are, and plans its changes.
//!
//! Whatever is asked, a cluster that has users has an admin among them.

use std::collections::BTreeMap;

use super::{
    Access, AccessChange, Acl, AclFilter, ApiKey, Credential, KeyId, Principal, Quota, ResourceKind, ScramHash, Secret,
    User, UserId, UserName,
};
use crate::manifest::Suggestion;

pub const USERS_MAX: usize = 10_000;
const KEYS_MAX: usize = 10_000;
const ACLS_MAX: usize = 50_000;
const QUOTAS_MAX: usize = USERS_MAX + 1;
const TEXT_BYTES_MAX: usize = 255;

type Plan = Result<Vec<AccessChange>, AccessError>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AccessError {
    #[error("a user's name has 1 to {} bytes, has no colon or control character, and is not *", UserName::BYTES_MAX)]
    Name,
    #[error("a password has 1 to {0} bytes, and no null character")]
    Password(usize),
    #[error("a principal is User:NAME or User:*, not {0:?}")]
    Principal(String),
    #[error("an ACL's host is an IP address or *, not {0:?}")]
    Host(String),
    #[error("the {what} {given} is not supported; the choices are {}", choices.join(", "))]
    Choice { what: &'static str, given: String, choices: &'static [&'static str] },
    #[error("a resource's name has 1 to {TEXT_BYTES_MAX} bytes, and no control character")]
    ResourceName,
    #[error("the cluster's name in an ACL is {:?}, not {given:?}", Acl::CLUSTER)]
    ClusterName { given: String },
    #[error("a key's label has at most {TEXT_BYTES_MAX} bytes, and no control character")]
    Label,
    #[error("user {0:?} already exists")]
    UserExists(UserName),
    #[error("no user {name:?}{suggestion}")]
    UnknownUser { name: UserName, suggestion: Suggestion },
    #[error("no API key has that id")]
    UnknownKey,
    #[error("user {:?} has no {} credential", .0, .1.name())]
    UnknownCredential(UserName, ScramHash),
    #[error("user {0:?} is the last admin; make another one first")]
    LastAdmin(UserName),
    #[error("a cluster has at most {max} {what}")]
    TooMany { what: &'static str, max: usize },
}

impl AccessError {
    pub fn is_unknown(&self) -> bool {
        matches!(self, AccessError::UnknownUser { .. } | AccessError::UnknownKey | AccessError::UnknownCredential(..))
    }

    /// Whether the request is well formed, and refused for what exists already.
    pub fn is_conflict(&self) -> bool {
        matches!(self, AccessError::UserExists(_) | AccessError::LastAdmin(_) | AccessError::TooMany { .. })
    }
}

impl Access {
    pub fn user(&self, name: &UserName) -> Result<&User, AccessError> {
        self.users.get(name).ok_or_else(|| AccessError::UnknownUser {
            name: name.clone(),
            suggestion: Suggestion::among(name.as_str(), self.users.keys().map(UserName::as_str)),
        })
    }

    /// The first user is an admin whatever `admin` says.
    pub fn add_user(&self, name: &UserName, admin: bool, credentials: BTreeMap<ScramHash, Credential>) -> Plan {
        if self.users.contains_key(name) {
            return Err(AccessError::UserExists(name.clone()));
        }
        check_room("users", self.users.len(), USERS_MAX)?;
        let user = User { id: UserId(rand::random()), admin: admin || self.users.is_empty(), credentials };
        let decoy_key = self.decoy_key.is_empty().then(|| AccessChange::PutDecoyKey(Secret::random::<32>()));
        Ok(decoy_key.into_iter().chain([AccessChange::PutUser(name.clone(), user)]).collect())
    }

    /// `None` leaves that part as it is.
    pub fn change_user(
        &self,
        name: &UserName,
        admin: Option<bool>,
        credentials: Option<BTreeMap<ScramHash, Credential>>,
    ) -> Plan {
        let old = self.user(name)?;
        if admin == Some(false) && self.is_last_admin(name) {
            return Err(AccessError::LastAdmin(name.clone()));
        }
        let credentials = credentials.unwrap_or_else(|| old.credentials.clone());
        let new = User { id: old.id, admin: admin.unwrap_or(old.admin), credentials };
        Ok(Vec::from_iter((new != *old).then(|| AccessChange::PutUser(name.clone(), new))))
    }

    /// With its keys, its ACLs and its quota, so that a later user of that name inherits nothing.
    pub fn remove_user(&self, name: &UserName) -> Plan {
        self.user(name)?;
        if self.is_last_admin(name) && self.users.len() > 1 {
            return Err(AccessError::LastAdmin(name.clone()));
        }
        let principal = Principal::User(name.clone());
        let mut changes = Vec::from_iter(self.keys_of(name).map(|(id, _)| AccessChange::RemoveKey(id.clone())));
        changes.extend(self.acls.iter().filter(|acl| acl.principal == principal).cloned().map(AccessChange::RemoveAcl));
        changes.extend(self.set_quota(&principal, Quota::default())?);
        changes.push(AccessChange::RemoveUser(name.clone()));
        Ok(changes)
    }

    /// As Kafka sees users: one comes with its first credential, and goes with its last, leaving its ACLs. `None`
    /// deletes a credential. This never removes the last admin, or replacing its credential would open the cluster.
    pub fn alter_credentials(&self, name: &UserName, edits: &[(ScramHash, Option<Credential>)]) -> Plan {
        let old = self.users.get(name);
        let mut credentials = old.map(|user| user.credentials.clone()).unwrap_or_default();
        for (hash, credential) in edits {
            match credential {
                Some(credential) => drop(credentials.insert(*hash, credential.clone())),
                None if credentials.remove(hash).is_some() => {}
                None => return Err(AccessError::UnknownCredential(name.clone(), *hash)),
            }
        }
        if old.is_none() {
            self.add_user(name, false, credentials)
        } else if !credentials.is_empty() || self.keys_of(name).next().is_some() {
            self.change_user(name, None, Some(credentials))
        } else if self.is_last_admin(name) {
            Err(AccessError::LastAdmin(name.clone()))
        } else {
            Ok(vec![AccessChange::RemoveUser(name.clone())])
        }
    }

    pub fn add_key(&self, id: &KeyId, key: &ApiKey) -> Plan {
        self.user(&key.user)?;
        if !is_short_and_printable(&key.label) {
            return Err(AccessError::Label);
        }
        check_room("API keys", self.keys.len(), KEYS_MAX)?;
        Ok(vec![AccessChange::PutKey(id.clone(), key.clone())])
    }

    pub fn remove_key(&self, id: &KeyId) -> Plan {
        self.keys.get(id).map(|_| vec![AccessChange::RemoveKey(id.clone())]).ok_or(AccessError::UnknownKey)
    }

    /// Plans nothing if it is there already.
    pub fn add_acl(&self, acl: &Acl) -> Plan {
        if acl.name.is_empty() || !is_short_and_printable(&acl.name) {
            return Err(AccessError::ResourceName);
        }
        if acl.resource == ResourceKind::Cluster && acl.name != Acl::CLUSTER {
            return Err(AccessError::ClusterName { given: acl.name.clone() });
        }
        if self.acls.contains(acl) {
            return Ok(Vec::new());
        }
        check_room("ACLs", self.acls.len(), ACLS_MAX)?;
        Ok(vec![AccessChange::PutAcl(acl.clone())])
    }

    /// Also gives the ACLs that go.
    pub fn remove_acls(&self, filter: &AclFilter) -> (Vec<AccessChange>, Vec<Acl>) {
        let picked = Vec::from_iter(self.acls.iter().filter(|acl| filter.picks(acl)).cloned());
        (picked.iter().cloned().map(AccessChange::RemoveAcl).collect(), picked)
    }

    pub fn set_quota(&self, owner: &Principal, quota: Quota) -> Plan {
        match self.quotas.get(owner) {
            old if old.copied().unwrap_or_default() == quota => return Ok(Vec::new()),
            Some(_) => {}
            None => check_room("quotas", self.quotas.len(), QUOTAS_MAX)?,
        }
        Ok(vec![AccessChange::PutQuota(owner.clone(), quota)])
    }

    fn is_last_admin(&self, name: &UserName) -> bool {
        self.users.iter().all(|(other, user)| user.admin == (other == name))
    }
}

fn is_short_and_printable(text: &str) -> bool {
    text.len() <= TEXT_BYTES_MAX && !text.contains(char::is_control)
}

fn check_room(what: &'static str, count: usize, max: usize) -> Result<(), AccessError> {
    if count < max { Ok(()) } else { Err(AccessError::TooMany { what, max }) }
}
