//! Passages of an index.

use serde_json::{Value, json};

use super::{await_health, complaints, messages, rows, values};
use crate::api::call_by;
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
        [pipelines.rank]
        input = "asks"
        output = "ranked"
        tenant = "value.shop"
        retrieve = { index = "docs", query = "{{ value.text }}", rerank = "ranker" }
        value = "passages"
        [indexes.docs]
        topic = "docs"
        model = "embedder"
        text = "{{ value[0] }}"
        tenant = "value[1]"
        metadata.lang = "value[2]"
        "#;
    let manifest = [&tiny("embedder", "distilbert-embedder"), &tiny("ranker", "bert-ranker"), keys].concat();
    let node = Node::start();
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

    node.drained("rank");
    let [plain, reranked] = [None, Some("ranker")].map(|rerank| {
        let search = json!({"query": "tin", "tenant": "north", "rerank": rerank}).to_string();
        call_by(&node.agent(), &node.url(), "POST /api/indexes/docs/search", &[], &search).json()["passages"].take()
    });
    // Scores differ in their last digits with what shares a batch.
    let ranked = values(&mut kafka, "ranked");
    let best = |passages: &Value| passages[0]["score"].as_f64().unwrap();
    let gap = |passages: &Value| (best(passages) - best(&ranked[0])).abs();
    assert!(gap(&reranked) < 0.02 && gap(&plain) > 0.1, "{ranked}, {reranked} and {plain}");
    assert_eq!(ranked[3], json!([]));
}
