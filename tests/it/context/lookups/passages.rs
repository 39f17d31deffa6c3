//! Passages of an index.

use serde_json::{Value, json};

use super::{await_health, complaints, messages, rows, values};
use crate::support::Node;
use crate::support::models::tiny;

#[test]
fn a_pipeline_waits_for_its_index_and_finds_only_its_tenants_documents() {
    let keys = r#"
        tables.users.topic = "users"
        [pipelines.find]
        input = "asks"
        output = "found"
        tenant = "value.shop"
        lookup.user = { table = "users", key = "value.user" }
        retrieve = { index = "docs", query = "{{ value.text }}", top = 9, filter.lang = "user.reads" }
        value = "passages | map(attribute='key') | sort"
        [indexes.docs]
        topic = "docs"
        model = "embedder"
        text = "{{ value[0] }}"
        tenant = "value[1]"
        metadata.lang = "value[2]"
        "#;
    let (node, manifest) = (Node::start(), tiny("embedder", "distilbert-embedder") + keys);
    let mut kafka = node.connect();
    let docs = json!({"a": ["tin", "north", "en"], "b": ["hat", "north", "de"], "c": ["tin", "south", "en"]});
    kafka.produce("docs", 0, &rows(docs));
    kafka.produce("users", 0, &rows(json!({"1": {"reads": "en"}, "2": {"reads": ["en", "de"]}, "3": {"reads": null}})));
    let asks = [("north", 1), ("north", 2), ("south", 2), ("west", 2), ("north", 3)];
    let asks = asks.into_iter().map(|(shop, user)| json!({"shop": shop, "user": user, "text": "tin"}));
    kafka.produce("asks", 0, &messages(Value::from_iter(asks.chain([json!({"user": 1, "text": "tin"})]))));

    // No node has this label, so nothing is embedded.
    node.apply(&format!("{manifest}nodes = ['gpu']")).success();
    await_health(&node, "find", "waiting", "its index \"docs\"");
    assert_eq!([kafka.count("found"), kafka.count("find.dlq")], [0, 0]);
    node.apply(&manifest).success();
    node.drained("find");
    assert_eq!(values(&mut kafka, "found"), json!([["a"], ["a", "b"], ["c"], []]));
    let expected = [
        "template: retrieve.filter.lang: it gives none",
        "request: retrieve: the record names no tenant, and \"docs\" is only ever searched for one",
    ];
    assert_eq!(complaints(&mut kafka, "find.dlq"), expected);
    await_health(&node, "find", "running", "");
}
