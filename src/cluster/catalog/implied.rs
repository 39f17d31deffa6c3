//! The topics that a manifest implies, and the settings that follow from what they are used for.

use std::collections::BTreeMap;

use super::plan::Draft;
use super::{Catalog, CatalogError, Change, Mirror, Pipeline, Topic};
use crate::manifest::{Cleanup, KeyError, Name, Retention, TopicSettings, TopicSpec};

impl Catalog {
    /// The topics that tables and indexes are made from.
    fn followed(&self) -> impl Iterator<Item = &Name> {
        self.tables.values().map(|it| &it.spec.topic).chain(self.indexes.values().map(|it| &it.spec.topic))
    }

    /// By default, outcomes, feedback, rows, documents and what a mirror brings are.
    pub(super) fn is_kept_forever(&self, topic: &Name) -> bool {
        let outcomes = self.pipelines.values().flat_map(|it| it.sinks().chain(&it.spec.feedback));
        let mirrored = self.mirrors.values().flat_map(Mirror::written);
        outcomes.chain(self.followed()).chain(mirrored).any(|kept| kept == topic)
    }

    pub(super) fn takes_dead_letters(&self, topic: &Name) -> bool {
        self.pipelines.values().any(|pipeline| pipeline.dead_letter == *topic)
            || self.mirrors.values().any(|mirror| mirror.dead_letter == *topic)
    }

    /// Whether a new topic is compacted by default: one of rows or documents is, unless its history is needed too.
    fn is_keyed_state(&self, topic: &Name) -> bool {
        let is_remembered = writers(self, topic).any(|writer| writer.spec.memory.is_some());
        let is_feedback = self.pipelines.values().any(|it| it.spec.feedback.as_ref() == Some(topic));
        self.followed().any(|it| it == topic) && !is_remembered && !is_feedback && !self.takes_dead_letters(topic)
    }
}

impl Draft<'_> {
    pub(super) fn put_topics(&mut self) -> Result<(), KeyError> {
        self.topics_upstream_first()?.iter().try_for_each(|name| self.put_topic(name))
    }

    /// Every topic that is declared or used, each after the topics that pipelines fill it from.
    fn topics_upstream_first(&self) -> Result<Vec<Name>, KeyError> {
        let mut writers_left: BTreeMap<&Name, usize> = self.manifest.topics.keys().map(|name| (name, 0)).collect();
        writers_left.extend(self.after.mirrors.values().flat_map(Mirror::topics).map(|name| (name, 0)));
        writers_left.extend(self.after.followed().map(|name| (name, 0)));
        let mut sinks_of: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
        for pipeline in self.after.pipelines.values() {
            writers_left.entry(&pipeline.spec.input).or_default();
            for sink in pipeline.written() {
                *writers_left.entry(sink).or_default() += 1;
                sinks_of.entry(&pipeline.spec.input).or_default().push(sink);
            }
        }
        let mut ready: Vec<&Name> =
            writers_left.iter().filter(|(_, left)| **left == 0).map(|(name, _)| *name).collect();
        let mut ordered = Vec::new();
        while let Some(topic) = ready.pop() {
            ordered.push(topic.clone());
            for sink in sinks_of.remove(topic).unwrap_or_default() {
                if *writers_left.entry(sink).and_modify(|left| *left -= 1).or_default() == 0 {
                    ready.push(sink);
                }
            }
        }
        let stuck = self.after.pipelines.values().filter(|pipeline| sinks_of.contains_key(&pipeline.spec.input));
        match stuck.map(|pipeline| pipeline.name.as_str()).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => Ok(ordered),
            names => Err(KeyError::new("pipelines", format!("records would go round in a circle among: {names}"))),
        }
    }

    fn put_topic(&mut self, name: &Name) -> Result<(), KeyError> {
        // Its generation has made it. One that is declared goes on, to be refused.
        if self.after.holds_vectors(name) && !self.manifest.topics.contains_key(name) {
            return Ok(());
        }
        let refuse = |problem: String| KeyError::new(format!("topics.{name}"), problem);
        let old = self.before.topics.get(name);
        let unstated = TopicSpec::default();
        let spec = self.manifest.topics.get(name).unwrap_or(&unstated);
        let mut settings = self.implied_settings(name, spec).with(spec);
        self.after.check_topic(name, &settings).map_err(|error| match error {
            CatalogError::Manifest(error) => error,
            error => refuse(error.to_string()),
        })?;
        // A client may have added partitions, and the node must still start with the manifest that it has.
        settings.partitions = settings.partitions.max(old.map_or(0, |old| old.settings.partitions));
        let topic = old.map_or_else(|| Topic::new(name.clone(), settings), |old| Topic { settings, ..old.clone() });
        self.after.apply(Change::PutTopic(topic));
        Ok(())
    }

    /// A topic's current settings, adjusted to what it is used for.
    fn implied_settings(&self, name: &Name, spec: &TopicSpec) -> TopicSettings {
        let old = self.before.topics.get(name).map(|topic| topic.settings);
        let mut settings = old.unwrap_or_default();
        // A sink starts with as many partitions as divide all its inputs, and grows with them while it is in step.
        let in_step = old.is_none_or(|old| Some(old.partitions) == partitions_of_inputs(self.before, name));
        if let Some(partitions) = partitions_of_inputs(&self.after, name).filter(|_| in_step) {
            settings.partitions = settings.partitions.max(partitions);
        }
        let newly_kept = self.after.is_kept_forever(name) && !self.before.is_kept_forever(name);
        if newly_kept && settings.retention == TopicSettings::default().retention {
            settings.retention = Retention::Forever;
        }
        // Compaction alone would leave a limit that the manifest gives without effect.
        if old.is_none() && self.after.is_keyed_state(name) && !spec.gives_limit() {
            settings.cleanup = Cleanup::Compact;
        }
        if self.after.takes_dead_letters(name) {
            settings.max_batch_bytes = TopicSettings::BATCH_BYTES_MAX;
        }
        settings
    }
}

fn writers<'a>(catalog: &'a Catalog, topic: &'a Name) -> impl Iterator<Item = &'a Pipeline> {
    catalog.pipelines.values().filter(move |pipeline| pipeline.written().any(|written| written == topic))
}

fn partitions_of_inputs(catalog: &Catalog, sink: &Name) -> Option<u32> {
    writers(catalog, sink).map(|writer| catalog.topics[&writer.spec.input].settings.partitions).reduce(gcd)
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
