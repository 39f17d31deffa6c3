//! What a model is asked about one record.

use fatwood_engine::{Input, Request, Role};

use super::cache::Key;
use super::recipe::Reading;
use crate::manifest::Name;
use crate::models::{LoadedModel, Prepared};

pub struct Question {
    pub reading: Reading,
    pub request: Request,
    pub prepared: Prepared,
    /// The version that prepared it, which answers it even if another has taken its place by then.
    pub model: LoadedModel,
    pub model_name: Name,
    /// `None` unless the pipeline has a cache, and an equal request would get the same answer.
    pub key: Option<Key>,
}

impl Question {
    /// All that the record has put in the request.
    pub fn text(&self, system: Option<&str>) -> String {
        match &self.request.input {
            Input::Completion(text) | Input::Text(text) => text.clone(),
            Input::Chat(messages) => {
                let own = messages.iter().filter(|it| it.role != Role::System || Some(it.content.as_str()) != system);
                Vec::from_iter(own.map(|message| message.content.as_str())).join("\n")
            }
        }
    }
}
