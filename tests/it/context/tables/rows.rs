//! Which record is a key's row, how it is read, and who may see it.

use std::time::UNIX_EPOCH;

use serde_json::json;

use super::{ask, await_gauge, row, tombstone, value, values};
use crate::api::call_by;
use crate::support::node::basic;
use crate::support::{Message, Node, PATIENCE, eventually};
use crate::transactions::{Brokers, Producer, deleting_records};

/// So that the next record has a later timestamp than the last.
fn await_tick() {
    let now_ms = || UNIX_EPOCH.elapsed().unwrap().as_millis();
    let before = now_ms();
    eventually(PATIENCE, "the clock", || (now_ms() > before).then_some(()));
}

#[test]
fn a_row_is_the_latest_committed_record_that_the_topic_still_holds() {
    let node = Node::with_manifest("tables.users.topic = 'users'\ntables.raw = { topic = 'users', format = 'text' }");
    let mut kafka = node.connect();
    for number in 0..20 {
        let offset = kafka.produce("users", 0, &[row("ada", format!("{{\"n\": {number}}}"))]);
        let found = ask(&node, "users/rows/ada").json();
        assert_eq!(json!([found["partition"], found["offset"], found["value"]]), json!([0, offset, {"n": number}]));
    }
    let (long_key, large) = ("k".repeat(5000), "x".repeat(700_000));
    let odd = [row("a/b c", "1"), row("", "2"), Message::new("3").with_key([0xff, 0xfe]), row("bad", "{")];
    kafka.produce("users", 0, &odd);
    kafka.produce("users", 0, &[row(&long_key, json!(large).to_string()), row("bo", "4"), tombstone("ada")]);
    assert_eq!(values(&node, "users", ["ada", "bo", "a/b%20c", "never"]), json!([null, 4, 1, null]));
    assert_eq!(value(&node, "users", &long_key), large);
    assert_eq!(
        ["key=", "key_base64=//4="].map(|it| ask(&node, &format!("users/rows?{it}")).json()["value"].take()),
        [2, 3]
    );
    ask(&node, "users/rows/bad").refuses(409, "conflict", "partition 0 at offset 23, cannot be decoded");
    ask(&node, "users/rows").refuses(400, "invalid", "give the key once");
    ask(&node, "users/rows/bo?key=bo").refuses(400, "invalid", "give the key once");
    ask(&node, "users/rows?key_base64=!").refuses(400, "invalid", "not Base64");
    ask(&node, "user/rows/bo").refuses(404, "not_found", "did you mean \"users\"");
    await_gauge(&node, "users", "rows", 6);
    await_gauge(&node, "users", "undecodable_rows", 1);

    let mut producer = Producer::start(&node.kafka(), "writer");
    producer.send("users", 0, &["bo=5", "cy=5"]);
    assert_eq!(values(&node, "raw", ["bo", "cy"]), json!(["4", null]));
    producer.abort();
    producer.send("users", 0, &["cy=6"]);
    producer.commit();
    eventually(PATIENCE, "the marker", || (value(&node, "raw", "cy") == "cy=6").then_some(()));
    assert_eq!(value(&node, "users", "bo"), 4);

    // The topic grows, and keys move.
    node.apply("topics.users.partitions = 3").success();
    for (partition, message, expected) in [
        (2, row("bo", "7"), json!(7)),
        (1, row("bo", "8"), json!(8)),
        (2, tombstone("bo"), json!(null)),
        (0, row("bo", "9"), json!(9)),
        (1, row("cy", "10"), json!(9)),
    ] {
        await_tick();
        kafka.produce("users", partition, &[message]);
        assert_eq!(value(&node, "users", "bo"), expected);
    }
    await_gauge(&node, "users", "split_keys", 2);

    // Another definition is built from the start, and finds the same records.
    node.apply("tables.users = { topic = 'users', format = 'text' }").success();
    assert_eq!(values(&node, "users", ["ada", "bo", "cy", "bad"]), json!([null, "9", "10", "{"]));
    await_gauge(&node, "users", "undecodable_rows", 0);

    let folder = node.data_folder().join("context/table/users");
    assert!(folder.exists());
    node.run(&["delete", "table", "users"]).success();
    ask(&node, "users/rows/bo").refuses(404, "not_found", "no table");
    eventually(PATIENCE, "the folder to go", || (!folder.exists()).then_some(()));
}

#[test]
fn rows_go_with_their_records() {
    let node = Node::with_manifest("topics.log = { compact = false }\ntables.log.topic = 'log'");
    let mut kafka = node.connect();
    kafka.produce("log", 0, &[row("a", "1"), row("b", "2"), Message::new("keyless"), row("c", "3"), row("a", "4")]);
    assert_eq!(values(&node, "log", ["a", "b", "c"]), json!([4, 2, 3]));
    let deleted =
        Brokers::at(&node.kafka()).ask(2, &deleting_records("log", 3), |it| it.topics[0].partitions[0].error_code);
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 3);
    assert_eq!(values(&node, "log", ["a", "b", "c"]), json!([4, null, 3]));
    await_gauge(&node, "log", "rows", 2);
}

#[test]
fn keys_and_values_are_read_with_the_schemas_that_they_name() {
    let node = Node::with_manifest(
        "tables.avro = { topic = 'avro', format = 'avro' }\ntables.proto = { topic = 'proto', format = 'protobuf' }",
    );
    let register = |subject: &str, kind: &str, schema: &str| {
        let (route, body) =
            (format!("POST /subjects/{subject}/versions"), json!({"schemaType": kind, "schema": schema}));
        let id = call_by(&node.agent(), &node.url(), &route, &[], &body.to_string()).json()["id"].as_u64().unwrap();
        move |body: &[u8]| [&[0][..], &(id as u32).to_be_bytes(), body].concat()
    };
    let user = |more: &str| {
        format!(r#"{{"type": "record", "name": "U", "fields": [{{"name": "age", "type": "int"}}{more}]}}"#)
    };
    let (text, number) = (register("avro-key", "AVRO", r#""string""#), register("numbers", "AVRO", r#""long""#));
    let avro = register("avro-value", "AVRO", &user(""));
    let proto = register("proto-value", "PROTOBUF", "syntax = 'proto3'; message U { int32 age = 1; }");

    let mut kafka = node.connect();
    let framed =
        [Message::new(avro(&[72])).with_key(text(b"\x06ada")), Message::new(avro(&[2])).with_key(number(&[84]))];
    kafka.produce("avro", 0, &framed);
    kafka.produce("avro", 0, &[row("plain", "{}"), row("other", proto(&[0, 8, 1]))]);
    kafka.produce("proto", 0, &[row("ada", proto(&[0, 8, 36]))]);
    assert_eq!(values(&node, "avro", ["ada", "42"]), json!([{"age": 36}, {"age": 1}]));
    assert_eq!(value(&node, "proto", "ada"), json!({"age": 36}));
    ask(&node, "avro/rows/plain").refuses(409, "conflict", "names no schema");
    ask(&node, "avro/rows/other").refuses(409, "conflict", "protobuf");
    await_gauge(&node, "avro", "undecodable_rows", 2);

    let _newer = register("avro-value", "AVRO", &user(r#", {"name": "tier", "type": "string", "default": "basic"}"#));
    kafka.produce("avro", 0, &[Message::tombstone().with_key(number(&[84]))]);
    assert_eq!(values(&node, "avro", ["ada", "42"]), json!([{"age": 36, "tier": "basic"}, null]));
}

#[test]
fn a_row_takes_the_right_to_read_its_topic() {
    let node = Node::options().admin("sesame, open").manifest("tables.users.topic = 'profiles'").start();
    node.run_with_input(&["user", "add", "ann"], b"sesame, open").success();
    let call = |user: &str, route: &str, body: &str| {
        let authorization = basic(user, "sesame, open");
        eventually(PATIENCE, route, || {
            let answer = call_by(&node.agent(), &node.url(), route, &[("authorization", &authorization)], body);
            Some(answer).filter(|answer| ![429, 503].contains(&answer.status))
        })
    };
    assert_eq!(call("admin", "POST /api/topics/profiles/records", r#"{"key": "ada", "value": {"n": 1}}"#).status, 200);
    let get = |path: &str| call("ann", &format!("GET /api/tables/{path}"), "");
    node.run(&["acl", "grant", "ann", "describe,write", "--topic", "profiles"]).success();
    node.run(&["acl", "grant", "ann", "read", "--topic", "users"]).success();
    get("users/rows/ada").refuses(403, "denied", "read on the topic");
    assert_eq!(get("users/rows?key=ada").body, get("other/rows/ada").body.replace("other", "users"));
    node.run(&["acl", "grant", "ann", "read", "--topic", "profiles"]).success();
    assert_eq!(get("users/rows/ada").json()["value"], json!({"n": 1}));
}
