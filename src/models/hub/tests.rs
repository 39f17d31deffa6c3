//! The hub's client against a mock hub.

use std::net::TcpListener;
use std::{fs, thread};

use tempfile::TempDir;

use super::mock::{COMMIT, Fault, MODEL, MockHub, sha256};
use super::*;

const WEIGHTS_FILE: &str = "model.safetensors";

fn weights() -> Vec<u8> {
    (0..100_000u32).flat_map(u32::to_le_bytes).collect()
}

struct Scene {
    mock: MockHub,
    home: TempDir,
}

impl Scene {
    fn new() -> Scene {
        let files = [
            ("config.json", br#"{"architectures": ["BertModel"]}"#.to_vec()),
            ("1_Pooling/config.json", b"{}".to_vec()),
            ("vocab.txt", b"[UNK]".to_vec()),
            (WEIGHTS_FILE, weights()),
            ("consolidated.safetensors", b"the same weights again".to_vec()),
            ("onnx/model.safetensors", b"for another runtime".to_vec()),
            ("pytorch_model.bin", b"a pickle".to_vec()),
        ];
        let mock = MockHub::start(files.map(|(path, content)| (path.to_owned(), content)).into());
        Scene { mock, home: TempDir::new().unwrap() }
    }

    fn hub(&self) -> Hub {
        self.hub_with(&[])
    }

    fn hub_with(&self, variables: &[(&str, &str)]) -> Hub {
        let own = [("HF_ENDPOINT", self.mock.endpoint.as_str()), ("HF_HOME", self.home.path().to_str().unwrap())];
        Hub::new(settings(&[variables, &own].concat()))
    }

    /// The same cache, with a hub that accepts no connection.
    fn cut_off(&self) -> Hub {
        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        self.hub_with(&[("HF_ENDPOINT", &format!("http://{closed}"))])
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--shop--tiny").join(path)
    }

    fn downloaded(&self) -> Vec<String> {
        let mut paths: Vec<String> = self.mock.state().downloads.iter().map(|(path, _)| path.clone()).collect();
        paths.sort();
        paths
    }

    /// Where each request for the weights started.
    fn starts(&self) -> Vec<usize> {
        self.mock.state().downloads.iter().filter(|(path, _)| path == WEIGHTS_FILE).map(|(_, from)| *from).collect()
    }
}

fn settings(variables: &[(&str, &str)]) -> Settings {
    Settings::read(|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string()))
}

fn assert_fetches_the_weights(hub: &Hub) {
    let snapshot = hub.fetch(MODEL, COMMIT).unwrap();
    assert_eq!(sha256(&fs::read(snapshot.join(WEIGHTS_FILE)).unwrap()), sha256(&weights()));
}

fn assert_says<T>(outcome: Result<T, HubError>, phrase: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(phrase) && !message.contains('\n'), "{message}");
}

#[test]
fn only_the_files_that_the_engine_reads_are_fetched_into_the_standard_layout() {
    let scene = Scene::new();
    let hub = scene.hub_with(&[("HF_TOKEN", "example")]);
    assert_eq!(hub.pin(MODEL, None).unwrap(), COMMIT);
    let snapshot = hub.fetch(MODEL, COMMIT).unwrap();
    assert_eq!(scene.downloaded(), ["1_Pooling/config.json", "config.json", WEIGHTS_FILE, "vocab.txt"]);
    assert_eq!(scene.mock.state().authorization.as_deref(), Some("Bearer example"));

    assert_eq!(snapshot, scene.cached("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(scene.cached("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read_link(snapshot.join(WEIGHTS_FILE)).unwrap(), Path::new("../../blobs").join(sha256(&weights())));
    assert_eq!(fs::read(snapshot.join("1_Pooling/config.json")).unwrap(), b"{}");
}

#[test]
fn shards_are_all_fetched() {
    let scene = Scene::new();
    let shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    scene.mock.state().files.retain(|path, _| path.starts_with("con"));
    scene.mock.state().files.extend(shards.map(|name| (name.to_owned(), name.into())));
    scene.hub().fetch(MODEL, COMMIT).unwrap();
    assert_eq!(scene.downloaded(), ["config.json", shards[0], shards[1]]);
}

#[test]
fn a_cached_model_needs_no_hub() {
    let scene = Scene::new();
    scene.hub().pin(MODEL, Some("refs/pr/1")).unwrap();
    assert_fetches_the_weights(&scene.hub());

    let requests = scene.mock.state().requests;
    assert_fetches_the_weights(&scene.hub());
    assert_eq!(scene.hub().pin(MODEL, Some(COMMIT)).unwrap(), COMMIT);
    assert_eq!(scene.hub_with(&[("HF_HUB_OFFLINE", "1")]).pin(MODEL, Some("refs/pr/1")).unwrap(), COMMIT);
    assert_eq!(scene.mock.state().requests, requests);

    assert_eq!(scene.cut_off().pin(MODEL, Some("refs/pr/1")).unwrap(), COMMIT);
    fs::remove_dir_all(scene.cached("trees")).unwrap();
    assert_fetches_the_weights(&scene.cut_off());
}

#[test]
fn a_branch_that_has_moved_is_followed() {
    let scene = Scene::new();
    scene.hub().pin(MODEL, None).unwrap();
    let newer = "f".repeat(40);
    scene.mock.state().commit.clone_from(&newer);
    assert_eq!(scene.hub().pin(MODEL, None).unwrap(), newer);
    scene.mock.state().refusal = Some((503, ""));
    assert_eq!(scene.hub().pin(MODEL, None).unwrap(), newer);
}

#[test]
fn a_snapshot_with_a_file_missing_or_cut_short_is_completed_and_never_passed_off_as_whole() {
    let scene = Scene::new();
    let snapshot = scene.hub().fetch(MODEL, COMMIT).unwrap();
    fs::remove_file(snapshot.join("vocab.txt").canonicalize().unwrap()).unwrap();
    assert_says(scene.cut_off().fetch(MODEL, COMMIT), "cannot be reached");
    fs::write(snapshot.join(WEIGHTS_FILE), b"short").unwrap();
    assert_fetches_the_weights(&scene.hub());
    assert_eq!(fs::read(snapshot.join("vocab.txt")).unwrap(), b"[UNK]");
}

#[test]
fn an_unsupported_architecture_is_refused_before_any_weights() {
    let scene = Scene::new();
    scene.mock.state().files.insert("config.json".to_owned(), br#"{"architectures": ["GPT2LMHeadModel"]}"#.to_vec());
    assert_says(scene.hub().fetch(MODEL, COMMIT), "\"GPT2LMHeadModel\" is not supported");
    assert_eq!(scene.downloaded(), ["config.json"]);
}

#[test]
fn each_reason_for_having_no_model_is_one_line_that_says_what_to_do() {
    let scene = Scene::new();
    assert_says(scene.hub().pin("shop/tinny", None), "check the spelling");
    assert_says(scene.hub().pin(MODEL, Some("v9")), "no revision \"v9\"");
    assert_says(scene.cut_off().pin(MODEL, None), "check the network and HF_ENDPOINT");
    assert_says(scene.hub_with(&[("HF_HUB_OFFLINE", "true")]).fetch(MODEL, COMMIT), "HF_HUB_OFFLINE is set");
    scene.mock.state().files.retain(|path, _| !path.ends_with(".safetensors"));
    assert_says(scene.hub().fetch(MODEL, COMMIT), "no safetensors weights");
    for (refusal, phrase) in [((403, "GatedRepo"), "accept its terms"), ((429, ""), "later"), ((200, ""), "proxy")] {
        scene.mock.state().refusal = Some(refusal);
        assert_says(scene.hub().pin(MODEL, None), phrase);
    }
}

#[test]
fn names_that_would_leave_the_cache_are_refused() {
    let scene = Scene::new();
    assert!(matches!(scene.hub().pin("../shop", None), Err(HubError::InvalidName(_))));
    assert!(matches!(scene.hub().pin(MODEL, Some("/main")), Err(HubError::InvalidName(_))));
    assert!(matches!(scene.hub().fetch(MODEL, "main"), Err(HubError::NotACommit(_))));
    scene.mock.state().commit = "../elsewhere".to_owned();
    assert_says(scene.hub().pin(MODEL, None), "not 40 hex digits");
    assert_eq!(fs::read_dir(scene.home.path()).unwrap().count(), 0);

    let listing = br#"{"format_version": 1, "files": {"config.json": {"size": 2, "blob_id": "../elsewhere"}}}"#;
    assert_says(Listing::from_json(listing).unwrap().config(Layout::Whole, MODEL), "with id \"../elsewhere\"");
}

#[test]
fn a_download_that_breaks_or_stalls_resumes_where_it_stopped() {
    let scene = Scene::new();
    scene.mock.state().faults = [Fault::Cut(1000), Fault::Stall(500)].into();
    assert_fetches_the_weights(&scene.hub_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "2")]));
    assert_eq!(scene.starts(), [0, 1000, 1500]);
}

#[test]
fn what_a_killed_process_left_is_resumed_if_it_can_be_and_dropped_if_it_is_wrong() {
    let sound = weights()[..700].to_vec();
    for (left, fault, starts) in [
        (sound.clone(), None, vec![700]),
        (sound, Some(Fault::IgnoreRange), vec![700]),
        (vec![0xff; 700], None, vec![700, 0]),
        (weights(), None, vec![]),
    ] {
        let scene = Scene::new();
        scene.mock.state().faults.extend(fault);
        fs::create_dir_all(scene.cached("blobs")).unwrap();
        fs::write(scene.cached(&format!("blobs/{}.incomplete", sha256(&weights()))), left).unwrap();
        assert_fetches_the_weights(&scene.hub());
        assert_eq!(scene.starts(), starts);
    }
}

#[test]
fn weights_that_keep_failing_their_hash_never_enter_the_cache() {
    let scene = Scene::new();
    scene.mock.state().faults = (0..10).map(|_| Fault::FlipBit).collect();
    assert_says(scene.hub().fetch(MODEL, COMMIT), "wrong size or SHA-256");
    assert_eq!(scene.starts(), [0; 4]);
    assert!(!scene.cached("blobs").join(sha256(&weights())).exists());
}

#[test]
fn fetches_that_run_at_once_download_each_file_once() {
    let scene = Scene::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_fetches_the_weights(&scene.hub()));
        }
    });
    assert_eq!(scene.downloaded(), ["1_Pooling/config.json", "config.json", WEIGHTS_FILE, "vocab.txt"]);
}

#[test]
fn the_cache_is_where_the_most_specific_variable_puts_it() {
    let home = TempDir::new().unwrap();
    let path = |name| home.path().join(name).to_str().unwrap().to_owned();
    let (exact, hugging_face, user) = (path("exact"), path("hf"), path("user"));
    let variables = [("HF_HUB_CACHE", &*exact), ("HF_HOME", &*hugging_face), ("XDG_CACHE_HOME", &*user)];
    for (skipped, cache) in ["exact", "hf/hub", "user/huggingface/hub"].into_iter().enumerate() {
        assert_eq!(settings(&variables[skipped..]).cache, home.path().join(cache));
    }
}
