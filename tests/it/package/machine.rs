//! A throwaway copy of this machine, with its own files, users, ports and processes, to install packages on.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{Finished, fatwood, project_file};

pub struct Machine {
    /// Its first process, with which everything on it ends.
    init: Child,
    init_id: String,
    folder: TempDir,
}

impl Machine {
    pub fn boot() -> Machine {
        // Where notify sockets are made, so that one can be linked into the share.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        for name in ["memory", "share"] {
            fs::create_dir(folder.path().join(name)).unwrap();
            fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o755)).unwrap();
        }
        let mut unshare = as_root("unshare");
        unshare.args(["--mount", "--net", "--pid", "--fork", "--propagation=private"]);
        unshare.arg(project_file("tests/it/package/boot")).arg(folder.path());
        let mut init = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let init_id = BufReader::new(init.stdout.take().unwrap()).lines().next().and_then(Result::ok);
        let init_id = init_id.expect("this test needs root or sudo, and a kernel with namespaces and overlayfs");
        Machine { init, init_id, folder }
    }

    /// The folder that the machine sees as `/share`.
    pub fn share(&self) -> PathBuf {
        self.folder.path().join("share")
    }

    /// Builds the packages of the binary under test, into `/share/REVISION`.
    pub fn receive_packages(&self, revision: u32) {
        let mut build = Command::new(project_file("packaging/build"));
        build.args(["--fast", "--revision", &revision.to_string(), "--binary"]).arg(fatwood().get_program());
        Finished::run(build.arg("--out").arg(self.share().join(revision.to_string())), b"").success();
        self.run(&format!("cd /share/{revision} && sha256sum --check --strict *.sha256"));
    }

    /// A command that runs a shell script there, as root.
    pub fn shell(&self, script: &str) -> Command {
        let mut nsenter = as_root("nsenter");
        nsenter.args(["--target", &self.init_id, "--mount", "--net", "--pid", "--root", "--wd", "sh", "-ec", script]);
        nsenter
    }

    #[track_caller]
    pub fn attempt(&self, script: &str) -> Finished {
        Finished::run(&mut self.shell(script), b"")
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).success().trim().to_owned()
    }

    #[track_caller]
    pub fn append(&self, path: &str, text: &str) {
        Finished::run(&mut self.shell(&format!("cat >>{path}")), text.as_bytes()).success();
    }

    #[track_caller]
    pub fn has(&self, path: &str) -> bool {
        self.run(&format!("if [ -e {path} ] || [ -L {path} ]; then echo yes; fi")) == "yes"
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.init.wait();
    }
}

/// With none of the variables of whoever runs the tests.
fn as_root(program: &str) -> Command {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", program]);
    command
}
