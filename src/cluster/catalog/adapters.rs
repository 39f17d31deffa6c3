//! Models that are an adapter over another's weights, and those that the learning loop makes and gives up.
//!
//! An adapter holds a copy of its base, so a [`Model`] that a lineage has kept means the same whenever it is restored.

use std::collections::BTreeSet;

use super::{Catalog, CatalogError, Change, Kind, Model, PipelineId};
use crate::manifest::{KeyError, Manifest, ModelSource, ModelSpec, Name, Precision};

impl Model {
    /// The adapter with this `digest` in the log, over the weights that `parent` has now.
    pub fn tuned(name: Name, parent: &Model, digest: String, owner: PipelineId) -> Model {
        let base = parent.weights().clone();
        let spec = ModelSpec { source: ModelSource::Tuned, precision: Precision::Auto, base: Some(base.name.clone()) };
        Model { name, spec, revision: digest, base: Some(Box::new(base)), owner: Some(owner) }
    }

    /// Its base, or itself if it is no adapter.
    pub fn weights(&self) -> &Model {
        self.base.as_deref().unwrap_or(self)
    }

    /// The base that it follows through changes. One that the loop has made follows none.
    pub fn declared_base(&self) -> Option<&Name> {
        self.spec.base.as_ref().filter(|_| self.owner.is_none())
    }
}

impl Catalog {
    /// Adds the models that `manifest` declares, and gives every declared adapter its base as that is now.
    pub(super) fn put_models(
        &mut self,
        manifest: &Manifest,
        revision_of: impl Fn(&Name) -> String,
    ) -> Result<(), KeyError> {
        for (name, spec) in &manifest.models {
            if spec.source == ModelSource::Tuned {
                let problem = "only tuning makes such a model; `fatwood model save` writes a folder to name here";
                return Err(KeyError::new(format!("models.{name}.adapter"), problem));
            } else if self.models.get(name).is_some_and(|known| known.owner.is_some()) {
                let problem = "that is the name of a pipeline's version; choose another, or use it undeclared";
                return Err(KeyError::new(format!("models.{name}"), problem));
            }
            let (name, spec, revision) = (name.clone(), spec.clone(), revision_of(name));
            self.apply(Change::PutModel(Model { name, spec, revision, base: None, owner: None }));
        }
        let rebase = |adapter: &Model| {
            let base = self.base_for(&adapter.name, adapter.declared_base()?);
            Some(base.map(|base| Model { base: Some(Box::new(base.clone())), ..adapter.clone() }))
        };
        let adapters: Vec<Model> = self.models.values().filter_map(rebase).collect::<Result<_, _>>()?;
        self.models.extend(adapters.into_iter().map(|adapter| (adapter.name.clone(), adapter)));
        Ok(())
    }

    fn base_for(&self, adapter: &Name, name: &Name) -> Result<&Model, KeyError> {
        let refuse = |problem: String| KeyError::new(format!("models.{adapter}.base"), problem);
        let base = &self.models[self.find(Kind::Model, name.as_str()).map_err(|error| refuse(error.to_string()))?];
        let what = if base.spec.base.is_some() {
            "is an adapter itself"
        } else if base.spec.source.is_remote() {
            "is on a server"
        } else if base.owner.is_some() {
            "is a pipeline's version, and goes with it"
        } else {
            return Ok(base);
        };
        Err(refuse(format!("{name:?} {what}; a base is a model that is declared with a source")))
    }

    /// Refuses to let go of a model that declared adapters follow.
    pub(super) fn check_no_adapter_follows(&self, base: &Name) -> Result<(), CatalogError> {
        match self.models.values().find(|model| model.declared_base() == Some(base)) {
            Some(adapter) => Err(CatalogError::IsBase { name: base.clone(), adapter: adapter.name.clone() }),
            None => Ok(()),
        }
    }

    /// Plans to remove the tuned and restored models that nothing names any more.
    pub fn remove_unnamed_models(&self) -> Vec<Change> {
        let used = self.pipelines.values().flat_map(|pipeline| self.models_of(pipeline));
        let named = BTreeSet::from_iter(used.chain(self.remembered_models().map(|model| &model.name)));
        let unnamed = self.models.values().filter(|model| model.owner.is_some() && !named.contains(&model.name));
        unnamed.map(|model| Change::Remove(Kind::Model, model.name.clone())).collect()
    }

    /// The digests of the adapters that the log must keep.
    pub fn tuned_digests(&self) -> BTreeSet<&str> {
        let models = self.models.values().chain(self.remembered_models());
        models.filter(|model| model.spec.source == ModelSource::Tuned).map(|model| model.revision.as_str()).collect()
    }

    fn remembered_models(&self) -> impl Iterator<Item = &Model> {
        self.lineages.values().flat_map(|lineage| lineage.versions()).map(|version| &version.model)
    }
}
