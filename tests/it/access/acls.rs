//! The ACL APIs, and what ACLs do to Produce and Fetch.

use super::*;
use crate::protocol::batches::{batch, values};
use crate::protocol::connection::{BY_NAME, fetch_request, metric, produce_request, produced};
use crate::support::{PATIENCE, eventually};

/// Each ACL as `name/pattern principal operation`.
fn describe(connection: &mut Connection, version: i16, request: DescribeAclsRequest) -> Vec<String> {
    let response = connection.call(version, &request);
    assert_eq!(response.error_code, 0);
    let rows = response.resources.iter().flat_map(|resource| {
        let (name, pattern) = (&resource.resource_name, resource.pattern_type);
        resource.acls.iter().map(move |acl| format!("{name}/{pattern} {} {}", acl.principal, acl.operation))
    });
    rows.collect()
}

fn fetch_error(connection: &mut Connection, topic: &str) -> i16 {
    connection.fetch(&fetch_request(topic, &[(0, 0)]))[0].error_code
}

#[test]
fn acls_are_created_described_and_deleted_in_every_version() {
    let (_node, mut admin) = guarded_node();
    let good = || acl("ann", READ, TOPIC, "orders.eu");
    let valid = [
        good(),
        good(),
        acl("bob", WRITE, TOPIC, "orders.eu"),
        acl("*", READ, TOPIC, "orders."),
        acl("ann", ALL, GROUP, "*"),
    ];
    let invalid = [
        good().with_principal(text("ann")),
        good().with_host(text("example.com")),
        good().with_operation(ANY),
        good().with_resource_pattern_type(MATCH),
        good().with_resource_type(6),
        good().with_resource_type(CLUSTER),
        good().with_resource_name(text("")),
    ];
    for version in admin.versions::<CreateAclsRequest>() {
        let results =
            admin.call(version, &CreateAclsRequest::default().with_creations([&valid[..], &invalid].concat()));
        let codes = Vec::from_iter(results.results.iter().map(|result| result.error_code));
        assert_eq!(codes, [vec![0; valid.len()], vec![42; invalid.len()]].concat());

        let all = ["orders./4 User:* 3", "orders.eu/3 User:ann 3", "orders.eu/3 User:bob 4", "*/3 User:ann 2"];
        let named = || describe_every_acl().with_resource_name_filter(Some(text("orders.eu")));
        assert_eq!(describe(&mut admin, version, describe_every_acl()), all);
        assert_eq!(describe(&mut admin, version, named()), all[1..3]);
        assert_eq!(describe(&mut admin, version, named().with_pattern_type_filter(MATCH)), all);
        assert_eq!(describe(&mut admin, version, describe_every_acl().with_resource_type_filter(6)), all[..0]);
        assert_eq!(admin.call(version, &describe_every_acl().with_operation(0)).error_code, 42);

        let filters = ["User:ann", "Group:none"].map(|who| every_acl().with_principal_filter(Some(text(who))));
        let filters = [&filters[..], &[every_acl().with_permission_type(0)]].concat();
        let results = admin.call(version, &DeleteAclsRequest::default().with_filters(filters)).filter_results;
        let outcomes = Vec::from_iter(results.iter().map(|result| (result.error_code, result.matching_acls.len())));
        assert_eq!(outcomes, [(0, 2), (0, 0), (42, 0)]);
        let gone = &results[0].matching_acls[0];
        assert_eq!((&*gone.resource_name, &*gone.host, gone.permission_type), ("orders.eu", "*", ALLOW));
        assert_eq!(describe(&mut admin, version, describe_every_acl()), [all[0], all[2]]);
    }
}

#[test]
fn records_move_only_as_the_acls_allow_at_that_moment() {
    let (node, mut admin) = guarded_node();
    let id = admin.create("orders.eu", 1);
    let mut ann = sign_in(&node, "ann");
    let mut rights = |acls: &[AclCreation]| {
        admin.revoke_all();
        admin.grant(acls);
        let mut by_id = (produce_request("", 0, batch(&["a"])), fetch_request("", &[(0, 0)]));
        (by_id.0.topic_data[0].topic_id, by_id.1.topics[0].topic_id) = (id, id);
        let (write, read) = (ann.produce("orders.eu", 0, batch(&["a"])).err(), fetch_error(&mut ann, "orders.eu"));
        assert_eq!(produced(ann.call(13, &by_id.0)).err(), write);
        assert_eq!(ann.call(13, &by_id.1).responses[0].partitions[0].error_code, read);
        let producer_id = ann.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).error_code;
        (write.unwrap_or(0), read, producer_id)
    };
    let everything = || acl("*", ALL, TOPIC, "*");
    assert_eq!(rights(&[]), (29, 29, 31));
    assert_eq!(rights(&[acl("ann", WRITE, TOPIC, "orders.")]), (0, 29, 0));
    assert_eq!(rights(&[acl("ann", READ, TOPIC, "orders.eu"), acl("bob", ALL, TOPIC, "*")]), (29, 0, 31));
    assert_eq!(rights(&[everything(), acl("ann", READ, TOPIC, "orders.").with_permission_type(DENY)]), (0, 29, 0));
    assert_eq!(rights(&[everything().with_host(text("192.0.2.1"))]), (29, 29, 31));
    assert_eq!(rights(&[everything().with_host(text("127.0.0.1"))]), (0, 0, 0));

    assert_eq!(["fatwood.events", "__consumer_offsets"].map(|topic| fetch_error(&mut ann, topic)), [29, 29]);
    admin.grant(&[
        acl("ann", READ, TOPIC, "fatwood.events"),
        everything().with_permission_type(DENY).with_principal(text("User:admin")),
    ]);
    assert_eq!((fetch_error(&mut ann, "fatwood.events"), fetch_error(&mut admin, "t")), (0, 0));
}

#[test]
fn a_waiting_fetch_gets_nothing_that_is_written_after_its_right_has_gone() {
    let (node, mut admin) = guarded_node();
    admin.grant(&[acl("ann", READ, TOPIC, "t")]);
    let mut ann = sign_in(&node, "ann");
    let sent = ann.send(BY_NAME, &fetch_request("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    eventually(PATIENCE, "the fetch to begin", || metric(&node, r#"fatwood_kafka_requests_total{api="Fetch"}"#));

    admin.revoke_all();
    admin.produce("t", 0, batch(&["not for ann"])).unwrap();
    assert_eq!(values(&ann.receive(sent).responses[0].partitions[0].records), [""; 0]);
}
