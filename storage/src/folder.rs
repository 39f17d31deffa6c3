//! The data folder: ours, in a format we can read, and used by one process at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::{Kind, PREAMBLE_BYTES};
use crate::{LogError, disk};

const FORMAT_FILE: &str = "fatwood.format";
const LOCK_FILE: &str = "fatwood.lock";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the data folder {0} is in use by another Fatwood process; stop it, or choose another folder")]
    InUse(PathBuf),
    #[error("{path} is not a Fatwood data folder, and it already holds {found:?}; choose an empty or new folder")]
    Foreign { path: PathBuf, found: String },
    #[error(transparent)]
    File(#[from] LogError),
}

/// Holds the folder's lock until the last clone is dropped or the process dies.
#[derive(Clone, Debug)]
pub struct DataFolder {
    path: PathBuf,
    /// A copy that is only read may lack the file.
    _lock: Option<Arc<disk::File>>,
}

impl DataFolder {
    /// Creates the folder if need be. Someone else's folder is refused before anything is written to it.
    pub fn open(path: impl AsRef<Path>) -> Result<DataFolder, FolderError> {
        let path = path.as_ref().to_path_buf();
        disk::create_folder(&path)?;
        let names = disk::list(&path)?;
        if !names.iter().any(|name| name == FORMAT_FILE)
            && let Some(found) = names.into_iter().find(|name| !may_precede_format_file(name))
        {
            return Err(FolderError::Foreign { path, found });
        }

        let lock = disk::File::open_writable(&path.join(LOCK_FILE))?;
        if !lock.try_lock()? {
            return Err(FolderError::InUse(path));
        }

        let folder = DataFolder { path, _lock: Some(Arc::new(lock)) };
        if !folder.has_format()? {
            disk::replace(&folder.format_file(), &Kind::Folder.preamble())?;
        }
        Ok(folder)
    }

    /// Keeps a node from starting in the folder, which need not exist, but writes nothing and checks nothing else.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<DataFolder, FolderError> {
        let path = path.as_ref().to_path_buf();
        let lock = disk::File::open_if_present(&path.join(LOCK_FILE))?;
        if lock.as_ref().map(disk::File::try_lock_shared).transpose()? == Some(false) {
            return Err(FolderError::InUse(path));
        }
        Ok(DataFolder { path, _lock: lock.map(Arc::new) })
    }

    /// False without the file that names the format. A damaged one and a newer format are errors.
    pub fn has_format(&self) -> Result<bool, LogError> {
        let Some(bytes) = disk::read(&self.format_file(), PREAMBLE_BYTES)? else { return Ok(false) };
        Kind::Folder.strip_preamble(&self.format_file(), &bytes).map(|_| true)
    }

    pub fn format_file(&self) -> PathBuf {
        self.path.join(FORMAT_FILE)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What a fresh volume holds, or a first start that was interrupted.
fn may_precede_format_file(name: &str) -> bool {
    name == "lost+found" || name == LOCK_FILE || name.strip_suffix(disk::TEMPORARY_SUFFIX) == Some(FORMAT_FILE)
}
