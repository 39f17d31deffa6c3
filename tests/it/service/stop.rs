//! The drain, and the ways to cut a stop short.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::watchdog::{DISK, await_silence};
use super::{TINY_CHAT, Trap, send, spawn, watched};
use crate::protocol::connection::metric;
use crate::support::command::Process;
use crate::support::{Message, Node, Notices, PATIENCE, Stored, eventually};

fn answered(results: &[Stored]) -> Vec<u64> {
    let mut offsets = Vec::from_iter(results.iter().map(|result| result.json()["source"]["offset"].as_u64().unwrap()));
    offsets.sort();
    offsets
}

#[test]
fn records_under_way_are_answered_before_the_stop_and_never_computed_again() {
    const RECORDS: u64 = 2000;
    let mut node = Node::options().flags(&["--threads", "1"]).start();
    let weights = node.folder().join("weights");
    symlink(TINY_CHAT, &weights).unwrap();
    let manifest = "models.chat.source = './weights'\npipelines.p = { input = 'in', output = 'out', model = 'chat' }";
    node.apply(manifest).success();
    // Short answers overtake long ones, so a stop that did not wait would leave gaps.
    let ask =
        |index| Message::new(json!({"prompt": "the", "max_tokens": if index % 4 == 0 { 120 } else { 1 }}).to_string());
    let mut kafka = node.connect();
    kafka.produce("in", 0, &Vec::from_iter((0..RECORDS).map(ask)));
    eventually(PATIENCE, "a first result", || (kafka.count("out") > 0).then_some(()));
    node.stop();
    let ran_out_of_time = node.log().contains("leaving the records that are still under way");

    fs::remove_file(&weights).unwrap();
    node.restart();
    let before = answered(&node.connect().records("out"));
    assert!(ran_out_of_time || before.iter().copied().eq(0..before.len() as u64), "gaps in {before:?}");

    symlink(TINY_CHAT, &weights).unwrap();
    node.apply(manifest).success();
    node.drained("p");
    let results = node.connect().records("out");
    assert_eq!(answered(&results), Vec::from_iter(0..RECORDS));
    let tokens = results[before.len()..].iter().map(|result| result.json()["usage"]["completion_tokens"].as_u64());
    assert_eq!(metric(&node, r#"fatwood_generation_tokens_total{model="chat"}"#), tokens.sum());
}

#[test]
fn a_second_signal_ends_a_stop_that_hangs_and_the_first_ends_a_recovery() {
    let notices = Notices::listen();
    let mut node = watched(&notices).start();
    node.connect().produce("notes", 0, &[Message::new("kept")]);
    let trap = Trap::set(node.data_folder().join("fatwood.pulse"));
    // A node ends only once all that it has asked of its disk is done.
    await_silence(&notices, DISK);
    send(node.pid(), Signal::TERM);
    notices.expect("STOPPING=1");
    send(node.pid(), Signal::INT);
    assert_eq!(node.await_exit(), Some(1));
    trap.lift();

    let format = node.data_folder().join("fatwood.format");
    let (contents, trap) = (fs::read(&format).unwrap(), Trap::set(format.clone()));
    let mut process = spawn(&node, &[]);
    notices.expect("STATUS=Starting");
    send(process.child.id(), Signal::TERM);
    assert_eq!(process.wait().code(), Some(0));
    notices.expect("STOPPING=1");

    trap.lift();
    fs::write(format, contents).unwrap();
    node.restart();
    assert_eq!(node.connect().records("notes")[0].text(), "kept");
}

/// The end that a terminal emulator holds, and the end that a program writes to.
fn open_terminal() -> (File, File) {
    let window = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
    // SAFETY: the descriptor is open, and neither call takes a pointer.
    let terminal = unsafe {
        libc::unlockpt(window.as_raw_fd());
        libc::ioctl(window.as_raw_fd(), libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC)
    };
    assert!(terminal >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: it has just been opened, and has no other owner.
    (window, unsafe { File::from_raw_fd(terminal) })
}

#[test]
fn a_hangup_stops_a_node_only_if_its_terminal_has_closed() {
    let notices = Notices::listen();
    let mut node = Node::options().env("NOTIFY_SOCKET", notices.path()).start();
    node.stop();
    notices.expect("STATUS=Stopped");
    let (window, terminal) = open_terminal();
    let mut process = Process::spawn(node.serve_command().stdout(Stdio::null()).stderr(terminal.try_clone().unwrap()));
    notices.expect("READY=1");
    send(process.child.id(), Signal::HUP);
    notices.expect("RELOADING=1");

    drop(window);
    eventually(PATIENCE, "the terminal to close", || (!terminal.is_terminal()).then_some(()));
    send(process.child.id(), Signal::HUP);
    assert_eq!(process.wait().code(), Some(0));
    notices.expect("STATUS=Stopping: closing the log");
}
