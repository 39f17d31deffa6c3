//! A node as systemd sees it: what it says, its signals, the watchdog, reloads and the log.

mod logs;
mod reload;
mod stop;
mod watchdog;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::command::Process;
use crate::support::node::NodeOptions;
use crate::support::{Node, Notices};

const TINY_CHAT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/references/tiny/llama");

fn watched(notices: &Notices) -> NodeOptions {
    Node::options().env("NOTIFY_SOCKET", notices.path()).env("WATCHDOG_USEC", "1000000")
}

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Starts a node that has stopped, and waits for nothing.
fn spawn(node: &Node, flags: &[&str]) -> Process {
    let log = File::options().append(true).open(node.folder().join("node.log")).unwrap();
    Process::spawn(node.serve_command().args(flags).stdout(Stdio::null()).stderr(log))
}

/// A named pipe in a file's place. Whoever opens it waits in the kernel, as on a disk that hangs.
struct Trap(PathBuf);

impl Trap {
    fn set(path: PathBuf) -> Trap {
        let pipe = path.with_extension("trap");
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        fs::rename(pipe, &path).unwrap();
        Trap(path)
    }

    /// Lets go whoever waits.
    fn lift(self) {
        let _both_ends = File::options().read(true).write(true).open(&self.0).unwrap();
        fs::remove_file(&self.0).unwrap();
    }

    fn path(&self) -> &Path {
        &self.0
    }
}

#[test]
fn a_node_tells_of_each_step_of_its_start_and_its_stop() {
    let notices = Notices::listen();
    let options = watched(&notices).env("WATCHDOG_PID", "1");
    let mut node = options.manifest(&format!("models.chat.source = '{TINY_CHAT}'")).start();
    notices.expect("EXTEND_TIMEOUT_USEC=60000000");
    notices.expect("STATUS=Starting: recovering the log");
    notices.expect("STATUS=Starting: applying the manifest");
    notices.expect(&format!("STATUS=Starting: loading the model {TINY_CHAT}"));
    notices.expect("READY=1");
    assert_eq!(node.status_of("models", "chat")["state"], "running");

    node.stop();
    notices.expect("STOPPING=1");
    notices.expect("EXTEND_TIMEOUT_USEC=60000000");
    notices.expect("STATUS=Stopping: draining the records under way");
    notices.expect("STATUS=Stopping: closing the log");
    notices.expect("STATUS=Stopped");
    assert!(!notices.all().contains(&"WATCHDOG=1".to_owned()), "the watchdog was another process's");

    fs::remove_dir_all(node.data_folder().join("metadata")).unwrap();
    assert_eq!(spawn(&node, &[]).wait().code(), Some(1));
    assert!(notices.expect("STATUS=Failed: ").contains("metadata is missing"));
}
