//! Fetches a model into a plain folder that depends on no cache. The cache is read, but never written.

mod destination;
mod trial;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fatwood_engine::LoadError;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use self::destination::Destination;
use super::client::Client;
use super::download::Download;
use super::listing::{RemoteFile, is_commit};
use super::{Hub, HubError, REVISION_DEFAULT};
use crate::models::folder::{Inventory, Layout};

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error(transparent)]
    Hub(HubError),
    #[error("model {0:?} has neither tokenizer.json nor vocab.txt; use one that has")]
    NoTokenizer(String),
    #[error("{} already holds {found}; choose a new or empty folder with --to", folder.display())]
    Occupied { folder: PathBuf, found: String },
    #[error("another pull is writing to {}; wait for it to end", .0.display())]
    Busy(PathBuf),
    #[error("cannot write {}: {error}; fix that and pull again, which resumes", path.display())]
    Disk { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl PullError {
    fn disk(path: &Path) -> impl FnOnce(io::Error) -> PullError {
        move |error| PullError::Disk { path: path.to_owned(), error }
    }
}

impl From<HubError> for PullError {
    fn from(error: HubError) -> PullError {
        match error {
            HubError::Cache { path, error } => PullError::Disk { path, error },
            error => PullError::Hub(error),
        }
    }
}

pub struct Pulled {
    pub commit: String,
    pub layout: Layout,
    /// The folder's revision, from which a `version` is made.
    pub digest: String,
    pub bytes: u64,
    /// Whether no file had to be fetched.
    pub was_whole: bool,
}

impl Hub {
    /// `announce` is told the name and the size of each file that `folder` lacks, as its turn comes.
    pub fn pull(
        &self,
        id: &str,
        revision: Option<&str>,
        folder: &Path,
        announce: impl Fn(&str, u64),
    ) -> Result<Pulled, PullError> {
        Destination::check(folder, id, None)?;
        let commit = self.resolve(id, revision.unwrap_or(REVISION_DEFAULT))?;
        Destination::check(folder, id, Some(&commit))?;
        let (client, cache) = self.open(id, &commit)?;
        let listing = cache.listing(&commit).map_or_else(|| client.listing(), Ok)?;
        let layout = listing.layout();
        let (config, mut files) = (listing.config(layout, id)?, listing.needed(layout, id)?);

        let scratch = tempfile::tempdir().map_err(PullError::disk(&std::env::temp_dir()))?;
        let nearby = [scratch.path().to_owned(), folder.to_owned(), cache.snapshot(&commit)];
        let supply = Supply { hub: self, client, nearby };
        for &file in files.iter().filter(|file| layout.small_files().any(|name| name == file.path)) {
            supply.bring(file, &scratch.path().join(file.blob), &scratch.path().join(file.path))?;
        }
        match layout {
            Layout::Whole => trial::run(id, scratch.path())?,
            Layout::Adapter => {
                layout.inspect(scratch.path()).map_err(|error| trial::refusal(id, scratch.path(), error))?
            }
        }

        let destination = Destination::claim(folder, layout, id, &commit, &files)?;
        let known = files.iter().filter_map(|file| Some((file.path.to_owned(), file.sha256?.to_owned())));
        let (known, bytes) = (HashMap::from_iter(known), files.iter().map(|file| file.size).sum());
        files.retain(|&file| !holds(&folder.join(file.path), file));
        let was_whole = files.is_empty();
        if !was_whole {
            // Nothing loads a folder without this file, so it goes first and comes last.
            destination.withdraw(config.path)?;
            files.retain(|file| file.path != config.path);
            files.push(config);
        }
        for file in files {
            announce(file.path, file.size);
            destination.add(file, |partial, whole| supply.bring(file, partial, whole))?;
        }
        let inventory = Inventory::trusting(folder, layout, &known)?;
        destination.finish(&inventory)?;
        Ok(Pulled { digest: inventory.digest(), commit: commit.clone(), layout, bytes, was_whole })
    }

    /// Like [`Hub::pin`], for a user who may have no cache to write to.
    fn resolve(&self, id: &str, revision: &str) -> Result<String, HubError> {
        let (client, cache) = self.open(id, revision)?;
        if is_commit(revision) {
            return Ok(revision.to_owned());
        }
        client.commit(None).or_else(|error| cache.commit_of(revision).filter(|_| error.is_outage()).ok_or(error))
    }
}

/// Where a commit's files can be had.
struct Supply<'a> {
    hub: &'a Hub,
    client: Client<'a>,
    /// Folders that may hold some of them already.
    nearby: [PathBuf; 3],
}

impl Supply<'_> {
    /// Completes `file` at `partial`, where an earlier attempt may have left a start, checks it and names it `whole`.
    fn bring(&self, file: RemoteFile, partial: &Path, whole: &Path) -> Result<(), PullError> {
        let mut copies = self.nearby.iter().map(|folder| folder.join(file.path));
        if let Some(copy) = copies.find(|copy| holds(copy, file)) {
            let write = || {
                let mut output = File::create(partial)?;
                io::copy(&mut File::open(copy)?, &mut output).and_then(|_| output.sync_data())
            };
            write().map_err(PullError::disk(partial))?;
        } else {
            Download { client: &self.client, file, path: partial, received: &self.hub.received }.run(&self.hub.bars)?;
            // A download checks only the files that have a SHA-256.
            if file.sha256.is_none() && !holds(partial, file) {
                return Err(HubError::Corrupt { id: self.client.id.to_owned(), file: file.path.to_owned() }.into());
            }
        }
        let folder = whole.parent().expect("a model's file is in a folder");
        destination::create_readable(folder).and_then(|()| fs::rename(partial, whole)).map_err(PullError::disk(whole))
    }
}

/// Whether `path` has the content that the hub lists: by its SHA-256, or for a small file by its id in Git.
fn holds(path: &Path, file: RemoteFile) -> bool {
    let digest = || -> io::Result<String> {
        let mut hash = Context::new(if file.sha256.is_some() { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
        if file.sha256.is_none() {
            hash.update(format!("blob {}\0", file.size).as_bytes());
        }
        let (mut content, mut buffer) = (File::open(path)?, vec![0; 256 << 10]);
        while let bytes @ 1.. = content.read(&mut buffer)? {
            hash.update(&buffer[..bytes]);
        }
        Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    };
    fs::metadata(path).is_ok_and(|found| found.len() == file.size) && digest().is_ok_and(|digest| digest == file.blob)
}
