//! What an encoder keeps of an adapter: LoRAs for its layers, and perhaps a head.

use super::classifier::{self, Replacement};
use super::config::Config;
use crate::backend::{Backend, Fitted};
use crate::models::fitting::{self, Fitter, Joined};
use crate::types::{Precision, Task};

pub struct Adapted<B: Backend> {
    pub loras: B::Loras,
    pub head: Option<Replacement<B>>,
}

/// The sites are those of each layer in turn, and last the pooler.
pub fn fitter<B: Backend>(backend: B, config: &Config, task: Task, precision: Precision) -> Fitter {
    // Whether a module's name has the prefix depends on the class that the adapter was trained in.
    let prefix = config.names.prefix;
    let bare = move |module: &str| module.strip_prefix(prefix).unwrap_or(module).to_owned();
    let pooler = classifier::pooler(config);
    let mut sites: Vec<_> = (0..config.layers).flat_map(|index| config.linears("", index)).collect();
    // An embedder never runs its pooler, but PEFT's "all-linear" adapts it all the same.
    sites.push(Joined { parts: vec![(bare(&pooler.parts[0].0), config.hidden)], ..pooler });

    Box::new(move |adapter| {
        let backend = backend.aside();
        if task != Task::Classify {
            fitting::refuse_head(adapter)?;
        }
        let named: Vec<_> = adapter.loras.iter().map(|(module, lora)| (bare(module), lora)).collect();
        let loras = named.iter().map(|(module, lora)| (module.as_str(), *lora)).collect();
        let loras = fitting::fit(&backend, precision, &sites, loras)?;
        Ok(Fitted::new(Adapted::<B> { loras, head: Replacement::fit(&backend, precision, &pooler, adapter)? }))
    })
}
