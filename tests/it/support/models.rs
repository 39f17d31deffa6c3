//! The real models that tests run. They are downloaded once, into the usual Hugging Face cache.

use std::fs;
use std::path::{Path, PathBuf};

use fatwood::models::Hub;
use fatwood_engine::MODEL_FILES;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::project_file;

pub const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const SENTIMENT: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
pub const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const RANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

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

/// A copy of such a model with room for an answer that takes minutes, and the manifest's line for it.
pub fn roomy(name: &str, folder: &str, tokens: u32) -> (TempDir, String) {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(project_file(&format!("tests/references/tiny/{folder}"))).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let path = copy.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["max_position_embeddings"] = tokens.into();
    fs::write(path, config.to_string()).unwrap();
    let line = format!("models.{name}.source = {:?}\n", copy.path());
    (copy, line)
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

/// Fills `folder` with a PEFT adapter for the tiny `llama`, strong enough to change its answers. Each seed gives another.
pub fn write_tiny_adapter(folder: &Path, seed: u64) {
    const RANK: usize = 2;
    let (mut random, mut header, mut numbers) = (StdRng::seed_from_u64(seed), Map::new(), Vec::new());
    for (module, inputs, outputs) in [("0.mlp.down_proj", 40, 32), ("1.self_attn.v_proj", 32, 64)] {
        for (matrix, shape) in [("lora_A", [RANK, inputs]), ("lora_B", [outputs, RANK])] {
            let start = numbers.len();
            numbers.extend((0..shape[0] * shape[1]).flat_map(|_| random.random_range(-1f32..1.0).to_le_bytes()));
            let tensor = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, numbers.len()]});
            header.insert(format!("base_model.model.model.layers.{module}.{matrix}.weight"), tensor);
        }
    }
    let header = serde_json::to_vec(&header).unwrap();
    let weights = [(header.len() as u64).to_le_bytes().to_vec(), header, numbers].concat();
    let config = json!({"peft_type": "LORA", "r": RANK, "lora_alpha": 4, "base_model_name_or_path": "shop/Chat"});
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("adapter_model.safetensors"), weights).unwrap();
    fs::write(folder.join("adapter_config.json"), config.to_string()).unwrap();
}
