//! What tells one loaded model from another.

use crate::cluster::catalog::Model;
use crate::manifest::{ModelSource, Precision};
use crate::models::edition::Edition;
use crate::models::folder::Layout;

/// Which weights, at which precision, under which adapter.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub source: ModelSource,
    pub revision: String,
    pub precision: Precision,
    /// Its source and its revision.
    pub adapter: Option<(ModelSource, String)>,
}

impl From<&Model> for Key {
    fn from(model: &Model) -> Key {
        let Model { name, spec, revision, .. } = model.weights();
        let mut source = spec.source.clone();
        if let ModelSource::Remote(endpoint) = &mut source {
            endpoint.name.get_or_insert_with(|| name.to_string());
        }
        let adapter = model.base.is_some().then(|| (model.spec.source.clone(), model.revision.clone()));
        Key { source, revision: revision.clone(), precision: spec.precision, adapter }
    }
}

impl Key {
    /// The same without an adapter. Models that have it in common share their weights, their cache and their batches.
    pub fn base(&self) -> Key {
        Key { adapter: None, ..self.clone() }
    }

    /// The files that it adds: an adapter's, or else the weights.
    pub(super) fn edition(&self) -> Edition {
        match &self.adapter {
            Some((source, revision)) => Edition::new(source, Layout::Adapter, revision),
            None => Edition::new(&self.source, Layout::Whole, &self.revision),
        }
    }

    pub(super) fn engine_precision(&self) -> Option<fatwood_engine::Precision> {
        match self.precision {
            Precision::Auto => None,
            Precision::F32 => Some(fatwood_engine::Precision::F32),
            Precision::Bf16 => Some(fatwood_engine::Precision::Bf16),
        }
    }
}
