//! What mirrors have done and have yet to do. The figures are read from the partitions, so they hold with the link down.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Mirrors;
use super::crew::Crew;
use crate::cluster::catalog::{Catalog, Flow, Mirror, Topic};
use crate::cluster::peers::{Call, Lane};
use crate::manifest::{Direction, Name};
use crate::partition::Partition;
use crate::telemetry::Health;

const PATIENCE: Duration = Duration::from_secs(3);

/// The field names are the JSON keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct MirrorStatus {
    pub name: Name,
    pub bootstrap: String,
    /// The worst of its topics'.
    #[serde(flatten)]
    pub health: Health,
    pub link: LinkState,
    pub filter: Option<String>,
    pub dead_letter: Name,
    /// The records in that topic.
    pub dead_letters: u64,
    pub topics: Vec<FlowStatus>,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Up,
    Connecting,
    Down,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FlowStatus {
    pub topic: Name,
    pub direction: Direction,
    pub far_topic: String,
    #[serde(flatten)]
    pub health: Health,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    /// Offsets of the source that are not dealt with yet. `None` while the end of a partition is not known.
    pub lag: Option<u64>,
    /// Records that the filter left behind, or that had been there before.
    pub dropped: u64,
    /// Offsets that the far side deleted before they were pulled.
    pub lost: u64,
}

/// What one node says of one mirror.
#[derive(Serialize, Deserialize)]
struct Share {
    link: LinkState,
    dead_letters: u64,
    flows: Vec<FlowShare>,
}

#[derive(Serialize, Deserialize)]
struct FlowShare {
    flow: Flow,
    health: Health,
    replicas: Vec<Reading>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reading {
    index: u32,
    leads: bool,
    figures: Figures,
}

#[derive(Serialize, Deserialize)]
struct AskShares {}

impl Call for AskShares {
    const NAME: &'static str = "mirror.shares";
    const LANE: Lane = Lane::Data;
    type Answer = BTreeMap<Name, Share>;
}

impl LinkState {
    pub(super) fn of(link: &Health) -> LinkState {
        match link {
            Health::Running => LinkState::Up,
            Health::Starting => LinkState::Connecting,
            _ => LinkState::Down,
        }
    }
}

impl Mirrors {
    /// Of the whole cluster, as far as its nodes answer.
    pub async fn status(&self) -> Vec<MirrorStatus> {
        let (metadata, catalog) = (&self.site.metadata, self.site.metadata.catalog());
        if catalog.mirrors.is_empty() {
            return Vec::new();
        }
        let picture = metadata.view().picture();
        let others = picture.all_heard().map(|(node, _)| node).filter(|&node| node != picture.node);
        let calls = Vec::from_iter(others.map(|node| timeout(PATIENCE, metadata.peers().call(node, AskShares {}))));
        let mut nodes = Vec::from_iter(join_all(calls).await.into_iter().flatten().flatten());
        nodes.push(self.shares(&catalog));
        let shares = |mirror: &Mirror| Vec::from_iter(nodes.iter().filter_map(|shares| shares.get(&mirror.name)));
        catalog.mirrors.values().map(|mirror| combine(mirror, &shares(mirror))).collect()
    }

    /// Of the partitions that this node leads, so that a sum over the nodes counts each once.
    pub fn own_status(&self) -> Vec<MirrorStatus> {
        let catalog = self.site.metadata.catalog();
        let own = |(name, mut share): (Name, Share)| {
            share.flows.iter_mut().for_each(|flow| flow.replicas.retain(|replica| replica.leads));
            combine(&catalog.mirrors[&name], &[&share])
        };
        self.shares(&catalog).into_iter().map(own).collect()
    }

    pub(super) fn serve_shares(&self) {
        let mirrors = self.clone();
        self.site
            .metadata
            .peers()
            .answer(move |_, AskShares {}| std::future::ready(mirrors.shares(&mirrors.site.metadata.catalog())));
    }

    fn shares(&self, catalog: &Catalog) -> BTreeMap<Name, Share> {
        let crews = self.crews.lock().clone();
        let share = |mirror: &Mirror| {
            let crew = crews.get(&mirror.name).map(|crew| &**crew).filter(|crew| crew.mirror == *mirror);
            let letters = self.replicas(&catalog.topics[&mirror.dead_letter]).filter(|it| it.serving().is_some());
            Share {
                link: crew.map_or(LinkState::Connecting, |crew| LinkState::of(&crew.board.link())),
                dead_letters: letters.map(|it| (it.end_offset() - it.start_offset()).max(0) as u64).sum(),
                flows: mirror
                    .flows
                    .iter()
                    .map(|flow| self.flow_share(&catalog.topics[&flow.topic], flow, crew))
                    .collect(),
            }
        };
        catalog.mirrors.values().map(|mirror| (mirror.name.clone(), share(mirror))).collect()
    }

    fn flow_share(&self, topic: &Topic, flow: &Flow, crew: Option<&Crew>) -> FlowShare {
        let far = crew.and_then(|crew| crew.far(flow));
        let read = |partition: Partition| {
            let index = partition.id().index;
            let figures = match flow.direction {
                Direction::Push => {
                    let progress = partition.progress(flow.id);
                    let lag = partition.end_offset() - progress.map_or(partition.start_offset(), |it| it.watermark);
                    Figures { lag: Some(lag.max(0) as u64), dropped: progress.map_or(0, |it| it.dropped), lost: 0 }
                }
                Direction::Pull => {
                    let bookmark = partition.bookmark(flow.id);
                    let lag =
                        far.as_ref().and_then(|far| match index < far.partitions {
                            true => {
                                Some((*far.ends.get(&index)? - bookmark.filter(|it| it.topic == far.id)?.next).max(0)
                                    as u64)
                            }
                            false => Some(0),
                        });
                    let bookmark = bookmark.unwrap_or_default();
                    Figures { lag, dropped: bookmark.dropped, lost: bookmark.lost }
                }
            };
            Reading { index, leads: partition.serving().is_some(), figures }
        };
        // Until each partition has a replica to speak for it, a lag of 0 could be taken for the end of a migration.
        let mut replicas = Vec::from_iter(self.replicas(topic).map(read));
        if replicas.len() < topic.settings.partitions as usize {
            let unknown = |index| Reading { index, leads: false, figures: Figures { lag: None, dropped: 0, lost: 0 } };
            replicas.extend((0..topic.settings.partitions).map(unknown));
        }
        FlowShare {
            flow: flow.clone(),
            health: crew.map_or(Health::Starting, |crew| crew.board.health(flow)),
            replicas,
        }
    }

    fn replicas(&self, topic: &Topic) -> impl Iterator<Item = Partition> + use<'_> {
        topic.partitions().filter_map(|id| self.site.partitions.get(id))
    }
}

fn combine(mirror: &Mirror, shares: &[&Share]) -> MirrorStatus {
    let flow_status = |flow: &Flow| {
        let parts = shares.iter().flat_map(|share| &share.flows).filter(|part| part.flow.id == flow.id);
        let mut readings = Vec::from_iter(parts.clone().flat_map(|part| &part.replicas));
        readings.sort_by_key(|reading| (reading.index, !reading.leads, reading.figures.lag.is_none()));
        readings.dedup_by_key(|reading| reading.index);
        let all = readings.iter().map(|reading| reading.figures);
        FlowStatus {
            topic: flow.topic.clone(),
            direction: flow.direction,
            far_topic: mirror.spec.far_name(&flow.topic),
            health: parts.map(|part| &part.health).max().cloned().unwrap_or(Health::Starting),
            figures: Figures {
                lag: all.clone().map(|figures| figures.lag).sum(),
                dropped: all.clone().map(|figures| figures.dropped).sum(),
                lost: all.map(|figures| figures.lost).sum(),
            },
        }
    };
    let topics = Vec::from_iter(mirror.flows.iter().map(flow_status));
    MirrorStatus {
        name: mirror.name.clone(),
        bootstrap: mirror.spec.bootstrap.clone(),
        health: topics.iter().map(|topic| &topic.health).max().cloned().unwrap_or(Health::Starting),
        link: shares.iter().map(|share| share.link).max().unwrap_or(LinkState::Connecting),
        filter: mirror.spec.filter.clone(),
        dead_letter: mirror.dead_letter.clone(),
        dead_letters: shares.iter().map(|share| share.dead_letters).sum(),
        topics,
    }
}
