//! Who a client is, and what it may do.
//!
//! [`Auth`] turns a password, an API key, a certificate's name or a SASL [`Exchange`] into a [`Pass`]. A pass holds no
//! rights itself: each question is put to the catalog as it is at that moment.

mod caller;
mod changes;
mod keys;
mod meter;
mod metrics;
mod pass;
mod passwords;
mod rules;
mod sasl;
mod scram;
#[cfg(test)]
mod tests;
mod tokens;

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;

pub use self::caller::SignInError;
pub use self::changes::{ChangeError, NewKey};
pub use self::meter::Flow;
use self::meter::Meters;
use self::metrics::Metrics;
use self::pass::Identity;
pub use self::pass::Pass;
use self::passwords::Passwords;
pub use self::rules::Resource;
use self::rules::Rules;
pub use self::sasl::{Exchange, Mechanism, Step};
pub use self::scram::{CredentialError, credential_from_salted};
pub use self::tokens::{Grant, TOKEN_PREFIX, TokenError};
use crate::cluster::Metadata;
pub use crate::cluster::catalog::access::{
    Access, AccessError, Acl, AclFilter, ApiKey, Host, KeyId, Operation, Pattern, PatternFilter, Permission, Principal,
    Quota, ResourceKind, ScramHash, User, UserName,
};

#[derive(Clone)]
pub struct Auth(Arc<Shared>);

struct Shared {
    metadata: Metadata,
    anonymous: Anonymous,
    /// Of the latest ACLs that were asked about.
    rules: Mutex<Arc<Rules>>,
    passwords: Passwords,
    meters: Meters,
    metrics: Metrics,
}

/// From where a node serves clients while its cluster has no users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anonymous {
    Nowhere,
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// It never says whether the user exists.
    #[error("the credentials are not valid")]
    Refused,
    #[error("too many passwords are waiting to be checked; try again")]
    Busy,
    #[error("the SASL message is malformed: {0}")]
    Malformed(&'static str),
    #[error("this cluster has no users, so SCRAM cannot succeed; add one with `fatwood user add`, or use PLAIN")]
    NoUsers,
}

impl Auth {
    pub fn new(metadata: Metadata, anonymous: Anonymous, registry: &mut Registry) -> Auth {
        let (rules, passwords, meters) = Default::default();
        Auth(Arc::new(Shared { metadata, anonymous, rules, passwords, meters, metrics: Metrics::register(registry) }))
    }

    /// This node's copy. It holds hashes, so show only its other parts.
    pub fn access(&self) -> Arc<Access> {
        self.0.metadata.access()
    }

    /// Whether this node has caught up with the catalog since it started. Until then no pass is valid.
    pub fn is_ready(&self) -> bool {
        self.0.metadata.has_synced()
    }

    /// False means little until [`Auth::is_ready`].
    pub fn has_users(&self) -> bool {
        !self.access().users.is_empty()
    }

    /// For a client that gives no credentials. It is valid only while there are no users.
    pub fn anonymous(&self, client: IpAddr) -> Pass {
        Pass::new(self, Identity::Anonymous, client)
    }

    /// A user's API key does as its password, and then the name may be empty. With no users, anything gets an
    /// [anonymous](Auth::anonymous) pass.
    pub async fn password(&self, name: &str, password: &str, client: IpAddr) -> Result<Pass, LoginError> {
        let access = self.access();
        if access.users.is_empty() {
            return Ok(self.anonymous(client));
        }
        let is_named = |key: &Identity| matches!(key, Identity::Key(user, _) if user.as_str() == name);
        if let Some(key) = keys::check(&access, password).filter(|key| name.is_empty() || is_named(key)) {
            return self.admit("key", Ok(key), client);
        }
        self.admit("password", self.0.passwords.check(&access, name, password, client).await, client)
    }

    /// With no users, anything gets an [anonymous](Auth::anonymous) pass.
    pub fn key(&self, token: &str, client: IpAddr) -> Result<Pass, LoginError> {
        let access = self.access();
        if access.users.is_empty() {
            return Ok(self.anonymous(client));
        }
        self.admit("key", keys::check(&access, token).ok_or(LoginError::Refused), client)
    }

    /// For a certificate that TLS has verified. The pass is valid while a user has its name, or there are no users.
    pub fn certificate(&self, name: &str, client: IpAddr) -> Pass {
        Pass::new(self, name.parse().map_or(Identity::Anonymous, Identity::Certificate), client)
    }

    fn admit(
        &self,
        method: &'static str,
        identity: Result<Identity, LoginError>,
        client: IpAddr,
    ) -> Result<Pass, LoginError> {
        self.0.metrics.count_login(method, identity.as_ref().err());
        Ok(Pass::new(self, identity?, client))
    }

    fn rules(&self, access: &Access) -> Arc<Rules> {
        let mut rules = self.0.rules.lock();
        if !rules.are_of(&access.acls) {
            *rules = Arc::new(Rules::of(access.acls.clone()));
        }
        rules.clone()
    }
}
