//! The log's forms, and what it must never hold.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bytes::Bytes;
use kafka_protocol::messages::{GroupId, MetadataRequest, metadata_request::MetadataRequestTopic};
use serde_json::{Value, json};

use super::TINY_CHAT;
use crate::protocol::connection::{Connection, name, text};
use crate::protocol::groups::{commit_request, join_request};
use crate::support::command::Process;
use crate::support::{Finished, Message, Node, PATIENCE, eventually};

const MARKER: &str = "zqxprivate";

/// Sends the marker by every way in, through records that are answered and records that fail in each step.
fn confide_in(node: &Node) {
    let manifest = format!(
        "models.chat.source = '{TINY_CHAT}'
        pipelines.plain = {{ input = 'in', output = 'out', model = 'chat', max_tokens = 2 }}
        pipelines.shaped = {{ input = 'in', output = 'shaped', model = 'chat', prompt = '{{{{ value.prompt | int }}}}' }}"
    );
    node.apply(&manifest).success();
    let values = [
        json!({ "prompt": MARKER }).to_string().into_bytes(),
        json!({ "prompt": MARKER.repeat(100) }).to_string().into_bytes(),
        json!({ "prompt": "a", MARKER: 1 }).to_string().into_bytes(),
        json!({ "prompt": "a", "temperature": MARKER }).to_string().into_bytes(),
        format!("{{{MARKER}").into_bytes(),
        [MARKER.as_bytes(), b"\xff"].concat(),
    ];
    let messages = values.map(|value| Message::new(value).with_key(MARKER).with_header(MARKER, MARKER));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &messages);
    assert!(kafka.await_records("out", 1)[0].text().contains(MARKER));
    let letters = [kafka.await_records("plain.dlq", 5), kafka.await_records("shaped.dlq", 6)];
    assert!(letters.iter().flatten().any(|letter| letter.header("fatwood.error.message").contains(MARKER)));

    let forged = format!("{MARKER}\n<3>{MARKER}");
    let mut client = Connection::open(node);
    client.call(5, &join_request(&GroupId(text(&forged))));
    client.call(7, &commit_request(&forged, &[(0, 1)]));
    let topic = MetadataRequestTopic::default().with_name(Some(name(&forged)));
    client.call(9, &MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(true));
    assert!(client.produce("in", 0, Bytes::from(forged.repeat(10))).is_err());
    // A Metadata request with this client id, and a body that is none.
    let header = [0, 3, 0, 1, 0, 0, 0, 1, 0, forged.len() as u8];
    client.send_frame(&[&header, forged.as_bytes(), forged.as_bytes()].concat());
    eventually(PATIENCE, "the bad request to be logged", || node.log().contains("closed a Kafka").then_some(()));
}

#[test]
fn the_log_holds_no_text_of_users_by_default() {
    let mut node = Node::start();
    confide_in(&node);
    node.stop();
    assert!(!node.log().contains(MARKER));
}

#[test]
fn every_line_of_a_json_log_parses_and_even_debugging_holds_no_text_of_users() {
    let mut node = Node::options().env("FATWOOD_LOG", "fatwood=debug").flags(&["--log-format", "json"]).start();
    confide_in(&node);
    let refused = Finished::run(&mut node.serve_command(), b"");
    node.stop();
    let log = node.log() + &refused.stderr;
    assert!(!log.contains(MARKER));

    let entries = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    for entry in &entries {
        humantime::parse_rfc3339(entry["timestamp"].as_str().unwrap()).unwrap();
    }
    let find = |start: &str| entries.iter().find(|it| it["message"].as_str().unwrap().starts_with(start)).expect(start);
    let running = find("running here");
    assert_eq!((&running["level"], &running["target"]), (&json!("DEBUG"), &json!("fatwood::pipeline::post")));
    assert_eq!(running["partition"], 0);
    assert_eq!(find("cannot listen on ")["level"], "ERROR");
}

#[test]
fn the_journal_gets_priorities_and_no_times_and_an_entry_is_one_line() {
    let mut node = Node::options().env("JOURNAL_STREAM", "1:1").start();
    node.stop();
    assert!(node.log().lines().all(|line| line.starts_with("20")), "the journal is another stream");

    let journal = node.write("journal", "");
    let stream = fs::metadata(&journal).map(|file| format!("{}:{}", file.dev(), file.ino())).unwrap();
    node.write("absent.toml", r#"models.m.source = "./a\n<0>forged""#);
    let mut serve = node.serve_command();
    serve.args(["--apply", "absent.toml"]).env("JOURNAL_STREAM", stream).stderr(fs::File::create(&journal).unwrap());
    assert_eq!(Process::spawn(&mut serve).wait().code(), Some(1));
    let logged = fs::read_to_string(journal).unwrap();
    assert!(logged.starts_with("<6>the log is in "), "{logged}");
    let last = logged.lines().last().unwrap();
    assert!(last.starts_with("<3>models.m: ") && last.contains(r"a\n<0>forged"), "{logged}");
}
