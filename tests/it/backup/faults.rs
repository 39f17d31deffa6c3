//! Backups that must be refused, and backups that meet damage or a node's death.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Stdio;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::{back_up, restore};
use crate::cluster::recovery::assert_refused;
use crate::damage::find;
use crate::protocol::connection::metric;
use crate::support::command::Process;
use crate::support::{Cluster, Finished, Message, Node, PATIENCE, eventually, fatwood};

/// Flips a bit in the record with this value, which a checkpoint covers once the node has stopped. Gives the file.
fn spoil(node: &mut Node, value: &str) -> String {
    node.stop();
    let (segment, at) = find(node, value);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();
    node.restart();
    segment.display().to_string()
}

#[test]
fn a_backup_that_is_not_whole_is_refused_by_name_and_leaves_nothing_that_serves() {
    let mut node = Node::start();
    ["first", "spoilt", "last"].iter().for_each(|text| _ = node.connect().produce("notes", 0, &[Message::new(text)]));
    let file = back_up(&node, "backup").join("fatwood.backup");
    let whole = fs::read(&file).unwrap();
    let report = node.run(&["restore", "backup", "--dry-run"]).success();
    assert!(report.starts_with("The backup is whole. It has 3 records in 1 topic,"), "{report}");
    assert_refused(node.run(&["backup", "backup"]), "backup is not empty: it holds \"fatwood.backup\"");
    assert_refused(node.run(&["restore", "backup", "--data", "data"]), "data is not empty");
    assert_refused(node.run(&["restore", "data", "--data", "new"]), "data/fatwood.backup cannot be read");

    let mut flipped = whole.clone();
    flipped[whole.windows(6).position(|at| at == b"spoilt").unwrap()] ^= 1;
    for (bytes, fault) in
        [(&flipped[..], "is damaged"), (&whole[..whole.len() - 1], "is cut short"), (&[7; 99], "is not a")]
    {
        fs::write(&file, bytes).unwrap();
        for option in ["--dry-run", "--data=new"] {
            assert_refused(node.run(&["restore", "backup", option]), &format!("backup/fatwood.backup {fault}"));
        }
    }
    fs::rename(&file, file.with_extension("backup.partial")).unwrap();
    assert_refused(
        node.run(&["restore", "backup", "--data=new"]),
        "fatwood.backup.partial is of a backup that was interrupted",
    );
    assert!(!node.folder().join("new").exists() && !node.folder().join("fatwood-data").exists());

    let segment = spoil(&mut node, "spoilt");
    assert_refused(node.run(&["backup", "new"]), &format!("notes/0: on node 1, {segment} is damaged: offsets 1..2"));
    assert_eq!(metric(&node, "fatwood_backups_total"), Some(0));
    node.kill();
    assert_refused(node.run(&["backup", "new"]), "no node answers");
    assert!(!node.folder().join("new").exists());
}

#[test]
fn a_restore_that_was_killed_does_not_serve_and_can_be_run_again() {
    let mut node = Node::start();
    node.connect().produce("notes", 0, &[Message::new("kept")]);
    let whole = fs::read(back_up(&node, "backup").join("fatwood.backup")).unwrap();
    node.kill();
    fs::remove_dir_all(node.data_folder()).unwrap();

    // Through a pipe that never gives the last byte, so that it cannot finish first.
    let pipe = node.folder().join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let mut command = fatwood();
    let restoring =
        Process::spawn(command.arg("restore").arg(&pipe).arg("--data").arg(node.data_folder()).stdout(Stdio::null()));
    let mut feed = File::options().read(true).write(true).open(&pipe).unwrap();
    feed.write_all(&whole[..whole.len() - 1]).unwrap();
    let site = node.data_folder().join("unfinished-restore");
    eventually(PATIENCE, "the restore to begin", || site.join("partitions").exists().then_some(()));
    assert_refused(node.run(&["restore", "backup", "--data", "data"]), "in use by another Fatwood process");
    drop(restoring);

    assert_refused(Finished::run(&mut node.serve_command(), b""), "unfinished-restore");
    node.run(&["restore", "backup", "--data", "data"]).success();
    node.restart();
    assert!(node.connect().records("notes")[0].text() == "kept" && !site.exists());
}

#[test]
fn other_replicas_stand_in_for_one_that_is_damaged_and_for_one_that_dies_while_it_is_copied() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics.notes.partitions = 1").success();
    cluster.settle();
    // Far more than the node and the sockets read ahead.
    let large = Message::new("x".repeat(900 << 10));
    let mut kafka = cluster[1].connect();
    for message in [&Message::new("spoilt")].into_iter().chain([&large; 40]) {
        kafka.produce("notes", 0, std::slice::from_ref(message));
    }
    let notes = kafka.records("notes");
    eventually(PATIENCE, "the records to reach node 1", || {
        metric(&cluster[1], "fatwood_topic_bytes{topic=\"notes\"}").filter(|&bytes| bytes > 40 * (900 << 10))
    });
    let segment = spoil(&mut cluster[1], "spoilt");
    cluster.settle();

    let url = format!("{}/api/backups", cluster[1].url());
    let response = eventually(PATIENCE, "a cut", || ureq::post(&url).config().proxy(None).build().send_empty().ok());
    let (mut body, mut bytes) = (response.into_body().into_reader(), Vec::new());
    body.by_ref().take(2 << 20).read_to_end(&mut bytes).unwrap();
    let source = eventually(PATIENCE, "a warning that names the damage, and who stands in", || {
        let log = cluster[1].log();
        let warning = log.lines().find(|line| line.contains(&format!("since on node 1 {segment} is damaged")))?;
        warning.split_once("backing up notes/0 from node ")?.1.split(',').next()?.parse::<u64>().ok()
    });
    cluster[source].kill();
    body.read_to_end(&mut bytes).unwrap();

    let backup = cluster[1].write("saved", bytes);
    restore(&mut cluster[source], &backup);
    assert!(cluster[source].connect().records("notes") == notes);
}
