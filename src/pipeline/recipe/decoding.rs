//! How one pipeline reads values and keys, which may name schemas of the registry.

use std::sync::Arc;

use fatwood_storage::batch::Record;

use crate::cluster::catalog::schemas::Schemas;
use crate::manifest::{Format, Name, PipelineSpec};
use crate::pipeline::enrich::Plan;
use crate::record::schemas::{Frame, Part};
use crate::record::{DecodeError, Decoded};

pub struct Decoding {
    pub format: Format,
    /// Asked only about a record that has a frame.
    pub schemas: Box<dyn Fn() -> Arc<Schemas> + Send + Sync>,
    input: Name,
    /// Any binary key may look like a frame, so it is left alone unless something could look at it.
    sees_keys: bool,
}

impl Decoding {
    pub fn new(spec: &PipelineSpec) -> Decoding {
        let sources = [&spec.prompt, &spec.filter, &spec.tenant, &spec.value, &spec.reject].into_iter().flatten();
        let sees_keys = sources.chain(spec.routes.iter().map(|route| &route.when)).any(|source| source.contains("key"));
        let sees_keys = sees_keys || Plan::sources(spec).any(|source| source.contains("key"));
        Decoding { format: spec.format, schemas: Box::new(Arc::default), input: spec.input.clone(), sees_keys }
    }

    pub fn lacks_schema_of(&self, record: &Record) -> bool {
        self.frames(record).any(|frame| frame.schema(&(self.schemas)()).is_none())
    }

    /// How much JSON its frames stand for. What does not decode counts for nothing.
    pub fn unframed_bytes(&self, record: &Record) -> usize {
        let decode = |frame: Frame| frame.decode(&(self.schemas)(), Some(self.input.as_str())).ok();
        self.frames(record).filter_map(decode).map(|unframed| unframed.json.len()).sum()
    }

    pub fn value(&self, record: &Record) -> Result<Decoded, DecodeError> {
        Decoded::of(record, self.format, &self.input, &self.schemas)
    }

    /// `None` unless it is a value of a schema that it names, of any kind.
    pub fn key(&self, record: &Record) -> Option<Decoded> {
        Decoded::unframe(&self.frame(record, Part::Key)?, &self.input, &(self.schemas)()).ok()
    }

    fn frames<'a>(&self, record: &'a Record) -> impl Iterator<Item = Frame<'a>> {
        [Part::Value, Part::Key].into_iter().filter_map(move |part| self.frame(record, part))
    }

    fn frame<'a>(&self, record: &'a Record, part: Part) -> Option<Frame<'a>> {
        let may_have_one = if part == Part::Key { self.sees_keys } else { self.format != Format::Text };
        may_have_one.then(|| Frame::of(record, part))?
    }
}
