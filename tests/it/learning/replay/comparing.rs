//! Other models and prompts, and what the report makes of them.

use serde_json::{Value, json};

use super::{assert_each_once, replay, run, shouter};
use crate::remote::mock::Mock;
use crate::support::models::tiny;
use crate::support::{Message, Node, PATIENCE, eventually};

const SHOP: &str = "
    pipelines.bare = { input = 'spare', output = 'spared', model = 'loud', include = [] }
    pipelines.copy = { input = 'spare', output = 'copied' }
    [pipelines.p]
    input = 'in'
    output = 'out'
    model = 'loud'
    format = 'text'
    system = 'Be kind.'
    feedback = 'notes'
";

#[test]
fn another_prompt_is_compared_with_the_originals_their_corrections_and_by_a_judge() {
    let mock = Mock::start();
    let node = Node::with_manifest(&[shouter("loud", &mock), tiny("judge", "bert-classifier"), SHOP.into()].concat());
    assert!(run(&node, "p", &[]).stderr.contains("has no results to replay"));
    let mut kafka = node.connect();
    // Three writes, with a time between each and the next.
    let mut times = Vec::new();
    for (earlier, text) in ["tin hat", "red pot", "long"].into_iter().enumerate() {
        kafka.produce("in", 0, &[Message::new(text).with_key("ada").with_header("lang", "en")]);
        kafka.await_records("out", earlier + 1);
        let (written, now) = (std::time::SystemTime::now(), std::time::SystemTime::now);
        let later = eventually(PATIENCE, "the clock", || {
            Some(now()).filter(|it| it.duration_since(written).is_ok_and(|gap| gap.as_millis() > 1))
        });
        times.push(humantime::format_rfc3339_millis(later).to_string());
    }
    let originals = kafka.records("out");

    let prompt = "{{ {'red pot': key ~ ' ' ~ headers.lang ~ ' ' ~ value, 'long': 'too long'}.get(value, value) }}";
    let words = "p --judge judge --judge-label sales --output again --json";
    let started: Value = run(&node, words, &["--prompt", prompt, "--system", "Be terse."]).json();
    assert_eq!(json!([started["id"], started["state"], started["done"]]), json!([1, "finished", 3]));
    let asked = json!([{"role": "system", "content": "Be terse."}, {"role": "user", "content": "ada en red pot"}]);
    assert_eq!(mock.asked("ada en red pot")[0].body["messages"], asked);
    assert_each_once(&originals[..2], &kafka.records("again"));

    // A correction counts though it comes after the replay.
    let note = json!({"id": originals[1].json()["id"], "correction": "Ada en red pot"});
    kafka.produce("notes", 0, &[Message::new(note.to_string())]);
    let report = eventually(PATIENCE, "the correction", || {
        Some(replay(&node, "p --report 1")["report"].take()).filter(|report| report["corrected"] == 1)
    });
    let figures = ["compared", "agreed", "judged", "failed"].map(|name| &report[name]);
    assert_eq!(json!([figures, report["failures"][0]["kind"]]), json!([[2, 1, 2, 1], "too_long"]));
    let sides = |name: &str| ["original", "replayed"].map(|side| report[side][name].as_u64().unwrap());
    assert_eq!((sides("corrections_matched"), sides("completion_tokens")), ([0, 1], [14, 14]));
    assert_eq!(sides("judge_wins").iter().sum::<u64>(), 1, "equal texts are a tie");
    let example = ["question", "original", "replayed", "correction"].map(|name| &report["examples"][0][name]);
    assert_eq!(example, ["ada en red pot", "RED POT", "ADA EN RED POT", "Ada en red pot"]);
    let printed = run(&node, "p --report 1", &[]).success();
    for part in ["1 of 2 (50.0%) agree", "1 of 3 (33.3%) failed", "Mean sales by judge", "\"ADA EN RED POT\""] {
        assert!(printed.contains(part), "{printed}");
    }

    let between = replay(&node, &format!("p --from {} --to {}", times[0], times[1]));
    assert_eq!(json!([between["total"], between["report"]["agreed"]]), json!([1, 1]), "it reads nothing else");
    assert_each_once(&originals[1..2], &kafka.records("p.replay-2"));
    let listed = run(&node, "p --list", &[]).success();
    assert!(listed.contains("again") && listed.contains("p.replay-2"), "{listed}");

    let refusals = [
        ("p --model luod", 2, "model: no model \"luod\"; did you mean \"loud\"?"),
        ("p --model judge", 2, "the task of \"judge\" is classify, and that of the pipeline is generate"),
        ("p --judge loud", 2, "a judge classifies"),
        ("p --judge judge", 2, "it has sales, repairs, other"),
        ("p --prompt {{vlaue}}", 2, "did you mean \"value\"?"),
        ("p --from 1h --to 2h", 2, "from: this must be before"),
        ("p --output out", 2, "a topic of its own"),
        ("p --list --model loud", 2, "cannot be used with"),
        ("bare", 2, "pipelines.bare.include: this replay needs each result's request"),
        ("copy", 2, "it has no model"),
        ("p.join", 2, "it only joins the feedback of p"),
        ("p --to 2020-01-01", 1, "has no results to replay"),
        ("p --report 3", 1, "has no replay 3"),
        ("p --shadow", 1, "has no shadow"),
    ];
    for (words, code, advice) in refusals {
        let refused = run(&node, words, &[]);
        assert!(refused.code == Some(code) && refused.stderr.contains(advice), "{words}: {refused:?}");
    }
    node.run(&["delete", "topic", "again"]).success();
    assert!(run(&node, "p --report 1", &[]).stderr.contains("has been deleted"));
}

#[test]
fn a_shadow_answers_the_latest_results_again_and_holds_up_none() {
    let mock = Mock::start();
    let manifest = |models: &str| {
        let pipeline =
            format!("pipelines.p = {{ input = 'in', output = 'out', format = 'text', max_tokens = 4, {models} }}");
        [shouter("loud", &mock), tiny("quiet", "qwen2"), pipeline].concat()
    };
    let node = Node::with_manifest(&manifest("model = 'quiet'"));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &[Message::new("before")]);
    kafka.await_records("out", 1);

    let shadowed = manifest("variants = [{ model = 'quiet' }, { model = 'loud', shadow = true }]");
    assert!(node.apply(&shadowed).success().contains("+ pipeline p.shadow.loud (shadows p)"));
    kafka.produce("in", 0, &["hold one", "hold two"].map(Message::new));
    let answers = kafka.await_records("out", 3);
    assert!(answers.iter().all(|answer| answer.json()["model"] == "quiet"));
    assert_eq!((kafka.count("p.shadow"), node.apply(&shadowed).success().trim()), (0, "No changes."));
    assert!(node.run(&["delete", "pipeline", "p.shadow.loud"]).stderr.contains("goes when the shadow is taken out"));

    mock.books().releases = true;
    node.drained("p.shadow.loud");
    assert_each_once(&answers[1..], &kafka.records("p.shadow"));
    let report = replay(&node, "p --shadow");
    let figures =
        [&report["compared"], &report["agreed"], &report["since_ms"], &report["replayed"]["models"][0]["model"]];
    assert_eq!(json!(figures), json!([2, 0, null, "loud"]));
    let latest: Value = serde_json::from_str(&node.get("/api/pipelines/p/shadows/loud/report?last=1").1).unwrap();
    assert!(latest["since_ms"].is_i64() && latest["compared"].as_u64() >= Some(1), "{latest}");
    assert_eq!(replay(&node, "p --list")["shadows"][0]["output"], "p.shadow");

    node.run(&["promote", "p"]).success();
    kafka.produce("in", 0, &[Message::new("in earnest")]);
    assert_eq!(kafka.await_records("out", 4)[3].json()["text"], "IN EARNEST");
    node.drained("p.shadow.loud");
    assert_eq!(mock.asked("in earnest").len(), 1, "a model does not shadow itself");
}

#[test]
fn what_a_tenant_asks_of_its_own_model_is_put_to_no_other() {
    let mock = Mock::start();
    let pipeline = "[pipelines.p]
        input = 'in'
        output = 'out'
        format = 'text'
        tenant = 'headers.tenant'
        tenant_models.acme = 'own'
        variants = [{ model = 'shared' }, { model = 'next', shadow = true }]";
    let node = Node::with_manifest(&(["shared", "next", "own"].map(|name| shouter(name, &mock)).concat() + pipeline));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &[Message::new("public"), Message::new("secret").with_header("tenant", "acme")]);
    kafka.await_records("out", 2);
    node.drained("p.shadow.next");
    assert_eq!(replay(&node, "p")["report"]["compared"], 1);
    assert_eq!((kafka.count("p.shadow"), mock.asked("secret").len()), (1, 1));
    assert_eq!(replay(&node, "p --model own")["report"]["compared"], 2);
}
