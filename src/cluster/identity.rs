//! Small text files that say whose a folder is. Everything here blocks.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use tempfile::NamedTempFile;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("cannot read or write {}: {reason}", path.display())]
    Io { path: PathBuf, reason: io::Error },
    #[error("{} does not hold what Fatwood wrote to it; restore it from a backup", path.display())]
    Garbled { path: PathBuf },
}

/// The value in the file at `path`. If there is no such file, `first` is written to it.
pub fn remember<T: Display + FromStr>(path: PathBuf, first: T) -> Result<T, IdentityError> {
    recall(&path)?.map_or_else(|| replace(&path, &first).map(|()| first), Ok)
}

/// The value in the file at `path`, if there is such a file.
pub fn recall<T: FromStr>(path: &Path) -> Result<Option<T>, IdentityError> {
    let garbled = |_| IdentityError::Garbled { path: path.to_owned() };
    match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).trim().parse().map(Some).map_err(garbled),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(reason) => Err(IdentityError::Io { path: path.to_owned(), reason }),
    }
}

/// Durably, and for only the owner to read.
pub fn replace(path: &Path, value: impl Display) -> Result<(), IdentityError> {
    let write = || {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut file = NamedTempFile::new_in(folder)?;
        writeln!(file, "{value}")?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|reason| IdentityError::Io { path: path.to_owned(), reason })
}
