//! Windows through kills, a failover, a recovery, a restore and an edit.

use super::*;
use crate::backup::{back_up, restore};
use crate::remote::mock::Mock;
use crate::support::Cluster;
use crate::support::models::{SENTIMENT, folder};

#[test]
fn a_real_model_answers_each_window_once_through_a_failover_and_a_recovery() {
    let mut cluster = Cluster::start(3);
    let prompt = "prompt = \"{{ records | map(attribute='value') | join(' ') }}\"";
    let keys = format!("input = 'in', output = 'out', model = 'm', format = 'text', {HOURLY}, {prompt}");
    cluster.any().apply(&format!("models.m.source = {:?}\npipelines.p = {{ {keys} }}", folder(SENTIMENT))).success();
    cluster.settle();
    let mut kafka = cluster.any().connect();
    send(&mut kafka, &[(0, "a", "The film was"), (1, "b", "The film was"), (2, "a", "wonderful."), (3, "b", "awful.")]);
    send(&mut kafka, &[(60, "a", "The end was"), (120, "b", "I loved it.")]);
    kafka.await_records("out", 2);

    let runner =
        eventually(PATIENCE, "a runner", || cluster.any().status_of("pipelines", "p")["runners"][0]["node"].as_u64());
    cluster[runner].kill();
    cluster.leader("in", 0);
    let mut kafka = cluster.any().connect();
    send(&mut kafka, &[(4, "a", "Too late."), (61, "a", "dreadful.")]);
    cluster[runner].restart();
    tick(&mut kafka, 240);
    kafka.await_records("out", 4);
    cluster.any().drained("p");

    let told = |result: &Stored| format!("{} {}", result.json()["window"]["offsets"], result.json()["label"]);
    let mut results = Vec::from_iter(kafka.records("out").iter().map(told));
    results.sort();
    assert_eq!(results, [r#"[0,2] "POSITIVE""#, r#"[1,3] "NEGATIVE""#, r#"[4,7] "NEGATIVE""#, r#"[5] "POSITIVE""#]);
    assert_eq!(kinds(&kafka.await_records("p.dlq", 1)), [(6, "late")]);

    cluster.settle();
    cluster.nodes.values_mut().for_each(Node::kill);
    let survivor = &mut cluster[runner % 3 + 1];
    survivor.run(&["cluster", "recover", "--data", "data", "--yes"]).success();
    survivor.set_flags(&[]);
    survivor.restart();
    send(&mut survivor.connect(), &[(5, "b", "Later still.")]);
    let letter = eventually(PATIENCE, "another dead letter", || {
        survivor.connect().records("p.dlq").into_iter().find(|letter| letter.text() == "Later still.")
    });
    assert_eq!(letter.header("fatwood.error.kind"), "late");
}

#[test]
fn what_is_open_or_closed_stays_so_through_a_stop_a_restore_and_an_edit() {
    let manifest = |window: &str| format!("pipelines.p = {{ input = 'in', output = 'out', {window}, {LISTING} }}");
    let mut node = Node::start();
    node.apply(&manifest(HOURLY)).success();
    send(&mut node.connect(), &[(0, "a", "1"), (60, "a", "2"), (120, "a", "3")]);
    node.connect().await_records("out", 1);
    node.stop();
    node.restart();
    send(&mut node.connect(), &[(1, "a", "4"), (61, "a", "5")]);

    let backup = back_up(&node, "backup");
    restore(&mut node, &backup);
    send(&mut node.connect(), &[(2, "a", "6"), (62, "a", "7")]);
    node.apply(&manifest("window = { size = '30m', grace = '2h' }")).success();

    let mut kafka = node.connect();
    send(&mut kafka, &[(59, "a", "8"), (90, "a", "9")]);
    tick(&mut kafka, 300);
    node.drained("p");
    assert_eq!(listed(&kafka.records("out")), ["a 0 [1]", "a 120 [3]", "a 60 [2,5,7]", "a 90 [9]"]);
    assert_eq!(kinds(&kafka.records("p.dlq")), [(3, "late"), (5, "late"), (7, "late")]);
}

#[test]
fn a_window_that_keeps_crashing_the_node_becomes_dead_letters_and_an_open_one_holds_nothing_up() {
    let mock = Mock::start();
    let keys = format!("model = 'm', format = 'text', prompt = '{{{{ records[0].value }}}}', {HOURLY}");
    let mut node = Node::with_manifest(&format!(
        "models.m.endpoint = '{}'\npipelines.p = {{ input = 'in', output = 'out', {keys} }}",
        mock.url()
    ));
    send(&mut node.connect(), &[(60, "a", "open"), (0, "b", "hold"), (1, "b", "on"), (120, "a", "open")]);
    let mut kills = 0;
    eventually(PATIENCE, "the dead letters", || {
        if mock.asked("hold").len() > kills {
            node.kill();
            kills = mock.asked("hold").len();
            node.restart();
        }
        (node.connect().count("p.dlq") > 0).then_some(())
    });
    let mut kafka = node.connect();
    assert_eq!(kinds(&kafka.records("p.dlq")), [(1, "crash"), (2, "crash")]);
    tick(&mut kafka, 240);
    node.drained("p");
    assert_eq!(kafka.count("out"), 2);
}
