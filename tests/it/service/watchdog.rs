//! Beats stop when the node is stuck, and only then.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::Signal;

use super::{Trap, send, watched};
use crate::support::command::Process;
use crate::support::{Cluster, Node, Notices, PATIENCE, eventually, fatwood, models};

pub const DISK: &str = "the data folder's disk";

/// Until it has complained of `part` for longer than the watchdog's limit, with nothing else between.
#[track_caller]
pub fn await_silence(notices: &Notices, part: &str) {
    let complaint = format!("STATUS=Stuck: no answer from {part} for ");
    eventually(PATIENCE, "the beats to stop", || {
        notices.all().last_chunk::<5>()?.iter().all(|line| line.starts_with(&complaint)).then_some(())
    });
}

/// Enough new ones that a whole probe has begun since the call.
#[track_caller]
fn await_beats(notices: &Notices) {
    let count = || notices.all().iter().filter(|line| *line == "WATCHDOG=1").count();
    let before = count();
    eventually(PATIENCE, "beats", || (count() >= before + 3).then_some(()));
}

/// Makes a topic of one partition, and the folder that its second would have.
fn folder_of_next_partition(node: &Node, topic: &str) -> PathBuf {
    let list = || {
        let entries = fs::read_dir(node.data_folder().join("partitions")).unwrap();
        BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path().display().to_string()))
    };
    let before = list();
    node.apply(&format!("[topics.{topic}]")).success();
    let first = (&list() - &before).pop_first().unwrap();
    let second = PathBuf::from(format!("{}-1", first.strip_suffix("-0").unwrap()));
    fs::create_dir(&second).unwrap();
    second
}

#[test]
fn beats_stop_while_the_disk_or_a_task_hangs_but_not_when_the_disk_is_full() {
    let notices = Notices::listen();
    let node = watched(&notices).start();
    let pulse = node.data_folder().join("fatwood.pulse");
    await_beats(&notices);

    let trap = Trap::set(pulse.clone());
    await_silence(&notices, DISK);
    assert!(node.log().contains("withholding the watchdog's beat: no answer from the data folder's disk"));
    trap.lift();
    await_beats(&notices);
    assert!(node.log().contains("the watchdog's beats resume"));

    let trap = Trap::set(folder_of_next_partition(&node, "grown").join("vote"));
    let manifest = node.write("grown.toml", "topics.grown.partitions = 2");
    let mut apply = fatwood();
    apply.args(["apply", "--url", &node.url()]).arg(manifest).stdout(Stdio::null()).stderr(Stdio::null());
    let _applying = Process::spawn(&mut apply);
    await_silence(&notices, "the task that opens and closes partitions");
    assert_eq!(node.get("/health/live").0, 200);
    trap.lift();
    await_beats(&notices);

    symlink("/dev/full", pulse.with_extension("full")).unwrap();
    fs::rename(pulse.with_extension("full"), pulse).unwrap();
    await_beats(&notices);
}

#[test]
fn a_model_that_never_loads_keeps_the_start_going_and_does_not_hold_up_a_stop() {
    let notices = Notices::listen();
    let mut node = watched(&notices).start();
    notices.expect("READY=1");
    models::write_tiny_embedder(&node.folder().join("weights"));
    node.apply("models.slow.source = './weights'").success();
    node.stop();
    notices.expect("STATUS=Stopped");

    Trap::set(node.folder().join("weights/config.json"));
    node.launch();
    notices.expect("STATUS=Starting: loading the model ");
    await_beats(&notices);
    notices.expect("EXTEND_TIMEOUT_USEC=");
    node.stop();
    notices.expect("STATUS=Stopped");
    assert_eq!(notices.all().iter().filter(|line| *line == "READY=1").count(), 1);
}

#[test]
fn a_node_without_a_majority_beats_and_lets_the_next_node_be_started() {
    let notices = Notices::listen();
    let mut cluster = Cluster::around(watched(&notices).manifest("").start());
    (0..2).for_each(|_| _ = cluster.join(Node::options()));
    cluster.settle();
    cluster[2].kill();
    cluster[3].kill();
    notices.expect("STATUS=Not ready: waiting for a majority");
    await_beats(&notices);

    cluster[1].kill();
    cluster[1].launch();
    notices.expect("STATUS=Starting: waiting for a majority");
    notices.expect("EXTEND_TIMEOUT_USEC=");
    cluster[1].write("started.toml", "topics.later.partitions = 2");
    send(cluster[1].pid(), Signal::HUP);
    notices.expect("READY=1");
    notices.expect("WATCHDOG=1");
    assert_eq!(cluster[1].get("/health/ready").0, 503);

    cluster[2].restart();
    notices.expect("RELOADING=1");
    notices.expect("READY=1");
    eventually(PATIENCE, "the reload to reach another node", || {
        // One that an election has held up for too long is refused.
        send(cluster[1].pid(), Signal::HUP);
        cluster[2].replicas("later", 1)
    });
}
