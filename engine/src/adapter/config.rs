//! `adapter_config.json`. The tensors say which modules are adapted, so only ranks and scales are taken from here.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::utils::SysRegex;

use super::{Adapter, CLASSIFIER, Lora};
use crate::load_error::LoadError;
use crate::models::ConfigFile;

const PATTERNS_MAX: usize = 4096;

/// Options that change the answers, each with the one value that is implemented.
const FIXED: [(&str, &str); 15] = [
    ("peft_type", "\"LORA\""),
    ("bias", "\"none\""),
    ("lora_bias", "false"),
    ("use_dora", "false"),
    ("use_qalora", "false"),
    ("fan_in_fan_out", "false"),
    ("alora_invocation_tokens", "null"),
    ("arrow_config", "null"),
    ("kasa_config", "null"),
    ("layer_replication", "null"),
    ("megatron_config", "null"),
    ("monteclora_config", "null"),
    ("target_parameters", "null"),
    ("trainable_token_indices", "null"),
    ("use_bdlora", "null"),
];

/// The values of `init_lora_weights` that leave the base's weights alone. PiSSA, OLoRA and their like do not.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub struct Config {
    pub base: Option<String>,
    rank: PerModule,
    alpha: PerModule,
    is_rank_stabilised: bool,
}

/// A number, and its exceptions, of which the first that matches counts.
struct PerModule {
    default: f64,
    patterns: Vec<(SysRegex, f64)>,
}

impl Config {
    pub fn read(path: PathBuf) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Options {
            base_model_name_or_path: Option<String>,
            task_type: Option<String>,
            init_lora_weights: Option<Value>,
            r: Option<f64>,
            lora_alpha: Option<f64>,
            use_rslora: Option<bool>,
            rank_pattern: Option<Map<String, Value>>,
            alpha_pattern: Option<Map<String, Value>>,
        }

        let file = ConfigFile::read(path)?;
        FIXED.iter().try_for_each(|(option, supported)| file.require(option, supported))?;
        let options: Options = file.parse()?;
        if let Some(task) = options.task_type
            && !["CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION"].contains(&task.as_str())
        {
            return Err(file.unsupported("task_type", format!("{task:?}"), "CAUSAL_LM, SEQ_CLS or FEATURE_EXTRACTION"));
        }
        if let Some(Value::String(start)) = options.init_lora_weights
            && !PLAIN_STARTS.contains(&start.as_str())
        {
            let supported = "an adapter that PEFT has converted to plain LoRA";
            return Err(file.unsupported("init_lora_weights", format!("{start:?}"), supported));
        }
        Ok(Self {
            base: options.base_model_name_or_path,
            rank: PerModule::new(&file, "rank_pattern", options.r, options.rank_pattern)?,
            alpha: PerModule::new(&file, "alpha_pattern", options.lora_alpha, options.alpha_pattern)?,
            is_rank_stabilised: options.use_rslora.unwrap_or(false),
        })
    }

    pub fn rank(&self, module: &str) -> f64 {
        self.rank.of(module)
    }

    pub fn scale(&self, module: &str) -> f64 {
        let rank = self.rank(module);
        self.alpha.of(module) / if self.is_rank_stabilised { rank.sqrt() } else { rank }
    }
}

impl PerModule {
    fn new(
        file: &ConfigFile,
        option: &str,
        default: Option<f64>,
        patterns: Option<Map<String, Value>>,
    ) -> Result<Self, LoadError> {
        /// PEFT's, for both `r` and `lora_alpha`.
        const DEFAULT: f64 = 8.0;

        let patterns = patterns.unwrap_or_default();
        if patterns.len() > PATTERNS_MAX {
            return Err(file.invalid(format!("{option} has more than {PATTERNS_MAX} entries")));
        }
        let compile = |(pattern, number): (String, Value)| {
            let regex = SysRegex::new(&format!(r"^(.*\.)?({pattern})$")).ok();
            let reason = || format!("{option} must map regular expressions to numbers, not {pattern:?} to {number}");
            regex.zip(number.as_f64()).ok_or_else(|| file.invalid(reason()))
        };
        let patterns = patterns.into_iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { default: default.unwrap_or(DEFAULT), patterns })
    }

    fn of(&self, module: &str) -> f64 {
        let found = self.patterns.iter().find(|(pattern, _)| pattern.find_iter(module).next().is_some());
        found.map_or(self.default, |(_, number)| *number)
    }
}

pub fn write(adapter: &Adapter) -> String {
    let rank = |lora: &Lora| json!(lora.rank());
    let alpha = |lora: &Lora| match lora.scale * lora.rank() as f64 {
        whole if whole.fract() == 0.0 => json!(whole as i64),
        alpha => json!(alpha),
    };
    let usual = |of: &dyn Fn(&Lora) -> Value| adapter.loras.values().next().map_or(json!(8), of);
    let exceptions = |of: &dyn Fn(&Lora) -> Value| {
        let all = adapter.loras.iter().map(|(module, lora)| (module.clone(), of(lora)));
        all.filter(|(_, number)| *number != usual(of)).collect::<Map<_, _>>()
    };
    let task = match adapter.loras.keys().next() {
        _ if adapter.replaced.contains_key(CLASSIFIER) => Some("SEQ_CLS"),
        Some(module) if module.starts_with("model.layers.") => Some("CAUSAL_LM"),
        _ => None,
    };
    // PEFT refuses an empty list, but takes this name to mean none.
    let targets = if adapter.loras.is_empty() {
        json!("dummy-target-modules")
    } else {
        json!(Vec::from_iter(adapter.loras.keys()))
    };
    let config = json!({
        "peft_type": "LORA",
        "task_type": task,
        "base_model_name_or_path": adapter.base,
        "inference_mode": true,
        "r": usual(&rank),
        "lora_alpha": usual(&alpha),
        "lora_dropout": 0.0,
        "bias": "none",
        "rank_pattern": exceptions(&rank),
        "alpha_pattern": exceptions(&alpha),
        "target_modules": targets,
        "modules_to_save": (!adapter.replaced.is_empty()).then(|| Vec::from_iter(adapter.replaced.keys())),
    });
    format!("{config:#}\n")
}
