//! Real models on three nodes, which are killed and lose what they had built.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::rows;
use crate::support::models::{CHAT, EMBEDDER};
use crate::support::{Cluster, Message, Node, PATIENCE, RealClient, eventually};

/// Loading the models is most of this test's work, so only a node that is to answer next is given them.
const WITH_MODELS: &[&str] = &["--threads", "1", "--label", "models"];
const KEYS: &str = r#"
    tables.users.topic = "users"
    indexes.docs = { topic = "docs", model = "embedder", text = "{{ value }}", nodes = ["models"] }
    [pipelines.ask]
    input = "asks"
    output = "answers"
    model = "chat"
    nodes = ["models"]
    format = "text"
    lookup.user = { table = "users", key = "key" }
    retrieve = { index = "docs", query = "{{ value }}", top = 1 }
    prompt = "{{ passages[0].text }} {{ user.name }} asks: {{ value }}"
    max_tokens = 4
    temperature = 0.0"#;

fn stores(node: &Node) -> PathBuf {
    node.data_folder().join("context")
}

fn spoil(path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| spoil(&entry.unwrap().path())),
        Err(_) => fs::write(path, Vec::from_iter(fs::read(path).unwrap().iter().map(|byte| !byte))).unwrap(),
    }
}

/// Leaves `to`, which is down, as the only node that can answer.
fn fail_over(cluster: &mut Cluster, from: u64, to: u64) {
    cluster[to].restart();
    cluster.settle();
    cluster[from].kill();
}

/// The text and the context of the answer to the same question, which is the `count`th.
fn ask(kafka: &mut RealClient, count: usize) -> [Value; 2] {
    kafka.produce("asks", 0, &[Message::new("When do you open?").with_key("1")]);
    let mut answer = kafka.await_records("answers", count).remove(count - 1).json();
    ["text", "context"].map(|field| answer[field].take())
}

#[test]
fn the_answer_is_the_same_after_a_failover_and_with_stores_deleted_or_spoilt() {
    let mut cluster = Cluster::around(Node::options().flags(WITH_MODELS).start());
    let [second, _] = [(); 2].map(|()| cluster.join(Node::options()));
    cluster.settle();
    let mut kafka = cluster.real_client();
    let docs = json!({"hours": "The shop opens at nine.", "returns": "Returns take two weeks."});
    kafka.produce("docs", 0, &rows(docs));
    kafka.produce("users", 0, &rows(json!({"1": {"name": "Ada"}})));
    let models = format!("models.chat.source = '{CHAT}'\nmodels.embedder.source = '{EMBEDDER}'");
    cluster.any().apply(&(models + KEYS)).success();
    let first = ask(&mut kafka, 1);
    assert_eq!([&first[1]["user"]["name"], &first[1]["passages"][0]["key"]], ["Ada", "hours"]);

    // A clean stop leaves its stores whole on disk, so there is something to spoil.
    eventually(PATIENCE, "the row", || (cluster[second].get("/api/tables/users/rows/1").0 == 200).then_some(()));
    cluster[second].stop();
    spoil(&stores(&cluster[second]));
    cluster[second].set_flags(WITH_MODELS);
    fail_over(&mut cluster, 1, second);
    assert_eq!(ask(&mut kafka, 2), first);

    fs::remove_dir_all(stores(&cluster[1])).unwrap();
    fail_over(&mut cluster, second, 1);
    assert_eq!(ask(&mut kafka, 3), first);
    assert_eq!([kafka.count("answers"), kafka.count("ask.dlq")], [3, 0]);
}
