//! Checks an adapter against a model's layers, and hands its matrices to the backend.

use std::collections::BTreeMap;

use crate::adapter::{Adapter, Lora};
use crate::backend::{Activation, Backend, Fitted, LoraPart, LoraWeights};
use crate::load_error::LoadError;
use crate::types::Precision;

/// Puts an adapter on a network's device. It is called on any thread, while the network runs.
pub type Fitter = Box<dyn Fn(&Adapter) -> Result<Fitted, LoadError> + Send + Sync>;

/// Linear layers that take the same input, and are multiplied as one.
pub struct Joined {
    /// Each one's module, and number of outputs.
    pub parts: Vec<(String, usize)>,
    pub inputs: usize,
    pub activation: Activation,
}

/// Gives the layer at each index of `sites` its LoRAs, by module. Every one of them must find its layer.
pub fn fit<B: Backend>(
    backend: &B,
    precision: Precision,
    sites: &[Joined],
    mut loras: BTreeMap<&str, &Lora>,
) -> Result<B::Loras, LoadError> {
    let weights = sites.iter().map(|site| take(site, &mut loras)).collect::<Result<Vec<_>, _>>()?;
    match loras.keys().next() {
        None => backend.new_loras(&weights, precision),
        Some(module) => Err(LoadError::AdapterMisfit(format!(
            "it adapts {module}, which is not one of the model's attention or feed-forward layers"
        ))),
    }
}

fn take(site: &Joined, loras: &mut BTreeMap<&str, &Lora>) -> Result<LoraWeights, LoadError> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (module, outputs) in &site.parts {
        if let Some(Lora { a, b, scale }) = loras.remove(module.as_str()) {
            check_shape(module, [a.dim(1)?, b.dim(0)?], [site.inputs, *outputs])?;
            parts.push(LoraPart { a: a.clone(), b: b.t()?.affine(*scale, 0.0)?, outputs: start..start + outputs });
        }
        start += outputs;
    }
    Ok(LoraWeights { parts, inputs: site.inputs, outputs: start, activation: site.activation })
}

/// Both are inputs, then outputs.
pub fn check_shape(module: &str, found: [usize; 2], expected: [usize; 2]) -> Result<(), LoadError> {
    if found == expected {
        return Ok(());
    }
    Err(LoadError::AdapterMisfit(format!(
        "its {module} has {} inputs and {} outputs, but the model's has {} and {}",
        found[0], found[1], expected[0], expected[1]
    )))
}

/// Refuses an adapter that brings a head, for a model that has none.
pub fn refuse_head(adapter: &Adapter) -> Result<(), LoadError> {
    match adapter.replaced.keys().next() {
        Some(module) => Err(LoadError::AdapterMisfit(format!("it brings a {module}, but the model does not classify"))),
        None => Ok(()),
    }
}
