//! Stands in for systemd's end of `Type=notify`.

use std::fs::{self, Permissions};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::wait::{PATIENCE, eventually};

/// The lines that a node has sent, such as `READY=1`. If its test is failing, they are printed.
pub struct Notices {
    folder: TempDir,
    socket: UnixDatagram,
    heard: Arc<Mutex<Heard>>,
}

#[derive(Default)]
struct Heard {
    lines: Vec<String>,
    /// How many of them [`Notices::expect`] has gone past.
    passed: usize,
}

impl Notices {
    /// Any user may write to the socket.
    pub fn listen() -> Notices {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let socket = UnixDatagram::bind(folder.path().join("notify")).unwrap();
        let notices = Notices { folder, socket, heard: Arc::default() };
        fs::set_permissions(notices.folder.path(), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(notices.path(), Permissions::from_mode(0o777)).unwrap();

        let (socket, heard) = (notices.socket.try_clone().unwrap(), notices.heard.clone());
        thread::spawn(move || {
            let mut message = [0; 4096];
            while let Ok(length @ 1..) = socket.recv(&mut message) {
                heard.lock().lines.extend(String::from_utf8_lossy(&message[..length]).lines().map(str::to_owned));
            }
        });
        notices
    }

    /// For `NOTIFY_SOCKET`.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("notify")
    }

    /// Waits for a line that begins with `start`, after the one that was last expected. A message's status comes before
    /// its other lines.
    #[track_caller]
    pub fn expect(&self, start: &str) -> String {
        eventually(PATIENCE, &format!("the node to send {start}"), || {
            let mut heard = self.heard.lock();
            heard.passed += 1 + heard.lines[heard.passed..].iter().position(|line| line.starts_with(start))?;
            Some(heard.lines[heard.passed - 1].clone())
        })
    }

    pub fn all(&self) -> Vec<String> {
        self.heard.lock().lines.clone()
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        if thread::panicking() {
            let mut lines = self.all();
            lines.dedup();
            eprintln!("---- sent to systemd ----\n{}", lines.join("\n"));
        }
    }
}
