//! What a caller hears of each kind of outcome.

use super::*;
use crate::remote::mock::Mood;
use crate::support::Message;
use crate::support::models::tiny;
use crate::support::node::basic;
use crate::transactions::Producer;

#[test]
fn a_caller_hears_its_own_outcome_whatever_that_is() {
    let mock = Mock::start();
    let checks = "filter = \"value.messages[0].content != 'spam'\"
        reject = \"'SECRET' in result.text\"
        routes = [{ when = \"'HELP' in result.text\", output = 'escalations' }]";
    let node = Node::with_manifest(
        &[
            &model(&mock),
            &tiny("embedder", "distilbert-embedder"),
            "topics.small.max_batch_bytes = '4KiB'\n",
            "pipelines.embed = { input = 'texts', output = 'vectors', model = 'embedder', format = 'text' }\n",
            &pipeline("checked", checks),
            &pipeline("small", ""),
            &pipeline("shout", "prompt = 'about {{ value.topic }}'"),
        ]
        .concat(),
    );
    let (caller, mut kafka) = (Caller::of(&node), node.connect());

    let answer = caller.clone().with("fatwood-key", "ann").with("fatwood-header-shop", "12").ask("checked", "hi");
    let result = kafka.records("checked.out").remove(0);
    assert_eq!((answer.text(), &answer.0["id"]), ("HI", &result.json()["id"]));
    assert_eq!((result.key(), result.header("shop")), ("ann", "12"));

    // This transaction stays open.
    let mut producer = Producer::start(&node.kafka(), "stalled");
    producer.send("checked.out", 0, &["open"]);
    assert_eq!(caller.ask("checked", "behind it").text(), "BEHIND IT");
    assert_eq!(caller.ask("checked", "help").text(), "HELP");
    assert_eq!(kafka.count("escalations"), 1);

    assert!(caller.ask("checked", "spam").refuses("dropped", "filter").is_some());
    let rejected = caller.ask("checked", "a secret");
    assert_eq!(
        rejected.refuses("content_filter", "reject"),
        Some(kafka.records("checked.dlq")[0].header("fatwood.id"))
    );
    assert!(caller.ask("checked", "too long").refuses("context_length_exceeded", "8 tokens").is_some());

    assert_eq!(caller.ask("small", &"x".repeat(5000)).refuses("too_large", "max_batch_bytes"), None);
    node.run(&["pipeline", "pause", "small"]).success();
    assert_eq!(caller.ask("small", "hi").refuses("paused", "resume"), None);
    assert_eq!(kafka.count("small"), 0);

    let templated = json!({"model": "shout", "messages": [], "topic": "bells"});
    assert_eq!(caller.post("chat/completions", &templated).text(), "ABOUT BELLS");
    assert_eq!(caller.ask("shout", "hi").0["error"]["param"], "messages");
    assert_eq!((caller.ask("models/shout", "hi").text(), kafka.count("shout")), ("HI", 1));
    caller.ask("chekced", "hi").refuses("model_not_found", "did you mean \"checked\"");
    caller.ask("embed", "hi").refuses("invalid", "embed, not generate");

    let embed = |target| {
        let list = caller.post("embeddings", &json!({"model": target, "input": ["a b", "c", "b a a"]})).0;
        [0, 1, 2].map(|place| list["data"][place]["embedding"].as_array().unwrap_or_else(|| panic!("{list}")).clone())
    };
    assert_eq!(embed("embed"), embed("embedder"));
    assert_eq!((kafka.batches("texts").len(), kafka.records("texts")[2].text()), (1, "b a a"));

    mock.set(Mood::Gone);
    caller.ask("models/shout", "anyone there").refuses("unavailable", "being probed");
    await_metric(&node, "calls_under_way", 0);
}

#[test]
fn callers_who_wait_are_answered_among_other_records_and_through_an_edit() {
    const CALLERS: usize = 100;
    let mock = Mock::start();
    let manifest = format!("{}topics.busy.partitions = 2\n{}", model(&mock), pipeline("busy", "format = 'text'"));
    let node = Node::with_manifest(&(manifest.clone() + &pipeline("halted", "")));
    let (caller, mut kafka) = (Caller::of(&node), node.connect());

    let waiting = Vec::from_iter((0..CALLERS).map(|number| caller.ask_aside("busy", &format!("hold {number}"))));
    (0..CALLERS).for_each(|number| await_asked(&mock, &format!("hold {number}"), 1));
    kafka.produce("busy", 0, &[Message::new("no one waits")]);
    assert_eq!(caller.ask("busy", "not held").text(), "NOT HELD");
    drop(caller.stream(chat("busy", "hold and leave")).unwrap().until("HOLD"));
    await_metric(&node, "calls_under_way", CALLERS);

    let halted = caller.ask_aside("halted", "hold for the pause");
    await_asked(&mock, "hold for the pause", 1);
    node.run(&["pipeline", "pause", "halted"]).success();
    assert!(halted.join().unwrap().refuses("paused", "resume").is_some());

    node.apply(&manifest.replace("busy.out", "moved")).success();
    mock.books().releases = true;
    for (number, answer) in waiting.into_iter().enumerate() {
        assert_eq!(answer.join().unwrap().text(), format!("HOLD {number}"));
    }
    let results = kafka.await_records("moved", CALLERS + 1);
    assert!(results.iter().any(|result| result.json()["text"] == "HOLD AND LEAVE"));
}

#[test]
fn rights_are_checked_again_at_the_end_and_quotas_apply() {
    let mock = Mock::start();
    let node = Node::options().admin("open sesame").manifest(&(model(&mock) + &pipeline("p", ""))).start();
    let order = |line: &str| node.run(&Vec::from_iter(line.split(' '))).success();
    node.run_with_input(&["user", "add", "ann"], b"open sesame").success();
    let ann = Caller::of(&node).with("authorization", &basic("", order("user key add ann").trim()));

    order("acl grant ann write --topic p");
    order("acl grant ann read --topic p.out");
    for target in ["p", "shout", "nothing"] {
        ann.ask(target, "hi").refuses("denied", &format!("fatwood.model.{target}"));
    }
    order("acl grant ann read --topic p.dlq");
    order("acl grant ann write --topic fatwood.model.shout");
    let waiting = [ann.ask_aside("p", "hold it"), ann.ask_aside("shout", "hold it")];
    await_asked(&mock, "hold it", 2);
    order("acl revoke ann read --topic p.out");
    mock.books().releases = true;
    let [piped, direct] = waiting.map(|call| call.join().unwrap());
    piped.refuses("denied", "read on its outputs");
    assert_eq!(direct.text(), "HOLD IT");

    // The first call runs so far into debt that the second cannot come late enough.
    order("user quota ann --consume 1B");
    assert_eq!(ann.ask("shout", &"x".repeat(5000)).text().len(), 5000);
    ann.ask("shout", "hi").refuses("rate_limit_exceeded", "quota");
}
