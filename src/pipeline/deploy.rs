//! `check`, `apply` and `delete`: changes to what a node runs, made whole or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use fatwood_engine::Task;

use super::recipe::Recipe;
use super::supervisor::Supervisor;
use crate::cluster::catalog::{Catalog, CatalogError, Change, Kind, Summary};
use crate::cluster::{Metadata, MetadataError};
use crate::manifest::{Manifest, ModelSource, Name};
use crate::models::{Key, Library, ModelError};
use crate::partition::Partitions;

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error(transparent)]
    Refused(#[from] CatalogError),
    #[error("models.{name}: {cause}")]
    Model { name: Name, cause: ModelError },
    #[error(transparent)]
    Metadata(MetadataError),
    #[error("the change is stored, but not yet in force: {0}")]
    NotInForce(String),
}

impl From<MetadataError> for DeployError {
    fn from(error: MetadataError) -> DeployError {
        match error {
            MetadataError::Refused(error) => DeployError::Refused(error),
            error => DeployError::Metadata(error),
        }
    }
}

/// Finds every fault in `manifest` that shows without its models, and gives the changes but for models' revisions.
pub fn check(manifest: &Manifest, catalog: &Catalog) -> Result<Vec<Change>, CatalogError> {
    for (name, spec) in &manifest.pipelines {
        // A model that generates takes every key, so only faults that no model could mend show here.
        Recipe::new(name, spec, Task::Generate)?;
    }
    catalog.plan(manifest, |name| catalog.models.get(name).map(|model| model.revision.clone()).unwrap_or_default())
}

pub struct Deployer {
    metadata: Metadata,
    partitions: Partitions,
    library: Library,
    supervisor: Arc<Supervisor>,
    /// Held from checking a change until it is in force, so that what was checked is what runs.
    turn: tokio::sync::Mutex<()>,
}

impl Deployer {
    pub fn new(metadata: Metadata, partitions: Partitions, library: Library, supervisor: Arc<Supervisor>) -> Deployer {
        Deployer { metadata, partitions, library, supervisor, turn: Default::default() }
    }

    /// What [`Deployer::apply`] would change. No model is downloaded, so only those that the node has are tried.
    pub async fn dry_run(&self, manifest: &Manifest) -> Result<Vec<Summary>, DeployError> {
        let catalog = self.metadata.catalog();
        let revisions = self.pin(manifest, &catalog).await?;
        let changes = catalog.plan(manifest, |name| revisions[name].clone())?;
        let mut planned = catalog.after(changes.clone());
        planned.models.retain(|name, model| catalog.models.get(name) == Some(model));
        self.try_models(manifest, &planned).await?;
        Ok(catalog.summarise(&changes))
    }

    /// Models are loaded before anything is stored, so one that cannot run changes nothing.
    pub async fn apply(&self, manifest: &Manifest) -> Result<Vec<Summary>, DeployError> {
        let _turn = self.turn.lock().await;
        let catalog = self.metadata.catalog();
        let revisions = self.pin(manifest, &catalog).await?;
        let plan = |catalog: &Catalog| catalog.plan(manifest, |name| revisions[name].clone());
        self.try_models(manifest, &catalog.after(plan(&catalog)?)).await?;
        self.commit(plan).await
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<Vec<Summary>, DeployError> {
        let _turn = self.turn.lock().await;
        self.commit(|catalog| catalog.delete(kind, name)).await
    }

    /// Puts the stored catalog in force, which tries again whatever failed to start.
    pub async fn resume(&self) -> Result<(), DeployError> {
        let _turn = self.turn.lock().await;
        self.enforce().await
    }

    /// A hub model keeps the revision that it was first applied with. A folder's is that of its files now.
    async fn pin(&self, manifest: &Manifest, catalog: &Catalog) -> Result<BTreeMap<Name, String>, DeployError> {
        check(manifest, catalog)?;
        let mut revisions = BTreeMap::new();
        for (name, spec) in &manifest.models {
            let revision = match (&spec.source, catalog.models.get(name)) {
                (ModelSource::Hub { .. }, Some(known)) if known.spec.source == spec.source => known.revision.clone(),
                (source, _) => self.library.pin(source).await.map_err(blame(name))?,
            };
            revisions.insert(name.clone(), revision);
        }
        Ok(revisions)
    }

    /// Loads each model that `manifest` declares or uses, and checks its pipelines' keys against its task.
    async fn try_models(&self, manifest: &Manifest, planned: &Catalog) -> Result<(), DeployError> {
        let wanted = Key::all_of(planned);
        let used = |name: &Name| manifest.pipelines.values().any(|pipeline| pipeline.model == *name);
        for (name, model) in planned.models.iter().filter(|(name, _)| manifest.models.contains_key(*name) || used(name))
        {
            let loading = self.library.load(model.into(), &wanted);
            let task = loading.await.map_err(blame(name))?.model.task();
            for pipeline in planned.pipelines.values().filter(|pipeline| pipeline.spec.model == *name) {
                Recipe::new(&pipeline.name, &pipeline.spec, task).map_err(CatalogError::from)?;
            }
        }
        Ok(())
    }

    async fn commit(
        &self,
        plan: impl Fn(&Catalog) -> Result<Vec<Change>, CatalogError>,
    ) -> Result<Vec<Summary>, DeployError> {
        let summarised = |catalog: &Catalog| {
            let changes = plan(catalog)?;
            let summaries = catalog.summarise(&changes);
            Ok((changes, summaries))
        };
        let summaries = self.metadata.update(summarised).await?;
        self.enforce().await?;
        Ok(summaries)
    }

    async fn enforce(&self) -> Result<(), DeployError> {
        let opened = self.partitions.reconcile().await;
        self.supervisor.reconcile().await?;
        opened.map_err(|error| DeployError::NotInForce(error.to_string()))
    }
}

fn blame(name: &Name) -> impl FnOnce(ModelError) -> DeployError {
    |cause| DeployError::Model { name: name.clone(), cause }
}
