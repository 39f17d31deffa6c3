//! Quotas, and throttling by them. The rates are so low that no debt here is paid off by waiting.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;

use super::*;
use crate::protocol::batches::{filled, offsets};
use crate::protocol::connection::{BY_NAME, fetch_request, metric, produce_request, produced};
use crate::support::{PATIENCE, eventually};

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";

/// For the default if there is no user. With no rate it removes one.
pub fn setting(user: Option<&str>, key: &str, rate: Option<f64>) -> AlterClientQuotasRequest {
    let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(user.map(text));
    let edit = OpData::default().with_key(text(key)).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![edit]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

#[track_caller]
fn set(admin: &mut Connection, user: Option<&str>, key: &str, rate: Option<f64>) {
    assert_eq!(admin.call(1, &setting(user, key, rate)).entries[0].error_code, 0);
}

/// Each rate as `user key value`. A component is a type, a way to match, and a name.
fn describe(admin: &mut Connection, version: i16, components: &[(&str, i8, Option<&str>)]) -> Vec<String> {
    let components = components.iter().map(|&(kind, match_type, name)| {
        ComponentData::default().with_entity_type(text(kind)).with_match_type(match_type).with_match(name.map(text))
    });
    let entries =
        admin.call(version, &DescribeClientQuotasRequest::default().with_components(components.collect())).entries;
    let rows = entries.iter().flatten().flat_map(|entry| {
        let user = entry.entity[0].entity_name.as_deref().unwrap_or("default");
        entry.values.iter().map(move |rate| format!("{user} {} {}", rate.key, rate.value))
    });
    rows.collect()
}

#[test]
fn quotas_are_set_described_and_removed_in_every_version() {
    let (_node, mut admin) = guarded_node();
    let mut by_client = setting(Some("app"), PRODUCE, Some(1.0));
    by_client.entries[0].entity[0].entity_type = text("client-id");
    for version in admin.versions::<AlterClientQuotasRequest>() {
        let mut alter = |request: AlterClientQuotasRequest| admin.call(version, &request).entries[0].error_code;
        assert_eq!(alter(setting(None, PRODUCE, Some(1e6))), 0);
        assert_eq!(alter(setting(Some("ann"), CONSUME, Some(2e6))), 0);
        assert_eq!(alter(setting(Some("bob"), CONSUME, Some(3e6)).with_validate_only(true)), 0);
        assert_eq!([0.0, -1.0, 1.5, f64::NAN].map(|rate| alter(setting(None, PRODUCE, Some(rate)))), [42; 4]);
        assert_eq!([by_client.clone(), setting(None, "request_percentage", Some(50.0))].map(&mut alter), [42; 2]);

        let all = ["default producer_byte_rate 1000000", "ann consumer_byte_rate 2000000"];
        assert_eq!(describe(&mut admin, version, &[]), all);
        assert_eq!(describe(&mut admin, version, &[("user", 2, None)]), all);
        assert_eq!(describe(&mut admin, version, &[("user", 1, None)]), all[..1]);
        assert_eq!(describe(&mut admin, version, &[("user", 0, Some("ann"))]), all[1..]);
        assert_eq!(describe(&mut admin, version, &[("client-id", 2, None)]), all[..0]);
        set(&mut admin, None, PRODUCE, None);
        set(&mut admin, Some("ann"), CONSUME, None);
        assert_eq!(describe(&mut admin, version, &[]), all[..0]);
    }
}

#[test]
fn a_user_over_its_quota_is_told_to_wait_and_made_to_on_every_connection() {
    let (node, mut admin) = guarded_node();
    admin.grant(&[acl("ann", ALL, TOPIC, "t")]);
    set(&mut admin, None, PRODUCE, Some(10.0));
    set(&mut admin, Some("admin"), PRODUCE, Some(1e9));
    set(&mut admin, Some("ann"), CONSUME, Some(10.0));
    let (request, due_ms) = (produce_request("t", 0, filled(100_000)), 10_000_000..10_100_000);

    let first = sign_in(&node, "ann").call(BY_NAME, &request);
    assert!(due_ms.contains(&first.throttle_time_ms), "{first:?}");
    assert_eq!(produced(first), Ok(0));
    let mut ann = sign_in(&node, "ann");
    let held = ann.send(BY_NAME, &request);
    let arrived = || (metric(&node, r#"fatwood_kafka_requests_total{api="Produce"}"#) == Some(2)).then_some(());
    eventually(PATIENCE, "the second request to arrive", arrived);
    let unhindered = admin.call(BY_NAME, &request);
    assert_eq!((unhindered.throttle_time_ms, produced(unhindered)), (0, Ok(1)));
    set(&mut admin, None, PRODUCE, None);
    assert_eq!(produced(ann.receive(held)), Ok(2));

    let request = fetch_request("t", &[(0, 0)]);
    let first = ann.call(BY_NAME, &request);
    assert!(due_ms.contains(&first.throttle_time_ms));
    assert_eq!(offsets(&first.responses[0].partitions[0].records), [0]);
    let early = sign_in(&node, "ann").call(BY_NAME, &request);
    assert!(early.responses.is_empty() && (1..=first.throttle_time_ms).contains(&early.throttle_time_ms));
    set(&mut admin, Some("ann"), CONSUME, None);
    assert_eq!(offsets(&ann.read("t")), [0, 1, 2]);
    assert_eq!(metric(&node, r#"fatwood_auth_throttles_total{flow="consume"}"#), Some(1));
}
