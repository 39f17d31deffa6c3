//! `fatwood backup`

use std::io::{self, Read, Write, stderr, stdout};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;

use super::remote::Remote;
use crate::backup::{self, Vacancy};

/// Longer than a node waits for anything. One that is frozen must not hang a scheduled backup for ever.
const SILENCE_MAX: Duration = Duration::from_secs(300);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_QUEUED_MAX: usize = 16;

#[derive(clap::Args)]
pub struct Backup {
    /// An empty or new folder on this machine
    dest: PathBuf,

    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let folder = Vacancy::take(&self.dest)?;
        let examined = backup::receive(Download::start(self.remote.clone())?, &folder)?;
        if let Err(error) = self.remote.confirm_backup(examined.contents.id) {
            let _ =
                writeln!(stderr(), "warning: the backup is complete, but the node's metrics do not count it: {error}");
        }
        let (contents, size) = (examined.contents, ByteSize(examined.size_bytes));
        Ok(writeln!(stdout(), "Backed up {contents} to {} ({size}).", self.dest.display())?)
    }
}

/// The node's answer, read on a thread of its own: it arrives while the disk is written, and silence can be timed.
struct Download {
    chunks: Receiver<io::Result<Bytes>>,
    chunk: Bytes,
}

impl Download {
    fn start(remote: Remote) -> Result<Download> {
        let ((answer, answered), (sender, chunks)) = (mpsc::sync_channel(1), mpsc::sync_channel(CHUNKS_QUEUED_MAX));
        thread::spawn(move || match remote.backup() {
            Ok(body) => {
                drop(answer.send(Ok(())));
                pump(body, &sender);
            }
            Err(error) => drop(answer.send(Err(error))),
        });
        answered.recv_timeout(SILENCE_MAX).map_err(|_| anyhow!(silence()))??;
        Ok(Download { chunks, chunk: Bytes::new() })
    }
}

fn pump(mut body: impl Read, chunks: &SyncSender<io::Result<Bytes>>) {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = body.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        let is_last = !matches!(read, Ok(CHUNK_BYTES));
        if chunks.send(read.map(|_| chunk.into())).is_err() || is_last {
            return;
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = match self.chunks.recv_timeout(SILENCE_MAX) {
                Ok(chunk) => chunk?,
                Err(RecvTimeoutError::Disconnected) => Bytes::new(),
                Err(RecvTimeoutError::Timeout) => return Err(io::Error::other(silence())),
            };
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

fn silence() -> String {
    format!("the node has sent nothing for {}", humantime::format_duration(SILENCE_MAX))
}
