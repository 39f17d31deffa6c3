//! A bad record becomes a dead letter that names the cause, and its neighbours are answered.

use fatwood_storage::batch::MAX_HEADERS;
use serde_json::json;

use super::{CHAT, EMBEDDER, sources};
use crate::support::Node;
use crate::support::records::Message;

#[test]
fn each_kind_of_bad_record_is_dead_lettered_whole_between_answered_ones() {
    let node = Node::with_manifest(&format!(
        "{CHAT}pipelines.chat = {{ input = 'requests', output = 'answers', model = 'chat', max_tokens = 2 }}"
    ));
    let long = json!({ "prompt": "word ".repeat(9000) }).to_string();
    let bad: [(&[u8], &str, &str); 7] = [
        (b"{\"prompt\": \"caf\xe9\"}", "decode", "not UTF-8"),
        (b"{", "decode", "not JSON"),
        (b"", "decode", "not JSON"),
        (long.as_bytes(), "too_long", "has room for 8191 tokens"),
        (br#"{"prompt": "a", "temperature": -1}"#, "request", "temperature is -1.0"),
        (br#"{"prompt": "a", "top_p": 7}"#, "request", "top_p is 7.0"),
        (br#"{"prompt": "a", "echo": true}"#, "request", "\"echo\" is not supported"),
    ];
    let good = Message::new(r#"{"prompt": "Once upon a"}"#).with_key("k");
    let spoilt = |value| Message::new(value).with_key("k").with_header("twice", "1").with_header("twice", b"\xff");
    let mut input: Vec<Message> = bad.iter().flat_map(|&(value, ..)| [good.clone(), spoilt(value)]).collect();
    input.extend([Message::tombstone().with_key("k"), good]);
    let mut kafka = node.real_client();
    kafka.produce("requests", 0, &input);

    assert_eq!(node.drained("chat")["dropped"], 1);
    assert_eq!(sources(&kafka.records("answers")), [0, 2, 4, 6, 8, 10, 12, 15]);
    let letters = kafka.records("chat.dlq");
    assert_eq!(letters.len(), bad.len());
    for ((letter, (value, kind, cause)), offset) in letters.iter().zip(bad).zip((1..).step_by(2)) {
        let mut kept = letter.message.clone();
        kept.headers.truncate(2);
        assert_eq!(kept, spoilt(value));
        assert_eq!(letter.header("fatwood.error.kind"), kind);
        assert!(letter.header("fatwood.error.message").contains(cause), "{}", letter.header("fatwood.error.message"));
        let origin = ["topic", "partition", "offset"].map(|part| letter.header(&format!("__connect.errors.{part}")));
        assert_eq!(origin, ["requests", "0", &offset.to_string()]);
    }
}

#[test]
fn a_missing_field_and_an_oversized_result_are_named() {
    let node = Node::with_manifest(&format!(
        r#"{EMBEDDER}
        topics.out.max_batch_bytes = "16KiB"
        pipelines.p = {{ input = "in", output = "out", model = "embedder", prompt = "{{{{ value.text }}}}" }}"#
    ));
    let padded = json!({ "text": "fine", "padding": "x".repeat(20_000) }).to_string();
    let mut values = vec![r#"{"txt": "a"}"#, &padded];
    values.extend([r#"{"text": "fine"}"#; 20]);
    let mut kafka = node.real_client();
    kafka.produce("in", 0, &values.iter().map(|value| Message::new(value).with_key("k")).collect::<Vec<_>>());

    node.drained("p");
    assert_eq!(sources(&kafka.records("out")), (2..22).collect::<Vec<_>>());
    let letters = kafka.records("p.dlq");
    let causes: Vec<_> =
        letters.iter().map(|l| (l.header("fatwood.error.kind"), l.header("fatwood.error.message"))).collect();
    assert!(
        matches!(causes[..], [("template", missing), ("too_large", large)]
        if missing.contains("value.text") && large.contains("takes 16384")),
        "{causes:?}"
    );
}

#[test]
fn a_record_at_every_limit_still_has_room_as_a_dead_letter_that_another_pipeline_can_read() {
    let node = Node::with_manifest(&format!(
        "{EMBEDDER}
        pipelines.first = {{ input = 'in', output = 'out', model = 'embedder' }}
        pipelines.second = {{ input = 'first.dlq', output = 'saved', model = 'embedder', format = 'text', include = [] }}"
    ));
    let value = "word ".repeat(((8 << 20) - 3 * MAX_HEADERS - 200) / 5);
    let record = (0..MAX_HEADERS).fold(Message::new(&value), |record, _| record.with_header("h", ""));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &[record]);
    assert_eq!(kafka.await_records("saved", 1)[0].json()["truncated"], true);
    assert!(kafka.records("first.dlq")[0].text() == value);
}
