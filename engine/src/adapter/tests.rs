use candle_core::{DType, Device, safetensors};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const Q: &str = "model.layers.0.self_attn.q_proj";
const UP: &str = "model.layers.1.mlp.up_proj";

fn counting(shape: &[usize]) -> Tensor {
    Tensor::arange(0f32, shape.iter().product::<usize>() as f32, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn sample() -> Adapter {
    let lora = |rank, scale| Lora { a: counting(&[rank, 6]), b: counting(&[5, rank]), scale };
    Adapter {
        base: Some("someone/base".into()),
        loras: [(Q.into(), lora(4, 2.0)), (UP.into(), lora(2, 0.75))].into(),
        replaced: [(CLASSIFIER.into(), Dense { weight: counting(&[2, 6]), bias: counting(&[2]) })].into(),
        labels: Some(vec!["no".into(), "yes".into()]),
    }
}

/// Writes the sample with these options changed, and one more tensor.
fn altered(options: Value, tensor: Option<(&str, Tensor)>) -> TempDir {
    let folder = TempDir::new().unwrap();
    sample().write(folder.path()).unwrap();
    let (config, weights) = (folder.path().join(CONFIG_FILE), folder.path().join(WEIGHTS_FILE));
    let mut json: Value = serde_json::from_slice(&fs::read(&config).unwrap()).unwrap();
    json.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    fs::write(config, json.to_string()).unwrap();
    let mut tensors = safetensors::load(&weights, &Device::Cpu).unwrap();
    tensors.extend(tensor.map(|(name, tensor)| (format!("base_model.model.{name}"), tensor)));
    safetensors::save(&tensors, weights).unwrap();
    folder
}

#[test]
fn what_is_written_is_read_back_and_written_the_same() {
    let (first, second) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    sample().write(first.path()).unwrap();
    let read = Adapter::read(first.path()).unwrap();
    assert_eq!([Q, UP].map(|it| (read.loras[it].rank(), read.loras[it].scale)), [(4, 2.0), (2, 0.75)]);
    assert_eq!(read.loras[UP].b.to_vec2::<f32>().unwrap()[4], [8.0, 9.0]);
    read.write(second.path()).unwrap();
    for file in ADAPTER_FILES {
        assert_eq!(fs::read(first.path().join(file)).unwrap(), fs::read(second.path().join(file)).unwrap(), "{file}");
    }
}

#[test]
fn scales_follow_patterns_and_rank_stabilisation_and_sixteen_bits_are_widened() {
    let options = json!({"use_rslora": true, "r": 4, "lora_alpha": 6, "rank_pattern": {"proj": 9, "mlp\\..*": 2},
                         "alpha_pattern": {"^model.layers.1.mlp.up_proj": 2}});
    let narrow = counting(&[4, 6]).to_dtype(DType::BF16).unwrap();
    let read = Adapter::read(altered(options, Some((&format!("{Q}.lora_A.weight"), narrow))).path()).unwrap();
    assert_eq!([Q, UP].map(|it| read.loras[it].scale), [3.0, 2.0 / 2f64.sqrt()]);
    assert_eq!(read.loras[Q].a.to_vec2::<f32>().unwrap()[3][5], 23.0);
}

#[test]
fn what_is_not_plain_lora_is_refused_by_name() {
    let (a, magnitude) = (format!("{Q}.lora_A.weight"), format!("{Q}.lora_magnitude_vector"));
    for (options, tensor, reason) in [
        (json!({"use_dora": true}), None, "sets use_dora to true"),
        (json!({"bias": "all"}), None, "sets bias to \"all\""),
        (json!({"peft_type": "IA3"}), None, "sets peft_type to \"IA3\""),
        (json!({"task_type": "TOKEN_CLS"}), None, "sets task_type to \"TOKEN_CLS\""),
        (json!({"init_lora_weights": "pissa"}), None, "sets init_lora_weights to \"pissa\""),
        (json!({"alpha_pattern": {"(": 1}}), None, "alpha_pattern must map regular expressions"),
        (json!({"r": 3}), None, "adapter_config.json gives it rank 3"),
        (json!({}), Some((&*a, counting(&[4]))), "lora_A of shape [4] and lora_B of shape [5, 4]"),
        (json!({}), Some((&*a, (counting(&[4, 6]) * f64::NAN).unwrap())), "not finite"),
        (json!({}), Some((&*a, counting(&[4, 6]).to_dtype(DType::U8).unwrap())), "holds U8"),
        (json!({}), Some((&*magnitude, counting(&[5]))), "lora_magnitude_vector\" is not supported"),
        (json!({}), Some(("lm_head.weight", counting(&[5, 6]))), "lm_head.weight\" is not supported"),
        (json!({}), Some(("x.lora_A.weight", counting(&[4, 6]))), "no tensor \"base_model.model.x.lora_B.weight"),
        (json!({}), Some(("classifier.bias", counting(&[3]))), "a bias of shape [3]"),
    ] {
        let error = Adapter::read(altered(options, tensor).path()).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_cut_file_and_labels_that_do_not_fit_are_refused() {
    for (file, content, reason) in [
        (WEIGHTS_FILE, "\x40\0\0\0\0\0\0\0{", "its tensors cannot be read"),
        (LABELS_FILE, r#"["a"]"#, "it has 1 labels, but the classifier 2 outputs"),
        (LABELS_FILE, r#"["a", "a"]"#, "it names a label twice"),
    ] {
        let folder = altered(json!({}), None);
        fs::write(folder.path().join(file), content).unwrap();
        let error = Adapter::read(folder.path()).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
