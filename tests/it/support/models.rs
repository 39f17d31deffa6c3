//! The real models that tests run. They are downloaded once, into the usual Hugging Face cache.

use std::path::PathBuf;

use fatwood::models::Hub;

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
