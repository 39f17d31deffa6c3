//! Announces the changes that no one part decides: a node that falls silent, a pipeline that fails, a disk that fills.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::NodeId;
use crate::http::Observer;
use crate::manifest::Name;
use crate::telemetry::{Event, Health};

const PERIOD: Duration = Duration::from_secs(1);

/// What has been announced as amiss, and not yet as mended.
#[derive(Default)]
struct Lookout {
    down: BTreeSet<NodeId>,
    failed: BTreeSet<Name>,
    disk_full: bool,
    damaged: bool,
}

pub(super) async fn keep(observer: Arc<Observer>) {
    let mut lookout = Lookout::default();
    loop {
        sleep(PERIOD).await;
        lookout.check_nodes(&observer);
        lookout.check_pipelines(&observer);
        lookout.check_disk(&observer);
        lookout.check_damage();
    }
}

impl Lookout {
    /// Only the metadata's leader speaks of other nodes, or each would say the same.
    fn check_nodes(&mut self, Observer { metadata, .. }: &Observer) {
        let (catalog, picture) = (metadata.catalog(), metadata.view().picture());
        for &node in catalog.nodes.keys() {
            if picture.is_up(node) {
                if self.down.remove(&node) {
                    Event::NodeUp { member: node.0 }.announce("it answers again");
                }
            } else if metadata.leads() && self.down.insert(node) {
                Event::NodeDown { member: node.0 }.announce("it does not answer");
            }
        }
        self.down.retain(|node| catalog.nodes.contains_key(node));
    }

    fn check_pipelines(&mut self, Observer { metadata, supervisor, .. }: &Observer) {
        let catalog = metadata.catalog();
        for name in catalog.pipelines.keys() {
            match supervisor.health(name) {
                Health::Failed { error } if self.failed.insert(name.clone()) => {
                    Event::PipelineFailed { pipeline: name.to_string() }.announce(error);
                }
                Health::Running if self.failed.remove(name) => {
                    Event::PipelineRecovered { pipeline: name.to_string() }.announce("its runners are at work again");
                }
                _ => {}
            }
        }
        self.failed.retain(|name| catalog.pipelines.contains_key(name));
    }

    fn check_disk(&mut self, Observer { metadata, .. }: &Observer) {
        let is_full = metadata.view().picture().heard(metadata.node()).is_some_and(|own| own.disk_full);
        match (std::mem::replace(&mut self.disk_full, is_full), is_full) {
            (false, true) => Event::DiskFull.announce("too little space is left, so producers are refused"),
            (true, false) => Event::DiskFreed.announce("there is room for producers again"),
            _ => {}
        }
    }

    /// Every read of the same damage counts, so only the first is news.
    fn check_damage(&mut self) {
        if !self.damaged && fatwood_storage::tally().damage_found > 0 {
            self.damaged = true;
            Event::DamageFound.announce("a checksum has failed on this node's disk; `fatwood verify` says where");
        }
    }
}
