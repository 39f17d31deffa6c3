//! Tables, indexes and memories in the status. Every node holds a copy of each, and the worst copy sets the state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::PipelineStatus;
use crate::cluster::NodeId;
use crate::cluster::catalog::{Catalog, Generation, Index, Pipeline, PipelineId, Table};
use crate::context::Context;
use crate::context::index::IndexCopy;
use crate::context::memory::MemoryStatus;
use crate::context::tables::TableCopy;
use crate::manifest::{Format, Name};
use crate::telemetry::Health;

/// One node's copies.
#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    tables: BTreeMap<Name, TableCopy>,
    indexes: Vec<IndexCopy>,
    memories: BTreeMap<PipelineId, MemoryStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct OnNode<T> {
    pub node: NodeId,
    #[serde(flatten)]
    pub copy: T,
}

#[derive(Serialize, Deserialize)]
pub struct TableStatus {
    pub name: Name,
    pub topic: Name,
    pub format: Format,
    #[serde(flatten)]
    pub health: Health,
    /// In the copy that is furthest on.
    pub rows: u64,
    /// Of the one that is furthest behind.
    pub lag: u64,
    pub copies: Vec<OnNode<TableCopy>>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexStatus {
    pub name: Name,
    pub topic: Name,
    pub model: Name,
    pub format: Format,
    /// `None` for a user who may not read the topic.
    pub text: Option<String>,
    /// Whether a search must name one.
    pub has_tenants: bool,
    /// The fields that a search may filter by.
    pub metadata: Vec<String>,
    pub serving: GenerationStatus,
    /// The one that is being built.
    pub next: Option<GenerationStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct GenerationStatus {
    pub number: u32,
    pub model: Name,
    /// The pipeline that embeds its documents.
    pub aide: Name,
    pub dead_letter: Name,
    /// The worst of the aide's and the copies'.
    #[serde(flatten)]
    pub health: Health,
    pub documents: u64,
    pub passages: u64,
    /// Records that are yet to be embedded, or to reach the copy that is furthest behind.
    pub lag: u64,
    pub copies: Vec<OnNode<IndexCopy>>,
}

/// Those of the nodes that have answered.
pub(super) struct Inventory<'a>(pub Vec<(NodeId, &'a Holdings)>);

impl Holdings {
    pub fn of(context: &Context, catalog: &Catalog) -> Holdings {
        let memory = |pipeline: &Pipeline| Some((pipeline.id, context.memories.of(pipeline)?.status()));
        Holdings {
            tables: context.tables.copies().into_iter().collect(),
            indexes: context.indexes.copies(),
            memories: catalog.pipelines.values().filter_map(memory).collect(),
        }
    }
}

impl Inventory<'_> {
    pub fn table(&self, Table { name, spec }: &Table) -> TableStatus {
        let copies = self.copies(|held| held.tables.get(name));
        let each = || copies.iter().map(|it| &it.copy);
        TableStatus {
            name: name.clone(),
            topic: spec.topic.clone(),
            format: spec.format,
            health: each().map(|copy| &copy.health).max().cloned().unwrap_or(Health::Starting),
            rows: each().min_by_key(|copy| (&copy.health, copy.lag)).map_or(0, |copy| copy.counts.rows),
            lag: each().map(|copy| copy.lag).max().unwrap_or(0),
            copies,
        }
    }

    /// `pipelines` are those of the same catalog, so its aides are among them.
    pub fn index(&self, index: &Index, pipelines: &[PipelineStatus]) -> IndexStatus {
        let Index { name, spec, .. } = index;
        let generation = |generation: &Generation| {
            let aide = pipelines.iter().find(|it| it.name == generation.aide).expect("a generation has its aide");
            self.generation(name, generation, aide)
        };
        IndexStatus {
            name: name.clone(),
            topic: spec.topic.clone(),
            model: spec.model.clone(),
            format: spec.format,
            text: Some(spec.text.clone()),
            has_tenants: spec.tenant.is_some(),
            metadata: spec.metadata.keys().cloned().collect(),
            serving: generation(&index.serving),
            next: index.next.as_ref().map(generation),
        }
    }

    /// The figures of the copy that is furthest on.
    pub fn memory(&self, pipeline: PipelineId) -> Option<MemoryStatus> {
        let copies = || self.0.iter().filter_map(|(_, held)| held.memories.get(&pipeline));
        let health = copies().map(|copy| &copy.health).max()?.clone();
        Some(MemoryStatus { health, ..copies().min_by_key(|copy| (&copy.health, copy.lag))?.clone() })
    }

    fn generation(&self, index: &Name, generation: &Generation, aide: &PipelineStatus) -> GenerationStatus {
        let number = generation.number;
        let copies = self.copies(|held| held.indexes.iter().find(|it| it.index == *index && it.generation == number));
        let each = || copies.iter().map(|it| &it.copy);
        let best = each().min_by_key(|copy| (&copy.health, copy.lag));
        let worst = each().map(|copy| &copy.health).max().cloned().unwrap_or(Health::Starting);
        GenerationStatus {
            number,
            model: generation.model.clone(),
            aide: aide.name.clone(),
            dead_letter: aide.dead_letter.clone(),
            health: worst.max(aide.health.clone()),
            documents: best.map_or(0, |copy| copy.documents),
            passages: best.map_or(0, |copy| copy.passages),
            lag: aide.lag.unsigned_abs() + each().map(|copy| copy.lag).max().unwrap_or(0),
            copies,
        }
    }

    fn copies<T: Clone>(&self, find: impl Fn(&Holdings) -> Option<&T>) -> Vec<OnNode<T>> {
        self.0.iter().filter_map(|&(node, held)| Some(OnNode { node, copy: find(held)?.clone() })).collect()
    }
}

impl IndexStatus {
    /// The serving one first.
    pub fn generations(&self) -> impl Iterator<Item = &GenerationStatus> {
        [&self.serving].into_iter().chain(&self.next)
    }
}
