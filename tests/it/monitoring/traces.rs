//! A record's trace goes on through the pipelines, and no collector can hold them up.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Page, QUESTION, chat_manifest};
use crate::references::reference;
use crate::support::python::{Dialogue, script};
use crate::support::{Message, Node, Stored};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SPOILT_TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PRODUCER: &str = "00f067aa0ba902b7";
const GENERATION: &[&str] = &["queue", "prompt", "prefill", "decode", "commit"];
const EMBEDDING: &[&str] = &["queue", "enrich", "prompt", "prefill", "commit"];

/// As `collector.py` prints it.
#[derive(Debug, Deserialize)]
struct Span {
    name: String,
    kind: String,
    trace: String,
    id: String,
    parent: String,
    state: String,
    start: u128,
    end: u128,
    status: [String; 2],
    attributes: Value,
    resource: Value,
    authorization: String,
    dump: String,
}

impl Span {
    fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.trace, self.id)
    }

    #[track_caller]
    fn assert_has(&self, attributes: Value) {
        for (name, value) in attributes.as_object().unwrap() {
            assert_eq!(&self.attributes[name], value, "{name} of {self:?}");
        }
    }
}

/// The one span that processed a record under `parent`. Its children must be `stages`, and fill its time in order.
#[track_caller]
fn processing<'a>(spans: &'a [Span], trace: &str, parent: &str, stages: &[&str]) -> &'a Span {
    let under = |parent: &str, kind: &str| {
        Vec::from_iter(spans.iter().filter(|span| [&span.trace, &span.parent, &span.kind] == [trace, parent, kind]))
    };
    let [whole] = under(parent, "SPAN_KIND_CONSUMER")[..] else { panic!("not one span under {parent}: {spans:#?}") };
    let mut children = under(&whole.id, "SPAN_KIND_INTERNAL");
    children.sort_by_key(|span| stages.iter().position(|stage| *stage == span.name));
    assert_eq!(Vec::from_iter(children.iter().map(|span| &span.name)), stages);

    assert!(children.iter().all(|span| span.start < span.end), "{children:#?}");
    let queue = children[0];
    let within_queue = children.extract_if(.., |span| ["enrich", "prompt"].contains(&span.name.as_str()));
    let times = Vec::from_iter(within_queue.flat_map(|span| [span.start, span.end]));
    assert!([&[queue.start], &times[..], &[queue.end]].concat().is_sorted(), "{times:?} in {queue:?}");
    assert!(children.is_sorted_by(|earlier, later| earlier.end <= later.start), "{children:#?}");
    assert_eq!([whole.start, whole.end], [queue.start, children.last().unwrap().end]);
    whole
}

fn traceparents(record: &Stored) -> Vec<&[u8]> {
    let named = record.message.headers.iter().filter(|header| header.key == "traceparent");
    named.map(|header| header.value.as_deref().unwrap()).collect()
}

/// `index` embeds what `chat` answers, after a look-up. Spans are sent only at a stop.
fn chained_pipelines(collector: &str) -> Node {
    let manifest = format!(
        "{}models.embedder.source = {:?}
        tables.users.topic = 'users'
        [pipelines.index]
        input = 'answers'
        output = 'vectors'
        model = 'embedder'
        lookup.user = {{ table = 'users', key = 'key' }}
        prompt = '{{{{ key }}}}'",
        chat_manifest(),
        reference("tiny/distilbert-embedder")
    );
    let options = Node::options().manifest(&manifest).flags(&["--otlp", collector]).env("NO_PROXY", "127.0.0.1");
    let options = options.env("OTEL_BSP_SCHEDULE_DELAY", "3600000").env("OTEL_EXPORTER_OTLP_TIMEOUT", "150000");
    let options = options.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20key");
    options.env("OTEL_RESOURCE_ATTRIBUTES", "site=shed").start()
}

#[test]
fn two_chained_pipelines_make_one_tree_under_the_span_of_the_producer() {
    let collector = Dialogue::<Value>::start(&mut script("collector.py"));
    let mut node = chained_pipelines(collector.receive().as_str().unwrap());
    let (sampled, unsampled) = (format!("00-{TRACE}-{PRODUCER}-01"), format!("00-{:032}-{PRODUCER}-00", 7));
    let question = Message::new(QUESTION).with_key("secret key");
    let with_parent = |parent: &str| question.clone().with_header("traceparent", parent);
    let spoilt = Message::new(r#"{"prompt": "a", "secret": 1}"#)
        .with_header("traceparent", format!("00-{SPOILT_TRACE}-{PRODUCER}-01"));
    let traced = with_parent(&sampled).with_header("tracestate", "shop=1");
    let input = [traced.clone(), with_parent(&unsampled), with_parent("00-1-2-01"), question.clone(), spoilt.clone()];

    let (mut kafka, began) = (node.connect(), UNIX_EPOCH.elapsed().unwrap().as_nanos());
    kafka.produce("questions", 0, &input);
    let (vectors, letters) = (kafka.await_records("vectors", 4), kafka.await_records("chat.dlq", 1));
    let answers = kafka.records("answers");
    for pipeline in ["chat", "index"] {
        node.drained(pipeline);
    }
    node.stop();
    let ended = UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let spans = Vec::from_iter(collector.finish().into_iter().map(|span| Span::deserialize(span).unwrap()));

    let chat = processing(&spans, TRACE, PRODUCER, GENERATION);
    let index = processing(&spans, TRACE, &chat.id, EMBEDDING);
    assert!([began, chat.start, index.start, index.end, ended].is_sorted());
    assert_eq!([&chat.name, &index.name, &index.state], ["process questions", "process answers", "shop=1"]);
    assert_eq!(chat.status, ["STATUS_CODE_UNSET", ""]);
    chat.assert_has(json!({
        "messaging.system": "kafka", "messaging.destination.name": "questions", "messaging.kafka.offset": 0,
        "gen_ai.operation.name": "text_completion", "gen_ai.request.model": "tiny",
        "gen_ai.usage.input_tokens": answers[0].json()["usage"]["prompt_tokens"], "gen_ai.usage.output_tokens": 4,
        "gen_ai.response.finish_reasons": ["length"], "gen_ai.response.id": answers[0].header("fatwood.id"),
    }));
    index
        .assert_has(json!({ "gen_ai.operation.name": "embeddings", "messaging.consumer.group.name": "fatwood.index" }));
    assert_eq!([&chat.resource["service.name"], &chat.resource["site"]], ["fatwood", "shed"]);
    assert_eq!(chat.authorization, "Bearer key");

    // The record that came with no trace has started one.
    let root = processing(&spans, &answers[3].header("traceparent")[3..35], "", GENERATION);
    let leaf = processing(&spans, &root.trace, &root.id, EMBEDDING);
    for (results, continued, started) in [(&answers, chat, root), (&vectors, index, leaf)] {
        let expected = [&continued.traceparent(), &unsampled, "00-1-2-01", &started.traceparent()];
        assert_eq!(Vec::from_iter(results.iter().map(traceparents)), expected.map(|parent| [parent.as_bytes()]));
        assert_eq!(results[0].header("tracestate"), "shop=1");
    }

    let failed = processing(&spans, SPOILT_TRACE, PRODUCER, &["queue", "prompt", "commit"]);
    assert_eq!(failed.status, ["STATUS_CODE_ERROR", "request"]);
    failed.assert_has(json!({ "error.type": "request" }));
    assert_eq!(letters[0].message.headers[0], spoilt.headers[0]);
    assert_eq!(traceparents(&letters[0]).len(), 1);
    assert!(letters[0].header("fatwood.error.message").contains("secret"));
    assert!(spans.iter().all(|span| !span.dump.contains("secret")));
    assert_eq!([spans.len(), BTreeSet::from_iter(spans.iter().map(|span| &span.id)).len()], [2 * (6 + 6) + 4; 2]);

    node.set_flags(&[]);
    node.restart();
    let mut kafka = node.connect();
    kafka.produce("questions", 0, &[traced, question]);
    let vectors = kafka.await_records("vectors", 6);
    assert_eq!(Vec::from_iter(vectors[4..].iter().map(traceparents)), [vec![sampled.as_bytes()], vec![]]);
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_a_pipeline_nor_a_stop() {
    const RECORDS: usize = 5000;
    const SPANS_QUEUED_MAX: usize = 16_384;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = Node::options().manifest(&chat_manifest()).env("OTEL_TRACES_SAMPLER", "always_on");
    let url = format!("http://{}", silent.local_addr().unwrap());
    let mut node = options.env("FATWOOD_OTLP", url).env("NO_PROXY", "127.0.0.1").start();

    node.connect().produce("questions", 0, &vec![Message::new("{"); RECORDS]);
    node.drained("chat");
    let page = Page::of(&node);
    assert_eq!(page.value("spans_exported_total"), 0.0);
    let dropped = page.value("spans_dropped_total") as usize;
    assert!((4 * RECORDS - SPANS_QUEUED_MAX..4 * RECORDS).contains(&dropped), "{dropped}");
    node.stop();
    assert!(node.log().contains("spans that the collector has not taken"));
}
