//! The faults in a manifest that planning does not find: in its templates, and between its keys and its models.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_engine::Task;

use crate::cluster::catalog::{Catalog, CatalogError, Change, Model, Pipeline};
use crate::manifest::{KeyError, Manifest, Name, PipelineSpec, TooLong};
use crate::pipeline::indexing;
use crate::pipeline::recipe::Recipe;
use crate::pipeline::trial::{Skills, Tried};
use crate::record::{Expression, Sight};

/// The models that were tried for a change, by name.
pub(super) type Evidence = BTreeMap<Name, (Model, Tried)>;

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
    for (name, spec) in &manifest.indexes {
        spec.check(name)?;
        indexing::check(name, spec)?;
    }
    for (name, spec) in &manifest.mirrors {
        spec.check(name)?;
        let filter = spec.filter.as_ref().map(|source| Expression::compile(source, spec.format, Sight::Record));
        filter.transpose().map_err(|error| KeyError::new(format!("mirrors.{name}.filter"), error))?;
    }
    Ok(())
}

/// Those that `manifest` declares or uses, the adapters that follow them, and those that share a pipeline's records
/// with any of these. Bases come first, so that one that cannot load takes the blame itself.
pub(super) fn models_of<'a>(manifest: &Manifest, planned: &'a Catalog) -> Vec<&'a Model> {
    let is_declared = |name: &Name| manifest.models.contains_key(name);
    let used = manifest.pipelines.values().flat_map(|spec| spec.models().chain(contenders(spec)));
    let used = used.chain(manifest.indexes.values().map(|spec| &spec.model));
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
pub(super) fn check_tasks(manifest: &Manifest, planned: &Catalog, evidence: &Evidence) -> Result<bool, CatalogError> {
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

/// Checks every index and pipeline that has a use for `model`.
fn check_users(model: &Model, Skills { task, labels }: &Skills, planned: &Catalog) -> Result<(), KeyError> {
    let name = &model.name;
    let must_embed = |key: String, user: &str| {
        let problem = format!("{user} needs a model that embeds, and the task of {name:?} is {task}");
        if *task == Task::Embed { Ok(()) } else { Err(KeyError::new(key, problem)) }
    };
    for index in planned.indexes.values().filter(|index| index.spec.model == *name) {
        must_embed(format!("indexes.{}.model", index.name), "an index")?;
    }
    for pipeline in planned.pipelines.values().filter(|pipeline| pipeline.index().is_none()) {
        let spec = &pipeline.spec;
        if spec.similar().is_some_and(|similar| similar.model == *name) {
            must_embed(format!("pipelines.{}.cache.similar.model", pipeline.name), "comparing questions")?;
        }
        if spec.reranker() == Some(name) && (*task != Task::Classify || labels.len() != 1) {
            let problem = format!(
                "{name:?} is not a cross-encoder; reranking takes a classifier with one label, such as \
                 cross-encoder/ms-marco-MiniLM-L6-v2"
            );
            return Err(KeyError::new(format!("pipelines.{}.retrieve.rerank", pipeline.name), problem));
        }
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
