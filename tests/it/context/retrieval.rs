//! Searches of indexes over HTTP: what they find, for whom, and after what.

use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::api::{Answer, call_by, list, text};
use crate::support::models::{EMBEDDER, RANKER, folder, tiny};
use crate::support::node::basic;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

const SEARCH: &str = "POST /api/indexes/docs/search";
const INDEX: &str = "
    [indexes.docs]
    topic = 'documents'
    model = 'embedder'
    text = '{{ value.body }}'
    tenant = 'value.shop'
    metadata = { lang = 'value.lang', tags = 'value.tags' }
";
const TYRE: &str = "To mend a flat tyre, take out the inner tube and patch the hole.";
const PUNCTURE: &str = "How do I fix a puncture on my bike?";

fn real(name: &str, id: &str) -> String {
    format!("models.{name} = {{ source = {:?}, precision = 'f32' }}\n", folder(id))
}

/// Asks again for as long as an election or a model's loading is in the way.
#[track_caller]
fn ask_with(node: &Node, headers: &[(&str, &str)], route: &str, body: &Value) -> Answer {
    let is_final = |answer: &Answer| answer.status != 503 && !answer.body.contains("too many passwords");
    let ask = || call_by(&node.agent(), &node.url(), route, headers, &body.to_string());
    eventually(PATIENCE, route, || Some(ask()).filter(is_final))
}

#[track_caller]
fn ask(node: &Node, route: &str, body: Value) -> Value {
    let answer = ask_with(node, &[], route, &body);
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

#[track_caller]
fn passages(node: &Node, search: Value) -> Value {
    ask(node, SEARCH, search)["passages"].take()
}

fn keys(passages: &Value) -> Vec<&str> {
    list(passages).iter().map(|passage| text(&passage["key"])).collect()
}

#[track_caller]
fn await_keys(node: &Node, search: Value, expected: &[&str]) {
    let what = format!("{search} to find {expected:?}");
    eventually(PATIENCE, &what, || (keys(&passages(node, search.clone())) == expected).then_some(()));
}

#[track_caller]
fn put(node: &Node, key: &str, document: Option<Value>) {
    ask(node, "POST /api/topics/documents/records", json!({"key": key, "value": document.map(|it| it.to_string())}));
}

/// Returns once they can all be found.
fn stock(node: &Node) {
    let documents = [
        ("tyre", "acme", "en", json!(["repair", 7]), TYRE),
        ("hours", "acme", "en", json!([]), "The shop is open from nine to five on weekdays."),
        ("zeiten", "acme", "de", json!(["7", true]), "Der Laden ist werktags von neun bis fünf geöffnet."),
        ("secret", "rival", "en", json!(["repair"]), "How to fix a puncture on your bike."),
        ("copy", "rival", "en", json!(["repair"]), "How to fix a puncture on your bike."),
    ];
    for (key, shop, lang, tags, body) in documents {
        put(node, key, Some(json!({"shop": shop, "lang": lang, "tags": tags, "body": body})));
    }
    eventually(PATIENCE, "the documents", || {
        let count = |tenant| list(&passages(node, json!({"query": "a", "tenant": tenant}))).len();
        (["acme", "rival"].map(count) == [3, 2]).then_some(())
    });
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn spoil(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    bytes.iter_mut().skip(20).step_by(97).for_each(|byte| *byte ^= 0x55);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_search_finds_its_tenant_s_latest_documents_whatever_becomes_of_the_node_s_copy() {
    let mut node = Node::with_manifest(&[&real("embedder", EMBEDDER), &real("ranker", RANKER), INDEX].concat());
    stock(&node);
    let question = json!({"query": PUNCTURE, "tenant": "acme", "top": 10});
    let found = ask(&node, SEARCH, question.clone());
    assert_eq!((&found["exact"], &found["generation"], list(&found["passages"]).len()), (&json!(true), &json!(1), 3));
    let best = &found["passages"][0];
    assert_eq!(json!([best["key"], best["chunk"], best["text"]]), json!(["tyre", 0, TYRE]));
    assert_eq!(best["metadata"], json!({"lang": "en", "tags": ["repair", 7]}));

    let embedded = ask(&node, "POST /v1/embeddings", json!({"model": "embedder", "input": [PUNCTURE, TYRE]}));
    let [query, tyre] = [0, 1].map(|place| &embedded["data"][place]["embedding"]);
    let cosine: f64 = list(query).iter().zip(list(tyre)).map(|(a, b)| a.as_f64().unwrap() * b.as_f64().unwrap()).sum();
    assert!((best["score"].as_f64().unwrap() - cosine).abs() < 1e-3, "{best} against {cosine}");
    assert_eq!(passages(&node, json!({"vector": query, "tenant": "acme", "top": 10})), found["passages"]);

    for (tenant, filter, expected) in [
        ("rival", json!({}), vec!["copy", "secret"]),
        ("nobody", json!({}), vec![]),
        ("acme", json!({"lang": "de"}), vec!["zeiten"]),
        ("acme", json!({"tags": "repair"}), vec!["tyre"]),
        ("acme", json!({"tags": "7"}), vec!["zeiten"]),
        ("acme", json!({"tags": [7, true]}), vec!["tyre", "zeiten"]),
        ("acme", json!({"tags": [7, true], "lang": "en"}), vec!["tyre"]),
        ("acme", json!({"lang": []}), vec![]),
    ] {
        let found = passages(&node, json!({"query": PUNCTURE, "tenant": tenant, "filter": filter}));
        assert_eq!(keys(&found), expected, "{tenant} {filter}");
    }
    let reranked = json!({"query": "When is the shop open?", "tenant": "acme", "top": 2, "rerank": "ranker"});
    let ranked = passages(&node, reranked.clone());
    assert_eq!((keys(&ranked)[0], list(&ranked).len()), ("hours", 2));
    assert!(ranked[0]["score"].as_f64() > Some(0.9), "{ranked}");

    for (change, advice) in [
        (json!({"tenant": null}), "must name one"),
        (json!({"query": null}), "takes a query"),
        (json!({"top": 0}), "from 1 to 100"),
        (json!({"top": 101}), "from 1 to 100"),
        (json!({"limit": 1}), "unknown field"),
        (json!({"filter": {"colour": "red"}}), "no metadata \"colour\""),
        (json!({"filter": {"lang": null}}), "filter.lang"),
        (json!({"vector": [1, 2]}), "the index's have 384"),
        (json!({"vector": vec![0; 384]}), "zero"),
        (json!({"rerank": "embedder"}), "not a cross-encoder"),
        (json!({"rerank": "nothing"}), "no model"),
    ] {
        let mut search = question.clone();
        search.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        ask_with(&node, &[], SEARCH, &search).refuses(400, "invalid", advice);
    }
    ask_with(&node, &[], "POST /api/indexes/doc/search", &question).refuses(404, "not_found", "did you mean");
    assert_eq!(passages(&node, json!({"query": " ", "tenant": "acme"})), json!([]));
    assert_eq!(list(&passages(&node, json!({"query": "tyre ".repeat(40_000), "tenant": "acme"}))).len(), 3);

    // Many chunks become one, which changes hands.
    put(&node, "copy", Some(json!({"shop": "rival", "lang": "fr", "tags": [], "body": "A long story. ".repeat(200)})));
    let french = json!({"query": "story", "tenant": "rival", "filter": {"lang": "fr"}, "top": 2});
    await_keys(&node, french.clone(), &["copy", "copy"]);
    put(&node, "copy", Some(json!({"shop": "acme", "lang": "en", "tags": [], "body": PUNCTURE})));
    put(&node, "zeiten", None);
    await_keys(&node, question.clone(), &["copy", "tyre", "hours"]);
    assert_eq!(passages(&node, french), json!([]));

    let answers = |node: &Node| [&question, &reranked].map(|search| passages(node, search.clone()));
    let (before, copies) = (answers(&node), node.data_folder().join("context/index"));
    let mishaps: [fn(&Path); 3] =
        [|_| {}, |copies| files_in(copies).iter().for_each(|it| spoil(it)), |it| fs::remove_dir_all(it).unwrap()];
    for mishap in mishaps {
        node.kill();
        mishap(&copies);
        node.restart();
        assert_eq!(answers(&node), before);
    }
    assert!(node.get("/metrics").1.contains("fatwood_index_passages{index=\"docs\",generation=\"1\"} 4\n"));
}

#[test]
fn every_node_gives_the_same_answer_with_or_without_the_reranker_and_after_a_failover() {
    let mut cluster = Cluster::around(Node::options().flags(&["--label", "ranks"]).start());
    cluster.join(Node::options().flags(&["--label", "ranks"]));
    let plain = cluster.join(Node::options());
    cluster.settle();
    let pipeline = "
        [pipelines.p]
        input = 'in'
        output = 'out'
        value = 'passages'
        tenant = 'value.shop'
        nodes = ['ranks']
        retrieve = { index = 'docs', query = '{{ value.question }}', rerank = 'ranker' }
    ";
    cluster
        .any()
        .apply(&[&real("embedder", EMBEDDER), &tiny("ranker", "bert-ranker"), INDEX, pipeline].concat())
        .success();
    cluster.settle();
    stock(cluster.any());
    let answers = |node: &Node| {
        [None, Some("ranker")].map(|it| passages(node, json!({"query": PUNCTURE, "tenant": "acme", "rerank": it})))
    };
    let before = answers(&cluster[plain]);
    assert_eq!((keys(&before[0])[0], list(&before[1]).len()), ("tyre", 3));
    assert_ne!(before[0], before[1]);
    cluster.running().for_each(|node| assert_eq!(answers(node), before));

    let lost = Some(cluster.leader("fatwood.vectors.docs.1", 0)).filter(|&leader| leader != plain).unwrap_or(1);
    cluster[lost].kill();
    cluster.running().for_each(|node| assert_eq!(answers(node), before));
    put(&cluster[plain], "tyre", None);
    eventually(PATIENCE, "the removal", || (list(&answers(&cluster[plain])[0]).len() == 2).then_some(()));
    // Its first answer is no older than the one that another node gave before.
    cluster[lost].restart();
    assert_eq!(answers(&cluster[lost]), answers(&cluster[plain]));
}

#[test]
fn a_large_index_has_a_graph_which_is_saved_and_is_never_needed() {
    const WORDS: [&str; 12] = ["the", "a", "of", "and", "to", "in", "is", "it", "that", "was", "for", "on"];
    // With about 290 chunks each, just enough for a search of the big shop's to use the graph.
    const DOCUMENTS: usize = 39;
    let mut node = Node::with_manifest(&[&tiny("embedder", "distilbert-embedder"), INDEX, "chunk_tokens = 8"].concat());
    let mut random = StdRng::seed_from_u64(1);
    let documents = Vec::from_iter((0..DOCUMENTS).map(|number| {
        let body = Vec::from_iter((0..900).map(|_| *WORDS.choose(&mut random).unwrap())).join(" ");
        let shop = if number == 0 { "small" } else { "big" };
        let document = json!({"shop": shop, "lang": "en", "tags": random.random_range(0..3), "body": body});
        Message::new(document.to_string()).with_key(number.to_string())
    }));
    node.connect().produce("documents", 0, &documents);
    let await_graph = |node: &Node| {
        let lines = [("documents", DOCUMENTS), ("unlinked_passages", 0)];
        let lines = lines.map(|(name, it)| format!("fatwood_index_{name}{{index=\"docs\",generation=\"1\"}} {it}\n"));
        eventually(PATIENCE, "the graph", || {
            Some(node.get("/metrics").1).filter(|it| lines.iter().all(|l| it.contains(l)))
        });
    };
    let search = |node: &Node, tenant: &str, exact: bool| {
        ask(node, SEARCH, json!({"query": "it was the", "tenant": tenant, "top": 10, "exact": exact}))
    };
    await_graph(&node);
    let (exact, small) = (search(&node, "big", true), search(&node, "small", false));
    assert_eq!(
        (keys(&small["passages"]), &small["exact"], &exact["exact"]),
        (vec!["0"; 10], &json!(true), &json!(true))
    );

    node.stop();
    let graph = files_in(&node.data_folder().join("context")).into_iter().find(|path| path.ends_with("graph"));
    spoil(&graph.expect("a stop saves the graph"));
    node.restart();
    assert_eq!(search(&node, "big", true)["passages"], exact["passages"]);
    await_graph(&node);
    assert!(node.log().contains("building the graph"));
    let quick = search(&node, "big", false);
    let right = list(&quick["passages"]).iter().filter(|it| list(&exact["passages"]).contains(it)).count();
    assert!(quick["exact"] == false && right >= 7, "{quick} against {exact}");
}

#[test]
fn a_search_takes_the_right_to_read_the_documents_and_another_to_use_a_reranker() {
    let manifest = [&tiny("embedder", "distilbert-embedder"), &tiny("ranker", "bert-ranker"), INDEX].concat();
    let node = Node::options().admin("open sesame").manifest(&manifest).start();
    node.run_with_input(&["user", "add", "ann"], b"open sesame").success();
    let ann = basic("ann", "open sesame");
    let search = |route: &str, rerank: Option<&str>| {
        ask_with(&node, &[("authorization", &ann)], route, &json!({"query": "a", "tenant": "acme", "rerank": rerank}))
    };
    let grant = |right: &str, topic: &str| node.run(&["acl", "grant", "ann", right, "--topic", topic]).success();
    grant("write", "documents");
    search(SEARCH, None).refuses(403, "denied", "read on the topic");
    grant("read", "documents");
    assert_eq!(search(SEARCH, None).json()["passages"], json!([]));
    search("POST /api/indexes/doc/search", None).refuses(403, "denied", "read on the topic");
    search(SEARCH, Some("ranker")).refuses(403, "denied", "call the model");
    grant("write", "fatwood.model.ranker");
    assert_eq!(search(SEARCH, Some("ranker")).status, 200);
}
