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
fn the_selftest_fails_on_a_gpu_that_does() {
    let checked = Finished::run(fatwood().arg("selftest").env("EMULATOR_FAULT", "0:100"), b"");
    assert_eq!(checked.code, Some(1));
    assert!(checked.stderr.contains("error: cuda:0 failed: "), "{}", checked.stderr);
}

#[test]
fn a_warm_decode_step_is_one_graph_that_is_queued_before_the_last_is_waited_for() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let node = Node::options().env("EMULATOR_TRACE", trace.path()).manifest(&chat_manifest()).start();
    let loaded = read_trace(trace.path()).len();
    ask(&node, 1);
    answers(&node);
    let warm = read_trace(trace.path());
    assert!(!warm[loaded..].contains(&"allocate".to_owned()));

    ask(&node, 1);
    assert_eq!(answers(&node).len(), 2);
    let events = &read_trace(trace.path())[warm.len()..];
    let (prompt, decoding) = events.split_at(events.iter().position(|event| event == "replay").unwrap());
    let steps = ["replay", "launch sample", "wait with more queued"].repeat(ANSWER_TOKENS - 1);
    assert_eq!(decoding, [&steps[..], &["wait"]].concat());
    assert!(!prompt.iter().any(|event| ["allocate", "pin", "capture"].contains(&event.as_str())), "{prompt:?}");

    let seen = warm.len() + events.len();
    ask(&node, 1);
    answers(&node);
    assert!(!read_trace(trace.path())[seen..].contains(&"plan".to_owned()));
}
