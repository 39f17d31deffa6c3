//! `fatwood model pull` makes a folder that a node serves from with no hub.

#[expect(dead_code, reason = "the hub's own tests use the rest")]
#[path = "../../src/models/hub/mock.rs"]
mod mock;

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::Mode;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use self::mock::{COMMIT, Fault, MODEL, MockHub};
use crate::support::command::Process;
use crate::support::models::{tiny, write_tiny_adapter, write_tiny_embedder};
use crate::support::{Finished, Message, Node, PATIENCE, eventually, fatwood};

const WEIGHTS: &str = "model.safetensors";
const PIPELINE: &str = "pipelines.index = { input = 'notes', output = 'vectors', model = 'tiny', format = 'text' }\n";

struct Scene {
    hub: MockHub,
    names: Vec<&'static str>,
    home: TempDir,
}

impl Scene {
    fn new() -> Scene {
        let home = tempfile::tempdir().unwrap();
        let original = home.path().join("original");
        let names = write_tiny_embedder(&original);
        let files = names.iter().map(|&name| (name.to_owned(), fs::read(original.join(name)).unwrap()));
        let hub = MockHub::start(files.chain([("pytorch_model.bin".to_owned(), b"a pickle".to_vec())]).collect());
        Scene { hub, names, home }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = fatwood();
        command.current_dir(self.home.path()).args(["model", "pull"]).args(arguments);
        command.envs(self.variables(&self.hub.endpoint, "cache"));
        command
    }

    fn variables(&self, endpoint: &str, cache: &str) -> [(&'static str, String); 4] {
        let (endpoint, cache) = (endpoint.to_owned(), self.path(cache).display().to_string());
        let patient = ("HF_HUB_DOWNLOAD_TIMEOUT", "3600".to_owned());
        [("HF_ENDPOINT", endpoint), ("HF_HUB_CACHE", cache), ("HF_HUB_OFFLINE", "0".to_owned()), patient]
    }

    fn pull(&self, arguments: &[&str]) -> Finished {
        Finished::run(&mut self.command(arguments), b"")
    }

    #[track_caller]
    fn assert_refuses(&self, arguments: &[&str], words: &str) {
        let refused = self.pull(arguments);
        assert!(refused.code == Some(1) && refused.stderr.contains(words) && refused.stdout.is_empty(), "{refused:?}");
    }

    /// Since the last call.
    fn downloads(&self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.hub.state().downloads)
    }

    /// The result of one record, from a node that has this hub.
    fn answer(&self, model: &str, endpoint: &str, cache: &str) -> Value {
        let options = Node::options().manifest(&format!("{PIPELINE}{model}"));
        let variables = self.variables(endpoint, cache).into_iter();
        let node = variables.fold(options, |options, (name, value)| options.env(name, value)).start();
        node.connect().produce("notes", 0, &[Message::new("carried over")]);
        node.connect().await_records("vectors", 1)[0].json()
    }

    #[track_caller]
    fn assert_holds_the_model(&self, folder: &Path) {
        for name in &self.names {
            assert!(fs::read(folder.join(name)).unwrap() == self.hub.state().files[*name], "{name} differs");
        }
        assert_eq!(count_readable_files(folder), self.names.len() + 1);
        Finished::run(Command::new("sha256sum").args(["--check", "--strict", "SHA256SUMS"]).current_dir(folder), b"")
            .success();
    }
}

/// All must be plain files and folders that any user can read.
fn count_readable_files(path: &Path) -> usize {
    let found = path.symlink_metadata().unwrap();
    let bits = if found.is_dir() { 0o555 } else { 0o444 };
    assert!(!found.is_symlink() && found.mode() & bits == bits, "{path:?}: {found:?}");
    fs::read_dir(path).map_or(1, |entries| entries.map(|entry| count_readable_files(&entry.unwrap().path())).sum())
}

#[test]
fn a_carried_folder_answers_as_the_hub_id_does_on_a_node_with_no_hub() {
    let scene = Scene::new();
    let mut command = scene.command(&[MODEL]);
    let secretive = || {
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        Ok(())
    };
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, secretive) };
    let lines = Finished::run(&mut command, b"").success();
    scene.assert_holds_the_model(&scene.path("tiny"));
    assert_eq!(scene.downloads().len(), scene.names.len());
    assert!(!scene.path("cache").exists());
    assert!(scene.pull(&[MODEL, "tiny", "--revision", COMMIT]).success().contains("was already in this folder"));
    assert_eq!(scene.downloads(), []);

    let closed = TcpSocket::new_v4().unwrap();
    closed.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    fs::rename(scene.path("tiny"), scene.path("carried")).unwrap();
    let moved = lines.replace("/tiny\"", "/carried\"");
    let offline = scene.answer(&moved, &format!("http://{}", closed.local_addr().unwrap()), "empty");
    let online = scene.answer("models.tiny.source = 'shop/tiny'", &scene.hub.endpoint, "cache");
    assert!(offline["embedding"].is_array() && offline["embedding"] == online["embedding"], "{offline} {online}");
    assert_eq!(online["version"], "01234567-bf16");
    let digest = offline["version"].as_str().unwrap().strip_suffix("-bf16").unwrap();
    assert!(lines.contains(&format!("a version that starts with {digest}.")), "{lines}");

    // The second node has filled the cache.
    scene.downloads();
    scene.pull(&[MODEL, "--to", "deep/copy"]).success();
    scene.assert_holds_the_model(&scene.path("deep/copy"));
    assert_eq!(scene.downloads(), []);
}

#[test]
fn a_pull_that_is_killed_leaves_no_model_and_resumes_and_one_more_mends_damage() {
    let (scene, start) = (Scene::new(), 1000);
    scene.hub.state().faults.push_back(Fault::Stall(start));
    let pull = Process::spawn(scene.command(&[MODEL]).stderr(Stdio::null()));
    let partial = scene.path("tiny/.pulling").join(mock::sha256(&scene.hub.state().files[WEIGHTS]));
    eventually(PATIENCE, "the start of the weights", || (partial.metadata().ok()?.len() == start as u64).then_some(()));
    scene.assert_refuses(&[MODEL], "another pull is writing");
    drop(pull);
    fs::write(scene.path("half.toml"), "models.tiny.source = './tiny'").unwrap();
    assert_eq!(Finished::run(fatwood().arg("check").arg(scene.path("half.toml")), b"").code, Some(2));

    scene.downloads();
    scene.pull(&[MODEL]).success();
    assert_eq!(scene.downloads(), [("config.json".to_owned(), 0), (WEIGHTS.to_owned(), start)]);
    scene.assert_holds_the_model(&scene.path("tiny"));

    for name in [WEIGHTS, "tokenizer.json"] {
        let mut content = scene.hub.state().files[name].clone();
        content[100] ^= 1;
        fs::write(scene.path("tiny").join(name), content).unwrap();
    }
    scene.pull(&[MODEL]).success();
    assert_eq!(scene.downloads(), [("tokenizer.json".to_owned(), 0), (WEIGHTS.to_owned(), 0)]);
    scene.assert_holds_the_model(&scene.path("tiny"));
}

#[test]
fn a_model_that_cannot_run_and_a_folder_that_holds_something_else_are_refused() {
    let scene = Scene::new();
    scene.assert_refuses(&[MODEL, "original"], "already holds \"1_Pooling\"");
    scene.assert_refuses(&["shop/unknown"], "found no model");
    scene.assert_refuses(&["../up", "tiny"], "not a valid hub id");
    scene.hub.state().spoilt = Some("tokenizer.json");
    scene.assert_refuses(&[MODEL], "tokenizer.json of model \"shop/tiny\" arrived with the wrong");
    scene.hub.state().spoilt = None;

    let files = scene.hub.state().files.clone();
    for (key, value) in [("architectures", json!(["GPT2LMHeadModel"])), ("activation", json!("mish"))] {
        let mut config: Value = serde_json::from_slice(&files["config.json"]).unwrap();
        config[key] = value;
        scene.hub.state().files.insert("config.json".to_owned(), config.to_string().into());
        scene.assert_refuses(&[MODEL], "is not supported");
    }
    scene.hub.state().files = files.clone().into_iter().filter(|(name, _)| name != "tokenizer.json").collect();
    scene.assert_refuses(&[MODEL], "neither tokenizer.json nor vocab.txt");
    assert!(scene.downloads().iter().all(|(name, _)| name != WEIGHTS) && !scene.path("tiny").exists());

    scene.hub.state().files = files;
    scene.pull(&[MODEL]).success();
    let held = format!("already holds {MODEL} at commit {COMMIT}");
    scene.assert_refuses(&["shop/other", "tiny"], &held);
    scene.assert_refuses(&[MODEL, "--revision", &"f".repeat(40)], &held);
    fs::write(scene.path("tiny/vocab.txt"), "[UNK]").unwrap();
    scene.assert_refuses(&[MODEL], "\"vocab.txt\", which would change the model");
}

#[test]
fn an_adapter_comes_from_the_hub_or_is_carried_like_a_model() {
    let scene = Scene::new();
    write_tiny_adapter(&scene.path("made"), 1);
    let read = |name: &str| (name.to_owned(), fs::read(scene.path("made").join(name)).unwrap());
    scene.hub.state().files = ["adapter_config.json", "adapter_model.safetensors"].map(read).into();
    // Trainers often leave this beside an adapter.
    scene.hub.state().files.insert("config.json".to_owned(), b"{}".to_vec());
    let lines = scene.pull(&[MODEL, "carried"]).success();
    assert!(lines.contains("[models.tiny]\nbase = \"chat\"\nadapter = "), "{lines}");
    assert_eq!(count_readable_files(&scene.path("carried")), 3);

    let fetched = format!("models.fetched = {{ base = 'chat', adapter = '{MODEL}' }}\n");
    let options = Node::options().manifest(&[tiny("chat", "llama"), fetched, lines.clone()].concat());
    let variables = scene.variables(&scene.hub.endpoint, "cache").into_iter();
    let node = variables.fold(options, |options, (name, value)| options.env(name, value)).start();
    let revision = |name| node.status_of("models", name)["version"].as_str().unwrap()[8..17].to_owned();
    assert_eq!(revision("fetched"), format!("+{COMMIT:.8}"));
    assert!(lines.contains(&format!("a version with {} in it", revision("tiny"))), "{lines}");
    let refused = node.apply(&format!("models.whole.source = '{MODEL}'"));
    assert!(refused.stderr.contains("is an adapter; declare it with the keys base and adapter"), "{refused:?}");
}
