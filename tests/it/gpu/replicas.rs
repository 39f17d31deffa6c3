//! Two GPUs on one backlog, and what happens when one fails.

use serde_json::Value;

use super::*;

const QUESTIONS: usize = 40;

fn on_two_gpus(fault: &str) -> Node {
    let options = Node::options().env("EMULATOR_GPUS", "9.0:1024,8.0:1024").env("EMULATOR_FAULT", fault);
    options.flags(&["--device", "cuda:0,cuda:1"]).manifest(&chat_manifest()).start()
}

fn answers_of_the_cpu() -> Vec<(i64, String)> {
    let node = Node::options().flags(&["--device", "cpu"]).manifest(&chat_manifest()).start();
    ask(&node, 0..QUESTIONS);
    answers(&node)
}

fn replica_metric(node: &Node, name: &str, device: &str) -> u64 {
    let (series, (_, metrics)) =
        (format!(r#"fatwood_{name}{{model="tiny",device="{device}"}} "#), node.get("/metrics"));
    metrics.lines().find_map(|line| line.strip_prefix(&series)).expect(&series).parse().unwrap()
}

fn states(model: &Value) -> Vec<&str> {
    model["replicas"].as_array().unwrap().iter().map(|replica| replica["state"].as_str().unwrap()).collect()
}

#[test]
fn both_gpus_work_on_one_partition_and_give_the_answers_of_the_cpu() {
    let node = on_two_gpus("");
    ask(&node, 0..QUESTIONS);
    assert_eq!(answers(&node), answers_of_the_cpu());
    for device in ["cuda:0", "cuda:1"] {
        assert!(replica_metric(&node, "replica_steps_total", device) >= ANSWER_TOKENS as u64);
    }
    let table = node.run(&["status"]).success();
    assert!(table.contains("cuda:0 (32768 KV tokens), cuda:1 (32768 KV tokens)"), "{table}");
}

#[test]
fn when_one_gpu_fails_the_other_answers_everything_once() {
    let node = on_two_gpus("1:60");
    ask(&node, 0..QUESTIONS);
    assert_eq!(answers(&node), answers_of_the_cpu());
    assert_eq!(node.connect().count("chat.dlq"), 0);

    let model = node.status_of("models", "tiny");
    assert_eq!((&model["state"], states(&model)), (&"running".into(), vec!["running", "failed"]));
    assert_eq!(["cuda:0", "cuda:1"].map(|device| replica_metric(&node, "replica_up", device)), [1, 0]);
    let table = node.run(&["status"]).success();
    assert!(table.contains("model tiny: cuda:1 failed: CUDA_ERROR_ILLEGAL_ADDRESS"), "{table}");
}

#[test]
fn when_the_only_gpu_fails_the_log_serves_on_and_a_restart_answers_everything_once() {
    let node = Node::options().env("EMULATOR_FAULT", "0:60").manifest(&chat_manifest());
    let mut node = node.start();
    ask(&node, 0..QUESTIONS / 2);
    eventually(PATIENCE, "the model to fail", || (node.status_of("models", "tiny")["state"] == "failed").then_some(()));
    assert_eq!((node.get("/health/live").0, node.get("/health/ready").0), (200, 503));
    // This tries to load the model again, as the node does by itself now and then.
    assert_eq!(node.apply("").code, Some(0));
    assert_eq!(replica_metric(&node, "replica_up", "cuda:0"), 0);
    ask(&node, QUESTIONS / 2..QUESTIONS);

    node.set_env("EMULATOR_FAULT", "");
    node.restart();
    assert_eq!(answers(&node), answers_of_the_cpu());
    assert_eq!(node.connect().count("chat.dlq"), 0);
}
