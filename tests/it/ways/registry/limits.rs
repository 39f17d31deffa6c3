//! Schemas that are too large or too deep, and clients that stall, cost only themselves.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{Client, record};
use crate::support::Node;

const DEPTH: usize = 20_000;

#[test]
fn oversized_and_deep_schemas_are_refused_while_stalled_clients_hold_up_no_one() {
    let node = Node::start();
    let (client, route) = (Client::of(&node), "POST /subjects/s/versions");
    let stalled = Vec::from_iter((0..80).map(|_| {
        let mut socket = TcpStream::connect(node.url().replace("http://", "")).unwrap();
        socket.write_all(format!("{route} HTTP/1.1\r\ncontent-length: 99\r\n\r\n{{").as_bytes()).unwrap();
        socket
    }));

    let documented = |bytes| json!({"schema": json!({"type": "string", "doc": "x".repeat(bytes)}).to_string()});
    client.is_refused(route, &documented(1 << 20), 42209, "1048576");
    // The last byte is the one too many, so the node has read all of it when it closes the connection.
    let too_long = "x".repeat((3 << 20) + 1 - json!({"schema": ""}).to_string().len());
    client.is_refused(route, &json!({"schema": too_long}), 413, "at most");

    let nest = |open: &str, middle: &str, close: &str| open.repeat(DEPTH) + middle + &close.repeat(DEPTH);
    for (kind, schema) in [
        ("AVRO", nest(r#"{"type":"array","items":"#, r#""int""#, "}")),
        ("JSON", nest(r#"{"not":"#, "true", "}")),
        ("PROTOBUF", nest("message M { ", "", "}")),
    ] {
        client.is_refused(route, &json!({"schemaType": kind, "schema": schema}), 42201, "not valid");
    }
    let deep = format!(r#"{{"schema": "\"int\"", "metadata": {}}}"#, nest("[", "", "]"));
    let answer = crate::api::call_by(&node.agent(), &node.url(), route, &[], &deep);
    super::assert_refusal(&answer, 42205, "metadata");
    let references = Vec::from_iter((0..101).map(|n| json!({"name": n.to_string(), "subject": "s", "version": 1})));
    client.is_refused(route, &json!({"schema": "\"int\"", "references": references}), 42201, "100 references");

    assert_eq!(client.register("s", &record(&["a"])), 1);
    drop(stalled);
    assert_eq!(client.get("/subjects/s/versions"), json!([1]));
}
