use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::cluster::catalog::{Catalog, Change};

fn name(text: &str) -> UserName {
    text.parse().unwrap()
}

fn credential() -> Credential {
    let secret = Secret::random::<16>;
    Credential { salt: secret(), iterations: 4096.try_into().unwrap(), stored_key: secret(), server_key: secret() }
}

fn key(user: &UserName) -> ApiKey {
    let (salt, hash) = (Secret::random::<16>(), Secret::random::<32>());
    ApiKey { user: user.clone(), label: String::new(), created_ms: 0, salt, hash }
}

fn acl(pattern: Pattern, topic: &str) -> Acl {
    Acl {
        resource: ResourceKind::Topic,
        name: topic.to_owned(),
        pattern,
        principal: Principal::User(name("bob")),
        host: "::ffff:10.0.0.7".parse().unwrap(),
        operation: Operation::Read,
        permission: Permission::Allow,
    }
}

fn commit(access: &mut Access, plan: impl FnOnce(&Access) -> Result<Vec<AccessChange>, AccessError>) {
    plan(access).unwrap().into_iter().for_each(|change| access.apply(change));
}

/// The admin ann, and bob with one of everything.
fn furnished() -> Access {
    let (mut access, bob) = (Access::default(), name("bob"));
    commit(&mut access, |access| access.add_user(&name("ann"), false, [(ScramHash::Sha256, credential())].into()));
    commit(&mut access, |access| access.add_user(&bob, false, [(ScramHash::Sha512, credential())].into()));
    commit(&mut access, |access| access.add_key(&KeyId("k".to_owned()), &key(&bob)));
    commit(&mut access, |access| access.add_acl(&acl(Pattern::Prefixed, "orders.")));
    let quota = Quota { producer_byte_rate: NonZeroU64::new(5), consumer_byte_rate: None };
    commit(&mut access, |access| access.set_quota(&Principal::User(bob), quota));
    access
}

#[test]
fn users_always_have_an_admin_and_keys_a_user() {
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    proptest!(config, |(steps in vec((0..6, 0..3, any::<bool>()), 0..40))| {
        let mut access = Access::default();
        for (number, (step, who, flag)) in steps.into_iter().enumerate() {
            let (who, was_guarded) = (name(&format!("user{who}")), !access.users.is_empty());
            let plan = match step {
                0 => access.add_user(&who, flag, BTreeMap::new()),
                1 => access.change_user(&who, Some(flag), None),
                2 => access.add_key(&KeyId(number.to_string()), &key(&who)),
                3 => access.remove_user(&who),
                _ => access.alter_credentials(&who, &[(ScramHash::Sha256, flag.then(credential))]),
            };
            plan.into_iter().flatten().for_each(|change| access.apply(change));
            prop_assert!(access.users.is_empty() || access.users.values().any(|user| user.admin));
            prop_assert!(access.keys.values().all(|key| access.users.contains_key(&key.user)));
            prop_assert!(step == 3 || !was_guarded || !access.users.is_empty(), "only a removal opens the cluster");
        }
    });
}

#[test]
fn a_removed_user_leaves_nothing_and_the_last_admin_goes_last() {
    let mut access = furnished();
    assert_eq!(access.remove_user(&name("ann")), Err(AccessError::LastAdmin(name("ann"))));
    commit(&mut access, |access| access.remove_user(&name("bob")));
    commit(&mut access, |access| access.remove_user(&name("ann")));
    assert_eq!(access, Access { decoy_key: access.decoy_key.clone(), ..Access::default() });
}

#[test]
fn access_is_stored_whole_and_an_older_catalog_has_none() {
    let catalog = Catalog { access: Arc::new(furnished()), ..Catalog::default() };
    assert_eq!(serde_json::from_str::<Catalog>(&serde_json::to_string(&catalog).unwrap()).unwrap(), catalog);
    assert_eq!(*serde_json::from_str::<Catalog>(r#"{"version": 3}"#).unwrap().access, Access::default());

    let changes = Vec::from_iter(catalog.access.remove_user(&name("bob")).unwrap().into_iter().map(Change::Access));
    let news = Vec::from_iter(catalog.news(&changes).iter().map(|(event, _)| serde_json::to_string(event).unwrap()));
    let expected = [
        r#"{"type":"key_deleted","user":"bob","key":"k"}"#,
        r#"{"type":"acl_deleted","acl":"allow User:bob read on every topic that starts with \"orders.\" from 10.0.0.7"}"#,
        r#"{"type":"quota_changed","principal":"User:bob","producer_byte_rate":null,"consumer_byte_rate":null}"#,
        r#"{"type":"user_deleted","user":"bob"}"#,
    ];
    assert_eq!(news, expected);
}

#[test]
fn a_filter_picks_by_spelling_unless_it_asks_for_matches() {
    use Pattern::{Literal, Prefixed};
    let acls = [acl(Literal, "ab"), acl(Prefixed, "ab"), acl(Prefixed, "a"), acl(Literal, "*"), acl(Literal, "a")];
    let picked = |pattern, name: Option<&str>| {
        let filter = AclFilter { pattern, name: name.map(str::to_owned), ..AclFilter::default() };
        Vec::from_iter((0..acls.len()).filter(|&place| filter.picks(&acls[place])))
    };
    assert_eq!(picked(PatternFilter::Any, Some("ab")), [0, 1]);
    assert_eq!(picked(PatternFilter::Any, Some("*")), [3]);
    assert_eq!(picked(PatternFilter::Only(Prefixed), None), [1, 2]);
    assert_eq!(picked(PatternFilter::Only(Literal), Some("ab")), [0]);
    assert_eq!(picked(PatternFilter::Match, Some("ab")), [0, 1, 2, 3]);
    assert_eq!(picked(PatternFilter::Match, Some("b")), [3]);
    assert_eq!(picked(PatternFilter::Match, None), [0, 1, 2, 3, 4]);
    assert!(!AclFilter { principal: Some(Principal::Anyone), ..AclFilter::default() }.picks(&acls[0]));
}
