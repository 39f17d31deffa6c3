//! How one pipeline turns a record into a request for its model.

use fatwood_engine::{Input, Message, Request, Role, Task};

use super::Reading;
use super::schemas::Schemas;
use crate::manifest::{KeyError, Name, PipelineSpec, TooLong};
use crate::pipeline::failure::Failure;
use crate::pipeline::replay::Retained;
use crate::record::{Decoded, RequestBody, Sight, Template};

pub struct Asking {
    spec: PipelineSpec,
    template: Option<Template>,
    task: Task,
    pub schemas: Schemas,
}

impl Asking {
    pub fn new(name: &Name, spec: &PipelineSpec, task: Task, sight: Sight) -> Result<Asking, KeyError> {
        let generation_key = spec.generation_key().or(spec.guards_output().then_some("guards"));
        if let Some((key, model)) = generation_key.zip(spec.first_model()).filter(|_| task != Task::Generate) {
            let what = if key == "guards" { "a check of the output" } else { "this key" };
            let problem = format!("{what} is for models that generate, and the task of {model:?} is {task}");
            return Err(KeyError::new(format!("pipelines.{name}.{key}"), problem));
        }
        let template = spec.prompt.as_deref().map(|prompt| Template::seeing(sight, prompt, spec.format)).transpose();
        let template = template.map_err(|error| KeyError::new(format!("pipelines.{name}.prompt"), error))?;
        let schemas = Schemas::new(spec.output_schema.as_ref());
        let schemas = schemas.map_err(|problem| KeyError::new(format!("pipelines.{name}.output_schema"), problem))?;
        let asking = Asking { spec: spec.clone(), template, task, schemas };
        let defaults = asking.complete(RequestBody::of(Input::Text(String::new())), 0).sampling;
        defaults.check().map_err(|error| KeyError::new(format!("pipelines.{name}"), error))?;
        Ok(asking)
    }

    pub fn request(&self, reading: &Reading, seed: u64) -> Result<Request, Failure> {
        if let Some(retained) = &reading.retained {
            return self.repeat(retained, reading, seed);
        }
        let mut body = match (&self.template, &reading.decoded) {
            (Some(template), _) => self.ask(template.render(reading.scope())?),
            (None, Decoded::Text(text)) => self.ask(text.clone()),
            (None, Decoded::Json(json)) => RequestBody::parse(json, self.task)?,
        };
        self.schemas.impose(&mut body)?;
        Ok(self.complete(body, seed))
    }

    /// The request of a result, with this pipeline's prompt and system message in place of its own, if it has them.
    fn repeat(&self, retained: &Retained, reading: &Reading, seed: u64) -> Result<Request, Failure> {
        let mut body = RequestBody::parse(&retained.request, self.task)?;
        let system = match &mut body.input {
            Input::Chat(messages) if messages.first().is_some_and(|first| first.role == Role::System) => {
                Some(messages.remove(0).content)
            }
            _ => None,
        };
        if let Some(template) = &self.template {
            if !retained.has_input {
                return Err(Retained::lacks("input"));
            }
            let old = std::mem::replace(&mut body.input, self.ask(template.render(reading.scope())?).input);
            if let (Input::Chat(old), Input::Chat(new), Some(note)) = (old, &mut body.input, &retained.memory) {
                let places = usize::from(system.is_some())..;
                new.splice(..0, places.zip(old).filter(|(place, it)| note.has_recalled(*place, it)).map(|(_, it)| it));
            }
        }
        self.schemas.impose(&mut body)?;
        let mut request = self.settle(body, seed);
        let system = self.spec.system.clone().map_or(system, |own| Some(own).filter(|own| !own.is_empty()));
        if let (Input::Chat(messages), Some(content)) = (&mut request.input, system) {
            messages.insert(0, Message::new(Role::System, content));
        }
        // The pipeline may have stopped cutting since.
        Ok(Request { truncate: request.truncate || retained.original.truncated, ..request })
    }

    fn ask(&self, text: String) -> RequestBody {
        RequestBody::of(match self.task {
            Task::Generate => Input::Chat(vec![Message::new(Role::User, text)]),
            Task::Classify | Task::Embed => Input::Text(text),
        })
    }

    /// Fills in from the pipeline what the record leaves open.
    fn complete(&self, mut body: RequestBody, seed: u64) -> Request {
        if let (Input::Chat(messages), Some(system)) = (&mut body.input, &self.spec.system)
            && messages.first().is_some_and(|first| first.role != Role::System)
        {
            messages.insert(0, Message::new(Role::System, system));
        }
        self.settle(body, seed)
    }

    /// The same for all but the messages.
    fn settle(&self, body: RequestBody, seed: u64) -> Request {
        let spec = &self.spec;
        let body = RequestBody {
            max_tokens: [body.max_tokens, spec.max_tokens].into_iter().flatten().min(),
            temperature: body.temperature.or(spec.temperature),
            top_p: body.top_p.or(spec.top_p),
            top_k: body.top_k.or(spec.top_k),
            stop: body.stop.or_else(|| spec.stop.clone()),
            ..body
        };
        let truncate = spec.too_long.map_or(self.task != Task::Generate, |choice| choice == TooLong::Truncate);
        body.into_request(spec.seed.unwrap_or(seed), truncate)
    }
}
