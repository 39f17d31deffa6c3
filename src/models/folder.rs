//! Identifies the model in a folder by what its files hold.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use fatwood_engine::{LoadError, MODEL_FILES};
use sha2::{Digest, Sha256};

/// The SHA-256, in hex, of the names and hashes of the files that loading reads. Other files make no difference.
pub fn digest(folder: &Path) -> Result<String, LoadError> {
    fatwood_engine::inspect(folder)?;
    let weights = weights(folder).map_err(|error| LoadError::Read { path: folder.to_owned(), error })?;
    if weights.is_empty() {
        return Err(LoadError::NoWeights { folder: folder.to_owned() });
    }
    let mut names: Vec<&str> = MODEL_FILES.iter().copied().filter(|name| folder.join(name).exists()).collect();
    names.extend(weights.iter().map(String::as_str));
    names.sort_unstable();

    let mut whole = Sha256::new();
    for name in names {
        let path = folder.join(name);
        let mut content = Sha256::new();
        let copied = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut content));
        copied.map_err(|error| LoadError::Read { path, error })?;
        whole.update(format!("{:x}  {name}\n", content.finalize()));
    }
    Ok(format!("{:x}", whole.finalize()))
}

/// The names of the folder's safetensors files.
pub fn weights(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".safetensors")));
    }
    Ok(names)
}
