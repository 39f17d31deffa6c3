//! Real models on three nodes, which are killed and lose what they had built.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::rows;
use crate::support::models::{CHAT, EMBEDDER};
use crate::support::{Cluster, Message, Node, RealClient};

const KEYS: &str = r#"
    tables.users.topic = "users"
    indexes.docs = { topic = "docs", model = "embedder", text = "{{ value }}" }
    [pipelines.ask]
    input = "asks"
    output = "answers"
    model = "chat"
    format = "text"
    lookup.user = { table = "users", key = "key" }
    retrieve = { index = "docs", query = "{{ value }}", top = 1 }
    prompt = "{{ passages[0].text }} {{ user.name }} asks: {{ value }}"
    max_tokens = 4
    temperature = 0.0"#;

fn spoil(path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| spoil(&entry.unwrap().path())),
        Err(_) => fs::write(path, Vec::from_iter(fs::read(path).unwrap().iter().map(|byte| !byte))).unwrap(),
    }
}

/// The text and the context of the answer to the same question, which is the `count`th.
fn ask(kafka: &mut RealClient, count: usize) -> [Value; 2] {
    kafka.produce("asks", 0, &[Message::new("When do you open?").with_key("1")]);
    let mut answer = kafka.await_records("answers", count).remove(count - 1).json();
    ["text", "context"].map(|field| answer[field].take())
}

#[test]
fn the_answer_is_the_same_after_a_failover_and_with_stores_deleted_or_spoilt() {
    let mut cluster = Cluster::start_with(3, || Node::options().flags(&["--threads", "1"]));
    let mut kafka = cluster.real_client();
    let docs = json!({"hours": "The shop opens at nine.", "returns": "Returns take two weeks."});
    kafka.produce("docs", 0, &rows(docs));
    kafka.produce("users", 0, &rows(json!({"1": {"name": "Ada"}})));
    cluster
        .any()
        .apply(&format!("models.chat.source = '{CHAT}'\nmodels.embedder.source = '{EMBEDDER}'{KEYS}"))
        .success();
    let first = ask(&mut kafka, 1);
    assert_eq!([&first[1]["user"]["name"], &first[1]["passages"][0]["key"]], ["Ada", "hours"]);

    cluster.settle();
    let leader = cluster.leader("asks", 0);
    cluster[leader].kill();
    assert_eq!(ask(&mut kafka, 2), first);

    // Whichever node answers next has lost its stores in one way or the other.
    cluster.nodes.values_mut().filter(|node| node.is_running()).for_each(Node::kill);
    for (&id, node) in &mut cluster.nodes {
        let stores = node.data_folder().join("context");
        if id == leader {
            fs::remove_dir_all(stores).unwrap()
        } else {
            spoil(&stores)
        }
        node.launch();
    }
    assert_eq!(ask(&mut kafka, 3), first);
    assert_eq!([kafka.count("answers"), kafka.count("ask.dlq")], [3, 0]);
}
