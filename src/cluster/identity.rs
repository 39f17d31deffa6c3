//! One-line files that say whose a folder is. Each is written once and never changed.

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
    #[error("{} does not hold an id; restore it from a backup", path.display())]
    Garbled { path: PathBuf },
}

/// The id in the file `name` of `folder`. If there is no such file, `first` is written to it. Blocks.
pub fn remember<T: Display + FromStr>(folder: &Path, name: &str, first: T) -> Result<T, IdentityError> {
    let path = folder.join(name);
    let outcome = match fs::read_to_string(&path) {
        Ok(text) => return text.trim().parse().map_err(|_| IdentityError::Garbled { path }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => write_durably(folder, &path, &first),
        Err(error) => Err(error),
    };
    outcome.map(|()| first).map_err(|reason| IdentityError::Io { path, reason })
}

fn write_durably(folder: &Path, path: &Path, id: &impl Display) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{id}")?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
