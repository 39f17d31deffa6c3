//! A subject has the rights of its topic.

use serde_json::{Value, json};

use super::{Client, PASSWORD, assert_refusal, key_of, record, with, wrapper};
use crate::api::{call_by, list, text};
use crate::support::Node;
use crate::support::node::basic;

#[test]
fn each_route_takes_its_right_and_lists_are_screened() {
    let node = Node::options().admin(PASSWORD).start();
    node.run_with_input(&["user", "add", "ann"], PASSWORD.as_bytes()).success();
    let grant = |rights: &str| node.run(&Vec::from_iter(format!("acl grant ann {rights}").split(' '))).success();
    let admin = Client { node: &node, authorization: Some(basic("admin", PASSWORD)) };
    let ann = Client { node: &node, authorization: Some(format!("Bearer {}", key_of(&node, "ann"))) };
    let (schema, none) = (record(&["a"]), Value::Null);
    ["t-value", "secret"].iter().for_each(|subject| _ = admin.register(subject, &schema));
    assert_eq!(admin.register("secret-key", &wrapper("t-value")), 2);
    let by_guid = format!("GET /schemas/guids/{}", text(&admin.get("/schemas/ids/1")["guid"]));

    let (level, mode) = (json!({"compatibility": "NONE"}), json!({"mode": "READWRITE"}));
    // By the right that opens them, in an order in which none implies a later one.
    let stages = [
        (
            "describe --topic t",
            vec![
                ("GET /subjects/t-value/versions", &none),
                ("GET /subjects/t-value/versions/1", &none),
                ("GET /subjects/t-value/versions/1/schema", &none),
                ("GET /subjects/t-value/versions/1/referencedby", &none),
                ("POST /subjects/t-value", &schema),
                ("POST /compatibility/subjects/t-value/versions", &schema),
                ("POST /compatibility/subjects/t-value/versions/1", &schema),
                ("GET /schemas/ids/1", &none),
                ("GET /schemas/ids/1/schema", &none),
                ("GET /schemas/ids/1/subjects", &none),
                ("GET /schemas/ids/1/versions", &none),
                (&by_guid, &none),
            ],
        ),
        ("write --topic t", vec![("POST /subjects/t-key/versions", &schema)]),
        (
            "delete --topic t",
            vec![("DELETE /subjects/t-key/versions/1", &none), ("DELETE /subjects/t-key?permanent=true", &none)],
        ),
        (
            "describe_configs --topic t",
            vec![("GET /config/t?defaultToGlobal=true", &none), ("GET /mode/t?defaultToGlobal=true", &none)],
        ),
        (
            "alter_configs --topic t",
            vec![
                ("PUT /config/t", &level),
                ("DELETE /config/t", &none),
                ("PUT /mode/t", &mode),
                ("DELETE /mode/t", &none),
            ],
        ),
        ("describe_configs --cluster", vec![("GET /config", &none), ("GET /mode", &none)]),
        (
            "alter_configs --cluster",
            vec![("PUT /config", &level), ("DELETE /config", &none), ("PUT /mode", &mode), ("DELETE /mode", &none)],
        ),
    ];

    let lists = [("GET /subjects", &none), ("GET /schemas", &none)];
    let foreign = [("origin", "http://other.example"), ("authorization", admin.authorization.as_deref().unwrap())];
    for (route, body) in stages.iter().flat_map(|(_, routes)| routes).chain(&lists) {
        let answer = Client::of(&node).ask(route, body);
        assert_refusal(&answer, 40101, "sign in");
        assert!(answer.headers.contains_key("www-authenticate"));
        assert_refusal(&call_by(&node.agent(), &node.url(), route, &foreign, ""), 40301, "other.example");
    }
    assert_eq!([ann.get("/subjects"), ann.get("/schemas")], [json!([]), json!([])]);
    for (right, routes) in &stages {
        for (route, body) in routes {
            match route.contains("/schemas/") {
                true => ann.is_refused(route, body, 40403, "may describe"),
                false => ann.is_refused(route, body, 40301, right.split(' ').next().unwrap()),
            }
        }
        grant(right);
        routes.iter().for_each(|(route, body)| _ = ann.send(route, body));
    }

    assert_eq!([ann.get("/subjects"), ann.get("/schemas/ids/1/subjects")], [json!(["t-value"]), json!(["t-value"])]);
    assert_eq!(list(&ann.get("/schemas?deleted=true")).len(), 1);
    assert_eq!(ann.get("/subjects/t-value/versions/1/referencedby"), json!([]));
    assert_eq!(ann.get("/api/status")["registry"], Value::Null);
    ann.is_refused("GET /schemas/ids/2", &none, 40403, "may describe");
    ann.is_refused("POST /subjects/t-key/versions", &wrapper("secret"), 40301, r#"describe on topic "secret""#);
    ann.send("PUT /mode/t-key", &json!({"mode": "IMPORT"}));
    ann.is_refused("POST /subjects/t-key/versions", &with(record(&["b"]), json!({"id": 9})), 40301, "admin");
}
