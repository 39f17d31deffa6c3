//! A backup in its folder: one file, which gets its name only once it is checked and synced. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::reader::{Reader, Stop};
use super::{Contents, Examined, Fault, Part, StoreError};
use crate::cluster::catalog::PartitionId;

const FILE: &str = "fatwood.backup";
const PARTIAL_FILE: &str = "fatwood.backup.partial";
/// Small frames share a write. Large ones pass the buffer by.
const BUFFER_BYTES: usize = 64 << 10;

/// A folder that was empty, or was not there. In that case it goes again unless something is left in it.
pub struct Vacancy {
    path: PathBuf,
    is_new: bool,
}

impl Vacancy {
    pub fn take(path: &Path) -> Result<Vacancy, StoreError> {
        let vacancy = Vacancy { path: path.to_owned(), is_new: !path.exists() };
        fs::create_dir_all(path).map_err(StoreError::at(path))?;
        vacancy.check_empty(None)?;
        Ok(vacancy)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What a fresh volume holds does not count, nor does the caller's `own` entry.
    pub fn check_empty(&self, own: Option<&str>) -> Result<(), StoreError> {
        for entry in fs::read_dir(&self.path).map_err(StoreError::at(&self.path))? {
            let found = entry.map_err(StoreError::at(&self.path))?.file_name().to_string_lossy().into_owned();
            if found != "lost+found" && Some(found.as_str()) != own {
                return Err(StoreError::Occupied { folder: self.path.clone(), found });
            }
        }
        Ok(())
    }

    /// Durably moves `from` into the folder.
    pub fn admit(&self, from: &Path, name: impl AsRef<Path>) -> Result<(), StoreError> {
        let sync = |folder: &Path| File::open(folder)?.sync_all();
        let moved = fs::rename(from, self.path.join(name)).and_then(|()| sync(&self.path));
        moved
            .and_then(|()| if self.is_new { sync(&self.path.join("..")) } else { Ok(()) })
            .map_err(StoreError::at(from))
    }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        if self.is_new {
            // It fails if the folder has been filled.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Checks a backup as it arrives from `source`, and stores it. After a failure nothing is left.
pub fn receive(source: impl Read, folder: &Vacancy) -> Result<Examined, StoreError> {
    let partial = folder.path().join(PARTIAL_FILE);
    // It holds every record, so it is for its owner alone.
    let file =
        File::options().write(true).create_new(true).mode(0o600).open(&partial).map_err(StoreError::at(&partial))?;
    let mut tee = Tee { source, copy: BufWriter::with_capacity(BUFFER_BYTES, &file), failure: None };
    let stored = match (Reader::open(&mut tee).and_then(Reader::check), tee.failure.take()) {
        (_, Some(cause)) => Err(StoreError::Io { path: partial.clone(), cause }),
        (Err(Fault::Failed(reason)), _) => Err(StoreError::Failed(reason)),
        (Err(fault), _) => Err(StoreError::Broken(fault)),
        (Ok(examined), _) => {
            let synced = tee.copy.flush().and_then(|()| file.sync_all()).map_err(StoreError::at(&partial));
            synced.and_then(|()| folder.admit(&partial, FILE)).map(|()| examined)
        }
    };
    stored.inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Writes all that is read.
struct Tee<R, W> {
    source: R,
    copy: W,
    /// Of a write, which the reader would blame on the source.
    failure: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.failure = self.copy.write_all(&buffer[..count]).err();
        if self.failure.is_none() { Ok(count) } else { Err(io::ErrorKind::Other.into()) }
    }
}

/// A stored backup, of which only the contents have been read.
pub struct Archive {
    file: PathBuf,
    reader: Reader<BufReader<File>>,
}

impl Archive {
    /// `source` is the backup's folder, or its file.
    pub fn open(source: &Path) -> Result<Archive, StoreError> {
        let (file, partial) = (source.join(FILE), source.join(PARTIAL_FILE));
        if partial.exists() && !file.exists() {
            return Err(StoreError::Unfinished(partial));
        }
        let file = if source.is_dir() { file } else { source.to_owned() };
        let opened = File::open(&file).map_err(Fault::from);
        match opened.and_then(|opened| Reader::open(BufReader::with_capacity(BUFFER_BYTES, opened))) {
            Ok(reader) => Ok(Archive { file, reader }),
            Err(fault) => Err(StoreError::File { file, fault }),
        }
    }

    pub fn contents(&self) -> &Contents {
        &self.reader.contents
    }

    /// `visit` sees each part of each partition, once that part has passed its checks.
    pub fn read<E: From<StoreError>>(
        self,
        visit: impl FnMut(PartitionId, Part) -> Result<(), E>,
    ) -> Result<Examined, E> {
        self.reader.read(visit).map_err(|stop| match stop {
            Stop::Fault(fault) => StoreError::File { file: self.file, fault }.into(),
            Stop::Visitor(error) => error,
        })
    }

    pub fn check(self) -> Result<Examined, StoreError> {
        self.read(|_, _| Ok(()))
    }
}
