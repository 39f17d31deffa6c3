//! Identifies the model in a folder by what its files hold.

use std::fs::File;
use std::num::NonZero;
use std::path::Path;
use std::{io, thread};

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

    // A large model's shards take many seconds each on one core.
    let per_thread = names.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
    let lines = |names: &[&str]| names.iter().map(|name| line(folder, name)).collect::<Result<String, _>>();
    let listing: Result<String, LoadError> = thread::scope(|scope| {
        let threads: Vec<_> = names.chunks(per_thread).map(|names| scope.spawn(|| lines(names))).collect();
        threads.into_iter().map(|thread| thread.join().expect("hashing does not panic")).collect()
    });
    Ok(format!("{:x}", Sha256::digest(listing?)))
}

fn line(folder: &Path, name: &str) -> Result<String, LoadError> {
    let (path, mut content) = (folder.join(name), Sha256::new());
    let copied = File::open(&path).and_then(|mut file| io::copy(&mut file, &mut content));
    copied.map_err(|error| LoadError::Read { path, error })?;
    Ok(format!("{:x}  {name}\n", content.finalize()))
}

/// The names of the files that the engine reads the weights from.
pub fn weights(folder: &Path) -> io::Result<Vec<String>> {
    let paths = fatwood_engine::weight_files(folder)?;
    Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}
