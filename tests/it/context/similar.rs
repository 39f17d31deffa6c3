//! `cache.similar`, with a real embedder.

use std::fs;

use serde_json::{Value, json};

use crate::pipelines::cache::ask as ask_all;
use crate::protocol::connection::metric;
use crate::remote::mock::{Mock, Mood};
use crate::support::models::{CHAT, EMBEDDER};
use crate::support::{Cluster, Message, Node, PATIENCE, RealClient, eventually};

const ASKED: &str = "How do I fix a flat tire?";
/// At a cosine of 0.991.
const REWORDED: &str = "How can I fix a flat tire?";
const OTHER: &str = "How do I fix a loose chain?";

/// From the topic of its name to `NAME.out`.
fn pipeline(name: &str, ttl: &str, keys: &str) -> String {
    let cache = format!("cache = {{ ttl = '{ttl}', similar = {{ model = 'embedder', above = 0.97 }} }}");
    let asking = "model = 'writer', max_tokens = 4";
    format!("pipelines.{name} = {{ input = '{name}', output = '{name}.out', {asking}, {cache}, {keys} }}\n")
}

/// The writer shouts each prompt back, so an answer tells which question it was made for.
fn models(writer: &Mock) -> String {
    format!("models.writer.endpoint = '{}'\nmodels.embedder.source = '{EMBEDDER}'\n", writer.url())
}

#[track_caller]
fn ask(kafka: &mut RealClient, text: &str) -> Value {
    ask_all(kafka, "p", &[Message::new(text)]).remove(0)
}

fn kind(result: &Value) -> &'static str {
    match (result["cached"] == true, result["similarity"].as_f64()) {
        (false, None) => "new",
        (true, None) => "equal",
        (true, Some(0.97..=1.0)) => "similar",
        _ => panic!("{result}"),
    }
}

/// Asks the `known` and then the `cases`, each of which must be of its kind and have the text that goes with that.
#[track_caller]
fn check(kafka: &mut RealClient, pipeline: &str, known: &[Message], cases: &[(Message, &str)]) {
    let known = ask_all(kafka, pipeline, known);
    assert!(known.iter().all(|result| kind(result) == "new"), "{known:?}");
    let results = ask_all(kafka, pipeline, &Vec::from_iter(cases.iter().map(|(message, _)| message.clone())));
    for (result, (_, expected)) in results.iter().zip(cases) {
        assert_eq!(kind(result), *expected, "{result}");
        let own = result["request"]["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
        let is_reused = known.iter().any(|known| known["text"] == result["text"]);
        assert!(if *expected == "new" { result["text"] == own.to_uppercase() } else { is_reused }, "{result}");
    }
}

#[test]
fn a_reworded_question_is_a_hit_only_if_all_else_is_equal() {
    let (writer, shared) =
        (Mock::start(), "We sell road bikes, helmets and lights, and repair every make. ".repeat(30));
    let template = format!("prompt = '{shared}{{{{ value.name }}}} asks: {{{{ value.question | lower }}}} {shared}'");
    let pipelines = [pipeline("chat", "1h", "tenant = 'headers.tenant'"), pipeline("form", "1h", &template)];
    let node = Node::with_manifest(&(models(&writer) + &pipelines.concat()));
    let mut kafka = node.real_client();

    let body = |body: Value| Message::new(body.to_string()).with_header("tenant", "a");
    let user = |text: &str| json!({"role": "user", "content": text});
    let chat = |text: &str| body(json!({"messages": [user(text)]}));
    let after = |role: &str, before: &str, text: &str| {
        body(json!({"messages": [{"role": role, "content": before}, user(text)]}))
    };
    // The embedder reads neither to its end.
    let (sentences, endless) = (|end: &str| chat(&format!("{shared}{end}")), "on and ".repeat(200));
    let known = [
        chat(ASKED),
        after("assistant", "Hello there.", ASKED),
        sentences(ASKED),
        chat(&format!("{endless} yes")),
        chat("Where is my order 104177?"),
        chat("Flights from Paris to Rome"),
        chat("Is the shop open on Sunday?"),
        chat("Is this 좋아요🚲 any good?"),
    ];
    let cases = [
        (chat(ASKED), "equal"),
        (chat(REWORDED), "similar"),
        (after("assistant", "Hello there.", REWORDED), "similar"),
        (sentences(REWORDED), "similar"),
        (chat("where is my order 104177"), "similar"),
        (chat("On Sunday, is the shop open?"), "similar"),
        (chat(OTHER), "new"),
        (Message::new(json!({"messages": [user(REWORDED)]}).to_string()).with_header("tenant", "b"), "new"),
        (body(json!({"messages": [user(REWORDED)], "max_tokens": 3})), "new"),
        (after("assistant", "Hello there!", REWORDED), "new"),
        (after("system", "Be brief.", REWORDED), "new"),
        (sentences(OTHER), "new"),
        (chat(&format!("{endless} no")), "new"),
        (chat("Where is my order 104178?"), "new"),
        (chat("Flights from Rome to Paris"), "new"),
        (chat("Is this 좋아요🎉 any good?"), "new"),
    ];
    check(&mut kafka, "chat", &known, &cases);

    let form =
        |name: &str, text: &str| Message::new(json!({"name": name, "question": text, "note": text.len()}).to_string());
    let cases =
        [(form("Ann", &format!(" {REWORDED}")), "similar"), (form("Ann", OTHER), "new"), (form("Anne", ASKED), "new")];
    check(&mut kafka, "form", &[form("Ann", ASKED)], &cases);
    assert_eq!(metric(&node, "fatwood_pipeline_cache_similar_hits_total{pipeline=\"chat\"}"), Some(5));
}

#[test]
fn what_was_looked_up_retrieved_or_remembered_must_be_the_same() {
    let writer = Mock::start();
    let sources = "tables.users.topic = 'users'
        indexes.docs = { topic = 'docs', model = 'embedder', format = 'text', text = '{{ value }}' }\n";
    let node = Node::with_manifest(&(models(&writer) + sources));
    let mut kafka = node.real_client();
    let plan = |user: &str, plan: &str| Message::new(json!({ "plan": plan }).to_string()).with_key(user);
    kafka.produce("users", 0, &[plan("ann", "gold"), plan("bob", "gold"), plan("eve", "free")]);
    kafka.produce("docs", 0, &[Message::new(format!("{ASKED} Patch the tube.")).with_key("faq")]);
    let keys = "format = 'text', lookup.user = { table = 'users', key = 'key' }, \
        retrieve = { index = 'docs', query = '{{ value }}', top = 1 }, \
        prompt = '{{ passages[0].text }} On the {{ user.plan }} plan: {{ value }}'";
    let remembering = pipeline("talk", "1h", "format = 'text', memory = { turns = 5, ttl = '1d' }");
    node.apply(&[models(&writer), sources.to_owned(), pipeline("p", "1h", keys), remembering].concat()).success();

    let from = |user: &str, text: &str| Message::new(text).with_key(user);
    let cases = [(from("bob", REWORDED), "similar"), (from("eve", REWORDED), "new"), (from("ann", OTHER), "new")];
    check(&mut kafka, "p", &[from("ann", ASKED)], &cases);
    let cases = [(from("bob", REWORDED), "similar"), (from("ann", REWORDED), "new")];
    check(&mut kafka, "talk", &[from("ann", ASKED)], &cases);

    kafka.produce("docs", 0, &[Message::new(format!("{ASKED} Patch the tubes.")).with_key("faq")]);
    let result = eventually(PATIENCE, "the new passage to be found", || {
        let result = ask_all(&mut kafka, "p", &[from("bob", REWORDED)]).remove(0);
        result["context"]["passages"][0]["text"].as_str()?.ends_with("tubes.").then_some(result)
    });
    assert_eq!(kind(&result), "new");
}

#[test]
fn a_similar_answer_lasts_through_a_restart_and_a_kill_or_damage_costs_only_misses() {
    let manifest = |ttl: &str| {
        let models = format!("models.writer.source = '{CHAT}'\nmodels.embedder.source = '{EMBEDDER}'\n");
        models + &pipeline("p", ttl, "format = 'text'")
    };
    let mut node = Node::with_manifest(&manifest("1h"));
    let (folder, mut kafka) = (node.data_folder().join("cache"), node.real_client());
    let expected = ask(&mut kafka, ASKED)["text"].clone();
    let mut kind_of = |text: &str| {
        let result = ask(&mut kafka, text);
        assert_eq!(result["text"], expected);
        kind(&result)
    };
    node.restart();
    assert_eq!(kind_of(REWORDED), "similar");

    node.kill();
    let volumes = fs::read_dir(&folder).unwrap().map(|volume| volume.unwrap().path());
    let files = volumes.flat_map(|volume| fs::read_dir(volume).unwrap()).map(|file| file.unwrap().path());
    files.filter(|file| file.is_file()).for_each(|file| fs::write(file, "not what sled wrote".repeat(50)).unwrap());
    node.restart();
    assert_eq!([ASKED, REWORDED].map(&mut kind_of), ["new", "similar"]);

    node.apply(&manifest("1ms")).success();
    assert_eq!(kind(&ask(&mut kafka, REWORDED)), "new");
}

#[test]
fn an_equal_request_is_not_embedded_and_a_broken_embedder_or_a_lost_folder_is_only_a_miss() {
    // To this embedder, all texts are alike.
    let (writer, embedder) = (Mock::start(), Mock::start());
    let manifest = |name: &str| {
        let embedder = format!("{{ endpoint = '{}', task = 'embed', name = '{name}' }}", embedder.url());
        let models = format!("models.writer.endpoint = '{}'\nmodels.embedder = {embedder}\n", writer.url());
        models + &pipeline("p", "1h", "format = 'text'")
    };
    let mut node = Node::with_manifest(&manifest("first"));
    let mut kafka = node.real_client();
    assert_eq!([ASKED, ASKED, REWORDED].map(|text| kind(&ask(&mut kafka, text))), ["new", "equal", "similar"]);
    assert_eq!(embedder.asked(ASKED).len(), 1);

    for (mood, text) in [(Mood::Stuck(500), OTHER), (Mood::Gone, REWORDED)] {
        embedder.set(mood);
        assert_eq!([text, ASKED].map(|text| kind(&ask(&mut kafka, text))), ["new", "equal"]);
    }
    assert_eq!(metric(&node, "fatwood_cache_embedder_failures_total"), Some(2));
    embedder.set(Mood::Well);
    let mut text = "Is it back".to_owned();
    eventually(PATIENCE, "the embedder to be asked again", || {
        text.push('?');
        (kind(&ask(&mut kafka, &text)) == "similar").then_some(())
    });

    node.apply(&manifest("second")).success();
    assert_eq!(kind(&ask(&mut kafka, "Are its vectors still used?")), "new");

    node.kill();
    node.restart();
    // sled does not promise to open after a crash.
    ask(&mut kafka, "What is left?");
    assert_eq!(kind(&ask(&mut kafka, "What is left now?")), "similar");
    node.stop();
    fs::remove_dir_all(node.data_folder().join("cache")).unwrap();
    node.restart();
    assert_eq!([ASKED, REWORDED].map(|text| kind(&ask(&mut kafka, text))), ["new", "similar"]);
}

#[test]
fn the_node_that_takes_over_answers_for_itself_and_then_reuses_that() {
    let (writer, mut cluster) = (Mock::start(), Cluster::start(3));
    cluster.any().apply(&(models(&writer) + &pipeline("p", "1h", "format = 'text'"))).success();
    let mut kafka = cluster.real_client();
    // The runner may move between two questions, to a node that has seen neither.
    let mut await_hit = || {
        let mut round = 0;
        eventually(PATIENCE, "a similar hit", || {
            round += 1;
            let [first, second] = [ASKED, REWORDED].map(|text| ask(&mut kafka, &format!("{round}: {text}")));
            (kind(&second) == "similar").then(|| assert_eq!(first["text"], second["text"]))
        });
    };
    await_hit();
    cluster.settle();
    let runner = || cluster.any().status_of("pipelines", "p")["runners"][0]["node"].as_u64();
    let runner = eventually(PATIENCE, "a runner", runner);
    cluster[runner].kill();
    await_hit();
    assert!(kafka.records("p.dlq").is_empty());
}
