//! Indexes, and their generations. Each generation has an aide that embeds the documents in one way, and a topic that
//! keeps the vectors. A change to that way builds the next generation beside the one that serves.

mod planning;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::{Aide, Catalog, Change, Chore, Kind, Pipeline, PipelineId};
use crate::manifest::{IndexSpec, Name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: Name,
    /// As it was last declared, which is how `next` embeds if there is one.
    pub spec: IndexSpec,
    pub serving: Generation,
    /// The one that is being built.
    pub next: Option<Generation>,
    /// Of the latest generation to be begun, which may have been given up.
    last_number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// From 1.
    pub number: u32,
    /// Its aide's, and so never reused.
    pub id: PipelineId,
    pub aide: Name,
    /// Internal and compacted. It has one partition, so that every reader takes a key's records in the same order.
    pub vectors: Name,
    pub spec: IndexSpec,
    /// That of its `spec`, or else a copy of what that was before it was given other weights.
    pub model: Name,
}

impl Index {
    /// The serving one first.
    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        [&self.serving].into_iter().chain(&self.next)
    }

    /// Whether the serving generation knows documents' tenants and these metadata `fields` as they are now declared.
    /// If not, its answer could have a document that is no longer the asker's, so a search must wait for the next.
    pub fn can_answer<'a>(&self, fields: impl IntoIterator<Item = &'a str>) -> bool {
        let (known, declared) = (&self.serving.spec, &self.spec);
        known.tenant == declared.tenant
            && fields.into_iter().all(|field| known.metadata.get(field) == declared.metadata.get(field))
    }
}

impl Pipeline {
    /// The name of the index whose documents it embeds, if it is such an aide.
    pub fn index(&self) -> Option<&Name> {
        if let Some(Aide { of, chore: Chore::Embed }) = &self.aide { Some(of) } else { None }
    }
}

impl Catalog {
    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.indexes.values().flat_map(Index::generations)
    }

    /// The one that `aide` builds.
    pub fn generation_of(&self, aide: &Pipeline) -> Option<&Generation> {
        self.indexes.get(aide.index()?)?.generations().find(|generation| generation.id == aide.id)
    }

    pub fn holds_vectors(&self, topic: &Name) -> bool {
        self.generations().any(|generation| generation.vectors == *topic)
    }

    /// Plans for the generation `id` to serve, and the old one to go. Plans nothing unless it is being built.
    pub fn switch_index(&self, id: PipelineId) -> Vec<Change> {
        let building = self.indexes.values().find_map(|it| Some((it, it.next.clone().filter(|next| next.id == id)?)));
        let Some((index, serving)) = building else { return Vec::new() };
        let switched = Change::PutIndex(Box::new(Index { serving, next: None, ..index.clone() }));
        [switched].into_iter().chain(self.retire(&index.serving)).collect()
    }

    /// Plans for it to go with its generations. Its documents and its dead letters stay.
    pub(super) fn remove_index(&self, index: &Index) -> Vec<Change> {
        let parts = index.generations().flat_map(|generation| self.retire(generation));
        [Change::Remove(Kind::Index, index.name.clone())].into_iter().chain(parts).collect()
    }

    fn retire(&self, generation: &Generation) -> Vec<Change> {
        let Generation { aide, vectors, .. } = generation.clone();
        let own = [Change::Remove(Kind::Pipeline, aide), Change::Remove(Kind::Topic, vectors)];
        own.into_iter().chain(self.let_go_of_copy(generation)).collect()
    }

    /// One that another pipeline has come to name goes as a tuned model does, once none does.
    fn let_go_of_copy(&self, generation: &Generation) -> Option<Change> {
        let copy = self.models.get(&generation.model).filter(|model| model.owner == Some(generation.id))?;
        let others = self.pipelines.values().filter(|pipeline| pipeline.id != generation.id);
        let is_named = others.flat_map(|pipeline| self.models_of(pipeline)).any(|name| *name == copy.name);
        (!is_named).then(|| Change::Remove(Kind::Model, copy.name.clone()))
    }
}
