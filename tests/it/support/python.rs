//! The Python scripts in `tests/clients/`, which drive real Kafka clients.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::command::{Process, project_file};
use super::wait::PATIENCE;

/// A command that runs `tests/clients/NAME` with the Python that `tests/run` sets up, or with `FATWOOD_TEST_PYTHON`.
#[track_caller]
pub fn script(name: &str) -> Command {
    let python = std::env::var_os("FATWOOD_TEST_PYTHON");
    let python = python.map_or_else(|| project_file("target/test-venv/bin/python"), PathBuf::from);
    assert!(python.exists(), "{} is missing: run tests/run once to install the Kafka clients", python.display());

    let mut command = Command::new(python);
    command.arg(project_file("tests/clients").join(name));
    command
}

/// A script that keeps running: it takes JSON lines, prints events of type `E`, and ends when its input does.
pub struct Dialogue<E> {
    process: Process,
    events: Receiver<E>,
}

impl<E: DeserializeOwned + Send + 'static> Dialogue<E> {
    #[track_caller]
    pub fn start(command: &mut Command) -> Dialogue<E> {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let stdout = BufReader::new(process.child.stdout.take().unwrap());
        let stderr = BufReader::new(process.child.stderr.take().unwrap());
        let (sender, events) = mpsc::channel();
        thread::spawn(move || {
            let parse = |line: String| serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {line}"));
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(parse(line)))
        });
        // Printed from here, the script's complaints are captured with the test's output.
        thread::spawn(move || stderr.lines().map_while(Result::ok).for_each(|line| eprintln!("{line}")));
        Dialogue { process, events }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).unwrap() + "\n";
        self.process.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).expect("the script has ended");
    }

    /// Waits for the next event.
    #[track_caller]
    pub fn receive(&self) -> E {
        match self.events.recv_timeout(PATIENCE) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => panic!("the script said nothing for {PATIENCE:?}"),
            Err(RecvTimeoutError::Disconnected) => panic!("the script ended early"),
        }
    }

    /// Ends the script's input, waits for it to succeed, and gives its remaining events.
    #[track_caller]
    pub fn finish(mut self) -> Vec<E> {
        drop(self.process.child.stdin.take());
        let status = self.process.wait();
        assert!(status.success(), "the script failed: {status}");
        self.events.iter().collect()
    }
}
