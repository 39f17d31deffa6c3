//! `fatwood export` writes what TRL reads, and never passes a part off as the whole.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::feedback::{await_counts, call, id_of, manifest, post};
use crate::remote::mock::Mock;
use crate::support::models::tiny;
use crate::support::{Finished, Message, Node, fatwood, project_file};

const QUESTIONS: [&str; 7] = ["good", "wrong", "poor", "right", "withdrawn", "remarked", "unjudged"];

fn export(node: &Node, line: &str) -> Finished {
    node.run(&Vec::from_iter(["export"].into_iter().chain(line.split(' '))))
}

/// The joiner's order is not fixed.
#[track_caller]
fn sorted(node: &Node, line: &str) -> String {
    let rows = export(node, line).success();
    let mut rows = Vec::from_iter(rows.split_inclusive('\n'));
    rows.sort_unstable();
    rows.concat()
}

#[track_caller]
fn rows(node: &Node, line: &str) -> Vec<Value> {
    sorted(node, line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_says(finished: Finished, code: i32, words: &str) {
    assert!(finished.code == Some(code) && finished.stderr.contains(words), "{finished:?}");
}

/// Has each question answered, and gives eight pieces of feedback.
fn converse(node: &Node, prefix: &str, request: impl Fn(String) -> Value) {
    let ask = |question: &&str| Message::new(request(format!("{prefix} {question}")).to_string());
    node.connect().produce("in", 0, &Vec::from_iter(QUESTIONS.iter().map(ask)));
    let ids = QUESTIONS.map(|question| id_of(node, "out", &format!("{prefix} {question}").to_uppercase()));
    post(node, json!([{"id": ids[1], "score": 1}, {"id": ids[4], "correction": "never mind"}]));
    let newer = json!([
        {"id": ids[0], "score": 0.8},
        {"id": ids[1], "score": 0.1, "correction": "the \"right\"\nanswer"},
        {"id": ids[2], "score": false},
        {"id": ids[3], "correction": format!("{prefix} right").to_uppercase()},
        {"id": ids[4], "score": null},
        {"id": ids[5], "comment": "hm"},
    ]);
    post(node, newer);
}

#[test]
fn the_formats_are_those_that_trl_has_loaded_and_the_flags_choose_the_rows() {
    let mock = Mock::start();
    let node = Node::with_manifest(&manifest(&mock, "format = 'json'"));
    assert_says(export(&node, "p --format sft"), 0, "Exported 0 rows.\nPipeline p has no results with feedback.");
    let system = json!({"role": "system", "content": "be brief"});
    converse(&node, "chat", |text| json!({"messages": [system, {"role": "user", "content": text}]}));
    converse(&node, "raw", |text| json!({"prompt": text}));
    await_counts(&node, "p", [16, 0, 0, 0]);

    // `tests/references/trl/load.py` trains on these files.
    for format in ["sft", "dpo", "kto"] {
        for prompts in ["chat", "raw"] {
            let loaded = fs::read_to_string(project_file(&format!("tests/references/trl/{format}-{prompts}.jsonl")));
            assert_eq!(sorted(&node, &format!("p --format {format} --prompts {prompts}")), loaded.unwrap());
        }
    }
    assert_says(export(&node, "p --format sft"), 0, "choose with --prompts");

    let all = rows(&node, "p --format jsonl");
    let row = |text: &str| all.iter().find(|row| row["text"] == text).unwrap();
    assert_eq!((all.len(), &row("RAW WRONG")["feedback"]["score"]), (14, &json!(0.1)));
    assert!(row("RAW WITHDRAWN")["feedback"].is_null() && row("RAW UNJUDGED")["feedback"].is_null());
    assert_eq!(row("RAW REMARKED")["request"]["prompt"], "raw remarked");
    let raw = all.iter().filter(|row| row["request"]["prompt"].is_string());
    let raw_ms = raw.map(|row| row["time_ms"].as_u64().unwrap()).min().unwrap();
    let since = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(raw_ms));
    let version = all[0]["version"].as_str().unwrap();
    let counts = [
        ("sft --min-score 0", 8),
        ("sft --min-score 0.9", 4),
        ("sft --min-score 0 --max-score 0.05", 6),
        ("dpo --max-score 0.1", 2),
        ("dpo --min-score 0.5", 0),
        ("kto --min-score 0.5", 2),
        ("jsonl --max-score 0.5", 4),
        ("jsonl --version m --from 1d", 14),
        (&format!("sft --version {version}"), 6),
        (&format!("sft --from {since}"), 3),
        (&format!("jsonl --from {since}"), 7),
        (&format!("jsonl --to {since}"), 7),
    ];
    for (flags, count) in counts {
        assert_eq!(rows(&node, &format!("p --format {flags}")).len(), count, "{flags}");
    }
    assert_says(export(&node, "p --format dpo --version n"), 0, "0 rows.\nLeft out 10 results with another time");
    assert_says(export(&node, "p --format sft --min-score 2"), 2, "from 0 to 1");
    assert_says(export(&node, "p --format sft --from 1h --to 2h"), 2, "is after");
    assert_says(export(&node, "p --format sft --from soon"), 2, "how long ago");
    assert_says(export(&node, "pp --format sft"), 1, r#"did you mean "p""#);
    assert_says(export(&node, "p --format sft --output no/such"), 1, "cannot write no/such");

    assert_says(export(&node, "p --format kto --output rows.jsonl"), 0, "Exported 10 rows.");
    let saved = fs::read_to_string(node.folder().join("rows.jsonl")).unwrap();
    assert_eq!(call(&node, "GET /api/pipelines/p/export?format=kto", "").body, saved);

    node.run(&["pipeline", "pause", "p.join"]).success();
    post(&node, json!({"id": all[0]["id"], "score": 1}));
    assert_says(export(&node, "p --format kto"), 0, "not used: 1 piece of feedback");
}

#[test]
fn a_label_is_a_completion_and_a_result_without_its_request_is_no_example() {
    let pipeline = |name: &str, keys: &str| {
        format!("pipelines.{name} = {{ input = 'in', output = '{name}', model = 'tiny', format = 'text', {keys} }}\n")
    };
    let pipelines = [("p", "feedback = 'fb'"), ("bare", "feedback = 'fb', include = []"), ("deaf", "priority = 0")];
    let node =
        Node::with_manifest(&(tiny("tiny", "bert-classifier") + &pipelines.map(|(a, b)| pipeline(a, b)).concat()));
    node.connect().produce("in", 0, &[Message::new("The tin hat.")]);
    for name in ["p", "bare"] {
        post(&node, json!({"id": node.connect().await_records(name, 1)[0].json()["id"], "correction": "hats"}));
        await_counts(&node, name, [1, 0, 0, 0]);
    }
    assert_eq!(rows(&node, "p --format sft"), [json!({"prompt": "The tin hat.", "completion": "hats"})]);
    assert_says(export(&node, "bare --format sft"), 0, "Left out 1 result with no request");
    assert_says(export(&node, "deaf --format sft"), 1, "takes no feedback");
    node.drained("deaf");
    assert_eq!(rows(&node, "deaf --format jsonl").len(), 1);
}

#[test]
fn an_export_that_breaks_off_fails_and_leaves_the_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rows"), "as it was").unwrap();
    let endings = [("", "broke off"), ("{\"half\":", "broke off"), ("\n{\"failed\":\"no leader\"}\n", "no leader")];
    for ((ending, advice), output) in endings.into_iter().flat_map(|ending| [(ending, "rows"), (ending, "-")]) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).for_each(drop);
            let body = format!("{{}}\n{ending}");
            write!(socket, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        });
        let flags = ["export", "p", "--format", "sft", "--url", &url, "--output", output];
        let finished = Finished::run(fatwood().current_dir(folder.path()).args(flags), b"");
        server.join().unwrap();
        assert_eq!(finished.stdout, if output == "-" { "{}\n" } else { "" });
        assert_says(finished, 1, advice);
    }
    assert_eq!(fs::read_to_string(folder.path().join("rows")).unwrap(), "as it was");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
