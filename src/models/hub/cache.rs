//! One model's part of the Hugging Face cache, laid out as Python's library does so that the two share files.
//!
//! ```text
//! models--OWNER--NAME/refs/BRANCH              the commit that the branch last had
//!                     trees/COMMIT.json        the commit's files
//!                     blobs/ID                 a file's content, under its hash
//!                     snapshots/COMMIT/FILE    a relative link to the blob
//! .locks/models--OWNER--NAME/ID.lock           held while that blob is written
//! ```
//!
//! Every file appears under its name whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::HubError;
use super::listing::{Listing, RemoteFile, is_commit};

pub struct ModelCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl ModelCache {
    pub fn new(root: &Path, id: &str) -> ModelCache {
        let name = format!("models--{}", id.replace('/', "--"));
        ModelCache { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn save_commit(&self, revision: &str, commit: &str) -> Result<(), HubError> {
        let path = self.folder.join("refs").join(revision);
        replace(&path, commit.as_bytes()).map_err(HubError::cache(&path))
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        Listing::from_json(&fs::read(self.listing_path(commit)).ok()?)
    }

    pub fn save_listing(&self, commit: &str, listing: &Listing) -> Result<(), HubError> {
        let path = self.listing_path(commit);
        let json = serde_json::to_vec_pretty(listing).expect("plain data always encodes");
        replace(&path, &json).map_err(HubError::cache(&path))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Puts `file` in the commit's snapshot. If its content is missing too, `download` must complete it at the path
    /// that it is given, where an earlier attempt may have left a start.
    pub fn ensure(
        &self,
        commit: &str,
        file: RemoteFile,
        download: impl FnOnce(&Path) -> Result<(), HubError>,
    ) -> Result<(), HubError> {
        let link = self.snapshot(commit).join(file.path);
        let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|found| found.len() == file.size);
        if is_whole(&link) {
            return Ok(());
        }

        let lock_path = self.locks.join(format!("{}.lock", file.blob));
        let _lock = lock(&lock_path).map_err(HubError::cache(&lock_path))?;
        let blob = self.folder.join("blobs").join(file.blob);
        if !is_whole(&blob) {
            let partial = blob.with_extension("incomplete");
            create_parent(&blob).map_err(HubError::cache(&blob))?;
            download(&partial)?;
            fs::rename(&partial, &blob).map_err(HubError::cache(&blob))?;
        }
        if !is_whole(&link) {
            let up = "../".repeat(file.path.split('/').count() + 1);
            relink(&link, &format!("{up}blobs/{}", file.blob)).map_err(HubError::cache(&link))?;
        }
        Ok(())
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().expect("a file in the cache has a folder");
    fs::create_dir_all(parent)?;
    Ok(parent)
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // Left to the umask like any other file, since several users may share a cache.
    let permissions = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(create_parent(path)?)?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

fn relink(link: &Path, target: &str) -> io::Result<()> {
    create_parent(link)?;
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    symlink(target, link)
}

/// Waits for any other process that writes the same blob. The lock goes with the file, or with the process.
fn lock(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    let file = File::create(path)?;
    if file.try_lock().is_err() {
        tracing::info!("waiting for another download that holds {}", path.display());
        file.lock()?;
    }
    Ok(file)
}
