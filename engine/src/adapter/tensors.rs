//! `adapter_model.safetensors`: which tensor is which, and whether they fit each other.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{fs, io};

use candle_core::{DType, Device, Tensor, safetensors};

use super::config::Config;
use super::{Adapter, CLASSIFIER, Dense, LABELS_MAX, Lora, RANK_MAX};
use crate::load_error::LoadError;

const PREFIX: &str = "base_model.model.";
const LORA: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
const DENSE: [&str; 2] = [".weight", ".bias"];

/// The modules that may be replaced whole: those of a classifier's head.
const HEAD: [&str; 3] = [CLASSIFIER, "pre_classifier", "bert.pooler.dense"];

type Modules = (BTreeMap<String, Lora>, BTreeMap<String, Dense>);

pub fn read(path: &Path, config: &Config) -> Result<Modules, LoadError> {
    // Not mapped, since the file may be rewritten while a node serves.
    let bytes = fs::read(path).map_err(|error| LoadError::Read { path: path.to_owned(), error })?;
    let tensors = safetensors::load_buffer(&bytes, &Device::Cpu).map_err(|error| {
        // Later lines are a backtrace.
        format!("its tensors cannot be read ({})", error.to_string().lines().next().unwrap_or_default())
    });
    let modules = tensors.and_then(|tensors| sort(tensors.into_iter().collect(), config));
    modules.map_err(|reason| LoadError::Invalid { path: path.to_owned(), reason })
}

fn sort(mut tensors: BTreeMap<String, Tensor>, config: &Config) -> Result<Modules, String> {
    let (mut loras, mut replaced) = Modules::default();
    if tensors.is_empty() {
        return Err("it has no tensors".into());
    }
    while let Some(name) = tensors.keys().next().cloned() {
        let module = |suffixes: [&str; 2]| suffixes.iter().find_map(|it| name.strip_prefix(PREFIX)?.strip_suffix(it));
        let mut take = |module: &str, suffix: &str| {
            let name = format!("{PREFIX}{module}{suffix}");
            widen(&name, &tensors.remove(&name).ok_or_else(|| format!("it has no tensor {name:?}"))?)
        };
        if let Some(module) = module(LORA) {
            loras.insert(module.to_owned(), lora(module, take(module, LORA[0])?, take(module, LORA[1])?, config)?);
        } else if let Some(module) = module(DENSE).filter(|module| HEAD.contains(module)) {
            replaced.insert(module.to_owned(), dense(module, take(module, DENSE[0])?, take(module, DENSE[1])?)?);
        } else {
            return Err(format!(
                "the tensor {name:?} is not supported; an adapter may have lora_A and lora_B of linear layers, and a \
                 classifier's head"
            ));
        }
    }
    Ok((loras, replaced))
}

fn widen(name: &str, tensor: &Tensor) -> Result<Tensor, String> {
    if !matches!(tensor.dtype(), DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
        return Err(format!("the tensor {name:?} holds {:?}; use f32, f16 or bf16", tensor.dtype()));
    }
    let wide = tensor.to_dtype(DType::F32).map_err(|error| error.to_string())?;
    let numbers = wide.flatten_all().and_then(|flat| flat.to_vec1::<f32>()).map_err(|error| error.to_string())?;
    if !numbers.iter().all(|number| number.is_finite()) {
        return Err(format!("the tensor {name:?} holds a number that is not finite"));
    }
    Ok(wide)
}

fn lora(module: &str, a: Tensor, b: Tensor, config: &Config) -> Result<Lora, String> {
    let (stated, scale) = (config.rank(module), config.scale(module));
    match (a.dims(), b.dims()) {
        (&[rank, _], &[_, columns]) if rank == columns && rank as f64 == stated => match rank {
            1..=RANK_MAX => Ok(Lora { a, b, scale }),
            _ => Err(format!("{module} has rank {rank}, but it must be 1 to {RANK_MAX}")),
        },
        (a, b) => Err(format!(
            "{module} has lora_A of shape {a:?} and lora_B of shape {b:?}, but adapter_config.json gives it rank {stated}"
        )),
    }
}

fn dense(module: &str, weight: Tensor, bias: Tensor) -> Result<Dense, String> {
    match (weight.dims(), bias.dims()) {
        (&[outputs, _], &[biases]) if outputs == biases => match outputs {
            1..=LABELS_MAX => Ok(Dense { weight, bias }),
            _ => Err(format!("{module} has {outputs} outputs, but must have 1 to {LABELS_MAX}")),
        },
        (weight, bias) => Err(format!("{module} has a weight of shape {weight:?}, but a bias of shape {bias:?}")),
    }
}

pub fn write(adapter: &Adapter, path: &Path) -> io::Result<()> {
    let loras = adapter.loras.iter().map(|(module, lora)| (module, LORA, [&lora.a, &lora.b]));
    let replaced = adapter.replaced.iter().map(|(module, dense)| (module, DENSE, [&dense.weight, &dense.bias]));
    let mut tensors = HashMap::new();
    for (module, suffixes, pair) in loras.chain(replaced) {
        for (suffix, tensor) in suffixes.into_iter().zip(pair) {
            tensors.insert(format!("{PREFIX}{module}{suffix}"), tensor.clone());
        }
    }
    safetensors::save(&tensors, path).map_err(io::Error::other)
}
