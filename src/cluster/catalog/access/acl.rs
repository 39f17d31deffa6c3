//! Kafka's ACLs, and the filters that pick some of them. The numbers are the protocol's.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{AccessError, UserName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource: ResourceKind,
    pub name: String,
    pub pattern: Pattern,
    pub principal: Principal,
    pub host: Host,
    pub operation: Operation,
    pub permission: Permission,
}

/// Declares an enum whose variants have a code on the wire and a name everywhere else.
macro_rules! coded {
    ($(enum $type:ident $what:literal { $($(#[$about:meta])* $variant:ident = $code:literal $name:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $type {
            $($(#[$about])* #[serde(rename = $name)] $variant = $code,)*
        }

        impl $type {
            pub const ALL: &[$type] = &[$($type::$variant,)*];

            pub fn from_code(code: i8) -> Result<$type, AccessError> {
                let found = $type::ALL.iter().copied().find(|&known| known as i8 == code);
                found.ok_or_else(|| $type::unknown(code.to_string()))
            }

            fn unknown(given: String) -> AccessError {
                AccessError::Choice { what: $what, given, choices: &[$($name,)*] }
            }
        }

        impl FromStr for $type {
            type Err = AccessError;

            fn from_str(text: &str) -> Result<$type, AccessError> {
                match text.to_ascii_lowercase().replace('-', "_").as_str() {
                    $($name => Ok($type::$variant),)*
                    _ => Err($type::unknown(format!("{text:?}"))),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $($type::$variant => $name,)* })
            }
        }
    )*};
}

coded! {
    enum ResourceKind "resource type" {
        Topic = 2 "topic",
        Group = 3 "group",
        Cluster = 4 "cluster",
        TransactionalId = 5 "transactional_id",
    }

    enum Pattern "pattern type" {
        /// The name itself, or any name if it is [`Acl::WILDCARD`].
        Literal = 3 "literal",
        Prefixed = 4 "prefixed",
    }

    enum Operation "operation" {
        All = 2 "all",
        Read = 3 "read",
        Write = 4 "write",
        Create = 5 "create",
        Delete = 6 "delete",
        Alter = 7 "alter",
        Describe = 8 "describe",
        ClusterAction = 9 "cluster_action",
        DescribeConfigs = 10 "describe_configs",
        AlterConfigs = 11 "alter_configs",
        IdempotentWrite = 12 "idempotent_write",
    }

    enum Permission "permission" {
        Deny = 2 "deny",
        Allow = 3 "allow",
    }
}

/// Written `User:*` or `User:NAME`. The user need not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Principal {
    Anyone,
    User(UserName),
}

/// Where a client calls from. Written `*` or as the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Host {
    Any,
    Only(IpAddr),
}

/// `None` picks any. A wildcard here picks only the ACLs that have that wildcard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AclFilter {
    pub resource: Option<ResourceKind>,
    pub name: Option<String>,
    pub pattern: PatternFilter,
    pub principal: Option<Principal>,
    pub host: Option<Host>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// Every ACL that bears on the name, by a prefix or the wildcard too.
    Match,
    Only(Pattern),
}

impl Acl {
    pub const WILDCARD: &str = "*";
    /// The only name that the cluster has as a resource.
    pub const CLUSTER: &str = "kafka-cluster";

    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == Acl::WILDCARD,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}

impl AclFilter {
    pub fn picks(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, actual: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        }
        let name_fits = match self.pattern {
            PatternFilter::Any => fits(&self.name, &acl.name),
            PatternFilter::Match => self.name.as_ref().is_none_or(|name| acl.covers(name)),
            PatternFilter::Only(pattern) => pattern == acl.pattern && fits(&self.name, &acl.name),
        };
        name_fits
            && fits(&self.resource, &acl.resource)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
    }
}

impl From<Acl> for AclFilter {
    /// Picks that one alone.
    fn from(acl: Acl) -> AclFilter {
        AclFilter {
            resource: Some(acl.resource),
            name: Some(acl.name),
            pattern: PatternFilter::Only(acl.pattern),
            principal: Some(acl.principal),
            host: Some(acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}

/// As in `allow User:billing read on topic "orders" from 10.0.0.7`.
impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Acl { resource, name, pattern, principal, host, operation, permission } = self;
        write!(f, "{permission} {principal} {operation} on ")?;
        match (resource, pattern) {
            (ResourceKind::Cluster, _) => f.write_str("the cluster")?,
            (_, Pattern::Literal) if name == Acl::WILDCARD => write!(f, "every {resource}")?,
            (_, Pattern::Literal) => write!(f, "{resource} {name:?}")?,
            (_, Pattern::Prefixed) => write!(f, "every {resource} that starts with {name:?}")?,
        }
        if *host == Host::Any { Ok(()) } else { write!(f, " from {host}") }
    }
}

impl FromStr for Principal {
    type Err = AccessError;

    fn from_str(text: &str) -> Result<Principal, AccessError> {
        match text.strip_prefix("User:") {
            Some(Acl::WILDCARD) => Ok(Principal::Anyone),
            Some(name) => name.parse().map(Principal::User),
            None => Err(AccessError::Principal(text.to_owned())),
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Principal::Anyone => f.write_str("User:*"),
            Principal::User(name) => write!(f, "User:{name}"),
        }
    }
}

impl FromStr for Host {
    type Err = AccessError;

    fn from_str(text: &str) -> Result<Host, AccessError> {
        if text == Acl::WILDCARD {
            return Ok(Host::Any);
        }
        let address: IpAddr = text.parse().map_err(|_| AccessError::Host(text.to_owned()))?;
        Ok(Host::Only(address.to_canonical()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Host::Any => f.write_str(Acl::WILDCARD),
            Host::Only(address) => address.fmt(f),
        }
    }
}

macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }

        impl TryFrom<String> for $type {
            type Error = AccessError;

            fn try_from(text: String) -> Result<$type, AccessError> {
                text.parse()
            }
        }
    )*};
}
stored_as_text!(Principal, Host);
