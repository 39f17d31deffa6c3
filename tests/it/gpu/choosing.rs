//! Which GPU a node takes, how much of it, and what it says when it cannot.

use std::fs;

use serde_json::Value;

use super::*;
use crate::commands::refusal;
use crate::support::models;

fn with_gpus(gpus: &str) -> Node {
    Node::options().env("EMULATOR_GPUS", gpus).start()
}

#[test]
fn auto_says_which_device_it_chose_and_why() {
    let old = "cannot use cuda:0: the Emulated GPU has compute capability 7.5, and Fatwood needs 8.0 or later";
    for (gpus, device, reason) in [
        ("8.0:1024", "cuda:0 (Emulated GPU, 1.0 GiB, compute capability 8.0)", "it is the only GPU"),
        ("9.0:1024,9.0:1024", "cuda:0 (", "name several to use them all, as in --device cuda:0,cuda:1"),
        ("7.5:1024,8.6:1024", "cuda:1 (", &format!("{old}; it is the only one of 2 GPUs that can be used")),
        (
            "9.0:256,9.0:1024",
            "cuda:1 (",
            "only 256.0 MiB of its 256.0 MiB is free; it is the only one of 2 GPUs that can be used",
        ),
        ("7.5:1024", "cpu (", old),
        ("", "cpu (", "the NVIDIA driver finds no GPU"),
    ] {
        let node = with_gpus(gpus);
        let (log, status) = (node.log(), node.status());
        let line = log.lines().find(|line| line.contains(&format!("models run on {device}")));
        assert!(line.is_some_and(|line| line.ends_with(reason)), "{log}");
        assert!(status["nodes"][0]["device"].as_str().unwrap().starts_with(device), "{status}");
    }
}

#[test]
fn a_gpu_that_is_asked_for_and_cannot_be_used_is_an_error() {
    for (gpus, device, expected) in [
        ("", "cuda:0", "cuda:0: the NVIDIA driver finds no GPU"),
        ("9.0:1024", "cuda:0,cuda:1", "cuda:1: the only GPU is cuda:0"),
        ("9.0:1024,9.0:1024", "cuda:2", "cuda:2: the GPUs are cuda:0 to cuda:1"),
        ("7.5:1024", "cuda:0", "cuda:0: the Emulated GPU has compute capability 7.5, and Fatwood needs 8.0 or later"),
    ] {
        let mut node = Node::start();
        node.stop();
        let started = Finished::run(node.serve_command().args(["--device", device]).env("EMULATOR_GPUS", gpus), b"");
        assert_eq!(refusal(started, 1), format!("error: cannot use {expected}"));
    }
}

#[test]
fn a_driver_that_does_not_start_is_named() {
    let checked = Finished::run(fatwood().args(["selftest", "--device", "cuda:0"]).env_remove("LD_PRELOAD"), b"");
    let expected =
        "error: cannot use cuda:0: the NVIDIA driver does not start (CUDA_ERROR_STUB_LIBRARY); try nvidia-smi";
    assert_eq!(refusal(checked, 1), expected);

    let message = refusal(Finished::run(fatwood().arg("selftest").env_remove("LD_PRELOAD"), b""), 1);
    assert!(message.starts_with("error: there is no GPU to check: the NVIDIA driver does not start"), "{message}");
}

#[test]
fn a_model_that_does_not_fit_is_refused_with_the_sizes_and_leaves_the_gpu_usable() {
    let node = with_gpus("9.0:700");
    let message = refusal(node.apply(&format!("models.chat.source = {:?}", models::folder(models::CHAT))), 1);
    let expected =
        "it does not fit on cuda:0: its weights would take 256.6 MiB, and 156.0 MiB of its 700.0 MiB is free";
    assert!(message.contains(expected), "{message}");

    node.apply(&chat_manifest()).success();
    ask(&node, 0..1);
    assert_eq!(answers(&node).len(), 1);
}

#[test]
fn a_model_with_no_kernel_is_refused_by_its_size() {
    let node = Node::start();
    copy_with(&reference("tiny/llama"), &node.folder().join("narrow"), "head_dim", 80);
    let message = refusal(node.apply("models.narrow.source = './narrow'"), 1);
    assert!(
        message.ends_with(
            "its head size is 80, and on a GPU it must be 32, 64 or 128; a node with --device cpu can run it"
        )
    );
}

#[test]
fn the_kv_cache_takes_most_of_the_free_memory_and_gives_it_back() {
    /// Keys and values for 30 layers of 3 heads of 64, in two bytes each.
    const TOKEN_BYTES: f64 = (2 * 30 * 3 * 64 * 2) as f64;
    let manifest = format!("models.chat.source = {:?}", models::folder(models::CHAT));
    let cache_mib = |node: &Node| {
        node.apply(&manifest).success();
        node.status_of("models", "chat")["replicas"][0]["kv_cache_tokens"].as_f64().unwrap() * TOKEN_BYTES / 1_048_576.0
    };
    let [small, large] = ["9.0:2000", "9.0:3000"].map(with_gpus);
    let (small_mib, large_mib) = (cache_mib(&small), cache_mib(&large));
    assert!((large_mib - small_mib - 800.0).abs() < 1.0, "{small_mib} and {large_mib}");

    small.run(&["delete", "model", "chat"]).success();
    eventually(PATIENCE, "the first copy's memory to be free", || {
        let again = cache_mib(&small);
        small.run(&["delete", "model", "chat"]).success();
        (again == small_mib).then_some(())
    });

    let capped = cache_mib(&Node::options().flags(&["--kv-cache", "90MiB"]).start());
    assert!((89.0..=90.0).contains(&capped), "{capped}");
    let all = cache_mib(&Node::options().env("EMULATOR_GPUS", "9.0:2000").flags(&["--kv-cache", "1TiB"]).start());
    assert!((all * 0.8 - small_mib).abs() < 1.0, "{all} and {small_mib}");
}

#[test]
fn a_model_is_refused_sooner_than_given_a_cache_that_would_fail_ordinary_requests() {
    let manifest = format!("models.chat.source = {:?}", models::folder(models::CHAT));
    let message = refusal(with_gpus("9.0:1000").apply(&manifest), 1);
    assert!(message.contains("its smallest useful KV cache would take 244.0 MiB"), "{message}");

    let node =
        Node::options().env("EMULATOR_GPUS", "9.0:1000").flags(&["--kv-cache", "45MiB"]).manifest(&manifest).start();
    assert!(
        node.log().contains("KV cache of 2048 tokens on cuda:0, so a request is too long past that"),
        "{}",
        node.log()
    );
}

#[test]
fn models_that_were_added_one_by_one_all_fit_after_a_restart_which_loads_them_by_name() {
    let mut node = with_gpus("9.0:3000");
    let (original, small) = (reference("tiny/qwen3"), node.folder().join("small"));
    copy_with(&original, &small, "max_position_embeddings", 32_768);
    node.apply(&format!("models.z.source = {:?}", models::folder(models::CHAT))).success();
    node.apply("models.a.source = './small'").success();
    node.restart();
    for name in ["a", "z"] {
        let replica = &node.status_of("models", name)["replicas"][0];
        assert!(replica["state"] == "running" && replica["kv_cache_tokens"].as_u64() > Some(30_000), "{replica}");
    }
}

/// Copies a model, with one size in its config changed.
fn copy_with(original: &Path, copy: &Path, option: &str, size: usize) {
    fs::create_dir(copy).unwrap();
    for name in ["model.safetensors", "tokenizer.json"] {
        fs::copy(original.join(name), copy.join(name)).unwrap();
    }
    let mut config: Value = serde_json::from_slice(&fs::read(original.join("config.json")).unwrap()).unwrap();
    config[option] = size.into();
    fs::write(copy.join("config.json"), config.to_string()).unwrap();
}
