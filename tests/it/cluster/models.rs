//! Nodes that get a model's files from each other.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde_json::{Map, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpSocket;

use crate::support::models::write_tiny_embedder;
use crate::support::{Cluster, Node, PATIENCE, eventually};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const FROM_HUB: &str = "models.tiny.source = 'shop/tiny'";
/// One path that is another folder for each node, as it would be on several boxes.
const FROM_FOLDER: &str = "models.tiny.source = '/proc/self/cwd/weights'";

/// Leaves in `cache` what a download of `shop/tiny` would, and gives the path of its weights.
fn fill_hub_cache(cache: &Path) -> PathBuf {
    let model = cache.join("models--shop--tiny");
    let snapshot = model.join("snapshots").join(COMMIT);
    let listed = |name: &str| {
        let content = fs::read(snapshot.join(name)).unwrap();
        let sha256 = format!("{:x}", Sha256::digest(&content));
        (name.to_owned(), json!({"size": content.len(), "blob_id": sha256[..40], "lfs_sha256": sha256}))
    };
    let files = Map::from_iter(write_tiny_embedder(&snapshot).into_iter().map(listed));
    let listing = json!({"format_version": 1, "files": files}).to_string();
    for (folder, name, content) in [("refs", "main", COMMIT), ("trees", &format!("{COMMIT}.json"), &listing)] {
        fs::create_dir_all(model.join(folder)).unwrap();
        fs::write(model.join(folder).join(name), content).unwrap();
    }
    snapshot.join("model.safetensors")
}

/// `vocab.txt` counts as one of the model's files, but loading prefers `tokenizer.json`. It takes 3 s at 1 MiB/s.
fn fill_folder(node: &Node, padding: u8) {
    write_tiny_embedder(&node.folder().join("weights"));
    node.write("weights/vocab.txt", vec![padding; 3 << 20]);
}

fn copies(node: &Node) -> Vec<PathBuf> {
    Vec::from_iter(fs::read_dir(node.data_folder().join("models")).into_iter().flatten().flatten().map(|it| it.path()))
}

/// The nodes from which `node` has begun a copy.
fn givers(node: &Node) -> Vec<u64> {
    let log = node.log();
    let lines = log.lines().filter(|line| line.contains("copying "));
    lines.filter_map(|line| line.split_once(") from node ")?.1.get(..1)?.parse().ok()).collect()
}

#[track_caller]
fn apply(node: &Node, manifest: &str) {
    eventually(PATIENCE, "the manifest to be applied", || (node.apply(manifest).code == Some(0)).then_some(()));
}

/// From the log, since the status gives one version for the whole cluster.
#[track_caller]
fn await_version(node: &Node) -> String {
    eventually(PATIENCE, "the model to be loaded", || {
        (node.get("/health/ready").0 == 200).then_some(())?;
        Some(node.log().rsplit_once(" as version ")?.1.get(.."01234567-bf16".len())?.to_owned())
    })
}

#[track_caller]
fn await_refusal(node: &Node, flags: &[&str], manifest: &str, words: &[&str]) {
    node.write("refused.toml", manifest);
    eventually(PATIENCE, &format!("a refusal that says {words:?}"), || {
        let finished = node.run(&[&["apply", "refused.toml"], flags].concat());
        (finished.code == Some(1) && words.iter().all(|word| finished.stderr.contains(word))).then_some(())
    });
}

#[test]
fn nodes_that_cannot_reach_the_hub_get_a_model_from_each_other() {
    let caches = tempfile::tempdir().unwrap();
    let options = |cache: &str, hub| {
        let options = Node::options().env("HF_HUB_CACHE", caches.path().join(cache)).env("HF_HUB_OFFLINE", "0");
        options.env("HF_ENDPOINT", format!("http://{hub}")).env("HF_HUB_DOWNLOAD_TIMEOUT", "3600")
    };
    let reservation = TcpSocket::new_v4().unwrap();
    reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let closed = reservation.local_addr().unwrap();
    let weights = fill_hub_cache(&caches.path().join("first"));
    let mut cluster = Cluster::around(options("first", closed).env("HF_HUB_OFFLINE", "1").start());
    cluster.join(options("second", closed));

    let unknown = "models.tiny.source = 'shop/unknown'";
    await_refusal(&cluster[2], &[], unknown, &["cannot be reached", "node 1 (", "HF_HUB_OFFLINE is set"]);
    let mut damaged = fs::read(&weights).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&weights, damaged).unwrap();
    await_refusal(&cluster[2], &[], FROM_HUB, &["cannot be reached", "node 1 (its files do not match their digests)"]);

    fill_hub_cache(&caches.path().join("first"));
    apply(&cluster[2], FROM_HUB);
    assert_eq!([1, 2].map(|id| await_version(&cluster[id])), ["01234567-bf16"; 2]);

    // Now the second node's copy is the only one.
    fs::remove_dir_all(caches.path().join("first")).unwrap();
    cluster[2].restart();
    assert_eq!(await_version(&cluster[2]), "01234567-bf16");
    let hanging = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.join(options("third", hanging.local_addr().unwrap()));
    assert_eq!(await_version(&cluster[3]), "01234567-bf16");
    assert_eq!(givers(&cluster[3]).last(), Some(&2));
}

#[test]
fn a_folder_reaches_the_nodes_that_lack_it_though_its_sender_dies() {
    let mut cluster = Cluster::start_with(3, || Node::options().flags(&["--copy-rate", "1MiB"]));
    let taker = cluster.nodes.remove(&3).unwrap();
    await_refusal(&taker, &["--dry-run"], FROM_FOLDER, &["weights/config.json", "node 1 (", "node 2 ("]);
    fill_folder(&cluster[1], b'a');
    fill_folder(&cluster[2], b'b');
    await_refusal(&taker, &["--dry-run"], FROM_FOLDER, &["differs between nodes 1 and 2"]);
    fill_folder(&cluster[2], b'a');

    let dead = thread::scope(|scope| {
        scope.spawn(|| apply(&taker, FROM_FOLDER));
        let has_begun = |copy: &PathBuf| fs::metadata(copy.join("vocab.txt")).is_ok_and(|file| file.len() > 0);
        eventually(PATIENCE, "the copy to begin", || copies(&taker).iter().any(has_begun).then_some(()));
        let giver = *givers(&taker).last().unwrap();
        cluster[giver].kill();
        giver
    });
    let version = await_version(cluster.any());
    assert_eq!(await_version(&taker), version);
    assert_eq!(Vec::from_iter(copies(&taker).iter().map(|copy| copy.extension())), [None]);
    assert!(copies(cluster.any()).is_empty());

    // The taker's copy is all that is left of the applied files.
    fs::remove_dir_all(cluster.any().folder().join("weights")).unwrap();
    fill_folder(&cluster[dead], b'c');
    cluster[dead].restart();
    assert_eq!(await_version(&cluster[dead]), version);
    assert_eq!(givers(&cluster[dead]).last(), Some(&3));

    eventually(PATIENCE, "the model to be deleted", || {
        taker.run(&["delete", "model", "tiny"]);
        (taker.status()["models"] == json!([])).then_some(())
    });
    for node in [&taker, &cluster[dead]] {
        eventually(PATIENCE, "the copy to be deleted", || copies(node).is_empty().then_some(()));
    }
}
