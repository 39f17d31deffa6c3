//! Pipelines that Fatwood derives from a declared one or from an index, and that go when it does. Being pipelines,
//! they settle each record once, fail over, and show their lag.

mod planning;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::{Catalog, Kind, Pipeline, PipelineId};
use crate::manifest::Name;
pub(super) use planning::named;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aide {
    /// The pipeline that it works for, or the index.
    pub of: Name,
    pub chore: Chore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Reads feedback, and writes each with the result that it is about.
    Join,
    /// Reads results, and asks their requests again. Its guard, if it has one, scores both answers and rejects neither.
    Rerun(Rerun),
    /// Reads an index's documents, and writes each with its vectors.
    Embed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    /// Others may write to the same topic.
    pub results_of: PipelineId,
    /// What tenants have asked of these models of their own is not put to another.
    #[serde(default)]
    pub private: BTreeSet<Name>,
    pub occasion: Occasion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Shadow {
        /// A model whose results need no second answer: the shadow's own, once it has been promoted.
        passes_over: Option<Name>,
    },
    Replay {
        number: u32,
        /// By partition.
        ranges: Vec<Range<Offset>>,
        judge_reads_question: bool,
    },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AideError {
    #[error("pipeline {name:?} works for {of:?}, and goes when {cause} is taken out of that pipeline's manifest")]
    Dependent { name: Name, of: Name, cause: &'static str },
    #[error("pipeline {name:?} works for the index {index:?}, and goes when that is deleted")]
    Embedding { name: Name, index: Name },
    #[error(
        "the dead letters of index {0:?} cannot be redriven, since one could undo a later version of its document; \
         produce the document again"
    )]
    StaleDocuments(Name),
    #[error("{kind} {name:?} is used by a replay; wait for it, or run `fatwood replay {of} --cancel {number}`")]
    Replaying { kind: Kind, name: Name, of: Name, number: u32 },
    #[error("pipeline {of:?} has no replay {number}; `fatwood replay {of} --list` shows those that are kept")]
    UnknownReplay { of: Name, number: u32 },
    #[error("pipeline {of:?} has {limit} replays under way, which is the limit; wait for one, or cancel it")]
    TooManyReplays { of: Name, limit: usize },
    #[error("pipeline {0:?} has no results to replay in that time")]
    NoResults(Name),
}

impl Chore {
    fn rerun(&self) -> Option<&Rerun> {
        if let Chore::Rerun(rerun) = self { Some(rerun) } else { None }
    }
}

impl Rerun {
    pub(super) fn new(of: &Pipeline, model: &Name, occasion: Occasion) -> Rerun {
        let is_private = |own: &&Name| *own != model && of.spec.arms().all(|(shared, _)| shared != *own);
        let private = of.spec.tenant_models.values().filter(is_private).cloned().collect();
        Rerun { results_of: of.id, private, occasion }
    }

    /// The number of its replay. A shadow has none.
    pub fn replay(&self) -> Option<u32> {
        if let Occasion::Replay { number, .. } = self.occasion { Some(number) } else { None }
    }

    /// What it reads of a partition. `None` if it has no end.
    pub fn range(&self, partition: u32) -> Option<Range<Offset>> {
        let Occasion::Replay { ranges, .. } = &self.occasion else { return None };
        Some(ranges.get(partition as usize).cloned().unwrap_or(Offset::ZERO..Offset::ZERO))
    }
}

impl Pipeline {
    /// `None` unless it is part of a replay or a shadow.
    pub fn rerun(&self) -> Option<&Rerun> {
        self.aide.as_ref()?.chore.rerun()
    }

    /// The number of the replay that it is part of.
    pub fn replay(&self) -> Option<u32> {
        self.rerun()?.replay()
    }
}

impl Catalog {
    pub fn aides_of<'a>(&'a self, pipeline: &'a Name) -> impl Iterator<Item = &'a Pipeline> {
        // An index may have the same name.
        let serves = move |aide: &Aide| aide.of == *pipeline && aide.chore != Chore::Embed;
        self.pipelines.values().filter(move |it| it.aide.as_ref().is_some_and(serves))
    }

    /// The aide that joins a pipeline's feedback, if it takes any.
    pub fn joiner_of<'a>(&'a self, pipeline: &'a Name) -> Option<&'a Pipeline> {
        self.aides_of(pipeline).find(|it| it.aide.as_ref().is_some_and(|aide| aide.chore == Chore::Join))
    }

    /// Each shadow has one for each of the pipeline's outputs.
    pub fn shadows_of<'a>(&'a self, pipeline: &'a Name) -> impl Iterator<Item = &'a Pipeline> {
        self.aides_of(pipeline).filter(|it| it.rerun().is_some_and(|rerun| rerun.replay().is_none()))
    }
}

/// What it is for.
impl fmt::Display for Aide {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.chore, self.chore.rerun().and_then(Rerun::replay)) {
            (Chore::Join, _) => write!(f, "joins the feedback of {}", self.of),
            (Chore::Rerun(_), Some(number)) => write!(f, "runs replay {number} of {}", self.of),
            (Chore::Rerun(_), None) => write!(f, "shadows {}", self.of),
            (Chore::Embed, _) => write!(f, "embeds the documents of {}", self.of),
        }
    }
}
