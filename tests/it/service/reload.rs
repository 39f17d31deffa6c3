//! SIGHUP, and the check that comes before it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use rustix::process::Signal;

use super::{Trap, send, spawn};
use crate::commands::refusal;
use crate::support::{Node, Notices, PATIENCE, eventually};

/// Gives the status that it ends with.
#[track_caller]
fn reload(node: &Node, notices: &Notices) -> String {
    send(node.pid(), Signal::HUP);
    notices.expect("RELOADING=1");
    assert!(notices.expect("MONOTONIC_USEC=")["MONOTONIC_USEC=".len()..].parse::<u64>().unwrap() > 0);
    let status = notices.expect("STATUS=Serving Kafka on ");
    notices.expect("READY=1");
    status
}

#[test]
fn a_manifest_is_named_reloaded_and_refused_while_the_node_serves() {
    let notices = Notices::listen();
    let mut node = Node::options().env("NOTIFY_SOCKET", notices.path()).start();
    node.write("fatwood.toml", "");
    node.set_flags(&["--config", "fatwood.toml"]);
    node.restart();
    let check = || node.run(&["check", "--config", "fatwood.toml"]);
    assert_eq!(check().success(), "fatwood.toml is valid. It names no manifest.\n");
    let serving = reload(&node, &notices);
    assert_eq!(serving, format!("STATUS=Serving Kafka on {} and HTTP on {}", node.kafka(), &node.url()[7..]));

    node.write("fatwood.toml", "apply = 'manifest.toml'");
    node.write("manifest.toml", "topics.notes.partitions = 2");
    assert_eq!(check().success(), "fatwood.toml and manifest.toml are valid.\n");
    assert_eq!(reload(&node, &notices), serving);
    assert_eq!(node.status_of("topics", "notes")["partitions"], 2);

    node.write("manifest.toml", "topics.notes.partitions = 3\ntopics.notes.retension = '1d'");
    assert!(refusal(check(), 2).contains("manifest.toml:2: topics.notes.retension"));
    assert!(reload(&node, &notices).starts_with(&format!("{serving}; the reload was refused: manifest.toml:2: ")));

    // Only the node knows that it has no such model.
    node.write(
        "manifest.toml",
        "topics.notes.partitions = 3\npipelines.p = { input = 'a', output = 'b', model = 'm' }",
    );
    let checked = check();
    assert!(checked.code == Some(0) && checked.stderr.starts_with("warning: "), "{checked:?}");
    assert!(reload(&node, &notices).contains("the reload was refused: pipelines.p.model: "));
    assert!(node.log().contains("ERROR the reload was refused: pipelines.p.model: "));
    assert_eq!(node.status_of("topics", "notes")["partitions"], 2);

    node.write("manifest.toml", "topics.notes.partitions = 4");
    node.write("fatwood.toml", "apply = 'manifest.toml'\nthreads = 0");
    assert_eq!(refusal(check(), 2), "error: --threads is 1 to 1024, not 0");
    assert!(reload(&node, &notices).contains("refused: --threads"));
    node.write("fatwood.toml", "apply = 'manifest.toml'\nlabel = 'new'");
    assert_eq!(reload(&node, &notices), format!("{serving}; the config file's other changes need a restart"));
    assert_eq!(node.status_of("topics", "notes")["partitions"], 4);

    let events = eventually(PATIENCE, "five events", || {
        let events = node.connect().records("fatwood.events").into_iter().map(|event| event.json());
        let kinds = events.filter_map(|event| Some(event["type"].as_str()?.strip_prefix("manifest_")?.to_owned()));
        Some(Vec::from_iter(kinds)).filter(|kinds| kinds.len() >= 5)
    });
    assert_eq!(events, ["reloaded", "refused", "refused", "refused", "reloaded"]);
}

#[test]
fn a_signal_during_the_start_or_during_a_reload_is_kept_for_afterwards() {
    let notices = Notices::listen();
    let mut node = Node::options().env("NOTIFY_SOCKET", notices.path()).start();
    node.stop();
    notices.expect("STATUS=Stopped");
    let manifest = Trap::set(node.folder().join("slow.toml"));
    let feed = |partitions: u32| {
        let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(manifest.path()).ok();
        let mut pipe = eventually(PATIENCE, "the node to read its manifest", open);
        pipe.write_all(format!("topics.notes.partitions = {partitions}").as_bytes()).unwrap();
    };

    let process = spawn(&node, &["--apply", "slow.toml"]);
    notices.expect("STATUS=Starting");
    for partitions in [1, 2] {
        send(process.child.id(), Signal::HUP);
        feed(partitions);
        notices.expect("READY=1");
        notices.expect("RELOADING=1");
    }
    feed(3);
    notices.expect("READY=1");
    assert_eq!(node.status_of("topics", "notes")["partitions"], 3);
}
