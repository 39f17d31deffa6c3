//! Does with an installed unit what systemd would: runs its own command lines, as its user, with a notify socket.

use std::fs::{self, File};
use std::process::Stdio;
use std::thread;

use super::machine::Machine;
use crate::support::command::Process;
use crate::support::{Finished, Notices, PATIENCE, eventually};

pub struct Service<'a> {
    machine: &'a Machine,
    unit: String,
    process: Process,
    pub notices: Notices,
}

impl<'a> Service<'a> {
    /// Returns once the node has said READY, and serves.
    pub fn start(machine: &'a Machine, unit_path: &str) -> Service<'a> {
        let unit = machine.run(&format!("cat {unit_path}"));
        assert_eq!(value(&unit, "Type"), "notify");
        let notices = Notices::listen();
        let socket = machine.share().join("notify");
        let _ = fs::remove_file(&socket);
        fs::hard_link(notices.path(), socket).unwrap();

        let watchdog_s: u64 = value(&unit, "WatchdogSec").parse().unwrap();
        let variables = format!("NOTIFY_SOCKET=/share/notify WATCHDOG_PID=$$ WATCHDOG_USEC={watchdog_s}000000");
        let script = format!("echo $$ >/run/main.pid; {}", invocation(&unit, &variables, value(&unit, "ExecStart")));
        let log = File::create(machine.share().join("log")).unwrap();
        let process = Process::spawn(machine.shell(&script).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log));
        let service = Service { machine, unit, process, notices };
        service.notices.expect("READY=1");
        // A node that is slow to find its majority says READY before it serves.
        service.await_notice("STATUS=Serving");
        service
    }

    /// Waits until a notice that begins with `start` has come, in whatever order.
    #[track_caller]
    pub fn await_notice(&self, start: &str) {
        eventually(PATIENCE, start, || self.notices.all().iter().any(|line| line.starts_with(start)).then_some(()));
    }

    /// The name of the user that the node runs as.
    pub fn user(&self) -> String {
        self.machine.run("stat -c %U /proc/$(cat /run/main.pid)")
    }

    /// Runs the `ExecReload` lines up to the first that fails, and gives the last one run.
    pub fn reload(&self) -> Finished {
        let lines = values(&self.unit, "ExecReload").map(|line| format!("({})", invocation(&self.unit, "", line)));
        self.machine.attempt(&format!("MAINPID=$(cat /run/main.pid); {}", Vec::from_iter(lines).join(" && ")))
    }

    pub fn stop(mut self) {
        self.machine.run("kill -TERM $(cat /run/main.pid)");
        self.notices.expect("STOPPING=1");
        assert_eq!(self.process.wait().code(), Some(0));
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        // The machine cannot end before the process that entered it has collected the node.
        if self.process.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.machine.attempt("kill -KILL $(cat /run/main.pid)");
            let _ = self.process.child.wait();
        }
        if thread::panicking() {
            let log = fs::read_to_string(self.machine.share().join("log")).unwrap_or_default();
            eprintln!("---- log of the service ----\n{log}");
        }
    }
}

/// A script that becomes the command `line`, with the user, folder and variables that the unit sets.
fn invocation(unit: &str, variables: &str, line: &str) -> String {
    let [user, group, folder, mask] = ["User", "Group", "WorkingDirectory", "UMask"].map(|key| value(unit, key));
    let own_variables = Vec::from_iter(values(unit, "Environment")).join(" ");
    format!(
        "cd {folder}; umask {mask}; exec setpriv --reuid={user} --regid={group} --init-groups --no-new-privs \
         --bounding-set=-all --reset-env env {own_variables} {variables} {line}"
    )
}

fn values<'u>(unit: &'u str, key: &'static str) -> impl Iterator<Item = &'u str> {
    unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

#[track_caller]
fn value<'u>(unit: &'u str, key: &'static str) -> &'u str {
    values(unit, key).last().unwrap_or_else(|| panic!("the unit has no {key}"))
}
