//! What the host asks of a GPU, as the emulator's trace shows it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;

#[test]
fn the_selftest_runs_every_kernel_and_passes() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut selftest = fatwood();
    selftest.args(["selftest", "--device", "cuda:0", "--json"]).env("EMULATOR_TRACE", trace.path());
    let lines = Finished::run(&mut selftest, b"").success();
    let checks: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(checks.iter().all(|check| check["passed"] == true && check["device"] == "cuda:0"), "{lines}");

    let events = read_trace(trace.path());
    let named = |verb| events.iter().filter_map(|event| event.strip_prefix(verb)).collect::<BTreeSet<_>>();
    assert!(named("define ").contains("decode_attention_bf16_128"));
    assert_eq!(named("launch "), named("define "));
    assert!(events.iter().any(|event| event == "replay"));
}

#[test]
fn the_selftest_names_the_check_in_which_a_gpu_fails_and_goes_on_to_the_next_gpu() {
    let mut selftest = fatwood();
    selftest.args(["selftest", "--device", "cuda:0,cuda:1"]).env("EMULATOR_GPUS", "9.0:2048,9.0:2048");
    let checked = Finished::run(selftest.env("EMULATOR_FAULT", "0:100"), b"");
    let lines_of = |gpu| Vec::from_iter(checked.stdout.lines().filter_map(|line| line.split_once(gpu)));
    let (first, second) = (lines_of(" cuda:0  "), lines_of(" cuda:1  "));
    let ((verdict, failed), before) = first.split_last().unwrap();
    assert!(!before.is_empty() && before.iter().all(|(verdict, _)| verdict.trim() == "ok"), "{first:?}");
    let (name, _) = failed.split_once("cuda:0 failed: ").unwrap();
    assert!(verdict.trim() == "FAILED" && second[before.len()].1.starts_with(name.trim()), "{first:?}");
    assert!(checked.stdout.lines().last().unwrap().starts_with("ok      cuda:1"));
    assert!(checked.code == Some(1) && checked.stderr.contains("error: 1 of "), "{}", checked.stderr);
}

#[test]
fn a_warm_decode_step_is_one_graph_that_is_queued_before_the_last_is_waited_for() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let node = Node::options().env("EMULATOR_TRACE", trace.path()).manifest(&chat_manifest()).start();
    let loaded = read_trace(trace.path()).len();
    ask(&node, 0..1);
    answers(&node);
    let warm = read_trace(trace.path());
    assert!(!warm[loaded..].contains(&"allocate".to_owned()));

    ask(&node, 0..1);
    assert_eq!(answers(&node).len(), 2);
    let events = &read_trace(trace.path())[warm.len()..];
    let (prompt, decoding) = events.split_at(events.iter().position(|event| event == "replay").unwrap());
    let steps = ["replay", "launch sample", "wait with more queued"].repeat(ANSWER_TOKENS - 1);
    assert_eq!(decoding, [&steps[..], &["wait"]].concat());
    assert!(!prompt.iter().any(|event| ["allocate", "pin", "capture"].contains(&event.as_str())), "{prompt:?}");

    let seen = warm.len() + events.len();
    ask(&node, 0..1);
    answers(&node);
    assert!(!read_trace(trace.path())[seen..].contains(&"plan".to_owned()));
}

#[test]
fn a_schema_gives_the_answers_of_the_cpu_and_the_next_step_is_still_queued_ahead() {
    let schema = "output_schema = { type = 'array', items = { type = 'integer', minimum = 0, maximum = 9 }, minItems = 3, maxItems = 3 }";
    let manifest = chat_manifest().replace("format = 'text'", &format!("format = 'text', {schema}"));
    let trace = tempfile::NamedTempFile::new().unwrap();
    let sides = [Node::options().env("EMULATOR_TRACE", trace.path()), Node::options().flags(&["--device", "cpu"])];
    let [gpu, cpu] = sides.map(|options| {
        let node = options.manifest(&manifest).start();
        ask(&node, 0..5);
        answers(&node)
    });
    assert_eq!((gpu.len(), &gpu), (5, &cpu));
    assert!(gpu.iter().all(|(_, text)| serde_json::from_str::<[u8; 3]>(text).is_ok()), "{gpu:?}");
    let ahead = ["replay", "wait with more queued", "launch restrict", "launch sample"];
    assert!(read_trace(trace.path()).windows(ahead.len()).any(|events| events == ahead));
}

#[test]
fn a_step_whose_recording_is_spoilt_runs_without_a_graph_and_is_recorded_later() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let spoilt = Node::options().env("EMULATOR_TRACE", trace.path()).env("EMULATOR_SPOIL", "2");
    let nodes = [spoilt, Node::options()].map(|options| options.manifest(&chat_manifest()).start());
    nodes.iter().for_each(|node| ask(node, 0..1));
    assert_eq!(answers(&nodes[0]), answers(&nodes[1]));
    assert_eq!(nodes[0].log().matches("runs without a graph: CUDA_ERROR_STREAM_CAPTURE_INVALIDATED").count(), 2);
    let count = |wanted| read_trace(trace.path()).iter().filter(|event| *event == wanted).count();
    assert_eq!([count("capture"), count("replay")], [3, ANSWER_TOKENS - 4]);
}
