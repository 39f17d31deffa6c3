//! All that one pipeline does to a record with the processor alone. It does no I/O.

mod asking;
mod decoding;
#[cfg(test)]
mod decoding_tests;
mod keywords;
#[cfg(test)]
mod rerun_tests;
#[cfg(test)]
mod schema_tests;
mod schemas;
#[cfg(test)]
mod shaping_tests;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use fatwood_engine::{Output, Request, ResponseFormat, Task};
use fatwood_storage::batch::Record;
use serde_json::Value;

use self::asking::Asking;
use self::decoding::Decoding;
use super::enrich::Plan;
use super::failure::{Failure, FailureKind};
use super::gate::Claim;
use super::outcome::Product;
use super::pending::Sink;
use super::replay::{self, Retained};
use crate::cluster::catalog::schemas::Schemas;
use crate::cluster::catalog::{Pipeline, Rerun};
use crate::manifest::{Format, KeyError, Name, PipelineSpec};
use crate::record::{Background, Decoded, Expression, Names, Scope, Sight, TemplateError};

pub const PRIORITY_HEADER: &str = "fatwood.priority";
/// Decoding takes several times a value's size in memory.
const VALUE_BYTES_MAX: usize = 16 << 20;
const TENANT_BYTES_MAX: usize = 256;

pub struct Recipe {
    decoding: Decoding,
    priority: i32,
    filter: Option<Expression>,
    tenant: Option<Expression>,
    /// `None` without look-ups or retrieval.
    pub plan: Option<Plan>,
    /// `None` without a model.
    asking: Option<Asking>,
    value: Option<Expression>,
    reject: Option<Expression>,
    routes: Vec<(Expression, Sink)>,
    needs_scope: bool,
    /// Present if its records are results, whose requests it asks again.
    rerun: Option<Rerun>,
}

/// A record's value, decoded.
pub struct Reading {
    /// Of a result that is asked again, this is the `input`.
    pub decoded: Decoded,
    /// The result's `context`.
    pub background: Background,
    pub retained: Option<Box<Retained>>,
    /// Present if the recipe has a template or an expression.
    scope: Option<Scope>,
}

impl Recipe {
    pub fn of(pipeline: &Pipeline, task: Option<Task>) -> Result<Recipe, KeyError> {
        Recipe::compile(&pipeline.name, &pipeline.spec, task, pipeline.rerun().cloned())
    }

    /// Checks the keys of `spec` against what its model, which has this `task`, can do.
    pub fn new(name: &Name, spec: &PipelineSpec, task: Option<Task>) -> Result<Recipe, KeyError> {
        Recipe::compile(name, spec, task, None)
    }

    fn compile(name: &Name, spec: &PipelineSpec, task: Option<Task>, rerun: Option<Rerun>) -> Result<Recipe, KeyError> {
        spec.check(name)?;
        let names = Names::of(spec);
        let (early, late) = (Sight::Arrival(&names), Sight::Result(&names));
        let enriched = if rerun.is_some() { Sight::Retained } else { Sight::Enriched(&names) };
        let refuse = |key: &str, error| KeyError::new(format!("pipelines.{name}.{key}"), error);
        let compile = |key: &str, source: &str, sight| {
            Expression::compile(source, spec.format, sight).map_err(|error| refuse(key, error))
        };
        let tenant = spec.tenant.as_ref().map(|source| Expression::compile_optional(source, spec.format, early));
        let optional =
            |key, source: &Option<String>, sight| source.as_ref().map(|it| compile(key, it, sight)).transpose();
        let mut routes = Vec::new();
        for (place, route) in spec.routes.iter().enumerate() {
            let sink = Sink::of_output(spec.outputs().position(|output| *output == route.output).unwrap_or_default());
            routes.push((compile(&format!("routes[{place}].when"), &route.when, late)?, sink));
        }
        let sources = [&spec.prompt, &spec.filter, &spec.tenant, &spec.value, &spec.reject];
        Ok(Recipe {
            decoding: Decoding::new(spec),
            priority: spec.priority,
            filter: optional("filter", &spec.filter, early)?,
            tenant: tenant.transpose().map_err(|error| refuse("tenant", error))?,
            plan: Plan::compile(name, spec, &names)?,
            asking: task.map(|task| Asking::new(name, spec, task, enriched)).transpose()?,
            value: optional("value", &spec.value, enriched)?,
            reject: optional("reject", &spec.reject, late)?,
            needs_scope: sources.iter().any(|source| source.is_some()) || !routes.is_empty() || !names.is_empty(),
            routes,
            rerun,
        })
    }

    /// `schemas` gives the registry's as they are at that moment. Without it the recipe knows none.
    pub fn consulting(mut self, schemas: impl Fn() -> Arc<Schemas> + Send + Sync + 'static) -> Recipe {
        self.decoding.schemas = Box::new(schemas);
        self
    }

    /// Whether the record names a schema that this node has not heard of.
    pub fn lacks_schema_of(&self, record: &Record) -> bool {
        self.decoding.lacks_schema_of(record)
    }

    /// How much JSON a record stands for whose value or key names a schema. A few bytes can stand for megabytes.
    pub fn unframed_bytes(&self, record: &Record) -> usize {
        self.decoding.unframed_bytes(record)
    }

    pub fn read(&self, record: &Record) -> Result<Reading, Failure> {
        self.read_with(record, Background::default())
    }

    /// A result that is asked again brings its own background.
    pub fn read_with(&self, record: &Record, background: Background) -> Result<Reading, Failure> {
        let value = record.value.as_deref().unwrap_or_default();
        if value.len() > VALUE_BYTES_MAX {
            let problem = format!("the value has {} bytes, and a pipeline reads up to {VALUE_BYTES_MAX}", value.len());
            return Err(Failure::new(FailureKind::TooLarge, problem));
        }
        let (retained, decoded) = match self.rerun {
            Some(_) => Retained::read(value, self.decoding.format).map(|(it, input)| (Some(Box::new(it)), input))?,
            None => (None, self.decoding.value(record)?),
        };
        let scope = self.needs_scope.then(|| Scope::with_key(record, self.decoding.key(record).as_ref(), &decoded));
        let background = retained.as_ref().map_or(background, |retained| retained.background.clone());
        let scope = scope.transpose()?.map(|scope| scope.with_background(&background));
        Ok(Reading { scope, decoded, background, retained })
    }

    pub fn keeps(&self, reading: &Reading) -> Result<bool, Failure> {
        self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(reading.scope()).map_err(blame("filter")))
    }

    /// What the record's turn depends on. `None` if the filter drops it.
    pub fn claim(&self, record: &Record) -> Result<Option<Claim>, Failure> {
        if let Some(rerun) = &self.rerun {
            // A result has its input's headers, but none of its urgency.
            return Ok(replay::takes(rerun, record).then_some(Claim { priority: self.priority, tenant: None }));
        }
        let mut tenant = None;
        if self.filter.is_some() || self.tenant.is_some() {
            let reading = self.read(record)?;
            if !self.keeps(&reading)? {
                return Ok(None);
            }
            tenant = self.tenant.as_ref().map_or(Ok(None), |it| it.text(reading.scope())).map_err(blame("tenant"))?;
        }
        if let Some(bytes) = tenant.as_ref().map(String::len).filter(|&bytes| bytes > TENANT_BYTES_MAX) {
            let problem = format!("the tenant's name has {bytes} bytes, and the limit is {TENANT_BYTES_MAX}");
            return Err(Failure::new(FailureKind::Request, problem));
        }
        Ok(Some(Claim { priority: stated_priority(record)?.unwrap_or(self.priority), tenant: tenant.map(Into::into) }))
    }

    /// What to ask the model. `seed` is used where nothing gives another.
    pub fn request(&self, reading: &Reading, seed: u64) -> Result<Request, Failure> {
        self.asking.as_ref().expect("only a pipeline with a model asks").request(reading, seed)
    }

    /// The JSON of an answer that was asked for in this format, if it fits.
    pub fn conform(&self, format: &ResponseFormat, output: &Output) -> Result<Value, Failure> {
        self.asking.as_ref().expect("only a pipeline with a model asks").schemas.check(format, output)
    }

    /// The result of a pipeline without a model: its `value`, or else the record's own.
    pub fn shape(&self, record: &Record, reading: &Reading) -> Result<Product, Failure> {
        match &self.value {
            Some(value) => {
                self.judge(reading, value.json(reading.scope(), &reading.decoded).map_err(blame("value"))?.into())
            }
            None => {
                let sink = self.choose_sink(reading, &reading.decoded)?;
                Ok(Product { sink, value: record.value.clone().unwrap_or_default() })
            }
        }
    }

    /// Whether [`Recipe::judge`] has any work to do.
    pub fn judges(&self) -> bool {
        self.reject.is_some() || !self.routes.is_empty()
    }

    /// Rejects a result, which is JSON, or says where it goes.
    pub fn judge(&self, reading: &Reading, value: Bytes) -> Result<Product, Failure> {
        let sink = match self.judges() {
            true => self.choose_sink(reading, &Decoded::new(Format::Json, &value)?)?,
            false => Sink::OUTPUT,
        };
        Ok(Product { sink, value })
    }

    fn choose_sink(&self, reading: &Reading, result: &Decoded) -> Result<Sink, Failure> {
        if !self.judges() {
            return Ok(Sink::OUTPUT);
        }
        let scope = reading.scope().with_result(result)?;
        if self.reject.as_ref().map_or(Ok(false), |reject| reject.holds(&scope)).map_err(blame("reject"))? {
            return Err(Failure::new(FailureKind::Rejected, "the pipeline's reject holds for the result"));
        }
        for (place, (when, sink)) in self.routes.iter().enumerate() {
            if when.holds(&scope).map_err(|error| blame(&format!("routes[{place}].when"))(error))? {
                return Ok(*sink);
            }
        }
        Ok(Sink::OUTPUT)
    }
}

impl Reading {
    /// The `background` has all that the reading's own has.
    pub fn with_background(self, background: Background) -> Reading {
        Reading { scope: self.scope.map(|scope| scope.with_background(&background)), background, ..self }
    }

    pub fn scope(&self) -> &Scope {
        self.scope.as_ref().expect("a recipe that evaluates anything gives its readings a scope")
    }
}

fn stated_priority(record: &Record) -> Result<Option<i32>, Failure> {
    let Some(header) = record.headers.iter().rfind(|header| header.key == PRIORITY_HEADER) else { return Ok(None) };
    let text = String::from_utf8_lossy(header.value.as_deref().unwrap_or_default());
    let problem = || format!("the header {PRIORITY_HEADER} is {text:?}; write a whole number as text, such as \"10\"");
    text.trim().parse().map(Some).map_err(|_| Failure::new(FailureKind::Request, problem()))
}

fn blame(key: &str) -> impl FnOnce(TemplateError) -> Failure {
    move |error| Failure::new(FailureKind::Template, format!("{key}: {error}"))
}
