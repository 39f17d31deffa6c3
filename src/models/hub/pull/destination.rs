//! The folder that a pull fills. It is filled in place, since it may be the root of a removable disk.
//!
//! ```text
//! SHA256SUMS       a comment that names the model and its commit, and at the end the files' digests
//! .pulling/BLOB    a file on its way
//! ```

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::PullError;
use crate::models::folder::{Inventory, Layout};
use crate::models::hub::listing::RemoteFile;

const SUMS_FILE: &str = "SHA256SUMS";
const STAGE: &str = ".pulling";
const HEADING_START: &str = "# fatwood model pull ";

pub struct Destination {
    folder: PathBuf,
    heading: String,
    /// The folder itself, locked.
    handle: File,
}

impl Destination {
    /// Refuses a folder that holds anything but an earlier pull of this model, at `commit` if that is known.
    pub fn check(folder: &Path, id: &str, commit: Option<&str>) -> Result<(), PullError> {
        let sums = fs::read_to_string(folder.join(SUMS_FILE)).unwrap_or_default();
        let pulled = sums.lines().next().and_then(|line| line.strip_prefix(HEADING_START)?.split_once(" --revision "));
        let found = match pulled {
            Some((held, at)) if held == id && commit.is_none_or(|commit| commit == at) => None,
            Some((held, at)) => Some(format!("{held} at commit {at}")),
            None => stranger(folder).map_err(PullError::disk(folder))?.map(|name| format!("{name:?}")),
        };
        found.map_or(Ok(()), |found| Err(PullError::Occupied { folder: folder.to_owned(), found }))
    }

    /// Creates the folder if need be, and keeps other pulls out of it.
    pub fn claim(
        folder: &Path,
        layout: Layout,
        id: &str,
        commit: &str,
        files: &[RemoteFile],
    ) -> Result<Destination, PullError> {
        let handle = create_readable(folder).and_then(|()| File::open(folder)).map_err(PullError::disk(folder))?;
        // A file system that has no locks is no reason to give up.
        if let Err(TryLockError::WouldBlock) = handle.try_lock() {
            return Err(PullError::Busy(folder.to_owned()));
        }
        Destination::check(folder, id, Some(commit))?;
        let present = layout.small_files().filter(|name| folder.join(name).exists()).map(str::to_owned);
        let mut read = present.chain(layout.weights(folder).map_err(PullError::disk(folder))?);
        if let Some(name) = read.find(|name| files.iter().all(|file| file.path != name)) {
            let found = format!("{name:?}, which would change the model");
            return Err(PullError::Occupied { folder: folder.to_owned(), found });
        }

        let heading = format!("{HEADING_START}{id} --revision {commit}\n");
        let destination = Destination { folder: folder.to_owned(), heading, handle };
        open_to_all(folder, 0o555);
        if !folder.join(SUMS_FILE).exists() {
            destination.write_sums("")?;
        }
        Ok(destination)
    }

    pub fn withdraw(&self, name: &str) -> Result<(), PullError> {
        let path = self.folder.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| self.handle.sync_all()).map_err(PullError::disk(&path)),
        }
    }

    /// `bring` must complete the file at its first path, and rename it to its second.
    pub fn add(
        &self,
        file: RemoteFile,
        bring: impl FnOnce(&Path, &Path) -> Result<(), PullError>,
    ) -> Result<(), PullError> {
        let whole = self.folder.join(file.path);
        bring(&self.stage()?.join(file.blob), &whole)?;
        let mut folders = whole.ancestors().skip(1).take(file.path.split('/').count());
        folders.try_for_each(|folder| File::open(folder)?.sync_all()).map_err(PullError::disk(&whole))
    }

    pub fn finish(self, inventory: &Inventory) -> Result<(), PullError> {
        inventory.files.iter().for_each(|item| open_to_all(&self.folder.join(&item.name), 0o444));
        let sums = inventory.sums();
        if !fs::read_to_string(self.folder.join(SUMS_FILE)).is_ok_and(|held| held == self.heading.clone() + &sums) {
            self.write_sums(&sums)?;
        }
        let stage = self.folder.join(STAGE);
        if stage.exists() { fs::remove_dir_all(&stage).map_err(PullError::disk(&stage)) } else { Ok(()) }
    }

    fn stage(&self) -> Result<PathBuf, PullError> {
        let stage = self.folder.join(STAGE);
        fs::create_dir_all(&stage).map_err(PullError::disk(&stage))?;
        Ok(stage)
    }

    fn write_sums(&self, sums: &str) -> Result<(), PullError> {
        let (partial, whole) = (self.stage()?.join(SUMS_FILE), self.folder.join(SUMS_FILE));
        let write = || {
            let mut file = File::create(&partial)?;
            write!(file, "{}{sums}", self.heading)?;
            file.sync_data()?;
            open_to_all(&partial, 0o444);
            fs::rename(&partial, &whole)?;
            self.handle.sync_all()
        };
        write().map_err(PullError::disk(&whole))
    }
}

/// The first name in `folder` that neither a fresh disk nor a pull that had barely begun would have left there.
fn stranger(folder: &Path) -> io::Result<Option<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let names = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(names.filter(|name| name != STAGE && name != "lost+found").min())
}

/// Creates a folder and its missing ancestors, for every user to read whatever the umask.
pub fn create_readable(folder: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(folder.ancestors().take_while(|ancestor| !ancestor.exists()));
    fs::create_dir_all(folder)?;
    missing.into_iter().for_each(|made| open_to_all(made, 0o555));
    Ok(())
}

/// The service runs as a user of its own. A disk that keeps no modes refuses this, and does not need it.
fn open_to_all(path: &Path, bits: u32) {
    let widen =
        |found: fs::Metadata| fs::set_permissions(path, Permissions::from_mode(found.permissions().mode() | bits));
    drop(fs::metadata(path).and_then(widen));
}
