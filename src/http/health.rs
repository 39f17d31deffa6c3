//! The checks that load balancers and upgrade scripts poll: 200, or 503 with the reason.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;

use super::observer::Observer;
use super::outlook::Outlook;
use crate::auth::Pass;
use crate::cluster::catalog::{PartitionId, Topic};
use crate::cluster::view::Phase;
use crate::manifest::Name;
use crate::telemetry::Health;

pub async fn ready(State(observer): State<Arc<Observer>>, pass: Option<Extension<Pass>>) -> (StatusCode, String) {
    let tells_names = pass.is_some_and(|pass| pass.is_admin());
    verdict("ready", unready(&observer, &Outlook::of(&observer.metadata), tells_names))
}

/// Whether this node is ready, and any one node can be stopped.
pub async fn settled(State(observer): State<Arc<Observer>>, pass: Option<Extension<Pass>>) -> (StatusCode, String) {
    let (outlook, tells_names) = (Outlook::of(&observer.metadata), pass.is_some_and(|pass| pass.is_admin()));
    verdict("settled", unready(&observer, &outlook, tells_names).or_else(|| outlook.unsettled()))
}

impl Observer {
    /// Why the node is not ready, if it is not.
    pub fn obstacle(&self) -> Option<String> {
        unready(self, &Outlook::of(&self.metadata), true)
    }
}

fn verdict(what: &str, obstacle: Option<String>) -> (StatusCode, String) {
    match obstacle {
        None => (StatusCode::OK, format!("{what}\n")),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not {what}: {reason}\n")),
    }
}

/// Elections and moves leave a node ready, or each would take every node off its load balancer at once.
fn unready(observer: &Observer, outlook: &Outlook, tells_names: bool) -> Option<String> {
    let named = |kind, name: &Name| if tells_names { format!("{kind} {name:?}") } else { format!("a {kind}") };
    let Outlook { catalog, picture, .. } = outlook;
    let own = picture.heard(picture.node)?;
    // It has had its turn to open, and no other node serves in its place.
    let is_broken = |id: PartitionId| {
        let is_due = catalog.placement(id).is_some_and(|at| at.includes(picture.node) && at.revision <= own.partitions);
        let is_covered = picture.leader(id).is_some_and(|(leader, _)| leader != picture.node);
        is_due && !is_covered && observer.partitions.get(id).is_none()
    };
    let is_offline = |topic: &&Topic| topic.partitions().any(is_broken);
    if own.phase == Phase::Stopping {
        Some("the node is stopping".to_owned())
    } else if !outlook.has_majority() {
        Some("waiting for a majority of the cluster's nodes".to_owned())
    } else if let Some(topic) = catalog.topics.values().find(is_offline) {
        Some(format!("{} has offline partitions", named("topic", &topic.name)))
    } else if let Some(model) = observer.models(catalog).iter().find(|model| model.health != Health::Running) {
        Some(format!("{} is not loaded", named("model", &model.name)))
    } else {
        (!observer.started.initialized()).then(|| "the node is starting".to_owned())
    }
}
