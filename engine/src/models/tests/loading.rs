//! What a model's files say is either followed or refused by name.

use super::*;

fn logits(tiny: &Tiny) -> Vec<f32> {
    let mut decoder = tiny.load_decoder(&Cpu::new(1).unwrap(), Precision::F32);
    step(&mut decoder, &[Span::whole(&tokens(1, 9), &[PageId(0)])]).concat()
}

fn answer(tiny: &Tiny, len: usize) -> Vec<f32> {
    tiny.load_encoder(&Cpu::new(1).unwrap(), Precision::F32).forward(&[&tokens(1, len)]).wait().unwrap().concat()
}

fn embedder(modules: &[(&str, &str)], pooling: Value) -> Tiny {
    let modules = modules
        .iter()
        .map(|(name, path)| json!({"type": format!("sentence_transformers.models.{name}"), "path": path}));
    Tiny::bert("BertModel").with_file("modules.json", modules.collect()).with_file("1_Pooling/config.json", pooling)
}

const POOLED: [(&str, &str); 2] = [("Transformer", ""), ("Pooling", "1_Pooling")];

#[track_caller]
fn assert_refused(tiny: &Tiny, expected: &str) {
    let message = tiny.load(&Cpu::new(1).unwrap(), Precision::F32).err().expect("the model loaded").to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn the_task_follows_from_the_config_alone() {
    for (architecture, task) in [
        ("LlamaForCausalLM", Task::Generate),
        ("DistilBertModel", Task::Embed),
        ("BertForSequenceClassification", Task::Classify),
    ] {
        let tiny = Tiny { shards: 0, ..Tiny::new(json!({"architectures": [architecture]})) };
        assert_eq!(inspect(tiny.write().unwrap().path()).unwrap(), task);
    }
}

#[test]
fn options_that_would_change_the_answer_are_refused_by_name() {
    let (llama, bert) = (Tiny::llama, || Tiny::bert("BertForSequenceClassification"));
    assert_refused(&llama().set("architectures", json!(["MambaForCausalLM"])), "\"MambaForCausalLM\" is not supported");
    assert_refused(&llama().set("rope_scaling", json!({"type": "linear", "factor": 8})), "rope_type to \"linear\"");
    assert_refused(&llama().set("rope_scaling", json!({"rope_type": "llama3"})), "llama3 scaling needs");
    assert_refused(&llama().set("use_sliding_window", json!(true)), "use_sliding_window to true");
    assert_refused(&llama().set("rope_parameters", json!({"rope_type": "yarn"})), "rope_type to \"yarn\"");
    assert_refused(&llama().set("attention_bias", json!(true)), "attention_bias to true");
    assert_refused(&llama().set("quantization_config", json!({"bits": 4})), "quantization_config");
    assert_refused(&bert().set("hidden_act", json!("gelu_new")), "hidden_act to \"gelu_new\"");
    assert_refused(&bert().set("position_embedding_type", json!("relative_key")), "\"relative_key\"");
    assert_refused(&bert().set("problem_type", json!("regression")), "problem_type to \"regression\"");
    assert_refused(&embedder(&[("Dense", "2_Dense")], json!({})), "Dense in \"2_Dense\"");
    assert_refused(&embedder(&POOLED, json!({"pooling_mode_lasttoken": true})), "lasttoken");
}

#[test]
fn impossible_sizes_are_refused() {
    assert_refused(&Tiny::llama().set("num_attention_heads", json!(0)), "num_attention_heads is 0");
    assert_refused(&Tiny::llama().set("hidden_size", json!(u64::MAX)), "hidden_size is 18446744073709551615");
    assert_refused(&Tiny::llama().set("vocab_size", Value::Null), "no vocab_size");
    assert_refused(&Tiny::llama().set("num_key_value_heads", json!(4)), "6 attention heads cannot share 4");
    assert_refused(&Tiny::bert("BertModel").set("num_attention_heads", json!(5)), "among 5 heads");
}

#[test]
fn weights_that_do_not_fit_the_config_are_named() {
    assert_refused(&Tiny { shards: 0, ..Tiny::llama() }, "no *.safetensors");
    assert_refused(&Tiny::llama().set("num_hidden_layers", json!(3)), "no tensor \"model.layers.2.");
    assert_refused(&Tiny::llama().set("intermediate_size", json!(64)), "[72, 64], but config.json implies [64, 64]");
    assert_refused(&Tiny::llama().with_file("model.safetensors", json!("cut short")), "weights cannot be read");
}

#[test]
fn sharded_weights_give_the_same_logits() {
    assert_eq!(logits(&Tiny { shards: 3, ..Tiny::llama() }), logits(&Tiny::llama()));
}

#[test]
fn a_footprint_counts_every_shard_and_no_second_copy() {
    let tiny = Tiny { shards: 3, ..Tiny::llama() };
    let folder = tiny.write().unwrap();
    std::fs::copy(folder.path().join("model-0.safetensors"), folder.path().join("consolidated.safetensors")).unwrap();
    let found = footprint(folder.path(), Precision::Bf16).unwrap();
    let parameters: usize = tiny.tensors.values().map(|tensor| tensor.elem_count()).sum();
    assert_eq!((found.weight_bytes, found.has_kv_cache), (2 * parameters, true));
}

#[test]
fn an_untied_head_is_used_instead_of_the_embeddings() {
    let mut untied = Tiny::llama().set("tie_word_embeddings", json!(false));
    untied.tensors.insert("lm_head.weight".to_owned(), untied.tensors["model.embed_tokens.weight"].neg().unwrap());
    assert_eq!(logits(&untied), logits(&Tiny::llama()).iter().map(|logit| -logit).collect::<Vec<_>>());
}

#[test]
fn the_rotary_base_is_read_from_old_and_new_configs() {
    let old = logits(&Tiny::llama().set("rope_theta", json!(50)));
    assert_eq!(logits(&Tiny::llama().set("rope_parameters", json!({"rope_type": "default", "rope_theta": 50.0}))), old);
    assert_ne!(logits(&Tiny::llama()), old);
}

#[test]
fn llama_3s_scaling_is_read_from_old_and_new_configs() {
    let mut scaling = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32});
    let unscaled = || Tiny::llama().set("rope_theta", json!(50));
    let old = logits(&unscaled().set("rope_scaling", scaling.clone()));
    scaling["rope_theta"] = json!(50);
    assert_eq!(logits(&Tiny::llama().set("rope_parameters", scaling)), old);
    assert_ne!(logits(&unscaled()), old);
}

#[test]
fn mistrals_context_ends_where_its_window_would_start_to_slide() {
    for (architecture, window, context) in [
        ("MistralForCausalLM", json!(40), 40),
        ("MistralForCausalLM", Value::Null, 128),
        ("LlamaForCausalLM", json!(40), 128),
    ] {
        let tiny = Tiny::llama().set("architectures", json!([architecture])).set("sliding_window", window);
        assert_eq!(tiny.load_decoder(&Cpu::new(1).unwrap(), Precision::F32).context_tokens(), context);
    }
}

#[test]
fn labels_share_one_probability_unless_the_model_is_multi_label() {
    let tiny = Tiny::bert("BertForSequenceClassification");
    assert_eq!(tiny.load_encoder(&Cpu::new(1).unwrap(), Precision::F32).labels(), ["low", "middle", "high"]);
    let shares = answer(&tiny, 9);
    let independent = answer(&tiny.set("problem_type", json!("multi_label_classification")), 9);
    let odds: Vec<_> = independent.iter().map(|probability| probability / (1.0 - probability)).collect();
    for (share, own) in shares.iter().zip(&odds) {
        assert!((share - own / odds.iter().sum::<f32>()).abs() < 1e-5, "{shares:?} {independent:?}");
    }
}

#[test]
fn an_embedder_follows_its_pooling_and_normalisation() {
    let modes = ["mean", "cls", "max"].map(|mode| embedder(&POOLED, json!({"pooling_mode": mode})));
    let [mean, first, max] = modes.each_ref().map(|tiny| answer(tiny, 9));
    assert_eq!(answer(&Tiny::bert("BertModel"), 9), mean);
    assert_eq!(
        answer(&embedder(&POOLED, json!({"pooling_mode_cls_token": true, "pooling_mode_max_tokens": false})), 9),
        first
    );
    assert!(mean != first && first != max && (0..HIDDEN).all(|i| max[i] >= mean[i].max(first[i])));
    assert_eq!(answer(&modes[0], 1), answer(&modes[1], 1));

    let length = mean.iter().map(|value| value * value).sum::<f32>().sqrt();
    let normalized = answer(&embedder(&[POOLED[0], POOLED[1], ("Normalize", "2_Normalize")], json!({})), 9);
    assert_eq!(normalized, mean.iter().map(|value| value / length).collect::<Vec<_>>());
}

#[test]
fn an_embedders_own_limit_cannot_exceed_its_positions() {
    for (limit, expected) in [(20, 20), (500, 64)] {
        let tiny = Tiny::bert("BertModel").with_file("sentence_bert_config.json", json!({"max_seq_length": limit}));
        assert_eq!(tiny.load_encoder(&Cpu::new(1).unwrap(), Precision::F32).context_tokens(), expected);
    }
}
