//! Downloads one file: resumed, retried, shown and checked.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};

use super::HubError;
use super::client::Client;
use super::listing::RemoteFile;
use crate::telemetry::Activity;

const ATTEMPTS_MAX: u32 = 4;
/// Before the second attempt. Each later pause is three times the last.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Smaller files go by too quickly to be worth a bar or a line.
const SHOWN_BYTES_MIN: u64 = 4 << 20;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Download<'a> {
    pub client: &'a Client<'a>,
    pub file: RemoteFile<'a>,
    /// Where the content goes. What is there already is taken as its start.
    pub path: &'a Path,
    /// Counts the bytes that arrive.
    pub received: &'a AtomicU64,
}

impl Download<'_> {
    /// On success the whole file is at `path`, checked and synced.
    pub fn run(&self, bars: &MultiProgress) -> Result<(), HubError> {
        let output = File::options().read(true).append(true).create(true).open(self.path);
        let output = output.map_err(HubError::cache(self.path))?;
        let bar = self.show(bars);
        let (id, RemoteFile { path, size, .. }) = (self.client.id, self.file);
        let _activity = Activity::begin(format!("downloading {path} ({}) of {id}", HumanBytes(size)));
        let mut attempts = 0;
        loop {
            attempts += 1;
            let Err(error) = self.attempt(&output, &bar) else { return Ok(()) };
            let may_pass = match error {
                HubError::Interrupted { .. } | HubError::Corrupt { .. } | HubError::Busy { .. } => true,
                // A hub that was never there is reported at once.
                HubError::Unreachable { .. } => attempts > 1,
                _ => false,
            };
            if !may_pass || attempts == ATTEMPTS_MAX {
                return Err(error);
            }
            tracing::debug!("retrying: {error}");
            thread::sleep(RETRY_PAUSE * 3u32.pow(attempts - 1));
        }
    }

    fn attempt(&self, output: &File, bar: &ProgressBar) -> Result<(), HubError> {
        let disk = || HubError::cache(self.path);
        // Without a hash, nothing could tell whether an earlier start is sound.
        let kept = if self.file.sha256.is_some() { output.metadata().map_err(disk())?.len() } else { 0 };
        if kept == 0 || kept < self.file.size {
            let (content, start) = self.client.content(self.file.path, kept)?;
            output.set_len(start).map_err(disk())?;
            bar.set_position(start);
            bar.reset_eta();
            self.receive(bar.wrap_read(content), output, self.file.size - start)?;
        }
        if !self.is_sound(output).map_err(disk())? {
            output.set_len(0).map_err(disk())?;
            return Err(HubError::Corrupt { id: self.client.id.to_owned(), file: self.file.path.to_owned() });
        }
        output.sync_data().map_err(disk())
    }

    /// Copies by hand, because the network's errors are retried and the disk's are not.
    fn receive(&self, content: impl Read, mut output: &File, expected_bytes: u64) -> Result<(), HubError> {
        // One byte too many shows that the file is not the listed one, and the rest never reaches the disk.
        let mut content = content.take(expected_bytes.saturating_add(1));
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let bytes = content.read(&mut buffer).map_err(|error| HubError::Interrupted {
                id: self.client.id.to_owned(),
                file: self.file.path.to_owned(),
                reason: error.to_string(),
            })?;
            if bytes == 0 {
                return Ok(());
            }
            self.received.fetch_add(bytes as u64, Ordering::Relaxed);
            output.write_all(&buffer[..bytes]).map_err(HubError::cache(self.path))?;
        }
    }

    fn is_sound(&self, mut output: &File) -> io::Result<bool> {
        let mut hasher = Sha256::new();
        output.rewind()?;
        let size = io::copy(&mut output, &mut hasher)?;
        Ok(size == self.file.size && self.file.sha256.is_none_or(|listed| listed == format!("{:x}", hasher.finalize())))
    }

    fn show(&self, bars: &MultiProgress) -> ProgressBar {
        let (id, RemoteFile { path, size, .. }) = (self.client.id, self.file);
        if size < SHOWN_BYTES_MIN {
            return ProgressBar::hidden();
        }
        if bars.is_hidden() {
            tracing::info!("downloading {path} ({}) of {id}", HumanBytes(size));
        }
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = ProgressBar::new(size).with_style(style.expect("the template is valid"));
        bars.add(bar.with_message(id.to_owned()).with_finish(ProgressFinish::AndClear))
    }
}
