//! Changes of access as events. None holds a hash.

use super::{Access, AccessChange, User};
use crate::telemetry::Event;

impl Access {
    /// What `change` does, and the reason if there is more to say than that it was asked for.
    pub fn news(&self, change: &AccessChange) -> Option<(Event, Option<String>)> {
        let event = match change {
            AccessChange::PutUser(name, new) => match self.users.get(name) {
                None => Event::UserCreated { user: name.to_string(), admin: new.admin },
                Some(old) => {
                    let event = Event::UserChanged { user: name.to_string(), admin: new.admin };
                    return Some((event, Some(difference(old, new).to_owned())));
                }
            },
            AccessChange::RemoveUser(name) => Event::UserDeleted { user: name.to_string() },
            AccessChange::PutKey(id, key) => Event::KeyCreated { user: key.user.to_string(), key: id.to_string() },
            AccessChange::RemoveKey(id) => {
                Event::KeyDeleted { user: self.keys.get(id)?.user.to_string(), key: id.to_string() }
            }
            AccessChange::PutAcl(acl) => Event::AclCreated { acl: acl.to_string() },
            AccessChange::RemoveAcl(acl) => Event::AclDeleted { acl: acl.to_string() },
            AccessChange::PutQuota(owner, quota) => Event::QuotaChanged {
                principal: owner.to_string(),
                producer_byte_rate: quota.producer_byte_rate.map(u64::from),
                consumer_byte_rate: quota.consumer_byte_rate.map(u64::from),
            },
            AccessChange::PutDecoyKey(_) => return None,
        };
        Some((event, None))
    }
}

fn difference(old: &User, new: &User) -> &'static str {
    match (old.admin == new.admin, old.credentials == new.credentials) {
        (true, _) => "a new password",
        (false, true) => "a new role",
        (false, false) => "a new role and a new password",
    }
}
