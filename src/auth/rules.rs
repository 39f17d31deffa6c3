//! Decides a request by the ACLs, through an index: the cost does not grow with the ACLs that have no bearing on it.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::{Acl, Host, Operation, Pattern, Permission, Principal, ResourceKind, UserName};
use crate::manifest::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    pub user: &'a UserName,
    pub client: IpAddr,
}

#[derive(Default)]
pub(super) struct Rules {
    acls: Arc<BTreeSet<Acl>>,
    shelves: HashMap<(Principal, ResourceKind), Shelf>,
}

/// One principal's ACLs for one kind of resource.
#[derive(Default)]
struct Shelf {
    literal: HashMap<String, Vec<Rule>>,
    prefixed: HashMap<String, Vec<Rule>>,
    prefix_lengths: BTreeSet<usize>,
}

struct Rule {
    host: Host,
    operation: Operation,
    permission: Permission,
    /// Whether the ACL spells out an internal topic's name, or a prefix that only they have.
    names_internal: bool,
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceKind, &'a str) {
        match self {
            Resource::Topic(name) => (ResourceKind::Topic, name),
            Resource::Group(name) => (ResourceKind::Group, name),
            Resource::Cluster => (ResourceKind::Cluster, Acl::CLUSTER),
            Resource::TransactionalId(name) => (ResourceKind::TransactionalId, name),
        }
    }

    /// Those that mean something for it.
    pub(super) fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Resource::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Resource::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Resource::TransactionalId(_) => &[Write, Describe],
        }
    }
}

impl Rules {
    pub fn of(acls: Arc<BTreeSet<Acl>>) -> Rules {
        let mut shelves = HashMap::<_, Shelf>::new();
        for acl in acls.iter() {
            let shelf = shelves.entry((acl.principal.clone(), acl.resource)).or_default();
            let by_name = match acl.pattern {
                Pattern::Literal => &mut shelf.literal,
                Pattern::Prefixed => {
                    shelf.prefix_lengths.insert(acl.name.len());
                    &mut shelf.prefixed
                }
            };
            let (&Acl { host, operation, permission, .. }, names_internal) =
                (acl, is_internal(acl.resource, &acl.name));
            by_name.entry(acl.name.clone()).or_default().push(Rule { host, operation, permission, names_internal });
        }
        Rules { acls, shelves }
    }

    pub fn are_of(&self, acls: &Arc<BTreeSet<Acl>>) -> bool {
        Arc::ptr_eq(&self.acls, acls)
    }

    pub fn allow(&self, asker: Asker, operation: Operation, resource: Resource) -> bool {
        let (kind, name) = resource.parts();
        self.decide(asker, operation, kind, name)
    }

    pub fn allow_some(&self, asker: Asker, operation: Operation, kind: ResourceKind) -> bool {
        let allows = |name: &str| self.decide(asker, operation, kind, name);
        // No ACL has a control character, so that name stands for the prefix's names that none singles out.
        self.shelves(asker, kind).any(|shelf| {
            shelf.literal.keys().any(|name| allows(name)) || shelf.prefixed.keys().any(|it| allows(&format!("{it}\0")))
        })
    }

    fn decide(&self, asker: Asker, operation: Operation, kind: ResourceKind, name: &str) -> bool {
        // An internal topic tells of every group and topic, so a wildcard must not hand it out by the way.
        let (is_internal, mut allowed) = (is_internal(kind, name), false);
        for rule in self.shelves(asker, kind).flat_map(|shelf| shelf.bearing_on(name)) {
            if rule.host != Host::Any && rule.host != Host::Only(asker.client) {
                continue;
            }
            let is_named = rule.operation == Operation::All || rule.operation == operation;
            match rule.permission {
                Permission::Deny if is_named => return false,
                Permission::Deny => {}
                Permission::Allow => {
                    allowed |=
                        (is_named || implies(rule.operation, operation)) && (!is_internal || rule.names_internal);
                }
            }
        }
        allowed
    }

    fn shelves(&self, asker: Asker, kind: ResourceKind) -> impl Iterator<Item = &Shelf> {
        let principals = [Principal::User(asker.user.clone()), Principal::Anyone];
        principals.into_iter().filter_map(move |principal| self.shelves.get(&(principal, kind)))
    }
}

impl Shelf {
    fn bearing_on<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Rule> {
        let literal = [name, Acl::WILDCARD].into_iter().filter_map(|name| self.literal.get(name));
        let prefixes = self.prefix_lengths.range(..=name.len()).filter_map(|&length| name.get(..length));
        literal.chain(prefixes.filter_map(|prefix| self.prefixed.get(prefix))).flatten()
    }
}

/// Whether being allowed one thing allows another. Being denied it denies nothing else.
fn implies(allowed: Operation, asked: Operation) -> bool {
    use Operation::*;
    matches!((allowed, asked), (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs))
}

fn is_internal(kind: ResourceKind, name: &str) -> bool {
    kind == ResourceKind::Topic && name.parse::<Name>().is_ok_and(|name| name.is_internal())
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NAMES: &[&str] = &["a", "ab", "abc", "b", "é", "éa", "*"];
    const KINDS: &[ResourceKind] = &[ResourceKind::Topic, ResourceKind::Group];

    fn any_acl() -> impl Strategy<Value = Acl> {
        let who = (select(&["User:ann", "User:ann", "User:bob", "User:*"][..]), select(&["*", "*", "::1", "::2"][..]));
        let permissions = select(&[Permission::Allow, Permission::Allow, Permission::Deny][..]);
        let what = (select(KINDS), select(NAMES), select(Pattern::ALL), select(Operation::ALL), permissions);
        (who, what).prop_map(|((principal, host), (resource, name, pattern, operation, permission))| {
            let (principal, host) = (principal.parse().unwrap(), host.parse().unwrap());
            Acl { resource, name: name.to_owned(), pattern, principal, host, operation, permission }
        })
    }

    /// Kafka's rule, read off every ACL, for ann at ::1.
    fn plainly(acls: &BTreeSet<Acl>, asked: Operation, kind: ResourceKind, name: &str) -> bool {
        let has = |permission, operations: &[Operation]| {
            acls.iter().any(|acl| {
                (acl.resource, acl.permission) == (kind, permission)
                    && acl.covers(name)
                    && ["User:ann", "User:*"].contains(&acl.principal.to_string().as_str())
                    && ["::1", "*"].contains(&acl.host.to_string().as_str())
                    && operations.contains(&acl.operation)
            })
        };
        let implying = match asked {
            Operation::Describe => &[Operation::Read, Operation::Write, Operation::Delete, Operation::Alter][..],
            Operation::DescribeConfigs => &[Operation::AlterConfigs],
            _ => &[],
        };
        let named = [Operation::All, asked];
        !has(Permission::Deny, &named) && (has(Permission::Allow, &named) || has(Permission::Allow, implying))
    }

    #[test]
    fn the_index_decides_as_reading_every_acl_does() {
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        let asker = Asker { user: &"ann".parse().unwrap(), client: "::1".parse().unwrap() };
        let names = Vec::from_iter(NAMES.iter().flat_map(|name| [name.to_string(), format!("{name}z")]));
        proptest!(config, |(acls in btree_set(any_acl(), 0..30), kind in select(KINDS))| {
            let rules = Rules::of(Arc::new(acls.clone()));
            for &operation in &Operation::ALL[1..] {
                let expected = Vec::from_iter(names.iter().map(|name| plainly(&acls, operation, kind, name)));
                let decided = Vec::from_iter(names.iter().map(|name| rules.decide(asker, operation, kind, name)));
                prop_assert_eq!(&decided, &expected, "{}", operation);
                // Only a denied prefix of "*" itself, which no topic's name has, can tell the two apart.
                if !acls.iter().any(|acl| acl.pattern == Pattern::Prefixed && acl.name == Acl::WILDCARD) {
                    prop_assert_eq!(rules.allow_some(asker, operation, kind), expected.contains(&true));
                }
            }
        });
    }

    #[test]
    fn an_internal_topic_is_allowed_only_by_an_acl_that_spells_it_out() {
        let asker = Asker { user: &"ann".parse().unwrap(), client: "::1".parse().unwrap() };
        let readable = |pattern, name: &str| {
            let (resource, principal, host) = (ResourceKind::Topic, Principal::Anyone, Host::Any);
            let (name, operation, permission) = (name.to_owned(), Operation::All, Permission::Allow);
            let rules =
                Rules::of(Arc::new([Acl { resource, name, pattern, principal, host, operation, permission }].into()));
            ["fatwood.events", "__consumer_offsets", "fat"]
                .map(|it| rules.allow(asker, Operation::Read, Resource::Topic(it)))
        };
        assert_eq!(readable(Pattern::Literal, "*"), [false, false, true]);
        assert_eq!(readable(Pattern::Prefixed, "fat"), [false, false, true]);
        assert_eq!(readable(Pattern::Prefixed, "_"), [false, false, false]);
        assert_eq!(readable(Pattern::Prefixed, "fatwood."), [true, false, false]);
        assert_eq!(readable(Pattern::Literal, "__consumer_offsets"), [false, true, false]);
    }
}
