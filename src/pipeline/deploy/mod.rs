//! `check`, `apply`, `delete` and `pause`: changes to what the cluster runs, made whole or not at all, from any node.

mod checks;
mod enforcing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::checks::{Evidence, check_tasks, models_of};
use super::pause;
use super::recipe::Recipe;
use super::site::Site;
use super::supervisor::Supervisor;
use super::trial::{Skills, TrialError, Trials};
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, CatalogError, Change, Kind, Model, Pipeline, Summary};
use crate::manifest::{Manifest, ModelSource, Name};
use crate::models::Library;
pub use checks::{check, check_recipes};

/// How long a change waits for the other nodes, which may have a model to download. It stands either way.
const ENFORCE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error(transparent)]
    Refused(#[from] CatalogError),
    #[error("models.{name}: {cause}")]
    Model { name: Name, cause: TrialError },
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

pub struct Deployer {
    site: Site,
    library: Library,
    supervisor: Arc<Supervisor>,
    trials: Trials,
}

impl Deployer {
    pub fn new(library: Library, supervisor: Arc<Supervisor>) -> Deployer {
        let site = supervisor.site.clone();
        let trials = Trials::start(site.metadata.clone(), supervisor.roster.clone());
        Deployer { site, library, supervisor, trials }
    }

    /// What [`Deployer::apply`] would change. No model is downloaded, so only those that are in use already are tried.
    pub async fn dry_run(&self, manifest: &Manifest) -> Result<Vec<Summary>, DeployError> {
        let catalog = self.current_catalog().await?;
        let revisions = self.pin(manifest, &catalog).await?;
        let changes = catalog.plan(manifest, |name| revisions[name].clone())?;
        let mut planned = catalog.after(changes.clone());
        planned.models.retain(|name, model| catalog.models.get(name) == Some(model));
        self.try_models(manifest, &catalog, &planned).await?;
        Ok(catalog.summarise(&changes))
    }

    /// Models are loaded, and new versions warmed, before anything is stored, so one that cannot run changes nothing.
    pub async fn apply(&self, manifest: &Manifest) -> Result<Vec<Summary>, DeployError> {
        loop {
            let before = self.current_catalog().await?;
            let revisions = self.pin(manifest, &before).await?;
            let plan = |catalog: &Catalog| catalog.plan(manifest, |name| revisions[name].clone());
            let evidence = self.try_models(manifest, &before, &before.after(plan(&before)?)).await?;
            let commit = self.site.metadata.update(|catalog| {
                let changes = plan(catalog)?;
                // Another change may have come between, and what was checked must be what runs.
                if !check_tasks(manifest, &catalog.after(changes.clone()), &evidence)? {
                    return Ok((Vec::new(), None));
                }
                let summaries = catalog.summarise(&changes);
                Ok((changes, Some(summaries)))
            });
            if let Some(summaries) = commit.await? {
                self.enforce(&before, manifest, &evidence.keys().cloned().collect()).await?;
                return Ok(summaries);
            }
        }
    }

    /// Of one of the catalog's models. `None` if no node that may run it is up.
    pub async fn skills_of(&self, model: &Model, catalog: &Catalog) -> Result<Option<Skills>, DeployError> {
        Ok(self.trials.try_model(model, Some(model), catalog).await.map_err(blame(&model.name))?.skills)
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<Vec<Summary>, DeployError> {
        self.change(|catalog| catalog.delete(kind, name)).await
    }

    /// Once a pause has returned, the pipeline writes nothing more.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<Vec<Summary>, DeployError> {
        let summaries = self.change(|catalog| catalog.set_paused(name, paused)).await?;
        let catalog = self.site.metadata.catalog();
        if let Some(pipeline) = catalog.pipelines.get(name).filter(|pipeline| pipeline.paused) {
            pause::shut_out_runners(&self.site, &catalog, pipeline).await.map_err(not_in_force)?;
        }
        Ok(summaries)
    }

    /// Tries `model`, which a promotion or a rollback has made the one that answers `pipeline` in `planned`.
    pub async fn audition(
        &self,
        model: &Model,
        pipeline: &Pipeline,
        before: &Catalog,
        planned: &Catalog,
    ) -> Result<(), DeployError> {
        // Such a model is not loaded, and a load would take whatever is in the folder now.
        let is_shelved = model.owner.is_some() && before.models_of(pipeline).all(|name| *name != model.name);
        let is_in_folder = [model, model.weights()].iter().any(|it| matches!(it.spec.source, ModelSource::Folder(_)));
        if is_shelved && is_in_folder {
            self.library.files(model).await.map_err(blame(&model.name))?;
        }
        let tried = self.trials.try_model(model, None, planned).await.map_err(blame(&model.name))?;
        if let Some(skills) = &tried.skills {
            Recipe::new(&pipeline.name, &pipeline.spec, Some(skills.task)).map_err(CatalogError::from)?;
        }
        // So it is still loaded when the change arrives.
        self.site.metadata.peers().spawn(async move {
            tokio::time::sleep(ENFORCE_PATIENCE).await;
            drop(tried);
        });
        Ok(())
    }

    /// Waits until the catalog is in force on the nodes that are up, with these `models` loaded.
    pub async fn put_in_force(&self, models: &BTreeSet<Name>) -> Result<(), DeployError> {
        self.enforce(&self.site.metadata.catalog(), &Manifest::default(), models).await
    }

    /// For a change that needs no model to be tried.
    async fn change(
        &self,
        plan: impl Fn(&Catalog) -> Result<Vec<Change>, CatalogError>,
    ) -> Result<Vec<Summary>, DeployError> {
        let before = self.site.metadata.catalog();
        let commit = self.site.metadata.update(|catalog| {
            let changes = plan(catalog)?;
            let summaries = catalog.summarise(&changes);
            Ok((changes, summaries))
        });
        let summaries = commit.await?;
        self.enforce(&before, &Manifest::default(), &BTreeSet::new()).await?;
        Ok(summaries)
    }

    async fn current_catalog(&self) -> Result<Arc<Catalog>, MetadataError> {
        self.site.metadata.sync().await?;
        Ok(self.site.metadata.catalog())
    }

    /// A hub model keeps the revision that it was first applied with. A folder's is that of its files now.
    async fn pin(&self, manifest: &Manifest, catalog: &Catalog) -> Result<BTreeMap<Name, String>, DeployError> {
        check(manifest, catalog)?;
        let mut revisions = BTreeMap::new();
        for (name, spec) in &manifest.models {
            let revision = match (&spec.source, catalog.models.get(name)) {
                (ModelSource::Hub { .. }, Some(known)) if known.spec.source == spec.source => known.revision.clone(),
                _ => self.library.pin(spec).await.map_err(blame(name))?,
            };
            revisions.insert(name.clone(), revision);
        }
        Ok(revisions)
    }

    async fn try_models(
        &self,
        manifest: &Manifest,
        before: &Catalog,
        planned: &Catalog,
    ) -> Result<Evidence, DeployError> {
        let mut evidence = Evidence::new();
        for model in models_of(manifest, planned) {
            let tried = self
                .trials
                .try_model(model, before.models.get(&model.name), planned)
                .await
                .map_err(blame(&model.name))?;
            evidence.insert(model.name.clone(), (model.clone(), tried));
        }
        check_tasks(manifest, planned, &evidence)?;
        Ok(evidence)
    }
}

fn blame<E: Into<TrialError>>(name: &Name) -> impl FnOnce(E) -> DeployError {
    |cause| DeployError::Model { name: name.clone(), cause: cause.into() }
}

fn not_in_force(reason: impl ToString) -> DeployError {
    DeployError::NotInForce(reason.to_string())
}
