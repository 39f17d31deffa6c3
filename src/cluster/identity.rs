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
    match fs::read_to_string(&path) {
        Ok(text) => text.trim().parse().map_err(|_| IdentityError::Garbled { path }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => replace(&path, &first).map(|()| first),
        Err(reason) => Err(IdentityError::Io { path, reason }),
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
