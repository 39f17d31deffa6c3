//! Pipelines over what confluent-kafka's serializers write.

use serde_json::{Value, json};

use crate::support::models::{self, SENTIMENT};
use crate::support::python::{Dialogue, script};
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

const KINDS: [&str; 3] = ["avro", "protobuf", "json"];

struct Serializers(Dialogue<Value>);

impl Serializers {
    fn start(bootstrap: &str, registry: &Node) -> Serializers {
        Serializers(Dialogue::start(script("with_serializers.py").arg(bootstrap).arg(registry.url())))
    }

    #[track_caller]
    fn call(&mut self, command: Value) -> Value {
        self.0.send(&command);
        self.0.receive()
    }
}

fn review(text: &str, more: Value) -> Value {
    let mut review = json!({"text": text, "author": {"name": "Ada"}});
    review.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    review
}

fn pipeline(name: &str, input: &str, format: &str, keys: &str) -> String {
    format!("[pipelines.{name}]\ninput = '{input}'\noutput = '{name}'\nformat = '{format}'\n{keys}\n")
}

fn by_source(mut results: Vec<Stored>) -> Vec<Stored> {
    results.sort_by_key(|result| result.json()["source"]["offset"].as_i64());
    results
}

#[test]
fn each_serializers_records_are_read_across_versions_and_bad_ones_are_set_aside() {
    let node = Node::start();
    let (mut serializers, mut kafka) = (Serializers::start(&node.kafka(), &node), node.connect());
    let mut manifest = models::tiny("embedder", "distilbert-embedder");
    for kind in KINDS {
        let prompt = "model = 'embedder'\nprompt = '{{ value.author.name }}/{{ value.lang }}/{{ value.text }}'";
        manifest += &pipeline(&format!("{kind}-asked"), kind, kind, prompt);
        manifest += &pipeline(&format!("{kind}-kept"), kind, kind, "filter = \"value.text != 'old'\"");

        let written_at = json!({"written_at": "2026-01-02T03:04:05.600Z"});
        serializers.call(json!(["write", kind, 1, kind, 0, review("old", written_at), "prefix"]));
        let whole = kafka.records(kind).remove(0).message.value.unwrap();
        let bad = [&whole[..whole.len() - 1], b"\0\0\0\x27\x0f\0", b"bare"].map(Message::new);
        kafka.produce(kind, 0, &bad);
        serializers.call(json!(["write", kind, 2, kind, 0, review("new", json!({"lang": "ko"})), "header"]));
        serializers.call(json!(["write", kind, 1, kind, 0, review("late", json!({})), "prefix"]));
    }
    node.apply(&manifest).success();

    for kind in KINDS {
        let results = by_source(kafka.await_records(&format!("{kind}-asked"), 3));
        let lang = if kind == "protobuf" { "" } else { "en" };
        let asked = Vec::from_iter(results.iter().map(|result| result.json()["request"]["input"].clone()));
        assert_eq!(asked, [format!("Ada/{lang}/old"), "Ada/ko/new".into(), format!("Ada/{lang}/late")]);
        assert_eq!(results[0].json()["input"]["written_at"], "2026-01-02T03:04:05.600Z");
        assert!(results[1].message.headers.iter().all(|header| header.key != "__value_schema_id"));

        let mut letters = kafka.await_records(&format!("{kind}-asked.dlq"), 3);
        letters.sort_by_key(|letter| letter.header("__connect.errors.offset").to_owned());
        let [cut, bare] = if kind == "json" { ["not JSON"; 2] } else { ["ends too soon", "names no schema"] };
        for (letter, reason) in letters.iter().zip([cut, "the schema id 9999", bare]) {
            assert_eq!(letter.header("fatwood.error.kind"), "decode");
            assert!(letter.header("fatwood.error.message").contains(reason), "{letter:?}");
        }
        // What is passed on is still the deserializer's to read, by its prefix or by its header.
        assert_eq!(serializers.call(json!(["read", kind, format!("{kind}-kept"), 2])), json!(["late", "new"]));
    }

    let replay = ["replay", "avro-asked", "--prompt", "{{ value.lang }}", "--output", "again"];
    node.run(&replay).success();
    let again = by_source(kafka.await_records("again", 3));
    let mut asked = Vec::from_iter(again.iter().map(|result| result.json()["request"]["input"].to_string()));
    asked.sort();
    assert_eq!(asked, [r#""en""#, r#""en""#, r#""ko""#]);
}

#[test]
fn guards_and_keys_are_decoded_and_a_redrive_reads_with_the_new_format() {
    let guard = "guards = [{ model = 'mood', label = 'NEGATIVE', above = 0.9, check = ['output'] }]";
    let shape = "value = \"{'shop': key.shop, 'price': value.price}\"";
    let guarded =
        format!("models.mood.source = {:?}\n", models::folder(SENTIMENT)) + &pipeline("kind", "in", "avro", guard);
    let node = Node::with_manifest(&(guarded + &pipeline("shaped", "in", "json", shape)));
    let (mut serializers, mut kafka) = (Serializers::start(&node.kafka(), &node), node.connect());
    for text in ["A terrible, boring waste of time.", "A wonderful, moving film."] {
        serializers.call(json!(["write", "avro", 1, "in", 0, review(text, json!({"price": "19.99"})), "keyed"]));
    }
    let written = kafka.records("in");
    let (rejected, passed) = (kafka.await_records("kind.dlq", 1).remove(0), kafka.await_records("kind", 1).remove(0));
    assert_eq!(
        (rejected.header("fatwood.error.kind"), &rejected.message.value),
        ("rejected", &written[0].message.value)
    );
    assert_eq!(passed.message.value, written[1].message.value);

    let letter = kafka.await_records("shaped.dlq", 2).remove(0);
    assert!(letter.header("fatwood.error.message").ends_with(r#"is AVRO; set the pipeline's format = "avro""#));
    node.apply(&pipeline("shaped", "in", "avro", shape)).success();
    node.run(&["pipeline", "redrive", "shaped"]).success();
    for result in kafka.await_records("shaped", 2) {
        assert_eq!(result.text(), r#"{"shop":12,"price":19.99}"#);
    }
}

#[test]
fn every_node_reads_new_schemas_and_one_without_a_majority_waits_before_it_calls_a_schema_unknown() {
    let mut cluster = Cluster::start(3);
    let topics = "topics.in.partitions = 3\ntopics.lone.replication = 1\ntopics.near.replication = 1\n".to_owned();
    let pipelines = pipeline("far", "in", "protobuf", "value = 'value.text'") + &pipeline("near", "lone", "avro", "");
    cluster.any().apply(&(topics + &pipelines)).success();
    cluster.settle();
    let (mut serializers, mut client) =
        (Serializers::start(&cluster.bootstrap(), cluster.any()), cluster.real_client());
    for (version, partition) in [1, 2].into_iter().flat_map(|version| (0..3).map(move |it| (version, it))) {
        let value = review(&format!("{partition}.{version}"), json!({}));
        serializers.call(json!(["write", "protobuf", version, "in", partition, value, "prefix"]));
    }
    let mut texts =
        Vec::from_iter(client.await_records("far", 6).iter().map(|it| it.json().as_str().unwrap().to_owned()));
    texts.sort();
    assert_eq!(texts, ["0.1", "0.2", "1.1", "1.2", "2.1", "2.2"]);

    serializers.call(json!(["write", "avro", 1, "lone", 0, review("first", json!({})), "prefix"]));
    client.await_records("near", 1);
    cluster.any().drained("near");
    cluster.settle();
    let survivor = cluster.leader("lone", 0);
    let others = Vec::from_iter(cluster.running().map(Node::id).filter(|&id| id != survivor));
    others.iter().for_each(|&id| cluster[id].kill());
    cluster[survivor].connect().produce("lone", 0, &[Message::new(b"\0\0\0\x27\x0f\0")]);
    eventually(PATIENCE, "the runner to wait", || {
        cluster[survivor].log().contains("waiting to look it up").then_some(())
    });
    others.iter().for_each(|&id| cluster[id].launch());
    let letters = client.await_records("near.dlq", 1);
    assert!(letters[0].header("fatwood.error.message").contains("the schema id 9999"), "{letters:?}");
}
