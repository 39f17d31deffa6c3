//! The real models that tests run. They are downloaded once, into the usual Hugging Face cache.

use std::fs;
use std::path::{Path, PathBuf};

use fatwood::models::Hub;
use fatwood_engine::MODEL_FILES;

pub const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const SENTIMENT: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
pub const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// The folder that holds a hub model's files.
#[track_caller]
pub fn folder(id: &str) -> PathBuf {
    let hub = Hub::from_env();
    let fetched = hub.pin(id, None).and_then(|commit| hub.fetch(id, &commit));
    fetched.unwrap_or_else(|error| panic!("the tests need the model {id}: {error}"))
}

/// A manifest's line for a model with random weights, which loads in no time.
pub fn tiny(name: &str, folder: &str) -> String {
    format!("models.{name}.source = '{}/tests/references/tiny/{folder}'\n", env!("CARGO_MANIFEST_DIR"))
}

/// Fills `folder` with an embedder that has random weights and loads in no time, and gives the names of its files.
pub fn write_tiny_embedder(folder: &Path) -> Vec<&'static str> {
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/references/tiny/distilbert-embedder");
    let mut names = [MODEL_FILES, &["model.safetensors"]].concat();
    names.retain(|name| original.join(name).exists());
    for name in &names {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::copy(original.join(name), folder.join(name)).unwrap();
    }
    names
}
