//! Changes as people read them: what `apply` and `delete` print.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Catalog, Change, Index, Lineage, Model, Pipeline, Standing};
use crate::manifest::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Topic,
    Model,
    Pipeline,
    Mirror,
    Table,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub action: Action,
    pub kind: Kind,
    pub name: Name,
    /// For an update, each key that differs, as `key: old -> new`.
    pub details: Vec<String>,
    /// Of a pipeline that Fatwood has derived from a declared one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
}

impl Catalog {
    /// What `changes` would do to this catalog.
    pub fn summarise(&self, changes: &[Change]) -> Vec<Summary> {
        let summarise = |change: &Change| match change {
            Change::PutTopic(new) => {
                let old = self.topics.get(&new.name).map(|old| keys(&old.settings));
                Some(put(Kind::Topic, &new.name, old, keys(&new.settings)))
            }
            Change::PutModel(new) => {
                Some(put(Kind::Model, &new.name, self.models.get(&new.name).map(model_keys), model_keys(new)))
            }
            Change::PutPipeline(new) => {
                let old = self.pipelines.get(&new.name).map(pipeline_keys);
                Some(Summary { purpose: purpose(new), ..put(Kind::Pipeline, &new.name, old, pipeline_keys(new)) })
            }
            Change::PutMirror(new) => {
                let old = self.mirrors.get(&new.name).map(|old| keys(&old.spec));
                Some(put(Kind::Mirror, &new.name, old, keys(&new.spec)))
            }
            Change::PutTable(new) => {
                let old = self.tables.get(&new.name).map(|old| keys(&old.spec));
                Some(put(Kind::Table, &new.name, old, keys(&new.spec)))
            }
            Change::PutIndex(new) => {
                let old = self.indexes.get(&new.name).map(|old| keys(&old.spec));
                let mut summary = put(Kind::Index, &new.name, old, keys(&new.spec));
                summary.details.extend(self.indexes.get(&new.name).and_then(|old| rebuild(old, new)));
                Some(summary)
            }
            Change::Remove(kind, name) => {
                let purpose = self.pipelines.get(name).filter(|_| *kind == Kind::Pipeline).and_then(purpose);
                Some(Summary { action: Action::Delete, kind: *kind, name: name.clone(), details: Vec::new(), purpose })
            }
            Change::PutLineage(id, new) => self.overruled(self.pipelines.values().find(|it| it.id == *id)?, new),
            _ => None,
        };
        changes.iter().filter_map(summarise).collect()
    }

    /// What a manifest's `new` lineage undoes, which the keys that differ do not show.
    fn overruled(&self, pipeline: &Pipeline, new: &Lineage) -> Option<Summary> {
        let old = self.lineage(pipeline).filter(|_| new.serving().next().is_some())?;
        let (was, is) = (&old.live().model.name, &new.live().model.name);
        let deposed = (was != is && pipeline.spec.first_model() != Some(was))
            .then(|| format!("live: {was} -> {is}, which undoes a promotion or a rollback"));
        let returning =
            new.candidates().filter(|it| old.get(it.id).is_some_and(|it| it.standing == Standing::Withdrawn));
        let returning = returning.map(|it| format!("candidate: {}, which had been withdrawn", it.model.name));
        let (name, details) = (pipeline.name.clone(), Vec::from_iter(deposed.into_iter().chain(returning)));
        (!details.is_empty()).then_some(Summary {
            action: Action::Update,
            kind: Kind::Pipeline,
            name,
            details,
            purpose: None,
        })
    }
}

/// What a change costs, which the keys that differ do not show.
fn rebuild(old: &Index, new: &Index) -> Option<String> {
    let (next, serving) = (new.next.as_ref()?.number, new.serving.number);
    let is_begun = old.next.as_ref().is_none_or(|known| known.number != next);
    is_begun.then(|| format!("rebuild: generation {next} embeds every document again, while {serving} serves"))
}

fn purpose(pipeline: &Pipeline) -> Option<String> {
    pipeline.aide.as_ref().map(ToString::to_string)
}

fn keys(declared: &impl Serialize) -> Value {
    serde_json::to_value(declared).expect("a declaration has only string keys")
}

fn model_keys(model: &Model) -> Value {
    let mut keys = keys(&model.spec);
    keys["pinned"] = model.revision.as_str().into();
    if let Some(base) = &model.base {
        keys["weights"] = model_keys(base);
    }
    keys
}

fn pipeline_keys(pipeline: &Pipeline) -> Value {
    let mut keys = keys(&pipeline.spec);
    keys["paused"] = pipeline.paused.into();
    keys
}

fn put(kind: Kind, name: &Name, old: Option<Value>, new: Value) -> Summary {
    let Some(old) = old else {
        return Summary { action: Action::Create, kind, name: name.clone(), details: Vec::new(), purpose: None };
    };
    let show = |value: &Value| if value.is_null() { "unset".to_owned() } else { value.to_string() };
    // A key that is unset may be missing, on either side.
    let dropped = names_in(&old).filter(|&key| new.get(key).is_none());
    let differing = names_in(&new).chain(dropped).filter(|&key| old[key] != new[key]);
    let details = differing.map(|key| format!("{key}: {} -> {}", show(&old[key]), show(&new[key]))).collect();
    Summary { action: Action::Update, kind, name: name.clone(), details, purpose: None }
}

fn names_in(keys: &Value) -> impl Iterator<Item = &str> {
    keys.as_object().into_iter().flatten().map(|(name, _)| name.as_str())
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Kind::Topic => "topic",
            Kind::Model => "model",
            Kind::Pipeline => "pipeline",
            Kind::Mirror => "mirror",
            Kind::Table => "table",
            Kind::Index => "index",
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = match self.action {
            Action::Create => '+',
            Action::Update => '~',
            Action::Delete => '-',
        };
        write!(f, "{sign} {} {}", self.kind, self.name)?;
        self.purpose.iter().try_for_each(|purpose| write!(f, " ({purpose})"))?;
        self.details.iter().try_for_each(|detail| write!(f, "\n    {detail}"))
    }
}
