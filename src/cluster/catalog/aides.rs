//! Pipelines that Fatwood derives from a declared one, and that go when it does. Being pipelines, they settle each
//! record once, fail over, and show their lag.

use serde::{Deserialize, Serialize};

use super::{Catalog, Pipeline};
use crate::manifest::{KeyError, Name, PipelineSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aide {
    /// The pipeline that it works for.
    pub of: Name,
    pub chore: Chore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Reads feedback, and writes each with the result that it is about.
    Join,
}

impl Catalog {
    pub fn aides_of<'a>(&'a self, pipeline: &'a Name) -> impl Iterator<Item = &'a Pipeline> {
        self.pipelines.values().filter(move |it| it.aide.as_ref().is_some_and(|aide| aide.of == *pipeline))
    }

    /// The aide that joins a pipeline's feedback, if it takes any.
    pub fn joiner_of<'a>(&'a self, pipeline: &'a Name) -> Option<&'a Pipeline> {
        self.aides_of(pipeline).find(|it| it.aide.as_ref().is_some_and(|aide| aide.chore == Chore::Join))
    }
}

/// Those that a manifest's keys call for.
pub(super) fn called_for(name: &Name, spec: &PipelineSpec) -> Result<Vec<(Name, PipelineSpec, Chore)>, KeyError> {
    let Some(feedback) = &spec.feedback else { return Ok(Vec::new()) };
    let named = |suffix: &str| {
        format!("{name}.{suffix}").parse().map_err(|error| KeyError::new(format!("pipelines.{name}.feedback"), error))
    };
    Ok(vec![(named("join")?, PipelineSpec::between(feedback.clone(), named("judged")?), Chore::Join)])
}
