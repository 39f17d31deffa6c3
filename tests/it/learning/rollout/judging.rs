//! Promotions and rollbacks that nobody asks for. The models are mocks.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::{lineage, pipeline, questions, report};
use crate::api::text;
use crate::chronicle::await_event;
use crate::learning::feedback::{await_counts, post};
use crate::remote::mock::{Mock, Mood};
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

const ERRORS: &str = "rollout.rollback_when = ['error_rate > 0.05']";
const EVEN: &str = "variants = [{ model = 'old' }, { model = 'new' }]";

struct Servers {
    old: Mock,
    new: Mock,
}

impl Servers {
    fn start() -> Servers {
        Servers { old: Mock::start(), new: Mock::start() }
    }

    fn manifest(&self, keys: &[&str]) -> String {
        let (old, new) = (self.old.url(), self.new.url());
        format!("models.old.endpoint = '{old}'\nmodels.new.endpoint = '{new}'\n{}", pipeline(&keys.join("\n")))
    }
}

#[track_caller]
fn await_lineage(node: &Node, expected: &str) {
    eventually(PATIENCE, expected, || (lineage(node) == expected).then_some(()));
}

/// From the last dead letter to the event.
fn print_delay(node: &Node, event: &Value) {
    let letters = node.connect().batches("p.dlq");
    let evidence_ms = letters.iter().flat_map(|(_, batch)| batch.records()).map(|it| it.unwrap().timestamp).max();
    let time = humantime::parse_rfc3339(text(&event["time"])).unwrap().duration_since(UNIX_EPOCH).unwrap();
    println!("rolled back {} ms after the evidence", time.as_millis() as i64 - evidence_ms.unwrap());
}

#[test]
fn a_bad_version_is_rolled_back_on_evidence_from_before_and_after_a_kill() {
    let servers = Servers::start();
    let mut node = Node::start();
    node.apply(&servers.manifest(&["model = 'old'", ERRORS])).success();
    let bad = servers.manifest(&["model = 'new'", ERRORS]);
    node.apply(&bad).success();
    servers.new.set(Mood::Hollow(422));
    node.connect().produce("in", 0, &questions(0..19));
    node.connect().produce("in", 0, &[Message::new([0xff])]);
    let letters = node.connect().await_records("p.dlq", 20);
    let is_marked = |letter: &&Stored| letter.message.headers.iter().any(|header| header.key == "fatwood.variant");
    assert_eq!(letters.iter().filter(is_marked).count(), 19, "a record that cannot be read is no version's fault");
    let arm = &report(&node, "experiment")["arms"][0];
    assert_eq!(
        json!([arm["model"], arm["on_trial"], arm["outcomes"], arm["error_rate"]]),
        json!(["new", true, 19, 1.0])
    );

    node.kill();
    node.restart();
    node.connect().produce("in", 0, &questions(19..20));
    let event = await_event(&node, json!({"type": "rolled_back", "model": "new", "variant": 2, "live": "old"}));
    assert_eq!(event["reason"], "error_rate > 0.05: it is 1 over 20 samples");
    print_delay(&node, &event);

    // The unchanged manifest undoes nothing, and waits until the rollback is in force.
    node.apply(&bad).success();
    node.run(&["pipeline", "redrive", "p"]).success();
    for result in node.connect().await_records("out", 20) {
        assert_eq!((result.message.headers.len(), result.header("fatwood.variant")), (2, "1"));
    }
    assert_eq!(lineage(&node), "old:live new:withdrawn");
}

#[test]
fn a_bad_version_is_rolled_back_through_a_failover() {
    let (servers, mut cluster) = (Servers::start(), Cluster::start(3));
    for model in ["model = 'old'", "model = 'new'"] {
        cluster.any().apply(&servers.manifest(&[model, ERRORS])).success();
    }
    servers.new.set(Mood::Hollow(422));
    cluster.settle();
    let mut kafka = cluster.any().real_client();
    kafka.produce("in", 0, &questions(0..12));
    let outcomes = |node: &Node| report(node, "experiment")["arms"][0]["outcomes"].as_u64();
    eventually(PATIENCE, "half of the evidence", || (outcomes(cluster.any()) >= Some(12)).then_some(()));
    drop(kafka);

    let leader = eventually(PATIENCE, "a leader", || cluster.any().replication().metadata.leader).0;
    cluster[leader].kill();
    let mut kafka = cluster.any().real_client();
    kafka.produce("in", 0, &questions(12..20));
    cluster.running().for_each(|node| await_lineage(node, "old:live new:withdrawn"));
    // A record may still reach the bad version, until the rollback is in force.
    let result = eventually(PATIENCE, "a result", || {
        kafka.produce("in", 0, &questions(20..21));
        kafka.records("out").pop()
    });
    assert_eq!(result.json()["model"], "old");
    let told = eventually(PATIENCE, "the event", || {
        let told = kafka.records("fatwood.events").iter().filter(|it| it.json()["type"] == "rolled_back").count();
        (told > 0).then_some(told)
    });
    assert_eq!(told, 1);
}

#[test]
fn a_candidate_goes_for_guard_hits_latency_or_an_outage_and_no_record_waits_for_it() {
    let (servers, node) = (Servers::start(), Node::start());
    let guarded = "reject = \"result.model == 'new'\"\nrollout.rollback_when = ['guard_rate > 0.5']";
    let trials = [
        (guarded, Mood::Well, "guard_rate > 0.5: it is 1 over "),
        ("rollout.rollback_when = ['p95_ms >= 0']", Mood::Well, "p95_ms >= 0: it is "),
        (ERRORS, Mood::Stuck(503), "error_rate > 0.05: its circuit breaker has stayed open"),
        ("rollout = {}", Mood::Gone, ""),
    ];
    let mut kafka = node.connect();
    for (place, (keys, mood, reason)) in trials.into_iter().enumerate() {
        node.apply(&servers.manifest(&["model = 'old'"])).success();
        node.apply(&servers.manifest(&[EVEN, keys])).success();
        servers.new.set(mood);
        let letters = kafka.count("p.dlq");
        kafka.produce("in", 0, &questions(0..70));
        node.drained("p");
        assert_eq!(kafka.count("p.dlq") > letters, place == 0);
        if reason.is_empty() {
            assert_eq!(lineage(&node), "old:live new:candidate");
        } else {
            await_lineage(&node, "old:live new:withdrawn");
            let given = &report(&node, "versions")["versions"][1]["reason"];
            assert!(text(given).starts_with(reason), "{given}");
        }
    }
}

#[test]
fn feedback_promotes_the_better_variant_through_a_kill_and_takes_it_back() {
    let servers = Servers::start();
    let rollout = "feedback = 'fb'\nrollout = { promote = 'auto', rollback_when = ['score < 0.4'] }";
    let mut node = Node::with_manifest(&servers.manifest(&[EVEN, rollout]));
    node.connect().produce("in", 0, &questions(0..60));
    let results = Vec::from_iter(node.connect().await_records("out", 60).iter().map(Stored::json));
    let judge = |result: &Value| match text(&result["model"]) {
        "new" => json!({"id": result["id"], "score": 1}),
        _ => json!({"id": result["id"], "correction": "Something else."}),
    };
    let [old, new] =
        ["old", "new"].map(|model| Vec::from_iter(results.iter().filter(|it| it["model"] == model).map(judge)));
    post(&node, json!([&old[..5], &new[..5]].concat()));
    await_counts(&node, "p", [10, 0, 0, 0]);
    let arms = &report(&node, "experiment")["arms"];
    let (live, gain) = (&arms[0]["interval"], &arms[1]["gain"]);
    assert_eq!(json!([live["samples"], live["mean"], gain["mean"], gain["needed"]]), json!([5, 0.0, 1.0, 20.0]));
    assert!(gain["low"].as_f64().unwrap() < 0.0 && gain["evidence"].as_f64().unwrap() > 1.0, "{gain}");

    // Neither part is enough.
    node.kill();
    node.restart();
    post(&node, json!([&old[5..9], &new[5..9]].concat()));
    await_event(&node, json!({"type": "promoted", "model": "new", "variant": 2}));
    node.apply(&servers.manifest(&[EVEN, rollout])).success();

    node.connect().produce("in", 0, &questions(0..20));
    let results = node.connect().await_records("out", 80).split_off(60);
    assert!(results.iter().all(|result| result.json()["model"] == "new"));
    post(&node, results.iter().map(|result| json!({"id": result.json()["id"], "score": 0.25})).collect());
    let event = await_event(&node, json!({"type": "rolled_back", "model": "new", "live": "old"}));
    assert_eq!(event["reason"], "score < 0.4: it is 0.25 over 20 samples");
}
