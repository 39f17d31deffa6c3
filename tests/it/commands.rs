//! The commands, as a user types them.

use serde_json::{Value, json};

use crate::pipelines::{EMBEDDER, INDEX};
use crate::support::{Finished, Node, fatwood};

/// The one line that a failed command prints.
#[track_caller]
pub fn refusal(finished: Finished, code: i32) -> String {
    assert_eq!(finished.code, Some(code), "{finished:?}");
    let errors: Vec<&str> = finished.stderr.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert!(matches!(errors[..], [line] if line.starts_with("error: ")), "{errors:#?}");
    errors[0].to_owned()
}

#[test]
fn apply_prints_its_changes_and_delete_undoes_them() {
    let node = Node::start();
    node.write("index.toml", format!("{EMBEDDER}{INDEX}"));
    let changes = "+ topic index.dlq\n+ topic notes\n+ topic vectors\n+ model embedder\n+ pipeline index\n";
    assert!(node.run(&["check", "index.toml"]).success().ends_with(changes));
    assert!(node.run(&["apply", "--dry-run", "index.toml"]).success().starts_with(changes));
    assert_eq!(node.status()["pipelines"], json!([]));
    assert_eq!(node.run(&["apply", "index.toml"]).success(), changes);
    assert_eq!(node.run(&["apply", "index.toml"]).success(), "No changes.\n");

    let status = node.run(&["status"]).success();
    let row = status.lines().find(|line| line.starts_with("index ")).unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        ["index", "running", "notes", "embedder", "vectors", "0", "0"]
    );
    assert_eq!(node.get("/health/ready"), (200, "ready\n".to_owned()));
    assert_eq!(node.get("/health/live").0, 200);

    assert!(refusal(node.run(&["delete", "topic", "notes"]), 1).contains("is used by pipeline \"index\""));
    assert!(refusal(node.run(&["delete", "model", "embeder"]), 1).ends_with("did you mean \"embedder\"?"));
    for (kind, name) in [("pipeline", "index"), ("model", "embedder"), ("topic", "notes")] {
        assert_eq!(node.run(&["delete", kind, name]).success(), format!("- {kind} {name}\n"));
    }
    assert_eq!(node.status()["models"], json!([]));
}

#[test]
fn a_mistyped_manifest_gets_one_message_and_changes_nothing() {
    let node = Node::start();
    let cases = [
        ("format", "fromat", r#"bad.toml:2: pipelines.index.fromat: unknown key; did you mean "format"?"#),
        ("= 'embedder'", "= 'embeder'", r#"pipelines.index.model: no model "embeder"; did you mean "embedder"?"#),
        ("format = 'text'", "prompt = '{{ value'", "pipelines.index.prompt: syntax error"),
    ];
    for (right, wrong, expected) in cases {
        node.write("bad.toml", format!("{EMBEDDER}{}", INDEX.replace(right, wrong)));
        for command in ["check", "apply"] {
            let message = refusal(node.run(&[command, "bad.toml"]), 2);
            assert!(message.contains(expected), "{command}: {message}");
        }
    }
    let misplaced = node.apply(&format!("{EMBEDDER}{}", INDEX.replace("format = 'text'", "max_tokens = 9")));
    assert!(refusal(misplaced, 2).contains("pipelines.index.max_tokens: this key is for models that generate"));
    assert_eq!((&node.status()["models"], &node.status()["pipelines"]), (&json!([]), &json!([])));
}

#[test]
fn lines_go_in_and_come_out_however_the_file_was_saved() {
    let node = Node::start();
    node.write("windows.txt", "\u{feff}first\r\n\r\n  둘째 🔥\r\n \r\nlast");
    let said = node.run(&["produce", "lines", "windows.txt"]).stderr;
    assert_eq!(said, "Created the topic lines.\nProduced 3 records to lines.\n");
    assert_eq!(node.run(&["consume", "lines", "--exit"]).success(), "first\n  둘째 🔥\nlast\n");
    assert_eq!(node.run(&["consume", "lines", "--exit", "--from", "latest"]).success(), "");

    let message = refusal(node.run_with_input(&["produce", "lines"], b"kept\ncaf\xe9\nnot sent\n"), 1);
    assert_eq!(message, "error: line 2 is not UTF-8; save the file as UTF-8 (produced 1 record before that)");
    assert!(node.run(&["consume", "lines", "--exit"]).success().ends_with("last\nkept\n"));
    for (file, cause) in [(&b"a\rb\r"[..], "carriage return"), (b"a\0\n\0", "not UTF-8")] {
        assert!(refusal(node.run_with_input(&["produce", "lines"], file), 1).contains(cause), "{cause}");
    }
    assert_eq!(refusal(node.run(&["consume", "absent", "--exit"]), 1), "error: no topic \"absent\"");
}

#[test]
fn a_file_larger_than_a_batch_arrives_whole() {
    let node = Node::with_manifest("topics.small.max_batch_bytes = 4096");
    let lines: String = (0..2000).map(|number| format!("line {number}\n")).collect();
    node.run_with_input(&["produce", "small"], lines.as_bytes()).success();
    assert_eq!(node.run(&["consume", "small", "--exit"]).success(), lines);
    assert!(refusal(node.run_with_input(&["produce", "small"], &[b'x'; 5000]), 1).contains("line 1 is longer"));
}

#[test]
fn a_key_goes_to_the_partition_that_javas_client_chooses() {
    let node = Node::with_manifest("topics.keyed.partitions = 7");
    node.run_with_input(
        &["produce", "keyed", "--key-separator", ":"],
        "a:x:y\nab:x:y\nabc:x:y\nabcd:x:y\ntenant-42:x:y\n키:x:y\n".as_bytes(),
    )
    .success();
    let printed = node.run(&["consume", "keyed", "--exit", "--json"]).success();
    let records = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut places: Vec<String> = records.map(|r| format!("{} {} {}", r["key"], r["partition"], r["value"])).collect();
    places.sort();
    assert_eq!(
        places,
        [
            r#""a" 5 "x:y""#,
            r#""ab" 0 "x:y""#,
            r#""abc" 4 "x:y""#,
            r#""abcd" 5 "x:y""#,
            r#""tenant-42" 6 "x:y""#,
            r#""키" 3 "x:y""#
        ]
    );
}

#[test]
fn a_command_without_a_node_says_how_to_start_one() {
    let mut node = Node::start();
    node.stop();
    assert!(refusal(node.run(&["status"]), 1).contains("start one with `fatwood serve`"));
}

#[test]
fn the_demo_answers_its_samples_every_time_it_is_run() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut demo = fatwood();
        demo.current_dir(&folder).args(["demo", "--exit", "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
        let printed = Finished::run(&mut demo, b"").success();
        for expected in ["Paris", "POSITIVE", "NEGATIVE", "kcat -P"] {
            assert!(printed.contains(expected), "{printed}");
        }
        assert_eq!(printed.matches("\n  > ").count(), 5, "{printed}");
    }
}

#[test]
fn the_demo_leaves_a_users_own_definitions_alone() {
    let mut node = Node::start();
    node.apply(&format!("{EMBEDDER}{}", INDEX.replace("pipelines.index", "pipelines.chat"))).success();
    node.stop();
    let demo = node.run(&["demo", "--exit", "--data", "data", "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    assert!(refusal(demo, 1).contains("would replace this data folder's own \"chat\""));
    node.restart();
    assert_eq!(node.status_of("pipelines", "chat")["input"], "notes");
}

#[test]
fn a_dry_run_checks_a_pipeline_against_a_model_that_the_node_has() {
    let node = Node::with_manifest(&format!("{EMBEDDER}{INDEX}"));
    node.write("edit.toml", INDEX.replace("format = 'text'", "max_tokens = 9"));
    assert!(
        refusal(node.run(&["apply", "edit.toml", "--dry-run"]), 2).contains("this key is for models that generate")
    );
}
