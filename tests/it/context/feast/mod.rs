//! Look-ups in Feast: what the real server answers, and the ways in which a mock fails.

mod mock;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use self::mock::{Mock, Mood};
use super::lookups::{await_health, complaints, messages, values};
use crate::support::port::Port;
use crate::support::python::Dialogue;
use crate::support::{Node, PATIENCE, eventually, project_file};

fn serve_feast(folder: &Path, port: &Port) -> Dialogue<Value> {
    let python = project_file("target/feast-venv/bin/python");
    assert!(python.exists(), "{} is missing: run tests/run once to install Feast", python.display());
    let mut command = Command::new(python);
    command.arg(project_file("tests/clients/feast_server/serve.py")).arg(folder).arg(port.address.port().to_string());
    Dialogue::start(&mut command)
}

#[test]
fn a_real_server_is_waited_for_and_gives_each_record_its_own_features() {
    let (port, folder) = (Port::reserve(), tempfile::tempdir().unwrap());
    let manifest = r#"
        [pipelines.join]
        input = "asks"
        output = "joined"
        value = "[stats, stock]"
        retries = 1
        [pipelines.join.lookup.stats]
        feast = "URL"
        features = ["orders:count", "visits:count", "orders:mean", "orders:kinds"]
        entities.user_id = "value"
        timeout = "1m"
        [pipelines.join.lookup.stock]
        feast = "URL"
        features = ["stock:left"]
        entities = { sku = "7", shop = "'north' if value == 1 else 'south'" }
        timeout = "1m"
        [pipelines.typo]
        input = "asks"
        output = "never"
        lookup.stats = { feast = "URL", features = ["orders:cuont"], entities.user_id = "1", timeout = "1m" }"#;
    let mut node = Node::with_manifest(&manifest.replace("URL", &format!("http://{}", port.address)));
    node.connect().produce("asks", 0, &messages(json!([1, "2", "nobody", 3, 4, null])));
    await_health(&node, "join", "failed", "Feast, for lookup.stats, does not answer");
    node.kill();
    node.restart();

    let _feast = serve_feast(folder.path(), &port);
    node.drained("join");
    let mut kafka = node.connect();
    let first = json!({"orders__count": 3, "visits__count": 40, "mean": 12.5, "kinds": ["tent", "stove"]});
    let second =
        json!({"orders__count": (1u64 << 53) + 1, "visits__count": null, "mean": null, "kinds": ["{{ rope }}"]});
    // The third user's features have expired, and the fourth has none.
    let expected = json!([[first, {"left": 5}], [second, null], [null, null], [null, null], [null, null]]);
    assert_eq!(values(&mut kafka, "joined"), expected);
    let [refused] = &complaints(&mut kafka, "join.dlq")[..] else { panic!("not one dead letter") };
    assert!(refused.starts_with("request: lookup.stats: Feast failed") && refused.contains("nobody"), "{refused}");

    await_health(&node, "typo", "failed", "Feature cuont not found");
    assert_eq!([kafka.count("never"), kafka.count("typo.dlq")], [0, 0]);
}

#[test]
fn requests_are_shared_a_bad_entity_fails_alone_and_an_outage_fails_nothing() {
    let mock = Mock::start();
    let pipeline = |name: &str, timeout: &str| {
        let feast = format!("feast = 'http://{}', timeout = '{timeout}'", mock.address);
        format!(
            "[pipelines.{name}]\ninput = '{name}.in'\noutput = '{name}.out'\nvalue = 'it.twice'\nretries = 1
            lookup.it = {{ {feast}, features = ['view:twice'], entities.id = 'value' }}\n"
        )
    };
    let node = Node::with_manifest(&(pipeline("p", "1m") + &pipeline("hasty", "1s")));
    let mut kafka = node.connect();
    kafka.produce("hasty.in", 0, &messages(json!(["hang"])));

    let mut ids = Vec::from_iter((1..=200).map(Value::from));
    [(50, "bad"), (100, "garbled"), (150, "huge")].into_iter().for_each(|(at, id)| ids.insert(at, id.into()));
    kafka.produce("p.in", 0, &messages(ids.into()));
    node.drained("p");
    let sizes = Vec::from_iter(mock.books.lock().asked.iter().map(Vec::len));
    assert!((2..=128).contains(sizes.iter().max().unwrap()), "{sizes:?}");
    let expected = [
        "request: lookup.it: Feast failed on its entities: it answered 500 Internal Server Error: invalid literal for int()",
        "request: lookup.it: Feast failed on its entities: its answer is not one of Feast's /get-online-features",
        "too_large: lookup.it: its features from Feast have more than 4194304 bytes",
    ];
    assert_eq!(complaints(&mut kafka, "p.dlq"), expected);
    node.drained("hasty");
    assert!(complaints(&mut kafka, "hasty.dlq")[0].ends_with("it did not finish within the look-up's timeout"));

    let outages = [
        (Mood::Curt, "the connection failed"),
        (Mood::Stuck(500), "the store is down"),
        (Mood::Stuck(429), "429 Too Many Requests"),
        (Mood::Lame, "it fails on entities that it has answered before"),
    ];
    for (first, (mood, reason)) in (201..).step_by(10).zip(outages) {
        mock.books.lock().mood = mood;
        kafka.produce("p.in", 0, &messages(Value::from_iter(first..first + 10)));
        await_health(&node, "p", "failed", reason);
        mock.books.lock().mood = Mood::Well;
        node.drained("p");
    }
    assert_eq!(values(&mut kafka, "p.out"), Value::from_iter((1..=240).map(|id| 2 * id)));
    assert_eq!(kafka.count("p.dlq"), expected.len());
    await_health(&node, "p", "running", "");
    eventually(PATIENCE, "the look-ups to be counted", || {
        node.get("/metrics").1.contains("fatwood_pipeline_lookup_hits_total{pipeline=\"p\"} 2").then_some(())
    });
    assert!(!node.log().contains("no shard"), "what Feast says of a user's entity is in the log");
}
