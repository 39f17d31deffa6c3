//! Every file system call that the crate makes, so that there is one place to reason about durability and to inject
//! faults.

#[cfg(test)]
pub mod faults;

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, UNIX_EPOCH};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{LogError, tally};
#[cfg(test)]
use faults::intercept;

/// Ends the name of a file that [`replace`] has not finished.
pub const TEMPORARY_SUFFIX: &str = ".tmp";

/// A call that changes what is on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Write,
    Resize,
    Sync,
    SyncFolder,
    Rename,
    Remove,
}

#[cfg(not(test))]
fn intercept(_: Call, _: &Path, call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    call()
}

/// An open file. All access is positional, so threads share it freely.
#[derive(Debug)]
pub struct File {
    file: fs::File,
    path: PathBuf,
}

impl File {
    pub fn open(path: &Path) -> Result<File, LogError> {
        File::with(OpenOptions::new().read(true), path)
    }

    /// `None` if the file does not exist.
    pub fn open_if_present(path: &Path) -> Result<Option<File>, LogError> {
        match File::open(path) {
            Err(LogError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// Opens for reading and writing, and creates the file if it is missing.
    pub fn open_writable(path: &Path) -> Result<File, LogError> {
        File::with(OpenOptions::new().read(true).write(true).create(true), path)
    }

    fn with(options: &OpenOptions, path: &Path) -> Result<File, LogError> {
        Ok(File { file: options.open(path).map_err(failed("open", path))?, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size_bytes(&self) -> Result<u64, LogError> {
        Ok(self.file.metadata().map_err(failed("inspect", &self.path))?.len())
    }

    /// Returns fewer than `length` bytes only where the file ends.
    pub fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>, LogError> {
        let (mut bytes, mut filled) = (vec![0; length], 0);
        while filled < length {
            match self.file.read_at(&mut bytes[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed("read", &self.path)(error)),
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// A failure may leave any prefix of `bytes` in the file.
    pub fn write_at(&self, position: u64, bytes: &[u8]) -> Result<(), LogError> {
        intercept(Call::Write, &self.path, || self.file.write_all_at(bytes, position))
            .map_err(failed("write", &self.path))?;
        tally::BYTES_WRITTEN.add(bytes.len() as u64);
        Ok(())
    }

    pub fn resize(&self, size_bytes: u64) -> Result<(), LogError> {
        intercept(Call::Resize, &self.path, || self.file.set_len(size_bytes)).map_err(failed("resize", &self.path))
    }

    pub fn sync(&self) -> Result<(), LogError> {
        self.timed_sync(Call::Sync, fs::File::sync_data)
    }

    fn sync_entries(&self) -> Result<(), LogError> {
        self.timed_sync(Call::SyncFolder, fs::File::sync_all)
    }

    fn timed_sync(&self, call: Call, sync: fn(&fs::File) -> io::Result<()>) -> Result<(), LogError> {
        let started = Instant::now();
        let outcome = intercept(call, &self.path, || sync(&self.file));
        tally::count_sync(started.elapsed());
        outcome.map_err(|cause| LogError::Sync { path: self.path.clone(), cause })
    }

    /// Takes an exclusive lock that lasts until the file is closed. False if someone else holds it.
    pub fn try_lock(&self) -> Result<bool, LogError> {
        self.is_locked(self.file.try_lock())
    }

    /// Like [`File::try_lock`], but others may share it.
    pub fn try_lock_shared(&self) -> Result<bool, LogError> {
        self.is_locked(self.file.try_lock_shared())
    }

    fn is_locked(&self, attempt: Result<(), TryLockError>) -> Result<bool, LogError> {
        match attempt {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(failed("lock", &self.path)(error)),
        }
    }
}

/// The first `limit` bytes of a file, or `None` if it does not exist.
pub fn read(path: &Path, limit: usize) -> Result<Option<Vec<u8>>, LogError> {
    let Some(file) = File::open_if_present(path)? else { return Ok(None) };
    file.read_at(0, file.size_bytes()?.min(limit as u64) as usize).map(Some)
}

/// Durably gives `path` these contents; a crash leaves the old ones or the new. So does [`LogError::Sync`], while any
/// other error leaves the old.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<File, LogError> {
    let folder = File::open(parent(path))?;
    let temporary = temporary_for(path);
    let file = File::with(OpenOptions::new().read(true).write(true).create(true).truncate(true), &temporary)?;
    if let Err(error) = file.write_at(0, bytes).and_then(|()| file.sync()).and_then(|()| rename(&temporary, path)) {
        // If this fails too, the next start removes the file.
        drop(intercept(Call::Remove, &temporary, || fs::remove_file(&temporary)));
        return Err(error);
    }
    folder.sync_entries()?;
    Ok(File { file: file.file, path: path.into() })
}

pub fn temporary_for(path: &Path) -> PathBuf {
    let mut temporary = path.to_path_buf();
    temporary.as_mut_os_string().push(TEMPORARY_SUFFIX);
    temporary
}

/// Durable once the folder has been synced.
pub fn rename(from: &Path, to: &Path) -> Result<(), LogError> {
    intercept(Call::Rename, to, || fs::rename(from, to)).map_err(failed("replace", to))
}

/// Durably removes a file, if it exists.
pub fn remove(path: &Path) -> Result<(), LogError> {
    let folder = File::open(parent(path))?;
    match intercept(Call::Remove, path, || fs::remove_file(path)) {
        Ok(()) => folder.sync_entries(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(failed("remove", path)(error)),
    }
}

/// Durably gives each of two neighbouring folders the other's name, in one step.
pub fn exchange(one: &Path, other: &Path) -> Result<(), LogError> {
    let swap = || Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?);
    intercept(Call::Rename, one, swap).map_err(failed("replace", one))?;
    sync_folder(parent(one))
}

/// Removes a folder with all that it holds, if it exists. A crash may leave part of it.
pub fn remove_folder(path: &Path) -> Result<(), LogError> {
    if !path.exists() {
        return Ok(());
    }
    intercept(Call::Remove, path, || fs::remove_dir_all(path)).map_err(failed("remove", path))
}

/// Durably creates a folder and its missing ancestors.
pub fn create_folder(path: &Path) -> Result<(), LogError> {
    if path.is_dir() {
        return Ok(());
    }
    if parent(path) != path {
        create_folder(parent(path))?;
    }
    // Unlike `create_dir`, this accepts a folder that another thread has just made.
    fs::create_dir_all(path).map_err(failed("create the folder", path))?;
    sync_folder(parent(path))
}

pub fn sync_folder(path: &Path) -> Result<(), LogError> {
    File::open(path)?.sync_entries()
}

/// The names in a folder, sorted.
pub fn list(folder: &Path) -> Result<Vec<String>, LogError> {
    let names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect());
    let mut names: Vec<String> = names.map_err(failed("list", folder))?;
    names.sort_unstable();
    Ok(names)
}

/// When a file was last written, in milliseconds since 1970.
pub fn modified_ms(path: &Path) -> Result<i64, LogError> {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified()).map_err(failed("inspect", path))?;
    Ok(modified.duration_since(UNIX_EPOCH).map_or(0, |since| i64::try_from(since.as_millis()).unwrap_or(i64::MAX)))
}

/// For a write that can be left for later: a full disk is `false` instead of an error.
pub fn had_room(outcome: Result<(), LogError>) -> Result<bool, LogError> {
    match outcome {
        Err(LogError::DiskFull { .. }) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> LogError {
    move |cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => LogError::DiskFull { path: path.into() },
        _ => LogError::Io { action, path: path.into(), cause },
    }
}
