//! Pipelines on several nodes: where they run, and that each record is answered once wherever that is.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::pipelines::EMBEDDER;
use crate::support::node::NodeOptions;
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

fn options() -> NodeOptions {
    Node::options().flags(&["--threads", "1"])
}

fn labelled() -> NodeOptions {
    options().flags(&["--label", "gpu"])
}

fn manifest(partitions: u32, keys: &str) -> String {
    let pipeline = format!("input = 'in', model = 'embedder', format = 'text', include = [], {keys}");
    format!("{EMBEDDER}topics.in.partitions = {partitions}\npipelines.p = {{ {pipeline} }}")
}

/// To every partition. They are of mixed lengths, so that they finish out of order, and share five keys.
fn produce(node: &Node, numbers: Range<usize>) {
    let text = |n: usize| Message::new(format!("{n} {}", "word ".repeat(n % 30))).with_key(format!("key {}", n % 5));
    let (mut kafka, texts) = (node.connect(), Vec::from_iter(numbers.map(text)));
    for partition in 0..kafka.bounds("in").len() {
        kafka.produce("in", partition as u32, &texts);
    }
}

/// The pipeline's, on this node.
fn metric(node: &Node, name: &str) -> u64 {
    let (series, page) = (format!("fatwood_pipeline_{name}{{pipeline=\"p\"}} "), node.get("/metrics").1);
    page.lines().find_map(|line| line.strip_prefix(&series)).map_or(0, |value| value.parse().unwrap())
}

#[track_caller]
fn await_runners<const N: usize>(cluster: &Cluster, expected: [u64; N]) {
    eventually(PATIENCE, &format!("the nodes to have {expected:?} runners"), || {
        cluster.running().map(|node| metric(node, "runners")).eq(expected).then_some(())
    });
}

/// Waits for the `outputs`, taken in turn, to answer the input from `first` on: each record once, and keys in order.
#[track_caller]
fn assert_answered_once(node: &Node, first: i64, outputs: &[&str]) {
    fn by_key(records: Vec<Stored>, offset: impl Fn(&Stored) -> i64) -> BTreeMap<(u32, String), Vec<i64>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        records.iter().for_each(|it| keys.entry((it.partition, it.key().to_owned())).or_default().push(offset(it)));
        keys
    }
    let mut kafka = node.connect();
    let asked = Vec::from_iter(kafka.records("in").into_iter().filter(|record| record.offset >= first));
    eventually(PATIENCE, "every answer", || {
        (outputs.iter().map(|output| kafka.count(output)).sum::<usize>() >= asked.len()).then_some(())
    });
    node.drained("p");
    let results = outputs.iter().flat_map(|output| kafka.records(output)).collect();
    let answered = by_key(results, |result| result.json()["source"]["offset"].as_i64().unwrap());
    assert_eq!(answered, by_key(asked, |record| record.offset));
    assert_eq!(kafka.count("p.dlq"), 0);
}

#[test]
fn each_record_is_answered_once_through_a_kill_a_return_an_edit_and_a_stop() {
    let mut cluster = Cluster::start_with(3, options);
    cluster[2].apply(&manifest(3, "output = 'old'")).success();
    cluster.settle();
    await_runners(&cluster, [1, 1, 1]);

    produce(&cluster[2], 0..150);
    cluster[2].connect().await_records("old", 1);
    cluster[1].kill();
    produce(&cluster[2], 150..160);
    assert_answered_once(&cluster[2], 0, &["old"]);

    cluster[1].restart();
    cluster.settle();
    await_runners(&cluster, [1, 1, 1]);
    produce(&cluster[1], 160..300);
    cluster[3].apply(&manifest(3, "output = 'new'")).success();
    cluster[2].stop();
    produce(&cluster[1], 300..310);
    assert_answered_once(&cluster[1], 0, &["old", "new"]);
    eventually(PATIENCE, "the former output to be released", || {
        (cluster[1].run(&["delete", "topic", "old"]).code == Some(0)).then_some(())
    });
}

#[test]
fn a_pipeline_waits_for_its_label_and_then_runs_there_though_another_node_leads() {
    let mut cluster = Cluster::around(options().start());
    cluster[1].apply("topics.in.partitions = 2").success();
    produce(&cluster[1], 0..5);
    let keys = "output = 'out', nodes = ['gpu'], start = 'latest'";
    cluster[1].apply(&manifest(2, keys)).success();
    produce(&cluster[1], 5..40);
    let status = cluster[1].status_of("pipelines", "p");
    assert!(status.to_string().contains(r#"no node has the label \"gpu\""#), "{status}");
    assert_eq!(status["lag"], 2 * 35);

    // Of two nodes, the second is a learner.
    cluster.join(labelled());
    assert_answered_once(&cluster[1], 5, &["out"]);
    cluster[1].write("wrong.toml", manifest(2, &format!("{keys}, max_tokens = 5")));
    let refused = eventually(PATIENCE, "a key to be checked against the model on node 2", || {
        Some(cluster[1].run(&["apply", "--dry-run", "wrong.toml"])).filter(|refused| refused.code == Some(2))
    });
    assert!(refused.stderr.contains("pipelines.p.max_tokens"), "{}", refused.stderr);
    let page = cluster[2].get("/metrics").1;
    assert!(page.contains("fatwood_pipeline_orders_forwarded_total{order=\"settle\"}"), "{page}");

    // With three, it follows in at least one partition, and stays the runner when that one's leader goes.
    cluster.join(options().manifest("models.absent.source = './absent'"));
    assert!(cluster[3].log().contains("this node serves without applying its manifest: models.absent: "));
    cluster.settle();
    produce(&cluster[3], 40..140);
    let leaders = [0, 1].map(|partition| cluster.leader("in", partition));
    cluster[leaders.into_iter().find(|&leader| leader != 2).unwrap_or(1)].kill();
    produce(&cluster[2], 140..150);
    assert_answered_once(&cluster[2], 5, &["out"]);
    for node in cluster.running() {
        let has_model = node.get("/metrics").1.contains("fatwood_model_up{model=\"embedder\"} 1");
        assert_eq!([has_model, metric(node, "runner_starts_total") > 0], [node.id() == 2; 2]);
        eventually(PATIENCE, "the node to be ready", || (node.get("/health/ready").0 == 200).then_some(()));
    }
}

#[test]
fn a_box_that_is_added_under_lag_takes_work_and_is_removed_again() {
    let mut cluster = Cluster::around(options().manifest(&manifest(2, "output = 'out'")).start());
    let mut produced = 0;
    let mut keep_busy = |node: &Node| {
        if node.status_of("pipelines", "p")["lag"].as_i64() < Some(200) {
            produce(node, produced..produced + 100);
            produced += 100;
        }
    };
    keep_busy(&cluster[1]);
    cluster.join(options());
    eventually(PATIENCE, "the new box to answer", || {
        keep_busy(&cluster[1]);
        (metric(&cluster[2], "results_total") > 0).then_some(())
    });
    await_runners(&cluster, [1, 1]);

    keep_busy(&cluster[1]);
    cluster[1].run(&["cluster", "remove", "2"]).success();
    assert_eq!(cluster[2].await_exit(), Some(0));
    await_runners(&cluster, [2]);
    produce(&cluster[1], 0..10);
    assert_answered_once(&cluster[1], 0, &["out"]);
}
