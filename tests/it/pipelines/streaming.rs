//! `token_output`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::CHAT;
use crate::support::models::tiny;
use crate::support::{Cluster, Message, Node, PATIENCE, RealClient, Stored, eventually};

const STREAMING: &str = "pipelines.chat = { input = 'in', output = 'out', model = 'chat', token_output = 'tokens' }\n";
const COUNTING: &str = "1, 2, 3, 4, 5, 6,";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chunk {
    id: String,
    attempt: u64,
    index: usize,
    text: String,
    done: bool,
    error: Option<String>,
}

/// Each record's chunks, by its id. It checks their order.
#[track_caller]
pub fn streams(records: &[Stored]) -> BTreeMap<String, Vec<Chunk>> {
    let mut streams = BTreeMap::<_, Vec<Chunk>>::new();
    for record in records {
        let chunk: Chunk = serde_json::from_str(record.text()).unwrap();
        assert_eq!(record.header("fatwood.id"), chunk.id);
        let stream = streams.entry(chunk.id.clone()).or_default();
        let follows = match stream.last() {
            Some(last) if last.attempt == chunk.attempt => !last.done && chunk.index == last.index + 1,
            last => chunk.index == 0 && last.is_none_or(|last| last.attempt < chunk.attempt),
        };
        assert!(follows, "{chunk:?} after {stream:?}");
        stream.push(chunk);
    }
    streams
}

/// Checks that the last attempt is the result's, and joins to its text, which it gives.
#[track_caller]
pub fn rebuilt(streams: &BTreeMap<String, Vec<Chunk>>, result: &Stored) -> String {
    let (stream, result) = (&streams[result.header("fatwood.id")], result.json());
    let last = stream.last().unwrap();
    assert!(last.done && last.error.is_none() && result["attempt"] == last.attempt, "{last:?} ends {result}");
    let text = String::from_iter(stream.iter().filter(|it| it.attempt == last.attempt).map(|it| it.text.as_str()));
    assert_eq!(result["text"], text);
    text
}

fn ask(prompt: &str, max_tokens: u32, stop: &[&str]) -> Message {
    Message::new(json!({ "prompt": prompt, "max_tokens": max_tokens, "stop": stop }).to_string()).with_key("k")
}

#[test]
fn chunks_join_to_the_text_and_neither_split_a_character_nor_leak_a_stop() {
    let node = Node::with_manifest(&format!("{CHAT}{STREAMING}topics.in.partitions = 2"));
    let family = "👩\u{200d}👩\u{200d}👧";
    let requests = [
        ask(COUNTING, 30, &[" 9, 10"]),
        ask(COUNTING, 9, &[" 9, 10"]),
        ask(&"안녕하세요 ".repeat(5), 30, &[]),
        ask(&family.repeat(5), 30, &[]),
        Message::new("{").with_key("k"),
        ask(COUNTING, 1, &[]).with_header("fatwood.priority", "high"),
    ];
    let mut kafka = node.real_client();
    kafka.produce("in", 1, &requests.map(|request| request.with_header("correlation_id", "c1")));

    // Read second, and without waiting: the last chunk commits before the outcome.
    let (results, letters) = (kafka.await_records("out", 4), kafka.await_records("chat.dlq", 2));
    let chunks = kafka.records("tokens");
    assert!(chunks.iter().all(|it| (it.partition, it.key(), it.header("correlation_id")) == (1, "k", "c1")));
    let streams = streams(&chunks);
    let texts = Vec::from_iter(results.iter().map(|result| rebuilt(&streams, result)));
    assert_eq!(texts[..2], [" 7, 8,", " 7, 8, 9,"]);
    // These characters take several tokens each. Only `max_tokens` may cut one.
    for text in texts[2..].iter().map(|text| text.trim_end_matches('\u{fffd}')) {
        assert!(!text.is_ascii() && !text.contains('\u{fffd}'), "{texts:?}");
    }
    for letter in &letters {
        let [only] = &streams[letter.header("fatwood.id")][..] else { panic!("{streams:?}") };
        assert_eq!(
            (only.done, &*only.text, only.error.as_deref()),
            (true, "", Some(letter.header("fatwood.error.kind")))
        );
    }
}

/// Asks for a long answer and interrupts it, again if it had ended by then. Gives where the token topic stood.
fn interrupt(kafka: &mut RealClient, mut interruption: impl FnMut(&mut RealClient) -> usize) -> usize {
    eventually(PATIENCE, "an answer to be interrupted", || {
        let (chunks, results) = (kafka.count("tokens"), kafka.count("out"));
        kafka.produce("in", 0, &[ask(COUNTING, 60, &[])]);
        let has_begun = |kafka: &mut RealClient| kafka.count("tokens") >= chunks + 10 || kafka.count("out") > results;
        eventually(PATIENCE, "ten chunks", || has_begun(kafka).then_some(()));
        let end = interruption(kafka);

        let result = kafka.await_records("out", results + 1).remove(results);
        let streams = streams(&kafka.records("tokens"));
        assert!(rebuilt(&streams, &result).starts_with(" 7, 8, 9, 10,"));
        let first = &streams[result.header("fatwood.id")][0];
        (!first.done && result.json()["attempt"] != first.attempt).then_some(end)
    })
}

#[test]
fn a_crash_or_a_pause_in_the_middle_of_an_answer_brings_a_new_attempt() {
    let mut node = Node::with_manifest(&format!("{CHAT}{STREAMING}"));
    let mut kafka = node.real_client();
    interrupt(&mut kafka, |_| {
        node.kill();
        node.restart();
        0
    });
    let paused_at = interrupt(&mut kafka, |kafka| {
        node.run(&["pipeline", "pause", "chat"]).success();
        let end = kafka.count("tokens");
        node.run(&["pipeline", "resume", "chat"]).success();
        end
    });
    assert_eq!(kafka.records("tokens")[paused_at].json()["index"], 0, "the old attempt went on after the pause");
    assert_eq!(kafka.count("out"), kafka.count("in"));
}

#[test]
fn chunks_fit_a_small_topic_and_say_when_the_result_does_not() {
    let limits = "topics.tokens.max_batch_bytes = 1024\ntopics.out.max_batch_bytes = 2048";
    let node = Node::with_manifest(&format!("{}{STREAMING}{limits}", tiny("chat", "qwen2")));
    let plain = ask("a rain in the north", 24, &[]);
    let padded = json!({ "prompt": "a", "max_tokens": 9, "metadata": "x".repeat(3000) }).to_string();
    let odd = [Message::new(padded).with_key("k"), plain.clone().with_header("big", "x".repeat(1000))];
    let mut kafka = node.real_client();
    kafka.produce("in", 0, &[vec![plain; 40], odd.to_vec()].concat());
    node.drained("chat");

    let (streams, letters) = (streams(&kafka.records("tokens")), kafka.records("chat.dlq"));
    assert_eq!(Vec::from_iter(kafka.records("out").iter().map(|result| rebuilt(&streams, result))).len(), 40);
    assert_eq!(streams[letters[0].header("fatwood.id")].last().unwrap().error.as_deref(), Some("too_large"));
    assert!(letters[1].header("fatwood.error.message").contains("no room for text in \"tokens\""));
    assert_eq!(streams.len(), 41);
}

#[test]
fn every_answer_can_be_rebuilt_after_a_failover() {
    let mut cluster = Cluster::start(3);
    cluster.any().apply(&format!("{}{STREAMING}", tiny("chat", "qwen2"))).success();
    cluster.settle();
    let lines = format!("{}\n", json!({ "prompt": "a rain in the north", "max_tokens": 40 })).repeat(400);
    cluster.any().run_with_input(&["produce", "in"], lines.as_bytes()).success();
    let runner = eventually(PATIENCE, "a runner that streams", || {
        let has_chunks = cluster.any().status_of("topics", "tokens")["records"] != 0;
        cluster.any().status_of("pipelines", "chat")["runners"][0]["node"].as_u64().filter(|_| has_chunks)
    });
    cluster[runner].kill();

    let mut kafka = cluster.real_client();
    let results = kafka.await_records("out", 400);
    let streams = streams(&kafka.records("tokens"));
    assert_eq!(Vec::from_iter(results.iter().map(|result| rebuilt(&streams, result))).len(), streams.len());
}
