//! What status, health checks and metrics say as nodes come and go.

use std::fmt::Debug;
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use crate::commands::refusal;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/references/tiny/bert-classifier");

/// A stall can unsettle any figure for a moment, so each is waited for.
#[track_caller]
fn await_equal<T: Debug + PartialEq>(expected: T, probe: impl Fn() -> T) {
    let started = Instant::now();
    let found = eventually(2 * PATIENCE, "a figure", || {
        Some(probe()).filter(|found| *found == expected || started.elapsed() > PATIENCE)
    });
    assert_eq!(found, expected);
}

/// In the order of the status, which starts with `node` itself.
#[track_caller]
pub fn await_states(node: &Node, states: &[&str]) {
    await_equal(json!(states), || column(&node.status()["nodes"], "state"));
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn pick(row: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| row[key].clone()).collect()
}

/// Each series, summed over the nodes that run.
fn metrics<const N: usize>(cluster: &Cluster, series: [&str; N]) -> [u64; N] {
    let pages = Vec::from_iter(cluster.running().map(|node| node.get("/metrics").1));
    series.map(|series| {
        let prefix = format!("fatwood_{series} ");
        let value = |page: &String| page.lines().find_map(|line| line.strip_prefix(&prefix)?.parse::<u64>().ok());
        pages.iter().map(|page| value(page).unwrap_or_else(|| panic!("no {series} in\n{page}"))).sum()
    })
}

fn fill(node: &Node, topic: &str) {
    let mut connection = node.connect();
    (0..6).for_each(|partition| _ = connection.produce(topic, partition, &vec![Message::new("good"); 5]));
}

#[test]
fn every_node_shows_the_whole_cluster_and_takes_changes() {
    let mut cluster = Cluster::around(Node::start());
    cluster.join(Node::options().flags(&["--label", "big,east"]));
    cluster.join(Node::options());
    let pipeline = "input = 'reviews', model = 'judge', format = 'text'";
    let manifest = format!(
        "topics.reviews.partitions = 6
        models.judge.source = {MODEL:?}
        pipelines.mood = {{ {pipeline}, output = 'moods' }}"
    );
    cluster[2].apply(&manifest).success();
    cluster.settle();
    fill(&cluster[3], "reviews");
    cluster[1].connect().await_records("moods", 30);

    for (id, order) in [(1, [1, 2, 3]), (2, [2, 1, 3]), (3, [3, 1, 2])] {
        let node = &cluster[id];
        await_equal((200, "settled\n".to_owned()), || node.get("/health/settled"));
        let nodes = node.status()["nodes"].clone();
        assert_eq!(column(&nodes, "id"), json!(order));
        assert_eq!(column(&nodes, "kafka"), json!(order.map(|id| cluster[id].kafka())));
        assert_eq!(column(&nodes, "peer"), json!(order.map(|id| cluster[id].peer())));
        assert_eq!(column(&nodes, "labels"), json!(order.map(|id| if id == 2 { vec!["big", "east"] } else { vec![] })));
        await_equal(json!([30, 0, 0]), || {
            pick(&node.status_of("topics", "moods"), &["records", "offline", "under_replicated"])
        });
        await_equal(json!([1, 2, 3]), || column(&node.status_of("models", "judge")["replicas"], "node"));
        await_equal(json!(["running", 0, [1, 2, 3]]), || {
            let mood = node.status_of("pipelines", "mood");
            json!([mood["state"], mood["lag"], column(&mood["runners"], "node")])
        });
    }
    let expected = ["2 on node 1, 2 on node 2, 2 on node 3", "big,east", "survives the loss of any one node."];
    await_equal(expected.map(|_| true), || expected.map(|text| cluster[3].get("/").1.contains(text)));

    // No node has this label, so the records wait.
    cluster[3].apply(&format!("pipelines.held = {{ {pipeline}, output = 'later', nodes = ['gpu'] }}")).success();
    await_equal(json!(30), || cluster[1].status_of("pipelines", "held")["lag"].clone());
    let series = [r#"pipeline_lag{pipeline="held"}"#, r#"topic_records{topic="reviews"}"#];
    await_equal([30, 30], || metrics(&cluster, series));
    assert_eq!(cluster[1].run(&["delete", "pipeline", "held"]).success(), "- pipeline held\n");
    await_equal(json!(["mood"]), || column(&cluster[2].status()["pipelines"], "name"));
}

#[test]
fn status_health_and_metrics_tell_of_a_lost_node_and_of_a_lost_majority() {
    let mut cluster = Cluster::around(Node::start());
    cluster[1].apply("topics.orders.partitions = 6").success();
    fill(&cluster[1], "orders");
    // A clean stop leaves a checkpoint, and what lies before one is copied instead of replayed.
    cluster[1].restart();
    (0..2).for_each(|_| _ = cluster.join(Node::options()));
    cluster.settle();
    let orders = |node: &Node| pick(&node.status_of("topics", "orders"), &["records", "offline", "under_replicated"]);
    let outlook = |node: &Node| pick(&node.status()["cluster"], &["majority", "settled", "spare_nodes"]);
    let series = [
        "nodes_down",
        "partition_replicas",
        "partition_leaders",
        "under_replicated_partitions",
        "leaderless_partitions",
    ];
    await_equal(json!([true, true, 1]), || outlook(&cluster[2]));
    // Fatwood has two partitions of its own.
    await_equal([0, 24, 8, 0, 0], || metrics(&cluster, series));
    assert_ne!(metrics(&cluster, ["copied_bytes_total"]), [0]);

    cluster[1].kill();
    await_states(&cluster[2], &["up", "down", "up"]);
    await_equal(json!([30, 0, 6]), || orders(&cluster[2]));
    await_equal(json!([true, false, 0]), || outlook(&cluster[2]));
    await_equal([2, 16, 8, 8, 0], || metrics(&cluster, series));
    await_equal((200, "ready\n".to_owned()), || cluster[2].get("/health/ready"));
    await_equal((503, "not settled: node 1 does not answer\n".to_owned()), || cluster[2].get("/health/settled"));
    let summary = "The cluster does not survive the loss of any of nodes 2 and 3: no voter is spare for 8 partitions.";
    await_equal(true, || cluster[3].run(&["status"]).success().ends_with(&format!("{summary}\n")));
    assert_ne!(metrics(&cluster, ["elections_total"]), [0]);

    cluster[3].kill();
    let waiting = (503, "not ready: waiting for a majority of the cluster's nodes\n".to_owned());
    await_states(&cluster[2], &["up", "down", "down"]);
    await_equal(json!([30, 6, 0]), || orders(&cluster[2]));
    await_equal(json!([false, false, 0]), || outlook(&cluster[2]));
    await_equal([2, 8, 0, 0, 8], || metrics(&cluster, series));
    assert_eq!(cluster[2].get("/health/ready"), waiting);

    // A node that starts into this says the same, and refuses changes.
    cluster[2].kill();
    cluster[2].launch();
    await_states(&cluster[2], &["starting", "down", "down"]);
    assert_eq!(cluster[2].get("/health/ready"), waiting);
    assert!(cluster[2].get("/").1.contains("There is no majority without nodes 1 and 3."));
    thread::scope(|scope| {
        scope.spawn(|| assert!(refusal(cluster[2].run(&["cluster", "remove", "1"]), 1).contains("cluster recover")));
        let request = ureq::delete(format!("{}/api/topic/orders", cluster[2].url())).config();
        let mut response = request.proxy(None).http_status_as_error(false).build().call().unwrap();
        let body: Value = response.body_mut().read_json().unwrap();
        assert_eq!((response.status().as_u16(), &body["error"]["type"]), (503, &json!("no_majority")));
    });

    cluster[1].restart();
    await_equal(200, || cluster[2].get("/health/ready").0);
    await_equal(json!([30, 0, 6]), || orders(&cluster[2]));
}
