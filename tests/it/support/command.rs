//! Running a command to its end.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use serde::de::DeserializeOwned;

use super::wait::{PATIENCE, eventually};

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary under test, deaf to any `FATWOOD_*` variables of whoever runs the tests. `FATWOOD_TEST_BINARY` names
/// another than the one that was built with them.
pub fn fatwood() -> Command {
    let chosen = std::env::var_os("FATWOOD_TEST_BINARY").map(|path| std::path::absolute(path).unwrap());
    let mut command = Command::new(chosen.unwrap_or_else(|| env!("CARGO_BIN_EXE_fatwood").into()));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FATWOOD_")) {
        command.env_remove(name);
    }
    command
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs `command` on `stdin`. Its streams are files, so no amount of input or output can block it.
    #[track_caller]
    pub fn run(command: &mut Command, stdin: &[u8]) -> Finished {
        let folder = tempfile::tempdir().unwrap();
        let [input, output, errors] = ["stdin", "stdout", "stderr"].map(|name| folder.path().join(name));
        fs::write(&input, stdin).unwrap();
        command.stdin(File::open(input).unwrap());
        command.stdout(File::create(&output).unwrap()).stderr(File::create(&errors).unwrap());

        let status = Process::spawn(command).wait();
        Finished { code: status.code(), stdout: read_text(&output), stderr: read_text(&errors) }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The standard output, as JSON, of a command that must have succeeded.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        let stdout = self.success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in the command's output:\n{stdout}"))
    }
}

/// A child process that does not outlive its test.
pub struct Process {
    pub child: Child,
    description: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Process {
        let description = format!("{command:?}");
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Process { child, description }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(PATIENCE, &format!("{} to end", self.description), || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(super) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
