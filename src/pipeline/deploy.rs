//! `check`, `apply`, `delete` and `pause`: changes to what the cluster runs, made whole or not at all, from any node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use futures::future::try_join_all;
use tokio::time::timeout;

use super::recipe::Recipe;
use super::site::Site;
use super::supervisor::Supervisor;
use super::trial::{Skills, TrialError, Trials, Tried};
use super::{pause, upkeep};
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, CatalogError, Change, Kind, Model, Pipeline, Summary};
use crate::cluster::view::{Picture, Report};
use crate::manifest::{KeyError, Manifest, ModelSource, Name, PipelineSpec, Start, TooLong};
use crate::models::Library;
use crate::partition::orders::ClaimInput;
use crate::record::{Expression, Sight};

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

/// Finds every fault in `manifest` that shows without its models, and gives the changes but for models' revisions.
pub fn check(manifest: &Manifest, catalog: &Catalog) -> Result<Vec<Change>, CatalogError> {
    check_recipes(manifest)?;
    let revision = |name: &Name| catalog.models.get(name).map(|model| model.revision.clone()).unwrap_or_default();
    let changes = catalog.plan(manifest, revision)?;
    let planned = catalog.after(changes.clone());
    for model in models_of(manifest, &planned) {
        Skills::declared(model).map_or(Ok(()), |skills| check_users(model, &skills, &planned))?;
    }
    Ok(changes)
}

/// Finds the faults that any node would find, whatever it holds already.
pub fn check_recipes(manifest: &Manifest) -> Result<(), CatalogError> {
    for (name, spec) in &manifest.pipelines {
        // A model that generates takes every key, so only faults that no model could mend show here.
        Recipe::new(name, spec, spec.first_model().map(|_| Task::Generate))?;
    }
    for (name, spec) in &manifest.mirrors {
        spec.check(name)?;
        let filter = spec.filter.as_ref().map(|source| Expression::compile(source, spec.format, Sight::Record));
        filter.transpose().map_err(|error| KeyError::new(format!("mirrors.{name}.filter"), error))?;
    }
    Ok(())
}

pub struct Deployer {
    site: Site,
    library: Library,
    supervisor: Arc<Supervisor>,
    trials: Trials,
}

/// The models that were tried for a change, by name.
type Evidence = BTreeMap<Name, (Model, Tried)>;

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

    /// Waits until what has changed since `before` is in force on the nodes that are up, with these `models` loaded.
    async fn enforce(&self, before: &Catalog, manifest: &Manifest, models: &BTreeSet<Name>) -> Result<(), DeployError> {
        let Site { metadata, partitions, .. } = &self.site;
        let catalog = metadata.catalog();
        let opened = partitions.enforce(before).await;
        let tended = upkeep::tend_partitions(&self.site).await;
        self.supervisor.reconcile(models).await;
        opened.map_err(not_in_force)?;
        self.fix_starts(manifest).await?;
        upkeep::hold_pushed(&self.site, manifest).await.map_err(not_in_force)?;

        // A node that has not begun will do so from a newer catalog.
        let in_step = |report: &Report| {
            report.pipelines == 0 || report.pipelines >= catalog.version && report.loading.is_disjoint(models)
        };
        let in_force = |picture: &Picture| {
            picture.all_heard().all(|(node, report)| node == picture.node || in_step(report)).then_some(())
        };
        if timeout(ENFORCE_PATIENCE, metadata.view().wait_for(in_force)).await.is_err() {
            tracing::warn!("a change is stored, and some nodes are still putting it in force");
        }
        tended.and(upkeep::release_former_sinks(&self.site).await).map_err(not_in_force)
    }

    /// A record that is produced after `apply` has returned must not be skipped.
    async fn fix_starts(&self, manifest: &Manifest) -> Result<(), DeployError> {
        let (catalog, mut claims) = (self.site.metadata.catalog(), Vec::new());
        let with_shadows = |name| catalog.pipelines.get(name).into_iter().chain(catalog.shadows_of(name));
        for pipeline in manifest.pipelines.keys().flat_map(with_shadows) {
            let claim = ClaimInput { pipeline: pipeline.id, start: Start::Latest };
            let is_fixed = |id| self.site.partitions.get(id).is_some_and(|own| own.progress(pipeline.id).is_some());
            let inputs = catalog.topics[&pipeline.spec.input].partitions();
            for input in inputs.filter(|&id| pipeline.start_of(id) == Start::Latest && !is_fixed(id)) {
                let claim = self.site.courier.send(input, claim.clone());
                let (name, index) = (&pipeline.name, input.index);
                let blame = move |error| format!("pipeline {name:?} has no start in partition {index} yet: {error}");
                claims.push(async move { claim.await.map_err(blame) });
            }
        }
        try_join_all(claims).await.map(drop).map_err(not_in_force)
    }
}

/// Those that `manifest` declares or uses, the adapters that follow them, and those that share a pipeline's records
/// with any of these. Bases come first, so that one that cannot load takes the blame itself.
fn models_of<'a>(manifest: &Manifest, planned: &'a Catalog) -> Vec<&'a Model> {
    let is_declared = |name: &Name| manifest.models.contains_key(name);
    let used = manifest.pipelines.values().flat_map(|spec| spec.models().chain(contenders(spec)));
    let changed =
        planned.models.values().filter(|it| is_declared(&it.name) || it.declared_base().is_some_and(is_declared));
    let changed = BTreeSet::from_iter(changed.map(|model| &model.name));
    let touched = planned.pipelines.values().filter(|it| contenders(&it.spec).any(|model| changed.contains(model)));
    let rivals = touched.flat_map(|pipeline| contenders(&pipeline.spec));
    let names = BTreeSet::from_iter(used.chain(rivals).chain(changed.iter().copied()));
    let mut models = Vec::from_iter(names.into_iter().filter_map(|name| planned.models.get(name)));
    models.sort_by_key(|model| model.base.is_some());
    models
}

/// Every model that may be asked a pipeline's requests, in earnest or as a shadow.
fn contenders(spec: &PipelineSpec) -> impl Iterator<Item = &Name> {
    spec.answerers().chain(spec.variants.iter().map(|variant| &variant.model))
}

/// Checks pipelines' keys against their models' tasks. `false` if a model is not the one that was tried.
fn check_tasks(manifest: &Manifest, planned: &Catalog, evidence: &Evidence) -> Result<bool, CatalogError> {
    let mut known = Vec::new();
    for model in models_of(manifest, planned) {
        let Some((_, tried)) = evidence.get(&model.name).filter(|(tried, _)| tried == model) else { return Ok(false) };
        known.extend(tried.skills.as_ref().map(|skills| (model, skills)));
    }
    let task_of = |name: &Name| Some(known.iter().find(|(model, _)| model.name == *name)?.1.task);
    planned.pipelines.values().filter(|it| it.aide.is_none()).try_for_each(|it| check_one_task(it, task_of))?;
    known.iter().try_for_each(|(model, skills)| check_users(model, skills, planned))?;
    Ok(true)
}

/// A result has one shape, whichever model gives it.
fn check_one_task(pipeline: &Pipeline, task_of: impl Fn(&Name) -> Option<Task>) -> Result<(), KeyError> {
    let mut tasks = contenders(&pipeline.spec).filter_map(|name| Some((name, task_of(name)?)));
    let Some((first, task)) = tasks.next() else { return Ok(()) };
    let Some((other, other_task)) = tasks.find(|(_, other)| *other != task) else { return Ok(()) };
    let problem =
        format!("its models must have one task, but that of {first:?} is {task}, and of {other:?} {other_task}");
    Err(KeyError::new(format!("pipelines.{}", pipeline.name), problem))
}

/// Checks every pipeline that may ask `model`, or has it as a guard.
fn check_users(model: &Model, Skills { task, labels }: &Skills, planned: &Catalog) -> Result<(), KeyError> {
    let name = &model.name;
    for pipeline in planned.pipelines.values() {
        let spec = &pipeline.spec;
        if contenders(spec).any(|contender| contender == name) {
            Recipe::of(pipeline, Some(*task))?;
            if model.spec.source.is_remote() && spec.too_long == Some(TooLong::Truncate) {
                let problem = format!("cutting a text takes a tokenizer, and {name:?} is on a server");
                return Err(KeyError::new(format!("pipelines.{}.too_long", pipeline.name), problem));
            }
        }
        if let Some(tune) = spec.tune.filter(|_| spec.first_model() == Some(name)) {
            let refuse = |problem| KeyError::new(format!("pipelines.{}.tune", pipeline.name), problem);
            if model.spec.source.is_remote() {
                return Err(refuse(format!("{name:?} is on a server; `fatwood export` gives the examples")));
            }
            tune.method_for(*task).map_err(refuse)?;
        }
        spec.check_guards(&pipeline.name, name, *task, Some(labels))?;
    }
    Ok(())
}

fn blame<E: Into<TrialError>>(name: &Name) -> impl FnOnce(E) -> DeployError {
    |cause| DeployError::Model { name: name.clone(), cause: cause.into() }
}

fn not_in_force(reason: impl ToString) -> DeployError {
    DeployError::NotInForce(reason.to_string())
}
