//! The gRPC port, as `tritonclient` sees it. The scripts in `tests/clients/with_triton/` hold most of the assertions.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::models::{roomy, tiny};
use crate::support::node::NodeOptions;
use crate::support::python::{Dialogue, script};
use crate::support::{Authority, Cluster, Finished, Node, PATIENCE, eventually, fatwood};

const PASSWORD: &str = "a long enough password";
const PIPELINES: &str = "
    pipelines.support = { input = 'questions', output = 'answers', model = 'chat', max_tokens = 12 }
    pipelines.triage = { input = 'reviews', output = 'verdicts', model = 'sorter', format = 'text' }
    pipelines.index = { input = 'documents', output = 'vectors', model = 'embedder' }
    pipelines.quiz = { input = 'asks', output = 'replies', model = 'chat', prompt = '{{ value.ask }}' }
    pipelines.double = { input = 'numbers', output = 'doubles', value = \"{'twice': value.n * 2}\" }
";

fn manifest() -> String {
    tiny("chat", "llama") + &tiny("sorter", "bert-classifier") + &tiny("embedder", "distilbert-embedder") + PIPELINES
}

fn with_grpc() -> NodeOptions {
    Node::options().flags(&["--grpc", "127.0.0.1:0", "--threads", "1"])
}

/// It runs in the node's folder, and can run commands against it.
fn scenario(name: &str, node: &Node) -> Command {
    let address = node.status()["nodes"][0]["grpc"].as_str().expect("the status has no gRPC port").to_owned();
    let (mut command, commands) = (script(&format!("with_triton/{name}.py")), node.command());
    command.envs(commands.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("FATWOOD", commands.get_program()).env("GRPC", address).env("KAFKA", node.kafka());
    command.env("no_grpc_proxy", "127.0.0.1").env("PYTHONDONTWRITEBYTECODE", "1").current_dir(node.folder());
    command
}

/// The model is there while the folder is.
fn add_rambler(node: &Node) -> TempDir {
    let (folder, line) = roomy("rambler", "llama", 262_144);
    node.apply(&line).success();
    folder
}

#[test]
fn tritonclient_gets_the_answers_that_kafka_does_and_clear_errors() {
    let node = with_grpc().manifest(&manifest()).start();
    Finished::run(&mut scenario("tasks", &node), b"").success();
    Finished::run(&mut scenario("refusals", &node), b"").success();
}

#[test]
fn oversized_slow_and_abandoned_calls_are_freed_and_a_stop_ends_streams() {
    let mut node = with_grpc().manifest(&manifest()).start();
    let _rambler = add_rambler(&node);
    let client = Dialogue::<String>::start(&mut scenario("limits", &node));
    assert_eq!(client.receive(), "streaming");
    node.stop();
    assert_eq!(client.finish(), ["ended"]);
}

#[test]
fn users_sign_in_over_tls_and_have_only_their_rights() {
    let authority = Authority::new("authority");
    let node = with_grpc().manifest(&manifest()).tls(&authority).admin(PASSWORD).start();
    let _rambler = add_rambler(&node);
    for user in ["ann", "stranger"] {
        authority.certify(user, node.folder());
    }
    let mut users = scenario("users", &node);
    Finished::run(users.env("FATWOOD_USER", "admin").env("FATWOOD_PASSWORD", PASSWORD), b"").success();
}

/// Both doors, since a cluster is dear.
#[test]
fn a_node_without_the_model_answers_for_the_others() {
    let mut cluster = Cluster::around(Node::options().flags(&["--label", "models", "--threads", "1"]).start());
    let door = cluster.join(with_grpc());
    let third = cluster.join(Node::options());
    cluster.settle();
    let pipelines = "
        pipelines.chat = { input = 'questions', output = 'answers', model = 'tiny', nodes = ['models'] }
        pipelines.embed = { input = 'texts', output = 'vectors', model = 'embedder' }
    ";
    eventually(PATIENCE, "the manifest to be applied", || {
        let applied = cluster[1].apply(&(tiny("tiny", "llama") + &tiny("embedder", "distilbert-embedder") + pipelines));
        (applied.code == Some(0)).then_some(())
    });
    Finished::run(&mut scenario("elsewhere", &cluster[door]), b"").success();
    super::openai::assert_every_node_answers_from_the_log(&cluster);

    let line = format!("node {door} serves gRPC on {}", cluster[door].status()["nodes"][0]["grpc"].as_str().unwrap());
    eventually(PATIENCE, "another node to know of the port", || {
        let status = cluster[third].run(&["status"]).success();
        (Vec::from_iter(status.lines().filter(|line| line.contains("gRPC"))) == [line.as_str()]).then_some(())
    });
}

#[test]
fn the_port_is_not_opened_beyond_loopback_without_users() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("node.toml"), "grpc = '0.0.0.0:0'").unwrap();
    let serve = "serve --config node.toml --kafka 127.0.0.1:0 --http 127.0.0.1:0 --peer 127.0.0.1:0";
    let refused = Finished::run(fatwood().current_dir(&folder).args(serve.split(' ')), b"");
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("--grpc 0.0.0.0:0 is open to other machines"), "{}", refused.stderr);
}
