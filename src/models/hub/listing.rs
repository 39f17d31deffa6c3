//! The files of one commit, and which of them the engine needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::HubError;
use crate::models::folder::{ADAPTER_WEIGHTS, Layout};

const FORMAT_VERSION: u32 = 1;

/// Serialised, this is the `trees/<commit>.json` of Python's library, which trusts it to name every file.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    format_version: u32,
    files: BTreeMap<String, Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    size: u64,
    blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    xet_hash: Option<String>,
}

/// An item in the hub's answer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeItem {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
    size: u64,
}

/// A file to fetch. Its `path` and `blob` are safe to put in a URL and to join to a folder.
#[derive(Clone, Copy)]
pub struct RemoteFile<'a> {
    pub path: &'a str,
    pub size: u64,
    pub blob: &'a str,
    /// The hub gives one for large files only.
    pub sha256: Option<&'a str>,
}

impl Listing {
    pub fn new(items: Vec<TreeItem>) -> Listing {
        let listed = |TreeItem { path, oid, size, lfs, xet_hash, .. }| {
            let (lfs_sha256, lfs_size) = lfs.map(|large| (large.oid, large.size)).unzip();
            (path, Listed { size, blob_id: oid, lfs_sha256, lfs_size, xet_hash })
        };
        let files = items.into_iter().filter(|item| item.kind == "file").map(listed).collect();
        Listing { format_version: FORMAT_VERSION, files }
    }

    pub fn from_json(json: &[u8]) -> Option<Listing> {
        serde_json::from_slice(json).ok().filter(|listing: &Listing| listing.format_version == FORMAT_VERSION)
    }

    /// What it is, as far as its files tell. One that has both is taken for a whole model.
    pub fn layout(&self) -> Layout {
        let has = |name| self.files.contains_key(name);
        let is_whole =
            has(Layout::Whole.config_file()) && self.weights().iter().any(|(path, _)| *path != ADAPTER_WEIGHTS);
        if has(Layout::Adapter.config_file()) && !is_whole { Layout::Adapter } else { Layout::Whole }
    }

    pub fn config(&self, layout: Layout, id: &str) -> Result<RemoteFile<'_>, HubError> {
        match (self.files.get_key_value(layout.config_file()), layout, self.layout()) {
            (_, Layout::Whole, Layout::Adapter) => Err(HubError::IsAdapter { id: id.to_owned() }),
            (Some((path, listed)), ..) => checked(id, path, listed),
            (None, Layout::Whole, _) => Err(HubError::NoConfig { id: id.to_owned() }),
            (None, Layout::Adapter, _) => Err(HubError::NoAdapter { id: id.to_owned() }),
        }
    }

    /// Everything that loading reads, with the weights last.
    pub fn needed(&self, layout: Layout, id: &str) -> Result<Vec<RemoteFile<'_>>, HubError> {
        let weights = match layout {
            Layout::Whole => self.weights(),
            Layout::Adapter => Vec::from_iter(self.files.get_key_value(ADAPTER_WEIGHTS)),
        };
        if weights.is_empty() {
            return Err(HubError::NoWeights { id: id.to_owned() });
        }
        let small = layout.small_files().filter_map(|path| self.files.get_key_value(path));
        small.chain(weights).map(|(path, listed)| checked(id, path, listed)).collect()
    }

    /// Some repositories hold their weights twice, say whole and in shards. The first form found is the one taken.
    fn weights(&self) -> Vec<(&String, &Listed)> {
        let starting_with = |prefix: &&str| {
            let matches =
                |path: &str| path.starts_with(prefix) && path.ends_with(".safetensors") && !path.contains('/');
            self.files.iter().filter(|(path, _)| matches(path)).collect::<Vec<_>>()
        };
        ["model.safetensors", "model-", ""].iter().map(starting_with).find(|form| !form.is_empty()).unwrap_or_default()
    }
}

fn checked<'a>(id: &str, path: &'a str, listed: &'a Listed) -> Result<RemoteFile<'a>, HubError> {
    let sha256 = listed.lfs_sha256.as_deref();
    let (blob, digits) = sha256.map_or((listed.blob_id.as_str(), 40), |sha256| (sha256, 64));
    if !is_plain_path(path) || !is_hex(blob, digits) {
        return Err(HubError::Unexpected { id: id.to_owned(), reason: format!("a file {path:?} with id {blob:?}") });
    }
    Ok(RemoteFile { path, size: listed.size, blob, sha256 })
}

/// Relative, never upward, and with nothing that a URL would have to escape.
pub fn is_plain_path(path: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    path.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && part.bytes().all(legal))
}

pub fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
