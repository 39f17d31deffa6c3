//! A pipeline as a manifest declares it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    CacheSpec, Guard, Limit, Lookup, MemorySpec, Name, NameError, OutputSchema, Period, RetrieveSpec, Rollout, Route,
    Side, SimilarSpec, TuneSpec, Variant, WindowSpec,
};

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
    /// By the names under which templates see them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lookup: BTreeMap<String, Lookup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrieve: Option<RetrieveSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemorySpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowSpec>,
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

    /// Its own, its guards', its reranker and its cache's.
    pub fn models(&self) -> impl Iterator<Item = &Name> {
        let guards = self.guards.iter().map(|guard| &guard.model);
        self.answerers().chain(guards).chain(self.reranker()).chain(self.similar().map(|similar| &similar.model))
    }

    pub fn reranker(&self) -> Option<&Name> {
        self.retrieve.as_ref()?.rerank.as_ref()
    }

    pub fn similar(&self) -> Option<&SimilarSpec> {
        self.cache.as_ref()?.similar.as_ref()
    }

    /// Those that it looks up. One may come more than once.
    pub fn tables(&self) -> impl Iterator<Item = &Name> {
        self.lookup.values().filter_map(Lookup::table)
    }

    pub fn index(&self) -> Option<&Name> {
        self.retrieve.as_ref().map(|retrieve| &retrieve.index)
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
            ("memory", self.memory.is_some()),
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
    pub(super) fn all() -> Vec<Included> {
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
