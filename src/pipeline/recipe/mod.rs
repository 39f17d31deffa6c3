//! How one pipeline turns a record into a request for its model.

#[cfg(test)]
mod tests;

use fatwood_engine::{Input, Message, Request, Role, SamplingOptions, Task};
use fatwood_storage::batch::Record;

use super::failure::{Failure, FailureKind};
use crate::manifest::{KeyError, Name, PipelineSpec, TooLong};
use crate::record::{Decoded, RequestBody, Template};

/// Decoding takes several times a value's size in memory.
const VALUE_BYTES_MAX: usize = 16 << 20;

pub struct Recipe {
    spec: PipelineSpec,
    template: Option<Template>,
    task: Task,
}

impl Recipe {
    /// Checks the keys of `spec` against what a model with this `task` can do.
    pub fn new(name: &Name, spec: &PipelineSpec, task: Task) -> Result<Recipe, KeyError> {
        if let Some(key) = generation_key(spec).filter(|_| task != Task::Generate) {
            let problem = format!("this key is for models that generate, and the task of {:?} is {task}", spec.model);
            return Err(KeyError::new(format!("pipelines.{name}.{key}"), problem));
        }
        let template = spec.prompt.as_deref().map(|prompt| Template::compile(prompt, spec.format)).transpose();
        let template = template.map_err(|error| KeyError::new(format!("pipelines.{name}.prompt"), error))?;
        let recipe = Recipe { spec: spec.clone(), template, task };
        let defaults = recipe.complete(RequestBody::of(Input::Text(String::new())), 0).sampling;
        defaults.check().map_err(|error| KeyError::new(format!("pipelines.{name}"), error))?;
        Ok(recipe)
    }

    /// The decoded `value` of `record`, and what to ask the model. `seed` is used where nothing gives another.
    pub fn request(&self, record: &Record, value: &[u8], seed: u64) -> Result<(Decoded, Request), Failure> {
        if value.len() > VALUE_BYTES_MAX {
            let problem = format!("the value has {} bytes, and a pipeline reads up to {VALUE_BYTES_MAX}", value.len());
            return Err(Failure::new(FailureKind::TooLarge, problem));
        }
        let decoded = Decoded::new(self.spec.format, value)?;
        let body = match (&self.template, &decoded) {
            (Some(template), _) => self.ask(template.render(record, decoded.to_template_value()?)?),
            (None, Decoded::Text(text)) => self.ask(text.clone()),
            (None, Decoded::Json(json)) => RequestBody::parse(json, self.task)?,
        };
        Ok((decoded, self.complete(body, seed)))
    }

    fn ask(&self, text: String) -> RequestBody {
        RequestBody::of(match self.task {
            Task::Generate => Input::Chat(vec![Message { role: Role::User, content: text }]),
            Task::Classify | Task::Embed => Input::Text(text),
        })
    }

    /// Fills in from the pipeline what the record leaves open.
    fn complete(&self, mut body: RequestBody, seed: u64) -> Request {
        let spec = &self.spec;
        if let (Input::Chat(messages), Some(system)) = (&mut body.input, &spec.system)
            && messages.first().is_some_and(|first| first.role != Role::System)
        {
            messages.insert(0, Message { role: Role::System, content: system.clone() });
        }
        let sampling = SamplingOptions {
            max_tokens: [body.max_tokens, spec.max_tokens].into_iter().flatten().min(),
            temperature: body.temperature.or(spec.temperature),
            top_p: body.top_p.or(spec.top_p),
            top_k: body.top_k.or(spec.top_k),
            seed: body.seed.or(spec.seed).unwrap_or(seed),
            stop: body.stop.or_else(|| spec.stop.clone()).map(Vec::from).unwrap_or_default(),
        };
        let truncate = spec.too_long.map_or(self.task != Task::Generate, |choice| choice == TooLong::Truncate);
        Request { input: body.input, sampling, truncate }
    }
}

/// The first key in `spec` that only a generating model can honour.
fn generation_key(spec: &PipelineSpec) -> Option<&'static str> {
    let keys = [
        ("system", spec.system.is_some()),
        ("max_tokens", spec.max_tokens.is_some()),
        ("temperature", spec.temperature.is_some()),
        ("top_p", spec.top_p.is_some()),
        ("top_k", spec.top_k.is_some()),
        ("seed", spec.seed.is_some()),
        ("stop", spec.stop.is_some()),
    ];
    keys.into_iter().find_map(|(key, given)| given.then_some(key))
}
