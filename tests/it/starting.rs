//! Settings, and what a node says when it cannot start or cannot get a model.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::commands::refusal;
use crate::pipelines::{EMBEDDER, INDEX};
use crate::support::python::script;
use crate::support::records::Message;
use crate::support::{Finished, Node, PATIENCE, eventually, fatwood, models};

fn serve(node: &Node, flags: &[&str]) -> Finished {
    node.run(&[&["serve"], flags].concat())
}

/// The address of a node that has stopped: ours, and with nothing listening.
fn dead_hub() -> Node {
    let mut node = Node::start();
    node.stop();
    node
}

#[test]
fn a_port_or_a_data_folder_in_use_is_named() {
    let node = Node::start();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let message = refusal(serve(&node, &["--kafka", &taken, "--http", "127.0.0.1:0"]), 1);
    assert!(message.contains(&format!("cannot listen on {taken}: Address already in use")), "{message}");
    assert!(message.ends_with("--kafka"), "{message}");
    let message = refusal(serve(&node, &["--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data", "data"]), 1);
    assert!(message.contains("data") && message.contains("in use"), "{message}");
}

#[test]
fn a_listener_beyond_loopback_needs_consent() {
    let message = refusal(Finished::run(fatwood().args(["serve", "--kafka", "0.0.0.0:0"]), b""), 2);
    assert!(message.ends_with("add --allow-anonymous"), "{message}");
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_build_without_cuda_says_so_when_it_chooses_the_cpu_or_is_asked_for_a_gpu() {
    let node = Node::start();
    let reason = "this build has no CUDA support, which takes `--features cuda`";
    assert!(node.log().lines().any(|line| line.contains("models run on cpu (") && line.ends_with(reason)));
    let elsewhere = ["--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0", "--device", "cuda:0"];
    for refused in [serve(&node, &elsewhere), node.run(&["selftest", "--device", "cuda:0"])] {
        assert_eq!(refusal(refused, 1), format!("error: cannot use cuda:0: {reason}"));
    }
    assert!(!node.folder().join("fatwood-data").exists());
}

#[test]
fn a_device_that_is_written_wrongly_is_wrong_usage() {
    let node = Node::start();
    node.write("device.toml", "device = 'gpu'");
    let expected =
        r#"error: device.toml:1: device: "gpu" is not "auto", "cpu", or GPUs like "cuda:0" or "cuda:0,cuda:1""#;
    assert_eq!(refusal(serve(&node, &["--config", "device.toml"]), 2), expected);
}

#[test]
fn the_selftest_passes_on_the_cpu_and_prints_each_check() {
    let checked = Finished::run(fatwood().args(["selftest", "--device", "cpu"]), b"");
    let (summary, table) = (checked.stderr.clone(), checked.success());
    assert!(table.lines().all(|line| line.starts_with("ok      cpu  ")), "{table}");
    assert!(table.contains("bf16  model: Qwen3ForCausalLM"), "{table}");
    assert!(summary.ends_with(&format!("All {} checks passed on cpu.\n", table.lines().count())), "{summary}");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("fatwood.toml");
    fs::write(folder.path().join("beside.toml"), "topics.configured.partitions = 2").unwrap();
    let keys = "\u{feff}threads = 3\r\nadvertise_kafka = 'localhost:1'\r\napply = 'beside.toml'\r\n";
    fs::write(&config, keys).unwrap();
    let options = Node::options().env("FATWOOD_CONFIG", &config).env("FATWOOD_THREADS", "2");
    let node = options.env("FATWOOD_ADVERTISE_KAFKA", "localhost:2").flags(&["--threads", "1"]).start();
    let status = node.status();
    assert!(status["nodes"][0]["device"].as_str().unwrap().contains("1 thread"), "{status}");
    assert_eq!(status["nodes"][0]["kafka"], "localhost:2");
    assert_eq!(node.status_of("topics", "configured")["partitions"], 2);

    node.write("typo.toml", "thraeds = 2");
    let message = refusal(serve(&node, &["--config", "typo.toml"]), 2);
    assert_eq!(message, r#"error: typo.toml:1: thraeds: unknown key; did you mean "threads"?"#);
}

#[test]
fn an_unknown_or_unsupported_model_is_named_and_changes_nothing() {
    // A node has no route for models, so to another node it is a hub that knows none.
    let empty_hub = Node::start();
    let node = Node::options().env("HF_ENDPOINT", empty_hub.url()).start();
    let message = refusal(node.apply(&format!("models.embedder.source = 'nobody/nothing'\n{INDEX}")), 1);
    assert!(message.starts_with("error: models.embedder: ") && message.contains("nobody/nothing"), "{message}");

    fs::create_dir(node.folder().join("mamba")).unwrap();
    node.write("mamba/config.json", r#"{"model_type": "mamba", "architectures": ["MambaForCausalLM"]}"#);
    let message = refusal(node.apply(&format!("models.embedder.source = './mamba'\n{INDEX}")), 1);
    assert!(message.to_lowercase().contains("mamba") && message.contains("not supported"), "{message}");
    assert_eq!((&node.status()["models"], &node.status()["pipelines"]), (&json!([]), &json!([])));
}

#[test]
fn an_unreachable_hub_is_named() {
    let (hub, cache) = (dead_hub(), tempfile::tempdir().unwrap());
    let mut node = Node::options().env("HF_ENDPOINT", hub.url()).env("HF_HUB_CACHE", cache.path()).start();
    node.stop();
    let manifest = node.write("index.toml", format!("{EMBEDDER}{INDEX}"));
    let message = refusal(Finished::run(node.serve_command().arg("--apply").arg(manifest), b""), 1);
    assert!(message.contains("cannot be reached") && message.contains(&hub.url()), "{message}");
}

#[test]
fn with_its_model_cached_a_new_node_starts_offline() {
    models::folder(models::EMBEDDER);
    let hub = dead_hub();
    let mut node = Node::options().env("HF_ENDPOINT", hub.url()).manifest(&format!("{EMBEDDER}{INDEX}")).start();
    node.restart();
    node.connect().produce("notes", 0, &[Message::new("offline")]);
    assert_eq!(node.connect().await_records("vectors", 1)[0].json()["input"], "offline");
}

#[test]
fn the_log_serves_while_a_model_folder_is_missing_and_the_pipeline_resumes_when_it_is_back() {
    let mut node = Node::start();
    let link = node.folder().join("weights");
    let restore = || std::os::unix::fs::symlink(models::folder(models::EMBEDDER), &link).unwrap();
    restore();
    let manifest = format!("models.embedder.source = './weights'\n{INDEX}");
    node.apply(&manifest).success();
    fs::remove_file(&link).unwrap();
    // As a service does at every start.
    node.write("kept.toml", manifest);
    node.set_flags(&["--apply", "kept.toml"]);
    node.restart();

    node.connect().produce("notes", 0, &[Message::new("kept for later")]);
    assert_eq!(node.get("/health/ready"), (503, "not ready: model \"embedder\" is not loaded\n".to_owned()));
    assert!(node.status_of("models", "embedder")["error"].as_str().unwrap().contains("weights"));
    assert_eq!(node.status_of("pipelines", "index")["lag"], 1);

    // A partition that is added meanwhile gets its watermark, which keeps retention away from its records.
    node.apply("topics.notes.partitions = 2").success();
    let mut offsets = script("driver.py");
    offsets.args(["confluent_kafka", &node.kafka(), "offsets", "notes", "fatwood.index"]);
    assert_eq!(Finished::run(&mut offsets, b"").json::<Vec<i64>>(), [0, 0]);

    restore();
    eventually(PATIENCE, "the node to be ready", || (node.get("/health/ready").0 == 200).then_some(()));
    assert_eq!(node.connect().await_records("vectors", 1)[0].json()["input"], "kept for later");
}

#[test]
fn the_hub_is_sent_the_token() {
    let (hub, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let options = Node::options().env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    let node = options.env("HF_HOME", home.path()).env("HF_HUB_OFFLINE", "0").env("HF_TOKEN", "example").start();
    let (heard, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for connection in hub.incoming().map(Result::unwrap) {
            let head = BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            _ = heard.send(head.map(|line| line.to_lowercase()).collect::<Vec<_>>());
            _ = (&connection).write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
    });
    refusal(node.apply("models.gated.source = 'someone/gated'"), 1);
    let head = requests.try_recv().unwrap();
    assert!(head.contains(&"authorization: bearer example".to_owned()), "{head:?}");
}

#[test]
fn the_cluster_settings_are_flags_variables_and_keys() {
    let first = Node::options().env("FATWOOD_JOIN", "").env("FATWOOD_LABEL", "gpu, east").start();
    let token = first.run(&["cluster", "token"]).success();
    let keys = format!(
        "join = '{}'\nlabel = ['slow', 'west']\nadvertise-http = 'localhost:1'\nadvertise_kafka = 'localhost:2'\ncopy_rate = '8 MB'",
        token.trim()
    );
    let options = Node::options().env("FATWOOD_CONFIG", first.write("second.toml", keys));
    let second = options.env("FATWOOD_ADVERTISE_HTTP", "localhost:3").start();
    let nodes = second.status()["nodes"].clone();
    assert_eq!((&nodes[0]["labels"], &nodes[1]["labels"]), (&json!(["slow", "west"]), &json!(["east", "gpu"])));
    assert_eq!((&nodes[0]["kafka"], &nodes[0]["http"]), (&json!("localhost:2"), &json!("localhost:3")));

    first.write("peer.toml", "peer = '0.0.0.0:0'");
    for (flags, expected) in [
        (["--config", "peer.toml"], "add --advertise-peer HOST:PORT"),
        (["--advertise-peer", "0.0.0.0:7092"], "is no address that another node can call"),
        (["--copy-rate", "10KiB"], "--copy-rate is at least 1.0 MiB"),
    ] {
        assert!(refusal(serve(&first, &flags), 2).contains(expected), "{expected}");
    }
    let taken = ["--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0", "--peer", &first.peer().to_string()];
    assert!(refusal(serve(&first, &taken), 1).ends_with("choose another address with --peer"));
}

#[test]
fn a_token_leads_to_the_advertised_peer_address() {
    let node = Node::options().env("FATWOOD_ADVERTISE_PEER", "localhost:4").start();
    assert_eq!(node.run(&["cluster", "token", "--json"]).json::<serde_json::Value>()["address"], "localhost:4");
    assert_eq!(node.status()["nodes"][0]["peer"], "localhost:4");
}
