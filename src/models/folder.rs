//! Identifies the model in a folder by what its files hold.

use std::collections::HashMap;
use std::fs::File;
use std::num::NonZero;
use std::path::Path;
use std::{io, thread};

use fatwood_engine::{LoadError, MODEL_FILES};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
    pub fn of(folder: &Path) -> Result<Inventory, LoadError> {
        Inventory::trusting(folder, &HashMap::new())
    }

    /// Files that have a hash in `known` are not read.
    pub fn trusting(folder: &Path, known: &HashMap<String, String>) -> Result<Inventory, LoadError> {
        fatwood_engine::inspect(folder)?;
        let weights = weights(folder).map_err(|error| LoadError::Read { path: folder.to_owned(), error })?;
        if weights.is_empty() {
            return Err(LoadError::NoWeights { folder: folder.to_owned() });
        }
        let mut names: Vec<&str> = MODEL_FILES.iter().copied().filter(|name| folder.join(name).exists()).collect();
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
        MODEL_FILES.contains(&self.name.as_str()) || (self.name.ends_with(".safetensors") && !self.name.contains('/'))
    }
}

/// The names of the files that the engine reads the weights from.
pub fn weights(folder: &Path) -> io::Result<Vec<String>> {
    let paths = fatwood_engine::weight_files(folder)?;
    Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}
