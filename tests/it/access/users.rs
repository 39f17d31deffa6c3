//! Users as Kafka's admin clients manage them.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;

use super::*;
use crate::protocol::batches::{batch, values};
use crate::support::{PATIENCE, eventually};

/// Each user's name, error code and mechanisms.
fn describe(connection: &mut Connection, users: &[&str]) -> Vec<(String, i16, Vec<i8>)> {
    let users = users.iter().map(|user| UserName::default().with_name(text(user))).collect();
    let results = connection.call(0, &DescribeUserScramCredentialsRequest::default().with_users(Some(users))).results;
    let rows = results.iter().map(|result| {
        (result.user.to_string(), result.error_code, result.credential_infos.iter().map(|it| it.mechanism).collect())
    });
    rows.collect()
}

fn holds(path: &Path, secret: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), secret)),
        Err(_) => fs::read(path).unwrap_or_default().windows(secret.len()).any(|window| window == secret),
    }
}

#[test]
fn credentials_are_checked_described_and_deleted() {
    let (node, mut admin) = guarded_node();
    let good = || upsertion("bob", "secret");
    let bad = [
        (good().with_iterations(4095), 93),
        (good().with_iterations(1 << 30), 93),
        (good().with_mechanism(2), 93),
        (good().with_salt(Default::default()), 93),
        (good().with_name(text("")), 93),
        (good().with_mechanism(3), 33),
    ];
    bad.into_iter().for_each(|(upsertion, code)| assert_eq!(admin.upsert(upsertion), code));
    let twice = AlterUserScramCredentialsRequest::default().with_upsertions(vec![good(), good()]);
    assert_eq!(Vec::from_iter(admin.call(0, &twice).results.iter().map(|result| result.error_code)), [92]);
    assert_eq!(describe(&mut admin, &[]), [("admin".into(), 0, vec![1, 2]), ("ann".into(), 0, vec![1])]);
    assert_eq!(describe(&mut admin, &["ann", "bob", "ann"]), [("ann".into(), 92, vec![]), ("bob".into(), 91, vec![])]);

    admin.grant(&[acl("ann", ALTER, CLUSTER, "kafka-cluster")]);
    let mut ann = sign_in(&node, "ann");
    assert_eq!((ann.add_user("bob"), ann.upsert(upsertion("admin", "mine now"))), (0, 31));

    assert_eq!(admin.upsert(upsertion("ann", "rotated")), 0);
    assert!(ann.is_served() && try_plain(&node, "ann", &password_of("ann")).is_err());
    assert_eq!([2, 1].map(|mechanism| admin.delete_credential("ann", mechanism)), [91, 0]);
    assert!(!ann.is_served() && try_plain(&node, "ann", "rotated").is_err());
    assert_eq!([2, 1].map(|mechanism| admin.delete_credential("admin", mechanism)), [0, 44]);
}

#[test]
fn users_and_acls_survive_a_crash_and_only_hashes_are_kept() {
    let (mut node, mut admin) = guarded_node();
    admin.grant(&[acl("ann", WRITE, TOPIC, "t")]);
    let token = node.run(&["user", "key", "add", "ann"]).success().trim().to_owned();
    let events = eventually(PATIENCE, "the last event", || {
        Some(values(&admin.read("fatwood.events")).join("\n")).filter(|events| events.contains("key_created"))
    });
    assert!(events.contains(r#""type":"user_created","user":"ann","admin":false"#), "{events}");
    assert!(events.contains(r#""type":"acl_created","acl":"allow User:ann write on topic \"t\"""#), "{events}");

    node.kill();
    assert!(holds(&node.data_folder(), b"stored_key") && !events.contains("stored_key"));
    let salted = BASE64.encode(upsertion("ann", &password_of("ann")).salted_password);
    for secret in [password_of("admin"), salted, token[token.len() - 32..].to_owned()] {
        assert!(!holds(node.folder(), secret.as_bytes()), "{secret} is on disk");
    }
    node.restart();
    assert!(!Connection::open(&node).is_served());
    assert_eq!(sign_in(&node, "ann").produce("t", 0, batch(&["by password"])), Ok(0));
    assert_eq!(try_plain(&node, "ann", &token).unwrap().produce("t", 0, batch(&["by key"])), Ok(1));
}
