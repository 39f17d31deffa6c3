//! The circuit breaker: a broken server costs time, and no records.

use std::collections::BTreeSet;

use super::mock::{Mock, Mood};
use super::{KEY, await_state, metric, model, options, pipeline};
use crate::support::{Cluster, Message, PATIENCE, eventually};

const BACKLOG: usize = 30;

fn backlog() -> Vec<Message> {
    (0..BACKLOG).map(|number| Message::new(format!("private {number}"))).collect()
}

#[test]
fn a_broken_server_pauses_its_pipelines_until_it_is_back_or_replaced() {
    let mock = Mock::start();
    let manifest = [
        model("big", &mock, "concurrency = 8"),
        pipeline("ask", "big", "format = 'text', retries = 1"),
        pipeline("patient", "big", "format = 'text', retries = 100"),
    ];
    let mut node = options().start();
    node.apply(&manifest.concat()).success();
    let mut kafka = node.real_client();
    let outages = [
        (Mood::Gone, "ask", "is being probed"),
        (Mood::Stuck(401), "ask", "401 Unauthorized: stuck, even for Bearer [the key]"),
        (Mood::Stuck(400), "ask", "400 Bad Request"),
        (Mood::Stuck(503), "ask", "503 Service Unavailable"),
        (Mood::Chatless(400), "ask", "at /chat/completions, the server answered 400 Bad Request: no chat template"),
        (Mood::Hollow(500), "patient", "answers probes, but has failed 5 records in a row"),
    ];
    for (mood, name, words) in outages {
        let probes = || metric(&node, "breaker_probes_total{model=\"big\"}");
        let (earlier, answered) = (probes(), kafka.count(&format!("{name}.out")));
        mock.set(mood);
        kafka.produce(name, 0, &backlog());
        let status = await_state(&node, name, "failed");
        assert!(status["error"].as_str().unwrap().contains(words), "{status}");
        eventually(PATIENCE, "more probes", || (probes() >= earlier + 3).then_some(()));
        assert_eq!(metric(&node, "breaker_open{model=\"big\"}"), 1);
        assert_eq!(node.status_of("models", "big")["state"], "failed");
        assert_eq!(node.get("/health/ready").0, 200);

        mock.set(Mood::Well);
        node.drained(name);
        assert_eq!((kafka.count(&format!("{name}.out")), kafka.count(&format!("{name}.dlq"))), (answered + BACKLOG, 0));
        await_state(&node, name, "running");
    }
    let events = eventually(PATIENCE, "the events", || {
        let events = Vec::from_iter(kafka.records("fatwood.events").iter().map(|event| event.text().to_owned()));
        let count = |kind| events.iter().filter(|event| event.contains(kind)).count();
        (count("breaker_opened") >= outages.len() && count("breaker_opened") == count("breaker_closed"))
            .then(|| events.concat())
    });
    for told in [events, node.log(), node.status().to_string()] {
        assert!(!told.contains(KEY) && !told.contains("private "), "{told}");
    }

    // An outage stops neither a start nor an apply that leaves the model alone.
    mock.set(Mood::Stuck(404));
    node.restart();
    node.apply(&manifest.concat()).success();
    let answered = kafka.count("ask.out");
    kafka.produce("ask", 0, &backlog());
    await_state(&node, "ask", "failed");
    let (spare, old) = (Mock::start(), node.status_of("models", "big")["version"].clone());
    spare.set(Mood::Stuck(403));
    let refused = node.apply(&model("big", &spare, "concurrency = 8"));
    assert!(refused.code == Some(1) && refused.stderr.contains("403 Forbidden"), "{refused:?}");
    assert_eq!(node.status_of("models", "big")["version"], old);

    spare.set(Mood::Well);
    node.apply(&model("big", &spare, "concurrency = 8")).success();
    node.drained("ask");
    let results = kafka.records("ask.out").split_off(answered);
    let versions = BTreeSet::from_iter(results.iter().map(|result| result.json()["version"].to_string()));
    assert_eq!((results.len(), kafka.count("ask.dlq")), (BACKLOG, 0));
    assert_eq!(versions, [node.status_of("models", "big")["version"].to_string()].into());
    assert!(!versions.contains(&old.to_string()));
}

#[test]
fn a_missing_route_opens_the_breaker_and_refused_records_do_not() {
    let mock = Mock::start();
    let manifest = [model("big", &mock, ""), pipeline("ask", "big", "format = 'text'"), pipeline("raw", "big", "")];
    let node = options().manifest(&manifest.concat()).start();
    let mut kafka = node.real_client();

    // A chat for a server that has none waits, until a completion shows what the server is for.
    mock.set(Mood::Chatless(404));
    kafka.produce("ask", 0, &[Message::new("stray")]);
    await_state(&node, "ask", "failed");
    kafka.produce("raw", 0, &[Message::new(r#"{"prompt": "once upon"}"#)]);
    assert_eq!(kafka.await_records("raw.out", 1)[0].json()["text"], "ONCE UPON");
    assert_eq!(kafka.await_records("ask.dlq", 1)[0].text(), "stray");
    await_state(&node, "ask", "running");

    // A run of bad records is dead-lettered, and holds up no one.
    let openings = || metric(&node, "breaker_openings_total{model=\"big\"}");
    let before = openings();
    mock.set(Mood::Hollow(400));
    kafka.produce("ask", 0, &backlog());
    node.drained("ask");
    assert_eq!((kafka.count("ask.dlq"), openings()), (1 + BACKLOG, before));
}

#[test]
fn a_new_version_that_fails_on_any_node_changes_nothing() {
    let mock = Mock::start();
    let mut cluster = Cluster::around(options().env("NEW_KEY", "sk-on-one-node").start());
    cluster.join(options());
    let old = model("big", &mock, "") + "topics.ask.partitions = 2\n" + &pipeline("ask", "big", "format = 'text'");
    let node = &cluster[1];
    // A node that seems to be down has no say, so on a busy machine the change can go through.
    eventually(PATIENCE, "the second node to refuse", || {
        (node.apply(&old).code == Some(0)).then_some(())?;
        let refused = node.apply(&old.replace("SHOP_KEY", "NEW_KEY"));
        refused.stderr.contains("on node 2: the variable NEW_KEY, which api_key_env names, is not set").then_some(())
    });
    cluster.settle();
    let mut kafka = node.real_client();
    for partition in 0..2 {
        kafka.produce("ask", partition, &[Message::new("still there")]);
    }
    assert_eq!(kafka.await_records("ask.out", 2).len(), 2);
    assert!(mock.asked("still there").iter().all(|asked| asked.authorization.ends_with(KEY)));
}

#[test]
fn a_record_that_kills_the_server_is_found_out() {
    let mock = Mock::start();
    let manifest = model("big", &mock, "concurrency = 2") + &pipeline("ask", "big", "format = 'text', retries = 1");
    let node = options().manifest(&manifest).start();
    let mut kafka = node.real_client();
    kafka.produce("ask", 0, &[vec![Message::new("lethal")], backlog()].concat());
    node.drained("ask");
    assert_eq!(Vec::from_iter(kafka.records("ask.dlq").iter().map(|letter| letter.text())), ["lethal"]);
    assert_eq!(kafka.count("ask.out"), BACKLOG);
}
