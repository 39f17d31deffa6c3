//! The store on a node's real log.

use std::collections::HashSet;
use std::time::Instant;

use fatwood_engine::{DeviceChoice, Engine, EngineOptions};
use prometheus_client::registry::Registry;
use serde_json::json;
use tempfile::TempDir;

use super::sweep::{GRACE, Strays};
use super::*;
use crate::cluster::catalog::{Change, Model, PipelineId};
use crate::manifest::Manifest;
use crate::models::folder::{ADAPTER_WEIGHTS, Layout, TRAINING_FILE};
use crate::models::{Hub, Library};
use crate::partition::fixture::Fixture;

struct Scene {
    node: Fixture,
    store: Store,
    library: Library,
}

impl Scene {
    /// With a pipeline whose model is the tiny decoder, in the folder `weights`.
    async fn open(weights: &Path) -> Scene {
        let node = Fixture::open().await;
        let courier = Courier::start(node.metadata.clone(), node.partitions.clone(), &mut Registry::default());
        let options = EngineOptions { threads: 1, kv_cache_bytes: Some(1 << 20) };
        let library = Library::new(Engine::start(&DeviceChoice::Cpu, options).unwrap(), Hub::from_env());
        let library = library.among(&node.metadata, &courier, node.data.path());
        let text = format!("models.chat.source = {weights:?}\npipelines.p = {{ input='a', output='b', model='chat' }}");
        let manifest: Manifest = toml::from_str(&text).unwrap();
        let revision = library.pin(&manifest.models["chat"]).await.unwrap();
        node.metadata.update(|catalog| Ok((catalog.plan(&manifest, |_| revision.clone())?, ()))).await.unwrap();
        Scene { store: Store::new(node.metadata.clone(), courier), node, library }
    }

    fn tuned(&self, digest: &str) -> Model {
        let catalog = self.node.metadata.catalog();
        Model::tuned("p.v2".parse().unwrap(), &catalog.models["chat"], digest.to_owned(), catalog.pipelines["p"].id)
    }

    async fn commit(&self, plan: impl Fn(&Catalog) -> Vec<Change>) {
        self.node.metadata.update(|catalog| Ok((plan(catalog), ()))).await.unwrap();
    }

    /// The digests that have a chunk whose latest record is no tombstone.
    async fn chunked(&self) -> HashSet<String> {
        let chunks = Shelves::of(&self.node.metadata.catalog()).unwrap().chunks;
        let (mut scan, mut latest) = (Scan::new(&self.store.courier, chunks, Mark::START), HashMap::new());
        while let Some(records) = scan.next(|record| Some((record.key?, record.value.is_some()))).await.unwrap() {
            latest.extend(records);
        }
        latest
            .into_iter()
            .filter(|(_, lives)| *lives)
            .map(|(key, _)| String::from_utf8_lossy(&key[..64]).into())
            .collect()
    }
}

fn tiny() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/references/tiny/llama")
}

/// An adapter that fits the tiny decoder, with a record of its training that takes three chunks.
fn adapter(seed: u8) -> TempDir {
    let config: serde_json::Value = serde_json::from_slice(&fs::read(tiny().join("config.json")).unwrap()).unwrap();
    let (hidden, module) = (config["hidden_size"].as_u64().unwrap(), "base_model.model.model.layers.0.mlp.down_proj");
    let inner = config["intermediate_size"].as_u64().unwrap();
    let header = json!({
        format!("{module}.lora_A.weight"): {"dtype": "F32", "shape": [1, inner], "data_offsets": [0, 4 * inner]},
        format!("{module}.lora_B.weight"):
            {"dtype": "F32", "shape": [hidden, 1], "data_offsets": [4 * inner, 4 * (inner + hidden)]},
    });
    let (folder, header) = (TempDir::new().unwrap(), header.to_string().into_bytes());
    let weights = [(header.len() as u64).to_le_bytes().to_vec(), header, vec![seed; 4 * (inner + hidden) as usize]];
    fs::write(folder.path().join(ADAPTER_WEIGHTS), weights.concat()).unwrap();
    fs::write(folder.path().join("adapter_config.json"), r#"{"peft_type": "LORA", "r": 1}"#).unwrap();
    let record = Vec::from_iter((0..2 * CHUNK_BYTES + 1).map(|at| (at % 251) as u8));
    fs::write(folder.path().join(TRAINING_FILE), record).unwrap();
    fs::write(folder.path().join("checkpoint"), "not a part of it").unwrap();
    folder
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adapter_is_rebuilt_from_the_log_past_damage_and_an_unfinished_deposit() {
    let (scene, made) = (Scene::open(&tiny()).await, adapter(1));
    let inventory = Inventory::of(made.path(), Layout::Adapter).unwrap();
    let model = scene.tuned(&inventory.digest());
    assert!(scene.library.files(&model).await.err().unwrap().to_string().contains("has no whole copy"));

    assert_eq!(scene.library.store_adapter(made.path()).await.unwrap(), inventory.digest());
    scene.store.announce(scene.store.found().await.unwrap(), inventory.clone()).await.unwrap();
    scene.library.store_adapter(adapter(2).path()).await.unwrap();
    let files = scene.library.files(&model).await.unwrap();
    let copy = files.adapter.clone().unwrap();
    assert_eq!((&files.base, Inventory::of(&copy, Layout::Adapter).unwrap()), (&tiny(), inventory.clone()));
    assert!(copy.starts_with(scene.node.data.path()) && !copy.join("checkpoint").exists());

    fs::write(copy.join(TRAINING_FILE), "{}").unwrap();
    scene.library.files(&model).await.unwrap();
    assert_eq!(Inventory::of(&copy, Layout::Adapter).unwrap(), inventory);

    let mut huge = inventory;
    huge.files[0].bytes = ADAPTER_BYTES_MAX;
    assert!(matches!(scene.store.put(made.path(), huge).await, Err(StoreError::TooLarge(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tuned_adapter_is_refused_on_weights_that_have_changed() {
    let weights = TempDir::new().unwrap();
    for file in fs::read_dir(tiny()).unwrap().flatten() {
        fs::copy(file.path(), weights.path().join(file.file_name())).unwrap();
    }
    let scene = Scene::open(weights.path()).await;
    let model = scene.tuned(&scene.library.store_adapter(adapter(1).path()).await.unwrap());
    fs::write(weights.path().join("generation_config.json"), "{}").unwrap();
    let loaded = scene.library.load((&model).into(), &HashSet::new()).await;
    assert!(loaded.err().unwrap().to_string().starts_with("it was tuned on weights that"));
    assert!(scene.library.files(&model).await.err().unwrap().to_string().contains("not those that were applied"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_nothing_names_is_swept_and_an_adapter_only_after_its_grace() {
    let (scene, mut strays, start) = (Scene::open(&tiny()).await, Strays::default(), Instant::now());
    let (kept, stray) = (scene.library.store_adapter(adapter(1).path()).await.unwrap(), adapter(2));
    let digest = scene.library.store_adapter(stray.path()).await.unwrap();
    scene.store.sweep(&mut strays, start).await.unwrap();
    scene.commit(|catalog| catalog.add_candidate(&catalog.pipelines["p"], scene.tuned(&kept), 1, "it is better")).await;
    scene.store.sweep(&mut strays, start + GRACE / 2).await.unwrap();
    assert_eq!(scene.chunked().await, [kept.clone(), digest.clone()].into());

    // The same files again have a grace of their own.
    scene.library.store_adapter(stray.path()).await.unwrap();
    scene.store.sweep(&mut strays, start + GRACE).await.unwrap();
    assert_eq!(scene.store.deposits_of(&digest).await.unwrap().len(), 1);
    scene.library.files(&scene.tuned(&digest)).await.unwrap();
    scene.store.sweep(&mut strays, start + 2 * GRACE).await.unwrap();
    assert!(scene.store.deposits_of(&digest).await.unwrap().is_empty());
    assert_eq!(scene.chunked().await, [kept].into());

    let orphan = Model { name: "gone.v2".parse().unwrap(), owner: Some(PipelineId::random()), ..scene.tuned(&digest) };
    scene.commit(|_| vec![Change::PutModel(orphan.clone())]).await;
    let mut catalog = scene.node.metadata.watch();
    let swept = catalog.wait_for(|catalog| !catalog.models.contains_key("gone.v2")).await.unwrap().clone();
    assert_eq!(Vec::from_iter(swept.models.keys().map(|name| name.as_str())), ["chat", "p.v2"]);
}
