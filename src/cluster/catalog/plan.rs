//! Turns a manifest into the changes that make the catalog agree with it.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::check_settings;
use super::{Aide, Catalog, CatalogError, Change, Kind, Pipeline, PipelineId};
use crate::manifest::{KeyError, Manifest, Name, PipelineSpec, Retention, TopicSettings};

impl Catalog {
    /// Plans `manifest`, whose models `revision_of` pins. What already agrees with it is left out.
    pub fn plan(
        &self,
        manifest: &Manifest,
        revision_of: impl Fn(&Name) -> String,
    ) -> Result<Vec<Change>, CatalogError> {
        let mut draft = Draft::new(self, manifest);
        draft.after.put_models(manifest, revision_of)?;
        draft.put_tables(manifest)?;
        draft.put_indexes(manifest)?;
        manifest.pipelines.keys().for_each(|name| draft.dismiss_aides(name));
        manifest.pipelines.iter().try_for_each(|(name, spec)| draft.put_pipeline(name, spec, None))?;
        manifest.pipelines.keys().try_for_each(|name| draft.put_aides(name))?;
        draft.put_mirrors(manifest)?;
        Ok(draft.finish()?)
    }

    pub(super) fn check_topic(&self, name: &Name, settings: &TopicSettings) -> Result<(), CatalogError> {
        if name.is_internal() {
            return Err(CatalogError::Internal(name.clone()));
        }
        check_settings(settings)?;
        self.check_turns_kept(name, settings)?;
        let problem = if settings.max_batch_bytes < TopicSettings::BATCH_BYTES_MAX && self.takes_dead_letters(name) {
            "dead letters must fit any record, so leave out max_batch_bytes (Kafka's max.message.bytes)"
        } else if settings.segment_bytes < *TopicSettings::SEGMENT_BYTES.start() {
            "segment_bytes is 1KiB or more"
        } else if !settings.has_ordered_lags() {
            "compaction_lag_min is more than compaction_lag_max"
        } else {
            return Ok(());
        };
        Err(KeyError::new(format!("topics.{name}"), problem).into())
    }
}

impl TopicSettings {
    /// Whether a record may be compacted by the time that it must be.
    pub fn has_ordered_lags(&self) -> bool {
        let [min, max] = [self.compaction_lag_min, self.compaction_lag_max].map(Retention::limit);
        max.is_none_or(|max| min.is_some_and(|min| min <= max))
    }
}

pub(super) struct Draft<'a> {
    pub before: &'a Catalog,
    pub manifest: &'a Manifest,
    pub after: Catalog,
}

impl<'a> Draft<'a> {
    pub fn new(before: &'a Catalog, manifest: &'a Manifest) -> Draft<'a> {
        Draft { before, manifest, after: before.clone() }
    }

    /// Gives the pipelines their topics.
    pub fn finish(mut self) -> Result<Vec<Change>, KeyError> {
        self.check_aides_topics()?;
        self.put_topics()?;
        self.after.check_sources()?;
        self.check_pipelines()?;
        self.count_pushed_partitions();
        self.after.check_room(0).map_err(|error| KeyError::new("topics", error))?;
        Ok(self.changes())
    }

    pub fn put_pipeline(&mut self, name: &Name, spec: &PipelineSpec, aide: Option<Aide>) -> Result<(), KeyError> {
        if let Some(holder) = self.after.pipelines.get(name).and_then(|it| it.aide.as_ref()) {
            let problem = format!("the pipeline that {holder} has this name; choose another");
            return Err(KeyError::new(format!("pipelines.{name}"), problem));
        }
        let key = |key: &str| format!("pipelines.{name}.{key}");
        for (field, model) in models_by_key(spec) {
            self.after.find(Kind::Model, model.as_str()).map_err(|error| KeyError::new(key(&field), error))?;
        }
        let dead_letter = spec.dead_letter_topic(name).map_err(|error| KeyError::new(key("dead_letter"), error))?;
        if spec.outputs().any(|output| *output == dead_letter) {
            return Err(KeyError::new(key("dead_letter"), "dead letters need a topic other than the output"));
        }
        if spec.token_output.as_ref().is_some_and(|it| *it == dead_letter || spec.outputs().any(|output| output == it))
        {
            return Err(KeyError::new(key("token_output"), "tokens need a topic of their own"));
        }
        let own = [("input".to_owned(), &spec.input), ("dead_letter".to_owned(), &dead_letter)];
        if let Some((field, topic)) = own.into_iter().chain(outputs_by_key(spec)).find(|(_, topic)| topic.is_internal())
        {
            return Err(KeyError::new(key(&field), CatalogError::Internal(topic.clone())));
        }
        let mut pipeline = Pipeline {
            id: PipelineId::random(),
            name: name.clone(),
            spec: spec.clone(),
            dead_letter,
            first_partitions: 0,
            former_sinks: BTreeSet::new(),
            former_outputs: BTreeSet::new(),
            paused: self.before.pipelines.get(name).is_some_and(|old| old.paused),
            aide,
        };
        // Progress belongs to an input, so a pipeline that is given another one is a new pipeline, with new aides.
        let is_same = |of: &Name| self.before.pipelines.get(of).map(|old| old.id) == Some(self.after.pipelines[of].id);
        let continues = |old: &&Pipeline| {
            old.spec.input == spec.input && old.aide == pipeline.aide && old.aide.iter().all(|aide| is_same(&aide.of))
        };
        if let Some(old) = self.before.pipelines.get(name).filter(continues) {
            let written = old.former_sinks.iter().chain(old.sinks());
            let former_sinks = written.filter(|topic| pipeline.sinks().all(|sink| sink != *topic)).cloned().collect();
            let outputs = self.before.result_topics(old).into_iter();
            pipeline.former_outputs =
                outputs.filter(|it| spec.outputs().all(|name| *name != it.name)).map(|it| it.id).collect();
            // One that has been deleted is no reason for a change.
            pipeline
                .former_outputs
                .extend(old.former_outputs.iter().filter(|&&id| self.before.topic_by_id(id).is_none()));
            pipeline = Pipeline { id: old.id, first_partitions: old.first_partitions, former_sinks, ..pipeline };
        }
        self.after.apply(Change::PutPipeline(Box::new(pipeline)));
        Ok(())
    }

    fn check_pipelines(&mut self) -> Result<(), KeyError> {
        for Pipeline { name, spec, first_partitions, aide, .. } in self.after.pipelines.values_mut() {
            let input = self.after.topics[&spec.input].settings.partitions;
            for (key, topic) in outputs_by_key(spec).filter(|_| aide.is_none()) {
                let output = self.after.topics[topic].settings.partitions;
                if !input.is_multiple_of(output) {
                    let problem = format!(
                        "{topic:?} has {output} partitions, which must divide the {input} of {:?} so that a key stays in one",
                        spec.input
                    );
                    return Err(KeyError::new(format!("pipelines.{name}.{key}"), problem));
                }
            }
            if *first_partitions == 0 {
                *first_partitions = input;
            }
        }
        Ok(())
    }

    fn changes(self) -> Vec<Change> {
        fn changed<T: PartialEq>(before: &BTreeMap<Name, T>, after: BTreeMap<Name, T>) -> impl Iterator<Item = T> {
            after.into_iter().filter(|(name, new)| before.get(name) != Some(new)).map(|(_, new)| new)
        }
        fn removed<T>(kind: Kind, before: &BTreeMap<Name, T>, after: &BTreeMap<Name, T>) -> Vec<Change> {
            let names = before.keys().filter(|name| !after.contains_key(*name));
            names.map(|name| Change::Remove(kind, name.clone())).collect()
        }
        // Aides that are no longer called for, and what an index's abandoned generation had.
        let mut gone = removed(Kind::Pipeline, &self.before.pipelines, &self.after.pipelines);
        gone.extend(removed(Kind::Topic, &self.before.topics, &self.after.topics));
        gone.extend(removed(Kind::Model, &self.before.models, &self.after.models));
        let lineages = self.after.follow_manifest(self.before);
        let replaced = self
            .before
            .pipelines
            .values()
            .filter(|old| self.after.pipelines.get(&old.name).is_some_and(|new| new.id != old.id));
        let abandoned = replaced.flat_map(|old| self.before.abandon_replays(old, "its pipeline has a new input"));
        let abandoned = Vec::from_iter(abandoned);
        let topics = changed(&self.before.topics, self.after.topics).map(Change::PutTopic);
        let models = changed(&self.before.models, self.after.models).map(Change::PutModel);
        let pipelines = changed(&self.before.pipelines, self.after.pipelines).map(Box::new).map(Change::PutPipeline);
        let mirrors = changed(&self.before.mirrors, self.after.mirrors).map(Box::new).map(Change::PutMirror);
        let tables = changed(&self.before.tables, self.after.tables).map(Change::PutTable);
        let indexes = changed(&self.before.indexes, self.after.indexes).map(Box::new).map(Change::PutIndex);
        let sources = topics.chain(models).chain(tables).chain(indexes);
        sources.chain(gone).chain(pipelines).chain(mirrors).chain(lineages).chain(abandoned).collect()
    }
}

/// Each with the key that names it. A shadow's belongs to its aide.
fn models_by_key(spec: &PipelineSpec) -> impl Iterator<Item = (String, &Name)> {
    let variants = spec.variants.iter().enumerate().filter(|(_, variant)| !variant.shadow);
    let variants = variants.map(|(place, variant)| (format!("variants[{place}].model"), &variant.model));
    let tenants = spec.tenant_models.iter().map(|(tenant, model)| (format!("tenant_models.{tenant}"), model));
    let guards = spec.guards.iter().enumerate().map(|(place, guard)| (format!("guards[{place}].model"), &guard.model));
    let similar = spec.similar().map(|similar| &similar.model);
    let single =
        [("model", spec.model.as_ref()), ("retrieve.rerank", spec.reranker()), ("cache.similar.model", similar)];
    let single = single.into_iter().filter_map(|(key, model)| Some((key.to_owned(), model?)));
    single.chain(variants).chain(tenants).chain(guards)
}

/// The topics that keep their input's partitioning, each with the key that names it.
fn outputs_by_key(spec: &PipelineSpec) -> impl Iterator<Item = (String, &Name)> {
    let routes =
        spec.routes.iter().enumerate().map(|(place, route)| (format!("routes[{place}].output"), &route.output));
    let tokens = spec.token_output.iter().map(|topic| ("token_output".to_owned(), topic));
    [("output".to_owned(), &spec.output)].into_iter().chain(routes).chain(tokens)
}
