//! Gives each index the generations that its keys and its model call for, and each generation its aide and its topic.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Generation, Index};
use crate::cluster::catalog::aides::named;
use crate::cluster::catalog::plan::Draft;
use crate::cluster::catalog::{Aide, CatalogError, Change, Chore, Kind, Model, Pipeline, PipelineId, Topic};
use crate::manifest::{
    Cleanup, IndexSpec, KeyError, Manifest, ModelSource, Name, PipelineSpec, Precision, Retention, TopicSettings,
};

/// Compaction leaves the active segment alone, so this bounds how long a removed document's text stays in the topic.
const COMPACTION_LAG_MAX: Duration = Duration::from_secs(24 * 60 * 60);
const SEGMENT_BYTES: u64 = 128 << 20;

impl Draft<'_> {
    /// Comes after the models. An index that `manifest` leaves out may have its model changed by it all the same.
    pub fn put_indexes(&mut self, manifest: &Manifest) -> Result<(), KeyError> {
        let before = self.before;
        let others = before.indexes.iter().filter(|(name, _)| !manifest.indexes.contains_key(*name));
        let mut specs = manifest.indexes.iter().chain(others.map(|(name, index)| (name, &index.spec)));
        specs.try_for_each(|(name, spec)| self.put_index(name, spec))
    }

    fn put_index(&mut self, name: &Name, spec: &IndexSpec) -> Result<(), KeyError> {
        let key = |key: &str| format!("indexes.{name}.{key}");
        self.after.find(Kind::Model, spec.model.as_str()).map_err(|error| KeyError::new(key("model"), error))?;
        if spec.topic.is_internal() {
            return Err(KeyError::new(key("topic"), CatalogError::Internal(spec.topic.clone())));
        }
        let blame = |problem: String| KeyError::new(format!("indexes.{name}"), problem);
        let mut index = self.revise(name, spec).map_err(blame)?;
        for generation in [&mut index.serving].into_iter().chain(&mut index.next) {
            generation.spec.nodes.clone_from(&spec.nodes);
            self.keep_weights(generation).and_then(|()| self.put_embedder(name, generation)).map_err(blame)?;
        }
        self.after.apply(Change::PutIndex(Box::new(index)));
        Ok(())
    }

    fn revise(&mut self, name: &Name, spec: &IndexSpec) -> Result<Index, String> {
        let Some(old) = self.before.indexes.get(name) else {
            let serving = self.begin_generation(name, 1, spec)?;
            return Ok(Index { name: name.clone(), spec: spec.clone(), serving, next: None, last_number: 1 });
        };
        let mut index = Index { spec: spec.clone(), ..old.clone() };
        if let Some(outdated) = index.next.take_if(|next| !self.fits(next, spec)) {
            self.after.retire(&outdated).into_iter().for_each(|change| self.after.apply(change));
        }
        if index.next.is_none() && !self.fits(&index.serving, spec) {
            index.last_number += 1;
            index.next = Some(self.begin_generation(name, index.last_number, spec)?);
        }
        Ok(index)
    }

    /// Whether `spec` would give the records that it has.
    fn fits(&self, generation: &Generation, spec: &IndexSpec) -> bool {
        IndexSpec { nodes: spec.nodes.clone(), ..generation.spec.clone() } == *spec
            && Space::of(&self.before.models[&generation.model]) == Space::of(&self.after.models[&spec.model])
    }

    fn begin_generation(&mut self, index: &Name, number: u32, spec: &IndexSpec) -> Result<Generation, String> {
        let aide = named(index, &format!("index-{number}"))?;
        if self.after.pipelines.contains_key(&aide) {
            return Err(format!("this needs a pipeline named {aide:?}, and another has that name"));
        }
        let stem = "fatwood.vectors".parse().expect("it is a name");
        let vectors = named(&stem, &format!("{index}.{number}"))?;
        let settings = TopicSettings {
            cleanup: Cleanup::Compact,
            retention: Retention::Forever,
            max_batch_bytes: TopicSettings::BATCH_BYTES_MAX,
            compaction_lag_max: Retention::For(COMPACTION_LAG_MAX),
            segment_bytes: SEGMENT_BYTES,
            ..TopicSettings::default()
        };
        self.after.apply(Change::PutTopic(Topic::new(vectors.clone(), settings)));
        let (id, model) = (PipelineId::random(), spec.model.clone());
        Ok(Generation { number, id, aide, vectors, spec: spec.clone(), model })
    }

    /// Has it name a copy of its model while the declared one has other weights.
    fn keep_weights(&mut self, generation: &mut Generation) -> Result<(), String> {
        let is_new = !self.after.pipelines.contains_key(&generation.aide);
        let Some(own) = self.before.models.get(&generation.model).filter(|_| !is_new) else { return Ok(()) };
        if self.after.models.get(&generation.spec.model).map(Space::of) == Some(Space::of(own)) {
            self.after.let_go_of_copy(generation).into_iter().for_each(|change| self.after.apply(change));
            generation.model = generation.spec.model.clone();
        } else if own.owner != Some(generation.id) {
            let name = generation.aide.clone();
            if self.after.models.get(&name).is_some_and(|holder| holder.owner != Some(generation.id)) {
                return Err(format!("this needs a model named {name:?}, and another has that name"));
            }
            let mut copy = Model { name: name.clone(), owner: Some(generation.id), ..own.clone() };
            if let ModelSource::Remote(endpoint) = &mut copy.spec.source {
                endpoint.name.get_or_insert_with(|| own.name.to_string());
            }
            self.after.apply(Change::PutModel(copy));
            generation.model = name;
        }
        Ok(())
    }

    fn put_embedder(&mut self, index: &Name, generation: &Generation) -> Result<(), String> {
        let Generation { id, aide: name, vectors, spec, model, .. } = generation.clone();
        let dead_letter = named(index, "index.dlq")?;
        let spec = PipelineSpec {
            model: Some(model),
            prompt: Some(spec.text),
            format: spec.format,
            nodes: spec.nodes,
            dead_letter: Some(dead_letter.clone()),
            ..PipelineSpec::between(spec.topic, vectors)
        };
        let old = self.after.pipelines.get(&name);
        let aide = Pipeline {
            id,
            name,
            spec,
            dead_letter,
            first_partitions: old.map_or(0, |old| old.first_partitions),
            former_sinks: BTreeSet::new(),
            former_outputs: BTreeSet::new(),
            paused: old.is_some_and(|old| old.paused),
            aide: Some(Aide { of: index.clone(), chore: Chore::Embed }),
        };
        self.after.apply(Change::PutPipeline(Box::new(aide)));
        Ok(())
    }
}

/// What a model's vectors depend on. Those of different spaces cannot be compared.
#[derive(PartialEq)]
enum Space<'a> {
    Local { weights: &'a str, precision: Precision, adapter: Option<&'a str> },
    Remote { url: &'a str, name: &'a str },
}

impl Space<'_> {
    fn of(model: &Model) -> Space<'_> {
        let Model { name, spec, revision, .. } = model.weights();
        match &spec.source {
            ModelSource::Remote(it) => {
                Space::Remote { url: &it.url, name: it.name.as_deref().unwrap_or(name.as_str()) }
            }
            _ => {
                let adapter = model.base.is_some().then_some(model.revision.as_str());
                Space::Local { weights: revision, precision: spec.precision, adapter }
            }
        }
    }
}
