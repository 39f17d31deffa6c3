//! `fatwood verify` finds what is wrong with a stopped node's folder, and changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fatwood::kafka::client::{Client, ClientError};
use fatwood::node::Verification;
use fatwood_storage::Offset;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Cluster, Finished, Message, Node, PATIENCE, eventually, fatwood};

fn verify(node: &Node) -> Finished {
    node.run(&["verify", "--data", "data"])
}

/// The faults that the command reports as JSON. It must leave the folder as it was.
#[track_caller]
fn faults(node: &Node) -> Vec<Value> {
    let before = tree(&node.data_folder());
    let finished = node.run(&["verify", "--json", "--data", node.data_folder().to_str().unwrap()]);
    assert!(tree(&node.data_folder()) == before, "the folder has changed");
    let faults = serde_json::from_str::<Value>(&finished.stdout).unwrap()["faults"].as_array().unwrap().clone();
    assert_eq!(finished.code, Some(i32::from(!faults.is_empty())), "{finished:?}");
    faults
}

/// Every file and folder, with when it was last changed and what it holds.
fn tree(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let own = (path.to_owned(), (path.metadata().unwrap().modified().unwrap(), fs::read(path).unwrap_or_default()));
    fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path())).chain([own]).collect()
}

fn flip(file: &Path, at: usize, bit: u8) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1 << bit;
    fs::write(file, bytes).unwrap();
}

fn range(value: &Value) -> Range<i64> {
    value["start"].as_i64().unwrap()..value["end"].as_i64().unwrap()
}

/// Batches of three records, such as `p1-r4` at offset 4 of partition 1.
fn fill(node: &Node, partition: u32, offsets: Range<usize>) {
    let messages = Vec::from_iter(offsets.map(|offset| Message::new(format!("p{partition}-r{offset}"))));
    messages.chunks(3).for_each(|batch| _ = node.connect().produce("notes", partition, batch));
}

/// The offsets below `end` at which a consumer is refused.
fn unreadable(node: &Node, partition: u32, end: i64) -> Vec<i64> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut client, mut refused) = (Client::connect(&node.kafka()).await.unwrap(), Vec::new());
        for offset in 0..end {
            match client.fetch("notes", &[(partition, Offset(offset))], Duration::ZERO).await {
                Err(ClientError::Damaged { .. }) => refused.push(offset),
                fetched => drop(fetched.unwrap()),
            }
        }
        refused
    })
}

#[test]
fn the_offsets_that_it_names_are_those_that_consumers_cannot_read() {
    let mut node = Node::with_manifest("topics.notes.partitions = 2");
    (0..2).for_each(|partition| fill(&node, partition, 0..9));
    let refused = verify(&node);
    assert!(refused.code == Some(1) && refused.stderr.contains("is running; stop it first"), "{refused:?}");
    node.stop();
    node.write("node.toml", "data = 'data'");
    let summary = node.run(&["verify", "--config", "node.toml"]).success();
    assert!(summary.starts_with("data is sound: ") && summary.lines().count() == 1, "{summary}");

    let (segment, at) = node.find_stored("p1-r4").unwrap();
    flip(&segment, at, 0);
    let [fault] = &faults(&node)[..] else { panic!("{:?}", verify(&node)) };
    assert_eq!([&fault["file"], &fault["topic"], &fault["partition"]], [&json!(segment), &json!("notes"), &json!(1)]);
    let bytes = range(&fault["bytes"]);
    assert!(bytes.contains(&(at as i64)) && range(&fault["offsets"]) == (3..6), "{fault}");
    let (text, name) = (verify(&node).stdout, segment.file_name().unwrap().display());
    assert!(text.contains(&format!("{name}, bytes {} to {}: a checksum fails", bytes.start, bytes.end - 1)), "{text}");
    assert!(text.contains("topic notes, partition 1, offsets 3 to 5 cannot be read") && text.contains("backup"));
    node.restart();
    assert_eq!(unreadable(&node, 1, 9), [3, 4, 5]);
    flip(&segment, at, 0);

    fill(&node, 0, 9..15);
    node.kill();
    let (other, early) = node.find_stored("p0-r0").unwrap();
    let whole = fs::read(&other).unwrap();
    fs::write(&other, [&whole[..], &whole[16..100]].concat()).unwrap();
    let torn = verify(&node).success();
    assert!(torn.contains(&format!("bytes {} to {}: an unfinished write", whole.len(), whole.len() + 83)), "{torn}");

    flip(&other, early, 7);
    assert_eq!(Vec::from_iter(faults(&node).iter().map(|fault| range(&fault["offsets"]).end)), [3]);
    node.restart();
    assert_eq!(unreadable(&node, 0, 15), [0, 1, 2]);

    node.stop();
    fs::File::options().write(true).open(&segment).unwrap().set_len(at as u64).unwrap();
    let found = Vec::from_iter(faults(&node).iter().map(|it| (it["problem"].clone(), range(&it["offsets"]))));
    assert_eq!(found, [(json!("checksum"), 0..3), (json!("truncated"), 3..9)]);
    node.restart();
    assert_eq!(unreadable(&node, 1, 9), Vec::from_iter(3..9));
}

#[test]
fn whatever_is_missing_is_named_and_a_wrong_folder_is_left_alone() {
    let mut node = Node::with_manifest("topics.notes.partitions = 2");
    fill(&node, 1, 0..3);
    node.stop();
    let (data, segment) = (node.data_folder(), node.find_stored("p1-r0").unwrap().0);
    let (partition, aside) = (segment.parent().unwrap(), node.folder().join("aside"));
    let names = ["fatwood.format", "cluster.json", "founded", "partitions/cluster-id", "metadata", "metadata/vote"];
    for lost in names.map(|name| data.join(name)).iter().chain([&segment, &partition.to_owned()]) {
        fs::rename(lost, &aside).unwrap();
        assert_eq!(Vec::from_iter(faults(&node).iter().map(|fault| fault["file"].clone())), [json!(lost)]);
        fs::rename(&aside, lost).unwrap();
    }
    fs::remove_file(data.join("fatwood.lock")).unwrap();
    let copy = data.join("models/0123");
    let item = json!({"name": "config.json", "bytes": 2, "sha256": format!("{:x}", Sha256::digest("{}"))});
    fs::create_dir_all(&copy).unwrap();
    fs::write(copy.join("inventory.json"), json!({"files": [item]}).to_string()).unwrap();
    fs::write(copy.join("config.json"), "{}").unwrap();
    assert_eq!(faults(&node), [Value::Null; 0]);

    flip(&copy.join("config.json"), 0, 0);
    fs::remove_file(&segment).and_then(|()| fs::remove_file(segment.with_extension("index"))).unwrap();
    let [lost, model] = &faults(&node)[..] else { panic!("{:?}", verify(&node)) };
    assert_eq!((&lost["problem"], range(&lost["offsets"])), (&json!("no_segment"), 0..3));
    assert_eq!(model["file"], json!(copy.join("config.json")));

    let empty = tempfile::tempdir().unwrap();
    for wrong in [empty.path().to_owned(), empty.path().join("nowhere")] {
        let refused = Finished::run(fatwood().args(["verify", "--data"]).arg(wrong), b"");
        assert!(refused.code == Some(1) && refused.stderr.contains("is not a Fatwood data folder"), "{refused:?}");
    }
    assert_eq!(tree(empty.path()).len(), 1);
}

/// The only changes that may pass: those that leave a text's meaning as it was, another number in `founded`, which has
/// no checksum, and those in a last write that nothing says was synced.
fn may_pass(file: &Path, original: &[u8], at: usize, bit: u8, cluster: &str) -> bool {
    let name = file.file_name().unwrap().to_str().unwrap();
    if name.ends_with(".log") {
        let index = fs::read(file.with_extension("index")).ok();
        return at as u64 >= index.map_or(16, |index| u64::from_le_bytes(index[16..24].try_into().unwrap()));
    }
    let (old, new) = (original[at], original[at] ^ 1 << bit);
    let id_at = original.windows(cluster.len()).position(|window| window == cluster.as_bytes());
    let recases_id = id_at.is_some_and(|start| (start..start + 36).contains(&at)) && new == old.to_ascii_uppercase();
    let stays_blank = old == b'\n' && char::from(new).is_whitespace();
    match name {
        "cluster.json" => recases_id,
        "cluster-id" => recases_id || stays_blank,
        "founded" => recases_id || stays_blank || at > 36 && (new.is_ascii_digit() || new == b' '),
        _ => false,
    }
}

#[test]
fn one_flipped_bit_anywhere_is_found_in_its_file() {
    let mut node = Node::with_manifest("topics.notes.partitions = 2");
    fill(&node, 1, 0..9);
    node.stop();
    let (data, mut random) = (node.data_folder(), StdRng::seed_from_u64(5));
    let cluster = fs::read_to_string(data.join("partitions/cluster-id")).unwrap();
    let (mut found, mut passed) = (0, 0);
    for (file, (_, original)) in tree(&data).into_iter().filter(|(_, (_, bytes))| !bytes.is_empty()) {
        // The storage crate's own tests go through every byte of its files.
        let step = if original.is_ascii() { 1 } else { original.len().div_ceil(24) };
        for start in (0..original.len()).step_by(step) {
            let (at, bit) = (random.random_range(start..original.len().min(start + step)), random.random_range(0..8));
            flip(&file, at, bit);
            let report = serde_json::to_value(Verification::of(&data).unwrap()).unwrap();
            flip(&file, at, bit);
            match &report["faults"].as_array().unwrap()[..] {
                [] if may_pass(&file, &original, at, bit, cluster.trim()) => passed += 1,
                [fault] if fault["file"] == json!(file) && range(&fault["bytes"]).contains(&(at as i64)) => found += 1,
                faults => panic!("bit {bit} of byte {at} in {file:?} gave {faults:?}"),
            }
        }
    }
    assert!(found > 800 && found > 10 * passed, "{found} were found, and {passed} passed");
}

#[test]
fn a_cluster_members_damage_is_named_and_its_remedy_works() {
    let mut cluster = Cluster::start(3);
    eventually(PATIENCE, "the topic", || {
        (cluster[1].apply("topics.notes.partitions = 2").code == Some(0)).then_some(())
    });
    cluster.settle();
    (0..2).for_each(|partition| fill(&cluster[1], partition, 0..3));
    let await_both = |node: &Node| ["p0-r1", "p1-r1"].map(|text| eventually(PATIENCE, text, || node.find_stored(text)));
    await_both(&cluster[3]);
    let member = &mut cluster[3];
    member.kill();
    assert_eq!(faults(member), [Value::Null; 0]);
    // A start records that all it has kept is durable.
    member.restart();
    cluster.settle();
    let member = &mut cluster[3];
    member.stop();
    assert_eq!(faults(member), [Value::Null; 0]);

    let [(lost, _), (segment, at)] = await_both(member);
    flip(&segment, at, 3);
    fs::remove_dir_all(lost.parent().unwrap()).unwrap();
    let [spoilt, missing] = &faults(member)[..] else { panic!("{:?}", verify(member)) };
    assert_eq!((&spoilt["file"], &spoilt["partition"], range(&spoilt["offsets"])), (&json!(segment), &json!(1), 0..3));
    assert!(spoilt["remedy"].as_str().unwrap().contains("move its folder away"), "{spoilt}");
    assert_eq!([&missing["problem"], &missing["topic"]], [&json!("no_replica"), &json!("notes")]);

    fs::remove_dir_all(segment.parent().unwrap()).unwrap();
    member.restart();
    await_both(&cluster[3]);
    cluster.settle();
    cluster[3].stop();
    assert_eq!(faults(&cluster[3]), [Value::Null; 0]);
}
