//! The writing side of indexes: what their aides make of documents, and how they are rebuilt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::UNIX_EPOCH;

use fatwood::context::document::Document;
use serde_json::{Value, json};

use crate::api::call_by;
use crate::chronicle::await_event;
use crate::commands::refusal;
use crate::protocol::connection::metric;
use crate::remote::mock::{Mock, Mood};
use crate::support::models::{self, EMBEDDER, tiny};
use crate::support::node::basic;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

const DOCS: &str = "[indexes.docs]\ntopic = 'documents'\nmodel = 'embedder'\ntext = '{{ value.body }}'\n";

fn document(key: &str, value: Value) -> Message {
    Message::new(value.to_string()).with_key(key)
}

/// What a generation's topic holds, once its aide has no lag.
fn vectors(node: &Node, generation: u32) -> BTreeMap<String, Document> {
    node.drained(&format!("docs.index-{generation}"));
    let records = node.connect().records(&format!("fatwood.vectors.docs.{generation}"));
    let latest = BTreeMap::from_iter(records.into_iter().map(|it| (it.key().to_owned(), it.message.value)));
    latest.into_iter().filter_map(|(key, value)| Some((key, Document::decode(&value?).unwrap()))).collect()
}

fn search(node: &Node, order: Value) -> Vec<Value> {
    eventually(PATIENCE, "a search to be answered", || {
        let request = node.agent().post(format!("{}/api/indexes/docs/search", node.url()));
        let mut response = request.content_type("application/json").send(order.to_string()).unwrap();
        let body: Value = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        assert!([200, 503].contains(&response.status().as_u16()), "{body}");
        body["passages"].as_array().cloned()
    })
}

fn keys(passages: &[Value]) -> BTreeSet<&str> {
    passages.iter().map(|passage| passage["key"].as_str().unwrap()).collect()
}

/// The names in a section of the status that have to do with the index.
fn parts(node: &Node, section: &str) -> Vec<String> {
    let status = node.status();
    let names = status[section].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.contains("docs.")).collect()
}

#[test]
fn a_document_is_one_record_of_chunks_until_it_is_replaced_or_removed_and_is_never_embedded_again() {
    let more = "tenant = 'value.shop'\nmetadata = { lang = 'value.lang', tags = 'value.tags' }\nchunk_tokens = 500";
    // A compacted topic would itself refuse a record without a key.
    let head = tiny("embedder", "distilbert-embedder") + "topics.documents.compact = false\n";
    let mut node = Node::with_manifest(&format!("{head}{DOCS}{more}"));
    let long = "We true wheels in two days. 自行车修好了。🚲👍🏽 ".repeat(30);
    let of_acme = |key: &str, body: &str| document(key, json!({"shop": "acme", "body": body}));
    let mut kafka = node.connect();
    kafka.produce("documents", 0, &["shrinks", "deleted", "emptied", "taken", "torn"].map(|key| of_acme(key, &long)));
    let first = vectors(&node, 1);
    assert_eq!(first.len(), 5);
    // The model reads fewer than 48 tokens, and would have refused more.
    let chunks = &first["shrinks"].chunks;
    assert!(chunks.len() > 5 && chunks.iter().all(|it| long.contains(&it.text) && it.vector.len() == 64));
    assert!(chunks.iter().map(|chunk| chunk.text.len()).sum::<usize>() >= long.replace(' ', "").len());

    let messages = [
        document("shrinks", json!({"shop": "acme", "body": " Spokes. ", "tags": ["parts", 7], "lang": null})),
        document("emptied", json!({"body": " \n"})),
        document("taken", json!({"shop": "rival"})),
        Message::new("{").with_key("torn"),
        Message::new(json!({"shop": "acme", "body": "Whose?"}).to_string()),
        document("orphan", json!({"body": "Whose?"})),
        document("odd", json!({"shop": "acme", "body": "Odd", "lang": {"code": "en"}})),
        of_acme("huge", &"a ".repeat(600_000)),
        Message::new("{").with_key("mended"),
        of_acme("mended", "Bells."),
    ];
    kafka.produce("documents", 0, &messages);
    node.run_with_input(&["produce", "documents", "--tombstones"], b"deleted\n").success();
    let second = vectors(&node, 1);
    assert_eq!(Vec::from_iter(second.keys()), ["mended", "shrinks"]);
    let Document { tenant, metadata, chunks, .. } = &second["shrinks"];
    assert_eq!((tenant.as_deref(), json!(metadata)), (Some("acme"), json!({"tags": ["parts", 7]})));
    assert_eq!(Vec::from_iter(chunks.iter().map(|chunk| &chunk.text)), ["Spokes."]);
    let letters = kafka.records("docs.index.dlq");
    let kinds = letters.iter().map(|it| (it.message.key.as_ref().map(|_| it.key()), it.header("fatwood.error.kind")));
    let expected = [
        (None, "request"),
        (Some("huge"), "too_large"),
        (Some("mended"), "decode"),
        (Some("odd"), "template"),
        (Some("orphan"), "template"),
        (Some("taken"), "template"),
        (Some("torn"), "decode"),
    ];
    assert_eq!((letters.len(), BTreeSet::from_iter(kinds)), (expected.len(), expected.into()));
    let order = json!({"query": "wheels", "tenant": "acme", "top": 50});
    let found = search(&node, order.clone());
    assert_eq!(keys(&found), ["mended", "shrinks"].into());

    assert_ne!(node.run_with_input(&["produce", "fatwood.vectors.docs.1"], b"x\n").code, Some(0));
    assert!(refusal(node.run(&["pipeline", "redrive", "docs.index-1"]), 1).contains("document"));
    let unknown = format!("{DOCS}tenant = 'shop'");
    assert!(refusal(node.apply(&unknown), 2).contains("indexes.docs.tenant"));
    let constant = DOCS.replace("{{ value.body }}", "value.body");
    assert!(refusal(node.apply(&constant), 2).contains("indexes.docs.text: every document"));

    node.restart();
    assert_eq!(vectors(&node, 1), second);
    eventually(PATIENCE, "the aide to run", || {
        metric(&node, "fatwood_pipeline_runner_starts_total{pipeline=\"docs.index-1\"}").filter(|&starts| starts > 0)
    });
    assert_eq!(metric(&node, "fatwood_prompt_tokens_total{model=\"embedder\"}"), Some(0));
    assert_eq!(search(&node, order), found);
    assert_eq!(metric(&node, "fatwood_pipeline_results_total{pipeline=\"docs.index-1\"}"), Some(0));
}

#[test]
fn a_key_in_two_partitions_has_its_latest_version_whichever_is_embedded_last() {
    let manifest = format!("{}{DOCS}tenant = 'value.shop'\n", tiny("embedder", "distilbert-embedder"));
    let mut node = Node::with_manifest(&format!("topics.documents = {{ partitions = 2, compact = true }}\n{manifest}"));
    let of = |shop: &str, key: &str| document(key, json!({"shop": shop, "body": format!("{key} of {shop}")}));
    let began_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let produce = |partition, ms: i64, messages: &[Message]| {
        let messages = Vec::from_iter(messages.iter().map(|message| (began_ms + ms, message.clone())));
        node.connect().produce_at("documents", partition, &messages);
        node.drained("docs.index-1");
    };
    let (deleted, torn) = (Message::tombstone().with_key("deleted"), Message::new("{").with_key("torn"));
    produce(1, 2, &[of("new", "moved"), deleted, torn, of("new", "backdated"), of("new", "returned")]);
    produce(0, 1, &["moved", "deleted", "torn", "backdated"].map(|key| of("old", key)));
    produce(1, 0, &[of("new", "backdated")]);
    produce(0, 3, &[of("old", "returned")]);
    let check = |node: &Node| {
        let found = ["old", "new"].map(|tenant| {
            let passages = search(node, json!({"query": "bells", "tenant": tenant, "top": 10}));
            BTreeSet::from_iter(passages.iter().map(|passage| passage["text"].as_str().unwrap().to_owned()))
        });
        assert_eq!(json!(found), json!([["backdated of old", "returned of old"], ["moved of new"]]));
    };
    check(&node);
    // Compaction would drop a tombstone, and a new node would then find the older version.
    assert!(node.connect().records("fatwood.vectors.docs.1").iter().all(|it| it.message.value.is_some()));
    node.restart();
    check(&node);
    node.stop();
    fs::remove_dir_all(node.data_folder().join("context")).unwrap();
    node.restart();
    check(&node);
    node.apply(&format!("{manifest}chunk_tokens = 40")).success();
    await_event(&node, json!({"type": "index_switched", "index": "docs"}));
    check(&node);
}

#[test]
fn the_vectors_take_a_right_that_names_them_and_nobody_may_write_them() {
    let manifest = tiny("embedder", "distilbert-embedder") + DOCS;
    let node = Node::options().admin("sesame, open").manifest(&manifest).start();
    let (topic, password) = ("fatwood.vectors.docs.1", "sesame, open");
    node.run_with_input(&["user", "add", "ann"], password.as_bytes()).success();
    node.run_with_input(&["produce", "documents", "--key-separator", "="], br#"a={"body": "Secret"}"#).success();
    node.drained("docs.index-1");
    let call = |user: &str, method: &str, rest: &str, body: &str| {
        let (route, authorization) = (format!("{method} /api/topics/{topic}{rest}"), basic(user, password));
        eventually(PATIENCE, &route, || {
            let answer = call_by(&node.agent(), &node.url(), &route, &[("authorization", &authorization)], body);
            Some(answer.status).filter(|status| ![429, 503].contains(status))
        })
    };
    let file = node.write("password", password);
    let consume =
        || node.run(&["consume", topic, "--exit", "--user", "ann", "--password-file", file.to_str().unwrap()]);

    node.run(&["acl", "grant", "ann", "all", "--topic", "*"]).success();
    for rest in ["/records", "/partitions/0/records/0", "/follow"] {
        assert_eq!(call("ann", "GET", rest, ""), 403, "{rest}");
    }
    assert_ne!(consume().code, Some(0));
    node.run(&["acl", "grant", "ann", "all", "--topic", topic]).success();
    assert_eq!((call("ann", "GET", "/partitions/0/records/0", ""), consume().code), (200, Some(0)));
    for user in ["ann", "admin"] {
        assert!((400..500).contains(&call(user, "POST", "/records", r#"{"key": "a", "value": null}"#)));
    }
}

#[test]
fn the_old_generation_serves_with_its_own_model_until_the_new_one_has_caught_up() {
    let (mock, local) = (Mock::start(), tiny("embedder", "distilbert-embedder"));
    let remote = format!("models.embedder = {{ endpoint = '{}', task = 'embed' }}\n", mock.url());
    let mut node = Node::start();
    node.apply(&format!("{local}{DOCS}")).success();
    let add = |node: &Node, key: &str| node.connect().produce("documents", 0, &[document(key, json!({"body": key}))]);
    let ask = |node: &Node| search(node, json!({"query": "bells"}));
    add(&node, "bells");
    node.drained("docs.index-1");
    let before = ask(&node);
    assert_eq!(keys(&before), ["bells"].into());

    // Nothing may embed, so the rebuild stands still. Changing back gives it up.
    node.apply(&format!("{remote}{DOCS}nodes = ['absent']")).success();
    assert_eq!((ask(&node), parts(&node, "models")), (before.clone(), vec!["docs.index-1".to_owned()]));
    node.apply(&format!("{local}{DOCS}nodes = ['absent']")).success();
    assert_eq!((parts(&node, "pipelines"), parts(&node, "models")), (vec!["docs.index-1".to_owned()], vec![]));

    // The old generation goes on taking documents while the new one's server is down, through a crash too.
    node.apply(&format!("{remote}{DOCS}nodes = ['absent']")).success();
    mock.set(Mood::Gone);
    node.set_flags(&["--label", "absent"]);
    node.kill();
    node.restart();
    assert_eq!(ask(&node), before);
    add(&node, "spokes");
    assert_eq!(vectors(&node, 1)["spokes"].dimensions(), 64);

    mock.set(Mood::Well);
    let switched = await_event(&node, json!({"type": "index_switched", "index": "docs"}));
    let generation = switched["generation"].as_u64().unwrap() as u32;
    assert_eq!(vectors(&node, generation)["spokes"].chunks[0].vector, [6.0, 0.5]);
    assert_eq!(keys(&ask(&node)), ["bells", "spokes"].into());
    assert_eq!(parts(&node, "pipelines"), [format!("docs.index-{generation}")]);
    assert_eq!(parts(&node, "topics"), ["docs.index.dlq".to_owned(), format!("fatwood.vectors.docs.{generation}")]);
    assert_eq!(parts(&node, "models"), [""; 0]);

    // A mistake that spoils every document does not empty the index.
    node.apply(&DOCS.replace("body", "bdoy")).success();
    await_event(&node, json!({"type": "index_stuck", "index": "docs"}));
    assert_eq!(keys(&ask(&node)), ["bells", "spokes"].into());
    node.run(&["delete", "index", "docs"]).success();
    assert_eq!((parts(&node, "pipelines"), parts(&node, "topics")), (vec![], vec!["docs.index.dlq".to_owned()]));
}

#[test]
fn a_rebuild_embeds_each_document_once_through_a_failover_and_a_node_that_returns_or_joins_embeds_none() {
    let mut cluster = Cluster::start(3);
    let embedder = |precision: &str| {
        format!("models.embedder = {{ source = {:?}, precision = '{precision}' }}\n", models::folder(EMBEDDER))
    };
    cluster.any().apply(&format!("{}{DOCS}", embedder("f32"))).success();
    cluster.settle();
    let filler = (0..30).map(|number| document(&format!("note-{number}"), json!({"body": format!("Note {number}")})));
    let manual = "Opening hours vary. ".repeat(100) + &"A flat tyre is patched with glue and rubber. ".repeat(20);
    let messages = Vec::from_iter(filler.chain([document("manual", json!({"body": manual}))]));
    cluster.real_client().produce("documents", 0, &messages);
    let order = json!({"query": "How do I mend a puncture?", "top": 1});
    eventually(PATIENCE, "the manual", || keys(&search(cluster.any(), order.clone())).contains("manual").then_some(()));

    let victim = cluster.leader("documents", 0);
    cluster.any().apply(&embedder("bf16")).success();
    cluster[victim].kill();
    let is_switched = |node: &Node| parts(node, "pipelines") == ["docs.index-2"];
    eventually(PATIENCE, "the switch", || cluster.running().all(is_switched).then_some(()));
    cluster[victim].restart();
    let newcomer = cluster.join(Node::options());
    cluster.settle();

    let records = cluster.real_client().records("fatwood.vectors.docs.2");
    assert_eq!((records.len(), BTreeSet::from_iter(records.iter().map(|it| it.key())).len()), (31, 31));
    let found = Vec::from_iter(cluster.running().map(|node| search(node, order.clone())));
    assert!(found[0][0]["text"].as_str().unwrap().contains("flat tyre") && found.iter().all(|it| *it == found[0]));
    for node in [victim, newcomer] {
        let embedded = metric(&cluster[node], "fatwood_pipeline_results_total{pipeline=\"docs.index-2\"}");
        assert_eq!(embedded.unwrap_or_default(), 0);
    }
}
