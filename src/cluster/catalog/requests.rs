//! Plans the requests that come without a manifest: a topic or its settings, a pause, a block of producer ids.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Catalog, CatalogError, Change, PARTITIONS_TOTAL_MAX, Pipeline, Topic};
use crate::manifest::{Manifest, Name, Retention, TopicSettings, TopicSpec};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

impl Catalog {
    /// Plans a topic that a user asked for.
    pub fn create_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if name.is_internal() {
            return Err(CatalogError::Internal(name));
        }
        let changes = self.create_internal_topic(name, settings)?;
        self.check_room(settings.partitions)?;
        Ok(changes)
    }

    /// Plans a topic whose name may be a reserved one. Those do not count towards the limit on partitions.
    pub fn create_internal_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if self.topics.contains_key(&name) {
            return Err(CatalogError::TopicExists(name));
        }
        check_settings(&settings)?;
        Ok(vec![Change::PutTopic(Topic::new(name, settings))])
    }

    /// What `topic` would have if nothing but its partitions and replicas had been stated.
    pub fn default_settings(&self, topic: &Topic) -> TopicSettings {
        let TopicSettings { partitions, replication, .. } = topic.settings;
        let mut settings = TopicSettings { partitions, replication, ..TopicSettings::default() };
        if self.is_kept_forever(&topic.name) {
            settings.retention = Retention::Forever;
        }
        if self.takes_dead_letters(&topic.name) {
            settings.max_batch_bytes = TopicSettings::BATCH_BYTES_MAX;
        }
        settings
    }

    /// Plans other settings for the same partitions.
    pub fn alter_topic(&self, topic: &Topic, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        assert_eq!(settings.partitions, topic.settings.partitions);
        self.check_topic(&topic.name, &settings)?;
        Ok(Vec::from_iter((settings != topic.settings).then(|| Change::PutTopic(Topic { settings, ..topic.clone() }))))
    }

    /// Plans more partitions. If pipelines read the topic, their sinks grow as they would under a manifest.
    pub fn grow_topic(&self, topic: &Topic, partitions: u32) -> Result<Vec<Change>, CatalogError> {
        assert!(partitions > topic.settings.partitions);
        let settings = TopicSettings { partitions, ..topic.settings };
        self.check_topic(&topic.name, &settings)?;
        self.check_room(partitions - topic.settings.partitions)?;
        if !self.pipelines.values().any(|pipeline| pipeline.uses(&topic.name)) {
            return Ok(vec![Change::PutTopic(Topic { settings, ..topic.clone() })]);
        }
        let spec = TopicSpec { partitions: Some(partitions), ..TopicSpec::default() };
        let manifest = Manifest { topics: [(topic.name.clone(), spec)].into(), ..Manifest::default() };
        self.plan(&manifest, |_| unreachable!("the manifest has no models"))
    }

    /// Plans nothing if the pipeline is that way already.
    pub fn set_paused(&self, name: &str, paused: bool) -> Result<Vec<Change>, CatalogError> {
        let pipeline = self.pipeline(name)?;
        let change = || Change::PutPipeline(Box::new(Pipeline { paused, ..pipeline.clone() }));
        Ok(Vec::from_iter((pipeline.paused != paused).then(change)))
    }

    /// Lets go of the topics that `started` wrote before an edit, now that its runners have fenced them. A redrive
    /// keeps them until it has finished, since it may read one and have written any.
    pub fn release_former_sinks(&self, started: &Pipeline) -> Vec<Change> {
        let is_current = self.pipelines.get(&started.name) == Some(started);
        if started.former_sinks.is_empty() || !is_current || self.redrive(started.id).is_some() {
            return Vec::new();
        }
        vec![Change::PutPipeline(Box::new(Pipeline { former_sinks: BTreeSet::new(), ..started.clone() }))]
    }

    pub fn reserve_producer_ids(&self) -> (Vec<Change>, Range<i64>) {
        let block = self.producer_ids_reserved..self.producer_ids_reserved + PRODUCER_IDS_PER_BLOCK;
        (vec![Change::ReserveProducerIds { until: block.end }], block)
    }

    pub(super) fn check_room(&self, more: u32) -> Result<(), CatalogError> {
        let counts =
            self.topics.values().filter(|topic| !topic.name.is_internal()).map(|topic| topic.settings.partitions);
        let total: u64 = counts.chain([more]).map(u64::from).sum();
        if total > PARTITIONS_TOTAL_MAX { Err(CatalogError::TooManyPartitions(total)) } else { Ok(()) }
    }
}

pub(super) fn check_settings(settings: &TopicSettings) -> Result<(), CatalogError> {
    if !(1..=TopicSettings::PARTITIONS_MAX).contains(&settings.partitions) {
        return Err(CatalogError::PartitionCount(settings.partitions));
    }
    if !(1..=TopicSettings::BATCH_BYTES_MAX).contains(&settings.max_batch_bytes) {
        return Err(CatalogError::BatchBytes(settings.max_batch_bytes));
    }
    if settings.replication.is_multiple_of(2) || settings.replication > TopicSettings::REPLICATION_MAX {
        return Err(CatalogError::Replication(settings.replication));
    }
    Ok(())
}
