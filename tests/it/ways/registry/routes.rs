//! What each route answers on one node.

use serde_json::{Value, json};

use super::{Client, assert_refusal, record, with, wrapper};
use crate::api::{call_by, list, text};
use crate::chronicle::await_event;
use crate::protocol::connection::metric;
use crate::support::Node;

const NONE: &Value = &Value::Null;

#[test]
fn versions_are_registered_found_listed_and_deleted() {
    let node = Node::start();
    let client = Client::of(&node);
    assert_eq!((client.get("/subjects"), client.get("/schemas")), (json!([]), json!([])));
    assert_eq!(node.status()["registry"], Value::Null);

    let (first, second) = (record(&["a"]), record(&["a", "b?"]));
    let spaced =
        json!({"schema": text(&first["schema"]).replace(',', " ,\n"), "metadata": {"tags": {}}, "ruleSet": null});
    let sent = [("t-value", &first), ("t-value", &second), ("t-value", &spaced), ("x%2Fy", &first)];
    assert_eq!(sent.map(|(subject, schema)| client.register(subject, schema)), [1, 2, 1, 1]);
    assert_eq!(client.register("w", &wrapper("x/y")), 3);
    await_event(&node, json!({"type": "schema_registered", "subject": "t-value", "version": 2, "id": 2}));
    assert_eq!(metric(&node, r#"fatwood_registry_registrations_total{outcome="known"}"#), Some(1));
    assert_eq!(metric(&node, "fatwood_registry_versions"), Some(4));
    assert!(node.run(&["status"]).success().contains("3 schemas in 3 subjects"));

    let latest = client.get("/subjects/t-value/versions/latest");
    let by_id = client.get("/schemas/ids/2?fetchMaxId=false&subject=");
    assert_eq!(latest, with(by_id.clone(), json!({"subject": "t-value", "version": 2})));
    assert_eq!(client.get(&format!("/schemas/guids/{}", text(&latest["guid"]))), by_id);
    assert_eq!(client.send("POST /subjects/:.:t-value", &second), latest);
    let schema: Value = serde_json::from_str(text(&second["schema"])).unwrap();
    for (path, expected) in [
        ("/subjects/", json!(["t-value", "w", "x/y"])),
        ("/subjects?subjectPrefix=:*:&offset=1&limit=1", json!(["w"])),
        ("/subjects?subjectPrefix=x", json!(["x/y"])),
        ("/subjects/t-value/versions", json!([1, 2])),
        ("/subjects/t-value/versions/-1/schema", schema.clone()),
        ("/schemas/ids/2/schema", schema),
        ("/schemas/ids/1/subjects", json!(["t-value", "x/y"])),
        ("/schemas/ids/3/versions", json!([{"subject": "w", "version": 1}])),
        ("/subjects/x%2Fy/versions/1/referencedby", json!([3])),
        ("/subjects/t-value/versions/1/referencedby", json!([])),
        ("/schemas?subjectPrefix=t&latestOnly=true", json!([latest])),
    ] {
        assert_eq!(client.get(path), expected, "{path}");
    }
    assert_eq!(list(&client.get("/schemas")).len(), 4);
    assert_eq!(client.get("/schemas/ids/3")["references"], wrapper("x/y")["references"]);

    client.is_refused("DELETE /subjects/x%2Fy", NONE, 42206, "schema 3");
    client.is_refused("DELETE /subjects/t-value?permanent=true", NONE, 40405, "first");
    client.is_refused("DELETE /subjects/t-value/versions/2?permanent=true", NONE, 40407, "first");
    assert_eq!(client.delete("/subjects/t-value/versions/latest"), 2);
    await_event(&node, json!({"type": "schema_deleted", "subject": "t-value", "version": 2}));
    client.is_refused("DELETE /subjects/t-value/versions/2", NONE, 40406, "permanent=true");
    client.is_refused("GET /subjects/t-value/versions/2", NONE, 40402, "no version 2");
    client.is_refused("POST /subjects/t-value", &second, 40403, "no such schema");
    assert_eq!(client.send("POST /subjects/t-value?deleted=True", &second)["deleted"], true);
    assert_eq!(client.get("/schemas/ids/2"), by_id);
    let again = client.send("POST /subjects/t-value/versions", &second);
    assert_eq!(again, json!({"id": 2, "guid": by_id["guid"], "version": 3}));

    assert_eq!(client.delete("/subjects/t-value"), json!([1, 3]));
    client.is_refused("DELETE /subjects/t-value", NONE, 40404, "permanent=true");
    client.is_refused("GET /subjects/t-value/versions", NONE, 40401, "t-value");
    assert_eq!(client.delete("/subjects/t-value?permanent=true"), json!([1, 2, 3]));
    client.is_refused("GET /schemas/ids/2", NONE, 40403, "no schema 2");
    assert_eq!(client.get("/schemas/ids/1/subjects?deleted=true"), json!(["x/y"]));
    assert_eq!(client.register("t-value", &second), 4);

    // What a deleted schema refers to has to stay, since its records can still be read.
    assert_eq!([client.delete("/subjects/w"), client.delete("/subjects/x%2Fy")], [json!([1]), json!([1])]);
    client.is_refused("DELETE /subjects/x%2Fy?permanent=true", NONE, 42206, "schema 3");
    client.is_refused("POST /subjects/w/versions", &wrapper("x/y"), 42201, "deleted");
}

#[test]
fn levels_and_modes_rule_what_is_registered() {
    let node = Node::start();
    let client = Client::of(&node);
    // Between them and the three versions, these tell every level from every other.
    let candidates = [record(&["a", "b", "c?"]), record(&["b", "c"]), record(&["a", "b?"]), record(&["a", "c?"])];
    let unchained = record(&["b"]);
    client.send("PUT /config", &json!({"compatibility": "NONE"}));
    [record(&["a"]), record(&["a?"]), record(&["a?", "b"])].iter().for_each(|it| _ = client.register("s", it));
    for (level, expected) in [
        ("NONE", [true, true, true, true, true]),
        ("BACKWARD", [true, false, true, true, true]),
        ("BACKWARD_TRANSITIVE", [false, false, true, true, false]),
        ("FORWARD", [true, true, true, false, true]),
        ("FORWARD_TRANSITIVE", [true, false, true, false, false]),
        ("FULL", [true, false, true, false, true]),
        ("FULL_TRANSITIVE", [false, false, true, false, false]),
    ] {
        assert_eq!(client.send("PUT /config/s", &json!({"compatibility": level})), json!({"compatibility": level}));
        let test = |schema| client.send("POST /compatibility/subjects/s/versions", schema)["is_compatible"] == true;
        assert_eq!(Vec::from_iter(candidates.iter().chain([&unchained]).map(test)), expected, "{level}");
    }
    client.is_refused("POST /subjects/s/versions", &unchained, 40901, "FULL_TRANSITIVE: it cannot read version 2");
    let verdict = |version| client.send(&format!("POST /compatibility/subjects/s/versions/{version}"), &unchained);
    assert_eq!(verdict("latest?verbose=true"), json!({"is_compatible": true, "messages": []}));
    assert!(text(&verdict("1?verbose=true")["messages"][0]).starts_with("it cannot read version 1: "));
    assert_eq!(client.send("POST /compatibility/subjects/new/versions/latest", &unchained)["is_compatible"], true);
    assert_eq!(client.delete("/config/s"), json!({"compatibilityLevel": "FULL_TRANSITIVE"}));
    assert_eq!(client.get("/config/s?defaultToGlobal=true"), client.delete("/config"));
    assert_eq!(client.get("/config"), json!({"compatibilityLevel": "BACKWARD"}));

    let object = |text: &str| json!({"schemaType": "JSON", "schema": text});
    let (one, other) = (object(r#"{"type": "object", "title": "T"}"#), object(r#"{"title": "T", "type": "object"}"#));
    let id = client.send("POST /subjects/n/versions?normalize=true", &one)["id"].clone();
    client.send("PUT /config/n", &json!({"normalize": true}));
    assert_eq!(json!([client.register("n", &one), client.register("n", &other)]), json!([id, id]));

    client.send("PUT /mode", &json!({"mode": "READONLY"}));
    assert_eq!(client.register("s", &record(&["a"])), 1);
    client.is_refused("POST /subjects/s/versions", &unchained, 42205, "READONLY");
    client.is_refused("PUT /config/s", &json!({"compatibility": "NONE"}), 42205, "READONLY");
    client.is_refused("PUT /mode", &json!({"mode": "IMPORT"}), 42205, "force=true");
    client.send("PUT /mode/i", &json!({"mode": "IMPORT"}));
    let guid = "01234567-89ab-cdef-0123-456789abcdef";
    let given = json!({"id": 70, "guid": guid, "version": 5});
    assert_eq!(client.send("POST /subjects/i/versions", &with(record(&["i"]), given.clone())), given);
    assert_eq!(client.get(&format!("/schemas/guids/{guid}"))["id"], 70);
    for (wish, advice) in [
        (json!({}), "with its id"),
        (json!({"id": 70}), "id 70"),
        (json!({"id": 71, "guid": guid}), guid),
        (json!({"id": 71, "version": 5}), "version 5"),
    ] {
        client.is_refused("POST /subjects/i/versions", &with(record(&["j"]), wish), 42205, advice);
    }
    ["/subjects/i", "/subjects/i?permanent=true", "/mode"].iter().for_each(|path| _ = client.delete(path));
    client.is_refused("GET /mode/i", NONE, 40409, "no mode");
    client.is_refused("POST /subjects/i/versions", &with(record(&["j"]), json!({"id": 70})), 42205, "IMPORT");
    assert_eq!(client.register("k", &record(&["k"])), 71);
    client.send("PUT /mode?force=true", &json!({"mode": "import"}));
    client.is_refused("POST /subjects/i/versions", &with(record(&["j"]), json!({"id": 70})), 42205, "has been");
    assert_eq!(client.register("i", &with(record(&["i"]), json!({"id": 70}))), 70);
}

#[test]
fn what_is_wrong_or_unsupported_is_refused_by_name_in_confluent_s_shape() {
    let node = Node::start();
    let client = Client::of(&node);
    client.register("s", &record(&["a"]));
    let (register, plus) = ("POST /subjects/s/versions", |more| with(record(&["a"]), more));
    let long = format!("GET /subjects/{}/versions", "x".repeat(513));
    for (route, body, code, advice) in [
        (register, json!({"schema": "message M {}"}), 42201, "not valid for the schemaType AVRO"),
        (register, json!({"schema": {"type": "int"}}), 42201, "as one JSON string"),
        (register, json!({}), 42201, "schema"),
        (register, plus(json!({"schemaType": "XML"})), 42201, "XML"),
        (register, plus(json!({"colour": 1})), 42201, "colour"),
        (register, plus(json!({"version": 9})), 42201, "next version"),
        (register, wrapper("nowhere"), 42201, "nowhere"),
        (register, with(wrapper("s"), json!({"schemaType": "JSON"})), 42201, "AVRO"),
        (register, plus(json!({"metadata": {"properties": {"owner": "me"}}})), 42205, "metadata"),
        (register, plus(json!({"ruleSet": {"domainRules": [{}]}})), 42205, "ruleSet"),
        ("POST /subjects/:.staging:s/versions", record(&["a"]), 42205, "contexts"),
        ("GET /contexts/.staging/subjects", Value::Null, 42205, "contexts"),
        ("POST /associations", json!({}), 42205, "associations"),
        ("PUT /config/s", json!({"alias": "other"}), 42205, "aliases"),
        ("PUT /config", json!({"compatibility": "SIDEWAYS"}), 42203, "FULL_TRANSITIVE"),
        ("PUT /mode", json!({"mode": "READONLY_OVERRIDE"}), 42204, "READONLY_OVERRIDE"),
        ("POST /subjects/nowhere", record(&["a"]), 40401, "nowhere"),
        ("POST /compatibility/subjects/s/versions/2", record(&["a"]), 40402, "version 2"),
        ("GET /subjects/s/versions/0", Value::Null, 42202, "latest"),
        ("GET /subjects/a%00b/versions", Value::Null, 42208, "control"),
        (&long, Value::Null, 42208, "512"),
        ("GET /subjects/%FF/versions", Value::Null, 400, "UTF-8"),
        ("GET /subjects?deleted=perhaps", Value::Null, 400, "true or false"),
        ("GET /schemas/ids/99999999999", Value::Null, 40403, "no schema"),
        ("GET /schemas/guids/1", Value::Null, 40403, "no schema"),
        ("GET /schemas/ids/1?format=yaml", Value::Null, 42205, "yaml"),
        ("GET /subjects/x/y/versions", Value::Null, 404, "%2F"),
        ("PUT /subjects", json!({}), 405, "Allow"),
    ] {
        client.is_refused(route, &body, code, advice);
    }

    let call = |route, headers: &[_], body| call_by(&node.agent(), &node.url(), route, headers, body);
    assert_refusal(&call(register, &[], "{"), 400, "not JSON");
    assert_refusal(&call(register, &[("content-type", "text/plain")], "{}"), 415, "text/plain");
    assert_eq!(
        call("GET /subjects", &[("accept", "application/json")], "").headers["content-type"],
        "application/json"
    );
    assert_eq!(client.get("/subjects/s/versions"), json!([1]));
}
