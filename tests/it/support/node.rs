//! A `fatwood serve` process with a folder and ports of its own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::authority::Authority;
use super::command::{Finished, Process, fatwood, read_text};
use super::port::Port;
use super::wait::{PATIENCE, eventually};

const READY: &str = "Fatwood is ready";

/// How to start a [`Node`].
#[derive(Default)]
pub struct NodeOptions {
    manifest: Option<String>,
    flags: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    /// The password with which commands and `get` sign in as `admin`.
    admin: Option<String>,
    tls: Option<Authority>,
}

impl NodeOptions {
    /// Applied at every start.
    pub fn manifest(mut self, text: &str) -> NodeOptions {
        self.manifest = Some(text.to_owned());
        self
    }

    pub fn flags(mut self, flags: &[&str]) -> NodeOptions {
        self.flags.extend(flags.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> NodeOptions {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// The node makes the user `admin`, as whom [`Node::run`] and [`Node::get`] then sign in.
    pub fn admin(mut self, password: &str) -> NodeOptions {
        self.admin = Some(password.to_owned());
        self.env("FATWOOD_ADMIN_PASSWORD", password)
    }

    /// With `node.pem` and `node.key` in its folder. It takes the authority's client certificates, and `ca.pem` is there.
    pub fn tls(mut self, authority: &Authority) -> NodeOptions {
        self.tls = Some(authority.clone());
        self.env("FATWOOD_TLS_CERT", "node.pem")
            .env("FATWOOD_TLS_KEY", "node.key")
            .env("FATWOOD_TLS_CLIENT_CA", "ca.pem")
    }

    /// Returns once the node says that it is ready.
    #[track_caller]
    pub fn start(self) -> Node {
        let folder = tempfile::tempdir().unwrap();
        let mut node = Node { process: None, options: self, kafka: Port::reserve(), http: Port::reserve(), folder };
        if let Some(authority) = &node.options.tls {
            node.write("ca.pem", authority.pem());
            authority.certify("node", node.folder());
        }
        node.restart();
        node
    }
}

/// Killed when dropped. If its test is failing, its log is printed.
pub struct Node {
    process: Option<Process>,
    options: NodeOptions,
    kafka: Port,
    http: Port,
    folder: TempDir,
}

impl Node {
    pub fn options() -> NodeOptions {
        NodeOptions::default()
    }

    #[track_caller]
    pub fn start() -> Node {
        Node::options().start()
    }

    #[track_caller]
    pub fn with_manifest(text: &str) -> Node {
        Node::options().manifest(text).start()
    }

    /// The Kafka listener, as `host:port`.
    pub fn kafka(&self) -> String {
        self.kafka.address.to_string()
    }

    /// UDP ports cannot be reserved, so each node has a loopback address of its own, made from a port that can.
    pub fn peer(&self) -> SocketAddr {
        let [high, low] = self.kafka.address.port().to_be_bytes();
        (Ipv4Addr::new(127, 70, high, low), 7092).into()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.options.tls.is_some() { "https" } else { "http" }, self.http.address)
    }

    /// The working folder of the node and of the commands run against it. Tests may keep files here.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// Everything written to standard error, over all starts.
    pub fn log(&self) -> String {
        read_text(&self.log_file())
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the node is not running").child.id()
    }

    /// The most resident memory that the process has had since it started.
    pub fn peak_rss_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the node has ended");
        peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
    }

    /// SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL).wait();
    }

    /// SIGTERM, which must end the node cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.signal(Signal::TERM).wait();
        assert!(status.success(), "the node did not stop cleanly: {status}");
    }

    /// Waits for the node to end by itself, and gives its exit code.
    #[track_caller]
    pub fn await_exit(&mut self) -> Option<i32> {
        self.process.take().expect("the node is not running").wait().code()
    }

    /// Starts the node on the same folder and ports, after stopping it if it runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.start_until("the node to be ready", |stdout| read_text(stdout).contains(READY));
    }

    /// Like [`Node::restart`], but waits only for the HTTP port.
    #[track_caller]
    pub fn launch(&mut self) {
        let http = self.http.address;
        self.start_until("the node to listen", |_| TcpStream::connect(http).is_ok());
    }

    /// Replaces those that it was given, from the next start on.
    pub fn set_flags(&mut self, flags: &[&str]) {
        self.options.flags = flags.iter().map(OsString::from).collect();
    }

    #[track_caller]
    fn start_until(&mut self, what: &str, has_started: impl Fn(&Path) -> bool) {
        if self.process.is_some() {
            self.stop();
        }
        let stdout = self.folder().join("node.out");
        let log = File::options().create(true).append(true).open(self.log_file()).unwrap();
        let mut command = self.serve_command();
        command.stdin(Stdio::null()).stdout(File::create(&stdout).unwrap()).stderr(log);

        let mut process = Process::spawn(&mut command);
        eventually(PATIENCE, what, || {
            assert_eq!(process.child.try_wait().unwrap(), None, "the node ended before it was ready");
            has_started(&stdout).then_some(())
        });
        self.process = Some(process);
    }

    /// Takes effect at the next start.
    #[cfg(feature = "cuda")]
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.options.env.push((name.into(), value.into()));
    }

    /// The command that starts this node, for tests of a start that must fail.
    pub fn serve_command(&self) -> Command {
        let mut command = fatwood();
        command.current_dir(self.folder()).arg("serve").arg("--data").arg(self.data_folder());
        command.args(["--kafka", &self.kafka(), "--http", &self.http.address.to_string()]);
        command.args(["--peer", &self.peer().to_string()]);
        if let Some(manifest) = &self.options.manifest {
            command.arg("--apply").arg(self.write("started.toml", manifest));
        }
        command.args(&self.options.flags).envs(self.options.env.iter().cloned());
        command
    }

    /// Runs `fatwood ARGS` against this node.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.run_with_input(args, b"")
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], stdin: &[u8]) -> Finished {
        let admin = self.options.admin.iter().flat_map(|it| [("FATWOOD_USER", "admin"), ("FATWOOD_PASSWORD", it)]);
        Finished::run(self.command().envs(admin).args(args), stdin)
    }

    /// `fatwood`, pointed at this node, with no credentials.
    pub fn command(&self) -> Command {
        let mut command = fatwood();
        command.current_dir(self.folder()).env("FATWOOD_URL", self.url());
        command.envs(self.options.tls.as_ref().map(|_| ("FATWOOD_CA_FILE", "ca.pem")));
        command
    }

    /// It trusts the node, and leaves each status to its caller.
    pub fn agent(&self) -> ureq::Agent {
        let authority = self.options.tls.as_ref().map(|_| self.folder().join("ca.pem"));
        let tls = fatwood::tls::Trust::read(authority.as_deref(), None).unwrap().for_http().unwrap();
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).tls_config(tls);
        config.timeout_global(Some(PATIENCE)).build().into()
    }

    /// Runs `fatwood apply` on a manifest with this text.
    #[track_caller]
    pub fn apply(&self, manifest: &str) -> Finished {
        self.write("applied.toml", manifest);
        self.run(&["apply", "applied.toml"])
    }

    /// What `fatwood status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run(&["status", "--json"]).json()
    }

    /// One row of the status, such as `status_of("pipelines", "support")`.
    #[track_caller]
    pub fn status_of(&self, section: &str, name: &str) -> Value {
        let status = self.status();
        let row = status[section].as_array().into_iter().flatten().find(|row| row["name"] == name);
        row.unwrap_or_else(|| panic!("no {name:?} among the {section} of {status}")).clone()
    }

    /// Waits until the pipeline has no lag, and gives its status.
    #[track_caller]
    pub fn drained(&self, pipeline: &str) -> Value {
        eventually(PATIENCE, &format!("the lag of {pipeline:?} to reach 0"), || {
            Some(self.status_of("pipelines", pipeline)).filter(|status| status["lag"] == 0)
        })
    }

    /// The status code and body of `GET path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut request = self.agent().get(format!("{}{path}", self.url()));
        if let Some(password) = &self.options.admin {
            request = request.header("authorization", basic("admin", password));
        }
        let mut response = request.call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// Writes a file into the working folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    fn log_file(&self) -> PathBuf {
        self.folder().join("node.log")
    }

    #[track_caller]
    fn signal(&mut self, signal: Signal) -> Process {
        let mut process = self.process.take().expect("the node is not running");
        assert_eq!(process.child.try_wait().unwrap(), None, "the node ended by itself");
        kill_process(Pid::from_child(&process.child), signal).unwrap();
        process
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read(self.log_file()).unwrap_or_default();
            eprintln!("---- log of the node on {} ----\n{}", self.kafka(), String::from_utf8_lossy(&log));
        }
    }
}

/// The value of an `Authorization` header.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
