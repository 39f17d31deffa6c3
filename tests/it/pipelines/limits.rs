//! Records at the edges: of a model's context, KV cache and batches, and of what a template may do.

use serde_json::json;

use super::{EMBEDDER, INDEX, sources};
use crate::clients::Client;
use crate::support::models::tiny;
use crate::support::{Finished, Message, Node};

/// With the start token, the tiny decoder makes so many tokens of it.
fn prompt(opening: &str, tokens: usize, max_tokens: u32) -> Message {
    let prompt = format!("{opening}{}", " the".repeat(tokens - 1));
    Message::new(json!({"prompt": prompt, "max_tokens": max_tokens, "temperature": 0}).to_string()).with_key("k")
}

#[test]
fn what_outgrows_the_context_or_the_cache_fails_clearly_and_the_rest_finishes() {
    let decoder = |name: &str, precision: &str| {
        let pipeline = format!("input = '{name}', output = '{name}.out', model = '{name}'");
        format!("{}models.{name}.precision = '{precision}'\npipelines.{name} = {{ {pipeline} }}\n", tiny(name, "llama"))
    };
    // The context is 128 tokens. The cache holds 192 in bf16, and 96 in f32.
    let manifest = decoder("roomy", "bf16") + &decoder("tight", "f32");
    let node = Node::options().flags(&["--kv-cache", "96KiB"]).manifest(&manifest).start();
    let mut kafka = node.real_client();
    kafka.produce("roomy", 0, &[126, 127, 128].map(|tokens| prompt("", tokens, 9)));
    let crowd = (0..16).map(|number| prompt(&number.to_string(), 30, 40));
    kafka.produce("tight", 0, &Vec::from_iter([prompt("", 97, 1), prompt("", 94, 30)].into_iter().chain(crowd)));

    for (name, answered, failed) in [("roomy", 0..2, &["127 tokens"][..]), ("tight", 2..18, &["96 tokens"; 2])] {
        node.drained(name);
        assert_eq!(sources(&kafka.records(&format!("{name}.out"))), Vec::from_iter(answered));
        for (letter, words) in kafka.records(&format!("{name}.dlq")).iter().zip(failed) {
            assert_eq!(letter.header("fatwood.error.kind"), "too_long");
            assert!(letter.header("fatwood.error.message").contains(words), "{letter:?}");
        }
        assert_eq!(kafka.count(&format!("{name}.dlq")), failed.len());
    }
    let read = kafka.records("roomy.out").into_iter().map(|result| result.json()["usage"]["prompt_tokens"].clone());
    assert_eq!(Vec::from_iter(read), [126, 127]);
}

#[test]
fn a_text_has_one_embedding_alone_and_in_a_transaction_of_long_ones_which_leaves_no_lag() {
    let node = Node::with_manifest(&format!("{EMBEDDER}{INDEX}"));
    let (mut kafka, short, long) = (node.real_client(), "Where is my parcel?", "wheel ".repeat(198));
    kafka.produce("notes", 0, &[Message::new(short).with_key(short)]);
    kafka.await_records("vectors", 1);

    // The commit shows them to the pipeline all at once.
    let sends = [&long, &long, short, &long].map(|text| format!("{}\n", json!(["send", "notes", 0, text])));
    let steps = format!("[\"begin\"]\n{}[\"commit\"]\n", sends.concat());
    let mut producer = Client("confluent_kafka").command(&node.kafka(), &["transact", "notes"]);
    assert_eq!(Finished::run(&mut producer, steps.as_bytes()).success(), "\"done\"\n".repeat(7));
    let results = kafka.await_records("vectors", 5);
    let shorts = Vec::from_iter(results.iter().filter(|it| it.key() == short).map(|it| it.json()["embedding"].clone()));
    assert!(matches!(&shorts[..], [alone, beside] if alone.is_array() && alone == beside), "{shorts:?}");
    assert_eq!((kafka.count("notes"), &node.drained("index")["dropped"]), (6, &json!(0)));
}

#[test]
fn a_template_that_runs_away_and_a_rejected_answer_fail_alone() {
    let pipeline = r#"[pipelines.p]
        input = "in"
        output = "out"
        model = "judge"
        prompt = "{{ 'a ' * value[0] }}{% for _ in range(value[1]) %}{% for _ in range(value[1]) %}{% endfor %}{% endfor %}"
        reject = "result.usage.prompt_tokens > 10""#;
    let node = Node::with_manifest(&(tiny("judge", "bert-classifier") + pipeline));
    let mut kafka = node.real_client();
    let values = ["[1, 1]", "[1, 5000]", "[10000000, 1]", "[20, 1]", "[2, 1]"];
    kafka.produce("in", 0, &values.map(|value| Message::new(value).with_key("k")));

    node.drained("p");
    assert_eq!(sources(&kafka.records("out")), [0, 4]);
    let letters = kafka.records("p.dlq");
    let causes = [("template", "1000000 steps"), ("template", "16 MiB"), ("rejected", "reject")];
    assert_eq!(letters.len(), causes.len());
    for (letter, (kind, words)) in letters.iter().zip(causes) {
        assert_eq!(letter.header("fatwood.error.kind"), kind);
        assert!(letter.header("fatwood.error.message").contains(words), "{letter:?}");
    }
}
