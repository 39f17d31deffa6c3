//! What its topic's entry in the catalog means for a partition.

use std::time::Duration;

use fatwood_storage::{CompactionRules, Retention};

use super::space::Claim;
use crate::cluster::catalog::Topic;
use crate::manifest::TopicSettings;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub batch_bytes_max: usize,
    pub retention: Retention,
    pub claim: Claim,
    /// `None` leaves it to the node.
    pub segment_bytes: Option<u64>,
    /// When the active segment is sealed, if retention has not done so.
    pub segment_age: Option<Duration>,
    pub compaction: Option<CompactionRules>,
    /// `None` is forever.
    pub tombstone_retention: Option<Duration>,
}

impl From<&Topic> for Policy {
    fn from(Topic { name, settings, .. }: &Topic) -> Policy {
        let (defaults, compacts) = (TopicSettings::default(), settings.cleanup.compacts());
        let limits = Retention { age: settings.retention.limit(), bytes: settings.retention_bytes };
        let retention = if settings.cleanup.deletes() { limits } else { Retention::default() };
        let compaction = compacts.then(|| CompactionRules {
            lag_min: settings.compaction_lag_min.limit().unwrap_or(Duration::MAX),
            lag_max: settings.compaction_lag_max.limit(),
            dirty_ratio_min: settings.dirty_ratio_min.into(),
            joins_segments: retention.age.is_none(),
            ..CompactionRules::default()
        });
        let own_age = settings.segment_age.limit().filter(|_| compacts || settings.segment_age != defaults.segment_age);
        let (bytes_min, bytes_max) = TopicSettings::SEGMENT_BYTES.into_inner();
        Policy {
            batch_bytes_max: settings.max_batch_bytes,
            retention,
            claim: if name.is_internal() { Claim::Node } else { Claim::Producer },
            segment_bytes: Some(settings.segment_bytes.clamp(bytes_min, bytes_max))
                .filter(|&bytes| bytes != defaults.segment_bytes),
            segment_age: own_age.into_iter().chain(compaction.and_then(|rules| rules.lag_max)).min(),
            compaction,
            tombstone_retention: settings.tombstone_retention.limit(),
        }
    }
}
