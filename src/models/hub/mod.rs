//! Fetches models from the Hugging Face hub into the standard cache. Everything here blocks.

mod cache;
mod client;
mod download;
mod error;
mod listing;
#[cfg(test)]
mod mock;
mod pull;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::MultiProgress;

use self::cache::ModelCache;
use self::client::Client;
use self::download::Download;
pub use self::error::HubError;
use self::listing::{Listing, RemoteFile, is_commit, is_plain_path};
pub use self::pull::{PullError, Pulled};
use self::settings::Settings;
use super::folder::Layout;

const REVISION_DEFAULT: &str = "main";
/// How long the hub gets to say what a branch holds now, when the cache knows what it held before.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Hub {
    settings: Arc<Settings>,
    agent: ureq::Agent,
    bars: MultiProgress,
    received: Arc<AtomicU64>,
}

impl Hub {
    /// Reads `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE` and `HF_HUB_DOWNLOAD_TIMEOUT`.
    pub fn from_env() -> Hub {
        Hub::new(Settings::read(|name| std::env::var(name).ok()))
    }

    fn new(settings: Settings) -> Hub {
        let agent = client::agent(&settings);
        Hub { agent, settings: Arc::new(settings), bars: MultiProgress::new(), received: Arc::default() }
    }

    /// The commit that a branch or tag names now or, if the hub cannot be reached, named when it was last asked.
    pub fn pin(&self, id: &str, revision: Option<&str>) -> Result<String, HubError> {
        let revision = revision.unwrap_or(REVISION_DEFAULT);
        let (client, cache) = self.open(id, revision)?;
        if is_commit(revision) {
            return Ok(revision.to_owned());
        }
        let cached = cache.commit_of(revision);
        match (client.commit(cached.is_some().then_some(REFRESH_TIMEOUT)), cached) {
            (Ok(commit), Some(cached)) if commit == cached => Ok(commit),
            (Ok(commit), _) => cache.save_commit(revision, &commit).map(|()| commit),
            (Err(error), Some(cached)) if error.is_outage() => {
                tracing::info!("using the cached revision of {id}, as the hub is not available");
                Ok(cached)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// A folder with the files that the engine needs from a commit. If they are all cached, no request is made.
    pub fn fetch(&self, id: &str, commit: &str) -> Result<PathBuf, HubError> {
        self.fetch_as(Layout::Whole, id, commit)
    }

    pub(super) fn fetch_as(&self, layout: Layout, id: &str, commit: &str) -> Result<PathBuf, HubError> {
        let (client, cache) = self.open(id, commit)?;
        if !is_commit(commit) {
            return Err(HubError::NotACommit(commit.to_owned()));
        }
        let snapshot = cache.snapshot(commit);
        let listing = match cache.listing(commit).map_or_else(|| list(&client, &cache), Ok) {
            Ok(listing) => listing,
            // Older releases of Python's library keep no listing, and then only the hub could say what is missing.
            Err(error) if looks_whole(&snapshot, layout) => {
                tracing::debug!("using {} as it is: {error}", snapshot.display());
                return Ok(snapshot);
            }
            Err(error) => return Err(error),
        };

        let ensure = |file: RemoteFile| {
            cache.ensure(commit, file, |path| {
                Download { client: &client, file, path, received: &self.received }.run(&self.bars)
            })
        };
        ensure(listing.config(layout, id)?)?;
        layout.inspect(&snapshot).map_err(|error| HubError::Unsupported { id: id.to_owned(), error })?;
        listing.needed(layout, id)?.into_iter().try_for_each(ensure)?;
        Ok(snapshot)
    }

    /// The SHA-256 that the hub listed for each of a fetched commit's large files.
    pub(super) fn digests(&self, layout: Layout, id: &str, commit: &str) -> HashMap<String, String> {
        let listing = self.open(id, commit).ok().and_then(|(_, cache)| cache.listing(commit));
        let files = listing.iter().flat_map(|listing| listing.needed(layout, id)).flatten();
        files.filter_map(|file| Some((file.path.to_owned(), file.sha256?.to_owned()))).collect()
    }

    /// Over all downloads. It stands still while the hub hangs.
    pub(super) fn received_bytes(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }

    fn open<'a>(&'a self, id: &'a str, revision: &'a str) -> Result<(Client<'a>, ModelCache), HubError> {
        if let Some(name) = [id, revision].into_iter().find(|name| !is_plain_path(name)) {
            return Err(HubError::InvalidName(name.to_owned()));
        }
        let client = Client { agent: &self.agent, settings: &self.settings, id, revision };
        Ok((client, ModelCache::new(&self.settings.cache, id)))
    }
}

/// Asks for a commit's files. They never change, so the answer is kept for good.
fn list(client: &Client, cache: &ModelCache) -> Result<Listing, HubError> {
    let listing = client.listing()?;
    cache.save_listing(client.revision, &listing)?;
    Ok(listing)
}

fn looks_whole(snapshot: &Path, layout: Layout) -> bool {
    snapshot.join(layout.config_file()).is_file() && layout.weights(snapshot).is_ok_and(|weights| !weights.is_empty())
}
