//! The console: how it is served, and what Chromium makes of it. The browser's part is in `console/tests/`.

use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use ureq::http::Response;

use crate::support::port::Port;
use crate::support::python::{Dialogue, script};
use crate::support::{Cluster, Message, Node, PATIENCE};
use crate::transactions::Producer;

const CONSOLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/console");
/// As in `console/tests/text.js`.
const MARKUP: &str = "<script>window.ran=1</script><img src=x onerror=window.ran=1>";

/// What the browser's script asks of this test.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cue {
    /// Nothing: a scene has passed, so the script is not stuck.
    Proceed,
    LoseMajority,
    Commit,
    Shape,
    Learn,
    Mirror,
    Context,
    Stop,
    Start,
    End,
}

/// Writes the records that the browser expects, among them some that only a Kafka client can write.
fn furnish(node: &Node) {
    node.run(&["apply", &format!("{CONSOLE}/tests/furnished.toml")]).success();
    let mut kafka = node.connect();
    let odd = [
        Message::new(MARKUP).with_key(MARKUP).with_header(MARKUP, MARKUP),
        Message::new(r#"{"id":12345678901234567890123,"price":1.10,"tags":[],"at":[1e400,-0],"id":"a\"{b"}"#),
        Message::new(b"\xff\x00PNG").with_key(b"\xfe\x01"),
        Message::new("\u{202e}gpj.exe\u{0}\u{1b}[31m"),
        Message::tombstone().with_key("gone"),
        Message::new("x".repeat(100_000)),
    ];
    kafka.produce("odd", 0, &odd);
    for (partition, count) in [(0, 120), (1, 5)] {
        kafka.produce("numbers", partition, &Vec::from_iter((0..count).map(|n| Message::new(format!("n{n}")))));
    }
    let unknown_field = format!(r#"{{"input": "hat", "{MARKUP}": 1}}"#);
    kafka.produce("tickets", 1, &[r#"{"input": "The tin hat."}"#, &unknown_field].map(Message::new));
}

/// Commits one transaction, aborts another, and gives the producer of a third that is open.
fn transact(node: &Node) -> Producer {
    let mut billing = Producer::start(&node.kafka(), "billing");
    billing.send("ledger", 0, &["paid"]);
    billing.commit();
    billing.send("ledger", 0, &["void"]);
    billing.abort();
    billing.brokers.await_state("billing", "CompleteAbort");
    let mut open = Producer::start(&node.kafka(), MARKUP);
    open.send("ledger", 0, &["due"]);
    node.connect().produce("ledger", 0, &[Message::new("plain")]);
    open
}

/// One whose far side is the node itself, and one whose far side is down.
fn mirrors(node: &Node, nowhere: &Port) -> String {
    let copying = r#"push = ["numbers"], prefix = "copy.", format = "text", filter = "value != 'n0'""#;
    let (home, away) = (node.kafka(), nowhere.address);
    format!(
        "mirrors.home = {{ bootstrap = '{home}', {copying} }}
         mirrors.away = {{ bootstrap = '{away}', push = ['odd'], pull = ['blanks'] }}"
    )
}

#[test]
fn every_view_works_in_chromium() {
    let (mut bare, mut node) = (Cluster::start(3), Node::start());
    furnish(&node);
    let producer = transact(&node);
    let _consumer = Dialogue::<Value>::start(script("steady_consumer.py").args([&node.kafka(), MARKUP, "odd"]));

    let secured = Node::options().admin("sesame").start();
    secured.run(&["apply", &format!("{CONSOLE}/tests/furnished.toml")]).success();
    secured.run_with_input(&["user", "add", "ann"], b"open").success();
    secured.run(&["acl", "grant", "ann", "read", "--topic", "numbers"]).success();
    secured.run(&["acl", "grant", "ann", "write", "--topic", "odd"]).success();
    secured.run_with_input(&["produce", "numbers"], b"seven").success();

    let nowhere = Port::reserve();
    let console = Path::new(CONSOLE);
    assert!(console.join("node_modules").exists(), "Playwright is missing: run tests/run once to install it");
    let mut command = Command::new("node");
    let mut browser =
        Dialogue::start(command.arg(console.join("tests/main.js")).args([bare[1].url(), node.url(), secured.url()]));
    loop {
        match browser.receive() {
            Cue::Proceed => {}
            Cue::LoseMajority => [2, 3].into_iter().for_each(|id| bare[id].kill()),
            Cue::Commit => producer.commit(),
            Cue::Shape => drop(node.run(&["apply", &format!("{CONSOLE}/tests/shaping.toml")]).success()),
            Cue::Learn => drop(node.run(&["apply", &format!("{CONSOLE}/tests/learning.toml")]).success()),
            Cue::Mirror => drop(node.apply(&mirrors(&node, &nowhere)).success()),
            Cue::Context => drop(node.run(&["apply", &format!("{CONSOLE}/tests/context.toml")]).success()),
            Cue::Stop => node.stop(),
            Cue::Start => node.restart(),
            Cue::End => break,
        }
        browser.send(&"done");
    }
    browser.finish();

    let status = node.run(&["status"]).success();
    let rows = Vec::from_iter(status.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for start in ["form 0 - 0 0 0 - yes", "metered 7 1h ", "retort 0 - "] {
        assert!(rows.iter().any(|row| row.starts_with(start)), "{start}: {status}");
    }
}

fn get(node: &Node, path: &str, (name, value): (&str, &str)) -> Response<String> {
    let request = ureq::get(format!("{}{path}", node.url())).header(name, value).config();
    let request = request.proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE)).build();
    request.call().unwrap().map(|mut body| body.read_to_string().unwrap())
}

#[test]
fn it_is_served_with_a_strict_policy_and_the_status_as_text() {
    let node = Node::start();
    let text = get(&node, "/", ("accept", "text/plain"));
    assert_eq!(text.headers()["content-type"], "text/plain; charset=utf-8");
    assert!(text.body().starts_with("NODE  STATE"), "{}", text.body());

    let page = get(&node, "/", ("accept", "text/html, text/plain;q=0.5"));
    assert_eq!(page.headers()["content-type"], "text/html; charset=utf-8");
    assert!(page.body().contains("<noscript><pre>NODE  STATE"), "{}", page.body());
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    for rule in ["default-src 'none';", "script-src 'self';", "frame-ancestors 'none';", "trusted-types 'none'"] {
        assert!(policy.contains(rule), "{policy}");
    }

    let main = get(&node, "/console/js/main.js", ("accept", "*/*"));
    assert_eq!(main.body(), include_str!("../../console/js/main.js"));
    assert_eq!(main.headers()["x-content-type-options"], "nosniff");
    let cached = ("if-none-match", main.headers()["etag"].to_str().unwrap());
    let statuses = ["js/main.js", "js/route.js", "package.json"]
        .map(|file| get(&node, &format!("/console/{file}"), cached).status());
    assert_eq!(statuses, [304, 200, 404]);
}
