//! A pipeline as a manifest declares it.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_engine::Task;
use serde::{Deserialize, Serialize};

use super::service::DEFAULT_TENANT;
use super::{CacheSpec, Guard, KeyError, Limit, Name, NameError, OutputSchema, Period, Route, Side, Suggestion};
use super::{Rollout, TuneSpec, Variant};

const ROUTES_MAX: usize = 32;
const GUARDS_MAX: usize = 8;
const RETRIES_MAX: u32 = 100;

/// `[pipelines.NAME]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineSpec {
    pub input: Name,
    pub output: Name,
    pub model: Option<Name>,
    pub dead_letter: Option<Name>,
    #[serde(default)]
    pub format: Format,
    #[serde(default)]
    pub start: Start,
    pub system: Option<String>,
    pub prompt: Option<String>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub seed: Option<u64>,
    pub stop: Option<Stop>,
    pub output_schema: Option<OutputSchema>,
    /// The default depends on the model's task.
    pub too_long: Option<TooLong>,
    #[serde(default = "Included::all")]
    pub include: Vec<Included>,
    /// Labels. It runs only on nodes that have one of them, or anywhere if there are none.
    #[serde(default)]
    pub nodes: BTreeSet<Name>,
    pub filter: Option<String>,
    pub value: Option<String>,
    #[serde(default)]
    pub routes: Vec<Route>,
    pub reject: Option<String>,
    #[serde(default)]
    pub guards: Vec<Guard>,
    pub token_output: Option<Name>,
    #[serde(default)]
    pub priority: i32,
    pub deadline: Option<Period>,
    pub tenant: Option<String>,
    /// By tenant.
    #[serde(default)]
    pub limits: BTreeMap<String, Limit>,
    pub retries: Option<u32>,
    pub cache: Option<CacheSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Name>,
    /// In place of `model`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// The tenants that have a model of their own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tenant_models: BTreeMap<String, Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tune: Option<TuneSpec>,
}

impl PipelineSpec {
    /// With every other key at its default.
    pub fn between(input: Name, output: Name) -> PipelineSpec {
        let keys = [("input", input.as_str()), ("output", output.as_str())].into_iter();
        let keys = keys.map(|(key, name)| (key, toml::Value::from(name)));
        toml::Value::from(BTreeMap::from_iter(keys)).try_into().expect("only these two keys are required")
    }

    /// The models that share its records, each with its weight. The first is the live one.
    pub fn arms(&self) -> impl Iterator<Item = (&Name, u32)> {
        let variants = self.variants.iter().filter(|variant| !variant.shadow);
        self.model.iter().map(|model| (model, 1)).chain(variants.map(|it| (&it.model, it.weight.unwrap_or(1))))
    }

    /// Those that answer every record again, out of sight.
    pub fn shadow_models(&self) -> impl Iterator<Item = &Name> {
        self.variants.iter().filter(|variant| variant.shadow).map(|variant| &variant.model)
    }

    pub fn first_model(&self) -> Option<&Name> {
        self.arms().next().map(|(model, _)| model)
    }

    /// Those that may answer a record.
    pub fn answerers(&self) -> impl Iterator<Item = &Name> {
        self.arms().map(|(model, _)| model).chain(self.tenant_models.values())
    }

    pub fn may_run_on(&self, labels: &BTreeSet<Name>) -> bool {
        self.nodes.is_empty() || !self.nodes.is_disjoint(labels)
    }

    /// Its own, and its guards'.
    pub fn models(&self) -> impl Iterator<Item = &Name> {
        self.answerers().chain(self.guards.iter().map(|guard| &guard.model))
    }

    pub fn uses_model(&self, name: &Name) -> bool {
        self.models().any(|model| model == name)
    }

    /// Each once: the output, and then the routes'.
    pub fn outputs(&self) -> impl Iterator<Item = &Name> {
        let mut seen = BTreeSet::new();
        [&self.output]
            .into_iter()
            .chain(self.routes.iter().map(|route| &route.output))
            .filter(move |&it| seen.insert(it))
    }

    pub fn guards_output(&self) -> bool {
        self.guards.iter().any(|guard| guard.check.contains(&Side::Output))
    }

    /// Finds the keys that contradict each other, or are out of range.
    pub fn check(&self, name: &Name) -> Result<(), KeyError> {
        let refuse = |key: &str, problem: &str| Err(KeyError::new(format!("pipelines.{name}.{key}"), problem));
        if let Some((key, problem)) = self.rollout_fault(name) {
            return refuse(&key, &problem);
        }
        let model_keys = [
            ("prompt", self.prompt.is_some()),
            ("too_long", self.too_long.is_some()),
            ("cache", self.cache.is_some()),
            ("feedback", self.feedback.is_some()),
            ("tenant_models", !self.tenant_models.is_empty()),
            ("rollout", self.rollout.is_some()),
            ("tune", self.tune.is_some()),
            ("include", self.include != Included::all()),
        ];
        let model_key = model_keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key));
        if let Some(key) = model_key.or(self.generation_key()).filter(|_| self.first_model().is_none()) {
            return refuse(key, "this key is for a pipeline with a model, and this one names none");
        } else if self.first_model().is_some() && self.value.is_some() {
            return refuse(
                "value",
                "this key is for a pipeline without a model; to shape results, add one that reads them",
            );
        } else if self.routes.len() > ROUTES_MAX {
            return refuse("routes", &format!("a pipeline has at most {ROUTES_MAX}"));
        } else if self.guards.len() > GUARDS_MAX {
            return refuse("guards", &format!("a pipeline has at most {GUARDS_MAX}"));
        } else if self.retries > Some(RETRIES_MAX) {
            return refuse("retries", &format!("the limit is {RETRIES_MAX}"));
        } else if let Some(name) = self.limits.keys().find(|name| self.tenant.is_none() && *name != DEFAULT_TENANT) {
            return refuse(
                &format!("limits.{name}"),
                "no record has a tenant; add one, as in tenant = \"headers.tenant\"",
            );
        }
        if let Some((key, problem)) = self.tune.and_then(|tune| tune.fault()) {
            return refuse(&format!("tune.{key}"), &problem);
        } else if self.tune.is_some() && self.feedback.is_none() {
            return refuse("tune", &format!("it learns from feedback; add feedback = \"{name}.feedback\""));
        } else if self.tune.is_some() && !self.include.contains(&Included::Request) {
            return refuse("tune", "it learns from each result's request, so include must have \"request\"");
        }
        for (place, guard) in self.guards.iter().enumerate() {
            if !(0.0..1.0).contains(&guard.above) {
                return refuse(&format!("guards[{place}].above"), "this is a probability, from 0 to less than 1");
            } else if guard.check.is_empty() {
                return refuse(&format!("guards[{place}].check"), "name \"input\", \"output\" or both");
            }
        }
        Ok(())
    }

    /// Checks the guards that use `model` against what it has turned out to be.
    pub fn check_guards(
        &self,
        pipeline: &Name,
        model: &Name,
        task: Task,
        labels: Option<&[String]>,
    ) -> Result<(), KeyError> {
        for (place, Guard { label, .. }) in self.guards.iter().enumerate().filter(|(_, guard)| guard.model == *model) {
            let key = |key: &str| format!("pipelines.{pipeline}.guards[{place}].{key}");
            if task != Task::Classify {
                let problem = format!("a guard needs a model that classifies, and the task of {model:?} is {task}");
                return Err(KeyError::new(key("model"), problem));
            } else if let Some(labels) = labels.filter(|labels| !labels.contains(label)) {
                let help = match Suggestion::among(label, labels.iter().map(String::as_str)) {
                    near if near.is_some() => near.to_string(),
                    _ => format!("; it has {}", labels.join(", ")),
                };
                return Err(KeyError::new(key("label"), format!("{model:?} has no label {label:?}{help}")));
            }
        }
        Ok(())
    }

    /// The first key that only a generating model can honour.
    pub fn generation_key(&self) -> Option<&'static str> {
        let keys = [
            ("system", self.system.is_some()),
            ("max_tokens", self.max_tokens.is_some()),
            ("temperature", self.temperature.is_some()),
            ("top_p", self.top_p.is_some()),
            ("top_k", self.top_k.is_some()),
            ("seed", self.seed.is_some()),
            ("stop", self.stop.is_some()),
            ("output_schema", self.output_schema.is_some()),
            ("token_output", self.token_output.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }

    pub fn dead_letter_topic(&self, pipeline: &Name) -> Result<Name, NameError> {
        self.dead_letter.clone().map_or_else(|| format!("{pipeline}.dlq").parse(), Ok)
    }
}

/// How a record's value is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Text,
    Avro,
    Protobuf,
}

/// Where a new pipeline begins in its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

/// What becomes of a prompt that does not fit the model's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TooLong {
    DeadLetter,
    Truncate,
}

/// The optional parts of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Included {
    Input,
    Request,
}

impl Included {
    fn all() -> Vec<Included> {
        vec![Included::Input, Included::Request]
    }
}

/// One stop string or several, as OpenAI's requests write them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Stop {
    One(String),
    Several(Vec<String>),
}

impl From<Stop> for Vec<String> {
    fn from(stop: Stop) -> Vec<String> {
        match stop {
            Stop::One(text) => vec![text],
            Stop::Several(texts) => texts,
        }
    }
}
