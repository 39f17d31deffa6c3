//! What has gone into each topic and out of it on this node.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use fatwood_storage::batch::Batch;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use crate::cluster::catalog::TopicId;

/// A topic's replicas share its counts, so that these do not fall when one of them moves away.
static TOPICS: LazyLock<Mutex<HashMap<TopicId, Weak<Traffic>>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Traffic {
    /// As a leader. A refused batch does not count, nor does a retry of one that is stored.
    pub written: Flow,
    /// By Kafka clients, in whole batches.
    pub fetched: Flow,
}

#[derive(Default)]
pub struct Flow {
    pub records: Counter,
    pub bytes: Counter,
}

impl Traffic {
    /// `None` unless this node has a replica of the topic.
    pub fn find(topic: TopicId) -> Option<Arc<Traffic>> {
        TOPICS.lock().get(&topic)?.upgrade()
    }

    /// The counts last as long as any replica holds them.
    pub(super) fn join(topic: TopicId) -> Arc<Traffic> {
        let mut topics = TOPICS.lock();
        topics.get(&topic).and_then(Weak::upgrade).unwrap_or_else(|| {
            if topics.len() == topics.capacity() {
                topics.retain(|_, traffic| traffic.strong_count() > 0);
            }
            let traffic = Arc::default();
            topics.insert(topic, Arc::downgrade(&traffic));
            traffic
        })
    }
}

impl Flow {
    pub fn count(&self, batch: &Batch) {
        self.records.inc_by(if batch.is_control() { 0 } else { batch.record_count().into() });
        self.bytes.inc_by(batch.bytes().len() as u64);
    }
}
