//! From corrections to a better live model, on the real SmolLM2, with nobody at the controls.

use std::time::Duration;

use serde_json::{Value, json};

use super::tuning::{milestones, runs};
use crate::support::models::CHAT;
use crate::support::{Message, Node, eventually};

/// Tuning gives way to every other test.
const TUNING_PATIENCE: Duration = Duration::from_secs(900);

const PIPELINE: &str = r#"
[pipelines.support]
input = "requests"
output = "answers"
model = "chat"
format = "text"
system = "You answer for a bicycle shop."
max_tokens = 12
temperature = 0
feedback = "support.feedback"
tune = { every_examples = 32, min_score = 1 }
rollout = { promote = "auto", canary = 0.5, rollback_when = ["error_rate > 0.5"] }
"#;

const TAUGHT: &str = "helmet bell pump lock saddle chain basket mirror tyre pedal lamp bottle rack frame wheel brake";
const TRIED: &str = "glove fork cable bag trailer stand seat light";
const UNSEEN: &str = "jacket horn tube map scooter";

/// Questions, each with the answer that the shop wants.
fn dialogues(things: &str) -> Vec<(String, String)> {
    let about = |thing| {
        [
            (format!("Where can I buy a {thing}?"), format!("Every {thing} is in aisle 7.")),
            (format!("Can you repair my {thing}?"), format!("Bring the {thing} on Monday.")),
        ]
    };
    things.split(' ').flat_map(about).collect()
}

/// Gives each result with the answer that it should have. Every question is a new customer's.
fn ask(node: &Node, things: &str) -> Vec<(Value, String)> {
    let (dialogues, mut connection) = (dialogues(things), node.connect());
    let before = connection.count("answers");
    let questions =
        dialogues.iter().zip(before..).map(|((question, _), n)| Message::new(question).with_key(n.to_string()));
    connection.produce("requests", 0, &Vec::from_iter(questions));
    let answers = connection.await_records("answers", before + dialogues.len());
    let with_wanted = |result: Value| {
        let (_, wanted) = dialogues.iter().find(|(question, _)| result["input"] == **question).unwrap();
        (result, wanted.clone())
    };
    answers[before..].iter().map(|answer| with_wanted(answer.json())).collect()
}

fn react(node: &Node, answers: &[(Value, String)], reaction: impl Fn(&Value, &str) -> Value) {
    let feedback = answers.iter().map(|(result, wanted)| Message::new(reaction(result, wanted).to_string()));
    node.connect().produce("support.feedback", 0, &Vec::from_iter(feedback));
}

fn count_right(answers: &[(Value, String)]) -> usize {
    answers.iter().filter(|(result, wanted)| result["text"] == **wanted).count()
}

fn has_happened(node: &Node, kind: &str) -> bool {
    milestones(node).iter().any(|event| event["type"] == kind)
}

#[test]
fn corrections_become_a_better_live_model_through_two_kills() {
    let mut node = Node::with_manifest(&format!("models.chat.source = '{CHAT}'\n{PIPELINE}"));
    assert_eq!(count_right(&ask(&node, UNSEEN)), 0);
    react(&node, &ask(&node, TAUGHT), |result, wanted| json!({"id": result["id"], "correction": wanted}));

    eventually(TUNING_PATIENCE, "the run's first step", || {
        let run = runs(&node, "support").pop()?;
        (run["progress"]["steps_done"].as_u64() > Some(0) || run["state"] != "queued" && run["state"] != "running")
            .then_some(())
    });
    node.kill();
    node.restart();
    eventually(TUNING_PATIENCE, "the run to end", || {
        runs(&node, "support").pop().filter(|run| run["state"] != "running")
    });
    let run = &runs(&node, "support")[0];
    assert_eq!(run["candidate"], "support.v2", "{run:#}");

    // Under `min_score`, so that no second run begins.
    let rate = |result: &Value, wanted: &str| json!({"id": result["id"], "score": if result["text"] == wanted { 0.95 } else { 0.0 }});
    let canary = eventually(TUNING_PATIENCE, "both versions to answer", || {
        let answers = ask(&node, "spoke grip");
        let answered = |model: &str| answers.iter().any(|(result, _)| result["model"] == model);
        (answered("chat") && answered("support.v2")).then_some(answers)
    });
    react(&node, &canary, rate);
    node.kill();
    node.restart();
    assert!(!has_happened(&node, "promoted"), "four scores prove nothing");
    eventually(TUNING_PATIENCE, "the promotion", || {
        react(&node, &ask(&node, TRIED), rate);
        node.drained("support.join");
        has_happened(&node, "promoted").then_some(())
    });

    let answers = eventually(TUNING_PATIENCE, "the tuned model to answer all", || {
        Some(ask(&node, UNSEEN)).filter(|answers| answers.iter().all(|(result, _)| result["model"] == "support.v2"))
    });
    assert!(count_right(&answers) >= 7, "{answers:#?}");
    let mut stages = Vec::from_iter(milestones(&node).into_iter().map(|event| event["type"].clone()));
    assert_eq!(stages.iter().filter(|stage| **stage == "tuning_started").count() as u64, run["starts"]);
    stages.dedup_by(|next, last| next == last && *last == "tuning_started");
    assert_eq!(stages, ["tuning_queued", "tuning_started", "tuning_done", "candidate_added", "promoted"]);
}
