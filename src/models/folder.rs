//! Identifies the model in a folder by what its files hold.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::num::NonZero;
use std::path::Path;
use std::{io, thread};

use fatwood_engine::adapter::Adapter;
use fatwood_engine::{ADAPTER_FILES, LoadError, MODEL_FILES};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::manifest::ModelSpec;

pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
/// What a tuned adapter has learnt from. It travels with the adapter, and loading does not read it.
pub const TRAINING_FILE: &str = "training.json";

/// What a folder is taken for. Some hold both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    #[default]
    Whole,
    /// As PEFT saves one.
    Adapter,
}

impl Layout {
    pub fn of(spec: &ModelSpec) -> Layout {
        if spec.base.is_some() { Layout::Adapter } else { Layout::Whole }
    }

    /// Nothing loads a folder without this file.
    pub fn config_file(self) -> &'static str {
        match self {
            Layout::Whole => "config.json",
            Layout::Adapter => "adapter_config.json",
        }
    }

    /// Those that loading reads if they are there, apart from the weights.
    pub fn small_files(self) -> impl Iterator<Item = &'static str> {
        let files = if self == Layout::Whole { MODEL_FILES } else { ADAPTER_FILES };
        files.iter().copied().filter(|name| *name != ADAPTER_WEIGHTS)
    }

    /// The names of the files that the engine reads the weights from.
    pub fn weights(self, folder: &Path) -> io::Result<Vec<String>> {
        let paths = match self {
            Layout::Whole => fatwood_engine::weight_files(folder)?,
            Layout::Adapter => Vec::from_iter(Some(folder.join(ADAPTER_WEIGHTS)).filter(|path| path.exists())),
        };
        Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    /// Refuses what the engine could not run, as far as that shows without loading it.
    pub fn inspect(self, folder: &Path) -> Result<(), LoadError> {
        let has = |layout: Layout| folder.join(layout.config_file()).exists();
        let reason = match (self, has(Layout::Whole), has(Layout::Adapter)) {
            (Layout::Whole, false, true) => "it holds an adapter, which takes the keys base and adapter",
            (Layout::Adapter, true, false) => "it holds a whole model, which takes the key source",
            (Layout::Whole, ..) => return fatwood_engine::inspect(folder).map(drop),
            (Layout::Adapter, ..) => return inspect_adapter(folder),
        };
        Err(LoadError::Invalid { path: folder.to_owned(), reason: reason.to_owned() })
    }

    pub(super) fn is_whole(&self) -> bool {
        *self == Layout::Whole
    }
}

fn inspect_adapter(folder: &Path) -> Result<(), LoadError> {
    match Adapter::read(folder) {
        // The options have passed, and the tensors may be yet to come.
        Err(LoadError::Read { path, error }) if path.ends_with(ADAPTER_WEIGHTS) && error.kind() == NotFound => Ok(()),
        read => read.map(drop),
    }
}

/// The files that loading reads, by name. Other files make no difference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub files: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

impl Inventory {
    pub fn of(folder: &Path, layout: Layout) -> Result<Inventory, LoadError> {
        Inventory::trusting(folder, layout, &HashMap::new())
    }

    /// Files that have a hash in `known` are not read.
    pub fn trusting(folder: &Path, layout: Layout, known: &HashMap<String, String>) -> Result<Inventory, LoadError> {
        layout.inspect(folder)?;
        let weights = layout.weights(folder).map_err(|error| LoadError::Read { path: folder.to_owned(), error })?;
        if weights.is_empty() {
            return Err(LoadError::NoWeights { folder: folder.to_owned() });
        }
        let small = layout.small_files().chain((layout == Layout::Adapter).then_some(TRAINING_FILE));
        let mut names: Vec<&str> = small.filter(|name| folder.join(name).exists()).collect();
        names.extend(weights.iter().map(String::as_str));
        names.sort_unstable();

        // A large model's shards take many seconds each on one core.
        let per_thread = names.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
        let items = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| Item::of(folder, name, known.get(name))));
        let files: Result<_, LoadError> = thread::scope(|scope| {
            let threads: Vec<_> = names.chunks(per_thread).map(|names| scope.spawn(|| items(names))).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("hashing does not panic")).collect()
        });
        Ok(Inventory { files: files? })
    }

    /// A folder's revision: the SHA-256, in hex, of the names and hashes.
    pub fn digest(&self) -> String {
        format!("{:x}", Sha256::digest(self.sums()))
    }

    /// As `sha256sum` writes them.
    pub fn sums(&self) -> String {
        self.files.iter().map(|Item { name, sha256, .. }| format!("{sha256}  {name}\n")).collect()
    }
}

impl Item {
    fn of(folder: &Path, name: &str, known: Option<&String>) -> Result<Item, LoadError> {
        let path = folder.join(name);
        let measure = |mut file: File| match known {
            Some(sha256) => Ok((file.metadata()?.len(), sha256.clone())),
            None => {
                let mut content = Sha256::new();
                Ok((io::copy(&mut file, &mut content)?, format!("{:x}", content.finalize())))
            }
        };
        let (bytes, sha256) = File::open(&path).and_then(measure).map_err(|error| LoadError::Read { path, error })?;
        Ok(Item { name: name.to_owned(), bytes, sha256 })
    }

    /// Whether `folder` holds this very file. Reads all of it.
    pub fn is_in(&self, folder: &Path) -> bool {
        Item::of(folder, &self.name, None).is_ok_and(|found| found == *self)
    }

    /// Whether loading could read a file of this name. No such name leads out of a folder.
    pub fn has_legal_name(&self) -> bool {
        let name = self.name.as_str();
        let is_known = MODEL_FILES.contains(&name) || ADAPTER_FILES.contains(&name) || name == TRAINING_FILE;
        is_known || (name.ends_with(".safetensors") && !name.contains('/'))
    }
}
