//! How one mirror fares on this node. A change is told once, in the log and as an event.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::LinkState;
use crate::cluster::catalog::{Flow, PipelineId};
use crate::manifest::Name;
use crate::telemetry::{Event, Health};

/// Each clears only the trouble that it has noted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Witness {
    Link,
    Shift,
}

pub struct Board {
    mirror: Name,
    link: Mutex<Health>,
    troubles: Mutex<HashMap<(PipelineId, Witness), Health>>,
}

impl Board {
    /// A link that was lost before an edit is still lost, so that its return is told.
    pub fn new(mirror: Name, former: Option<&Board>) -> Board {
        let lost = former.map(Board::link).filter(|link| LinkState::of(link) == LinkState::Down);
        Board { mirror, link: Mutex::new(lost.unwrap_or(Health::Starting)), troubles: Mutex::default() }
    }

    pub fn link(&self) -> Health {
        self.link.lock().clone()
    }

    /// While the link is not up, that is all there is to say.
    pub fn health(&self, flow: &Flow) -> Health {
        match self.link() {
            Health::Running => worst(&self.troubles.lock(), flow),
            link => link,
        }
    }

    pub fn note_link(&self, health: Health) {
        let before = std::mem::replace(&mut *self.link.lock(), health.clone());
        let mirror = self.mirror.to_string();
        match &health {
            _ if before.state() == health.state() => {}
            Health::Waiting { reason } | Health::Failed { error: reason } => {
                tracing::warn!(mirror, "the link is down: {reason}");
                if LinkState::of(&before) != LinkState::Down {
                    Event::MirrorLinkLost { mirror }.announce(reason);
                }
            }
            _ if before == Health::Starting => {}
            _ => {
                tracing::info!(mirror, "the link is back");
                Event::MirrorLinkBack { mirror }.announce("the far side answers again");
            }
        }
    }

    pub fn note(&self, flow: &Flow, witness: Witness, health: Health) {
        let mut troubles = self.troubles.lock();
        let had_failed = matches!(worst(&troubles, flow), Health::Failed { .. });
        troubles.insert((flow.id, witness), health);
        let names = || (self.mirror.to_string(), flow.topic.to_string());
        match (had_failed, worst(&troubles, flow)) {
            (false, Health::Failed { error }) => {
                let (mirror, topic) = names();
                tracing::warn!(mirror, topic, "cannot {}: {error}", flow.direction);
                Event::MirrorFailed { mirror, topic }.announce(error);
            }
            (true, Health::Running) => {
                let (mirror, topic) = names();
                Event::MirrorRecovered { mirror, topic }.announce(format!("its {} works again", flow.direction));
            }
            _ => {}
        }
    }

    pub fn tell_loss(&self, flow: &Flow, partition: u32, offsets: u64) {
        let (mirror, topic) = (self.mirror.to_string(), flow.topic.to_string());
        let reason = format!("the source deleted {offsets} offsets before the {} had read them", flow.direction);
        tracing::warn!(mirror, topic, partition, "{reason}");
        Event::MirrorRecordsLost { mirror, topic, partition, offsets }.announce(reason);
    }

    pub fn tell_reset(&self, flow: &Flow, partition: u32, reason: &str) {
        let (mirror, topic) = (self.mirror.to_string(), flow.topic.to_string());
        tracing::warn!(mirror, topic, partition, "{reason}");
        Event::MirrorSourceReset { mirror, topic, partition }.announce(reason);
    }
}

fn worst(troubles: &HashMap<(PipelineId, Witness), Health>, flow: &Flow) -> Health {
    let noted = [Witness::Link, Witness::Shift].into_iter().filter_map(|witness| troubles.get(&(flow.id, witness)));
    noted.max().cloned().unwrap_or(Health::Running)
}
