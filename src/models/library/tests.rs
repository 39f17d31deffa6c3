//! The library with the real engine and a small real model.

use std::fs;
use std::os::unix::fs::symlink;

use fatwood_engine::{DeviceChoice, EngineOptions, Task};

use super::*;
use crate::manifest::Precision;

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

fn library() -> Library {
    Library::new(
        Engine::start(&DeviceChoice::Cpu, EngineOptions { threads: 1, kv_cache_bytes: Some(1 << 20) }).unwrap(),
        Hub::from_env(),
    )
}

fn fill_with_model(folder: &Path) {
    let hub = Hub::from_env();
    let snapshot = hub.fetch(MODEL, &hub.pin(MODEL, None).unwrap()).unwrap();
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        symlink(snapshot.join(name), folder.join(name)).unwrap();
    }
}

fn whole(source: &ModelSource) -> ModelSpec {
    ModelSpec { source: source.clone(), precision: Precision::Auto, base: None }
}

async fn load_alone(
    library: &Library,
    source: &ModelSource,
    revision: &str,
    precision: Precision,
) -> Result<LoadedModel, ModelError> {
    library
        .load(Key { source: source.clone(), revision: revision.to_owned(), precision, adapter: None }, &HashSet::new())
        .await
}

/// Each load makes its own version string, so that string's address tells loads apart.
fn is_same_load(first: &LoadedModel, second: &LoadedModel) -> bool {
    Arc::ptr_eq(&first.version, &second.version)
}

#[tokio::test]
async fn equal_requests_share_one_model_until_it_is_let_go() {
    let library = library();
    let source = ModelSource::Hub { id: MODEL.to_owned(), revision: None };
    let commit = library.pin(&whole(&source)).await.unwrap();
    let load = async |precision| load_alone(&library, &source, &commit, precision).await.unwrap();

    let (first, second, half) = tokio::join!(load(Precision::F32), load(Precision::F32), load(Precision::Bf16));
    assert!(is_same_load(&first, &second));
    assert_eq!(first.model.task(), Task::Embed);
    assert_eq!(*first.version, format!("{}-f32", &commit[..8]));
    assert_eq!(*half.version, format!("{}-bf16", &commit[..8]));

    library.retain(
        &[Key { source: source.clone(), revision: commit.clone(), precision: Precision::Bf16, adapter: None }].into(),
    );
    assert!(is_same_load(&half, &load(Precision::Bf16).await));
    assert!(!is_same_load(&first, &load(Precision::F32).await));
}

#[tokio::test]
async fn a_failed_load_is_tried_again() {
    let (library, folder) = (library(), tempfile::tempdir().unwrap());
    let source = ModelSource::Folder(folder.path().to_owned());
    let error = load_alone(&library, &source, "", Precision::F32).await.err().unwrap().to_string();
    assert!(error.contains(&format!("cannot read {source}/config.json")), "{error}");
    fill_with_model(folder.path());
    assert_eq!(load_alone(&library, &source, "", Precision::F32).await.unwrap().model.task(), Task::Embed);
}

#[tokio::test]
async fn a_folders_version_follows_the_files_that_are_loaded() {
    let (library, folder) = (library(), tempfile::tempdir().unwrap());
    let source = ModelSource::Folder(folder.path().to_owned());
    fill_with_model(folder.path());
    let pinned = library.pin(&whole(&source)).await.unwrap();
    fs::write(folder.path().join("README.md"), "Not part of the model.").unwrap();
    assert_eq!(library.pin(&whole(&source)).await.unwrap(), pinned);

    fs::write(folder.path().join("sentence_bert_config.json"), r#"{"max_seq_length": 32}"#).unwrap();
    let edited = library.pin(&whole(&source)).await.unwrap();
    assert_ne!(edited, pinned);
    let loaded = load_alone(&library, &source, &pinned, Precision::F32).await.unwrap();
    assert_eq!(*loaded.version, format!("{}-f32", &edited[..8]));
}
