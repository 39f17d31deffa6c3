//! What a call can name: a pipeline, or a model.

use std::sync::Arc;

use fatwood_engine::Task;

use super::traits::Traits;
use super::{CallError, CallErrorKind};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::{Catalog, Model, Pipeline};
use crate::cluster::view::Picture;
use crate::manifest::{Format, Name, Suggestion};

const MODEL_PREFIX: &str = "models/";
/// With a model's name, the topic on which ACLs give the right to call it. No such topic exists.
const MODEL_RIGHT_PREFIX: &str = "fatwood.model.";

#[derive(Clone, Debug)]
pub struct Target {
    /// What to call it by. That is `models/<name>` for a model whose name a pipeline has too.
    pub name: String,
    pub kind: TargetKind,
    /// The model itself, or the pipeline's live one. `None` for a pipeline without a model.
    pub model: Option<Name>,
    /// `None` without a model, and until some node has loaded it. So is the version.
    pub task: Option<Task>,
    pub version: Option<Arc<str>>,
    /// In the order of its scores. Empty unless it classifies on a node's own engine.
    pub labels: Vec<String>,
    /// That of a pipeline's input. A model takes JSON.
    pub format: Format,
    /// Whether a `prompt` makes the request of a record.
    pub has_prompt: bool,
    /// Whether a node can answer for it now.
    pub is_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TargetKind {
    Pipeline,
    Model,
}

/// What a name stands for in the catalog.
#[derive(Clone, Copy)]
pub(super) enum Callee<'a> {
    Pipeline(&'a Pipeline),
    Model(&'a Name),
}

impl TargetKind {
    pub fn as_str(self) -> &'static str {
        match self {
            TargetKind::Pipeline => "pipeline",
            TargetKind::Model => "model",
        }
    }
}

impl<'a> Callee<'a> {
    pub fn all(catalog: &'a Catalog) -> impl Iterator<Item = Callee<'a>> {
        let pipelines =
            catalog.pipelines.values().filter(|it| it.spec.window.is_none()).filter_map(Callee::of_pipeline);
        pipelines.chain(catalog.models.values().filter_map(Callee::of_model))
    }

    /// Only an admin learns that a pipeline does not exist.
    pub fn find(pass: &Pass, catalog: &'a Catalog, name: &str) -> Result<Callee<'a>, CallError> {
        let model = |name: &str| catalog.models.get(name).and_then(Callee::of_model);
        let (found, may_know) = match name.strip_prefix(MODEL_PREFIX) {
            Some(name) => (model(name), may_ask(pass, name)),
            None => {
                (catalog.pipelines.get(name).and_then(Callee::of_pipeline).or_else(|| model(name)), pass.is_admin())
            }
        };
        let name = &name[..name.floor_char_boundary(MODEL_PREFIX.len() + Name::LENGTH_MAX)];
        match found {
            Some(callee @ Callee::Pipeline(it)) if it.spec.window.is_some() && callee.admits(pass) => {
                let problem = "answers windows of records, not single calls; produce to its input instead";
                Err(CallError::invalid("model", format!("the pipeline {name:?} {problem}")))
            }
            Some(callee) if callee.admits(pass) => Ok(callee),
            None if may_know => {
                let known =
                    Vec::from_iter(Callee::all(catalog).filter(|it| it.admits(pass)).map(|it| it.name(catalog)));
                let suggestion = Suggestion::among(name, known.iter().map(String::as_str));
                Err(CallError::new(CallErrorKind::Unknown, format!("no pipeline or model {name:?}{suggestion}")))
            }
            _ => Err(denial(name)),
        }
    }

    pub fn admits(self, pass: &Pass) -> bool {
        let may = |operation, topic: &Name| pass.allows(operation, Resource::Topic(topic.as_str()));
        match self {
            Callee::Model(name) => may_ask(pass, name.as_str()),
            Callee::Pipeline(it) => {
                may(Operation::Write, &it.spec.input) && it.sinks().all(|it| may(Operation::Read, it))
            }
        }
    }

    pub fn name(self, catalog: &Catalog) -> String {
        match self {
            Callee::Pipeline(pipeline) => pipeline.name.to_string(),
            Callee::Model(name) if catalog.pipelines.contains_key(name) => format!("{MODEL_PREFIX}{name}"),
            Callee::Model(name) => name.to_string(),
        }
    }

    pub fn model(self, catalog: &'a Catalog) -> Option<&'a Name> {
        match self {
            Callee::Pipeline(pipeline) => catalog.live_model(pipeline),
            Callee::Model(name) => Some(name),
        }
    }

    /// `traits` are those of its model.
    pub fn describe(self, catalog: &Catalog, picture: &Picture, traits: Option<Traits>) -> Target {
        let is_sound = traits.as_ref().is_some_and(|traits| traits.is_sound);
        let model = self.model(catalog).cloned();
        let (kind, spec, is_ready) = match self {
            Callee::Model(_) => (TargetKind::Model, None, is_sound),
            Callee::Pipeline(it) => {
                let is_ready = !it.paused && has_crew(picture, it) && (is_sound || model.is_none());
                (TargetKind::Pipeline, Some(&it.spec), is_ready)
            }
        };
        Target {
            name: self.name(catalog),
            kind,
            model,
            task: traits.as_ref().map(|traits| traits.task),
            version: traits.as_ref().map(|traits| traits.version.clone()),
            labels: traits.map(|traits| traits.labels).unwrap_or_default(),
            format: spec.map_or(Format::Json, |spec| spec.format),
            has_prompt: spec.is_some_and(|spec| spec.prompt.is_some()),
            is_ready,
        }
    }

    /// Only Fatwood writes to its own topics, and to those of the pipelines that it derives.
    fn of_pipeline(pipeline: &'a Pipeline) -> Option<Callee<'a>> {
        (pipeline.aide.is_none() && !pipeline.spec.input.is_internal()).then_some(Callee::Pipeline(pipeline))
    }

    /// One that was tuned has learnt from its pipeline's records, and answers only there.
    fn of_model(model: &'a Model) -> Option<Callee<'a>> {
        model.owner.is_none().then_some(Callee::Model(&model.name))
    }
}

/// Whether a node that is up can run the pipeline.
pub(super) fn has_crew(picture: &Picture, pipeline: &Pipeline) -> bool {
    picture.all_heard().any(|(_, report)| report.crews.contains(&pipeline.id))
}

pub fn may_ask(pass: &Pass, model: &str) -> bool {
    pass.allows(Operation::Write, Resource::Topic(&format!("{MODEL_RIGHT_PREFIX}{model}")))
}

/// It says the same whatever the name stands for.
pub(super) fn denial(name: &str) -> CallError {
    let model = name.strip_prefix(MODEL_PREFIX).unwrap_or(name);
    let need = format!(
        "this user may not call {name:?}: a pipeline takes write on its input and read on its outputs and dead \
         letters, and a model write on topic \"{MODEL_RIGHT_PREFIX}{model}\""
    );
    CallError::new(CallErrorKind::Denied, need)
}
