//! Asks every node that answers for its share, and makes one status of them. It needs no majority.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::context::Inventory;
use super::service::ServiceStatus;
use super::survival::Survival;
use super::{
    AideStatus, ClusterStatus, Damage, MemberStatus, ModelStatus, NodeState, NodeStatus, PipelineStatus, RouteStatus,
    Runners, Settings, Status, TopicStatus, Visitor,
};
use crate::cluster::NodeId;
use crate::cluster::catalog::{Catalog, Model, Pipeline, Topic};
use crate::cluster::peers::{Call, Lane};
use crate::cluster::view::{Phase, Picture};
use crate::http::observer::{Observer, Reading, Share};
use crate::http::outlook::Outlook;
use crate::manifest::Route;
use crate::pipeline::{Tally, WindowStatus};
use crate::telemetry::Health;

/// For a node that shows signs of life. One that goes silent is given up as soon as the view notices.
const PATIENCE: Duration = Duration::from_secs(3);
/// For one topic.
const DAMAGED_MAX: usize = 16;

#[derive(Serialize, Deserialize)]
struct AskShare {}

impl Call for AskShare {
    const NAME: &'static str = "status.share";
    /// A share of many partitions must not hold up votes.
    const LANE: Lane = Lane::Data;
    type Answer = Share;
}

impl Observer {
    /// Gives other nodes this one's share from now on.
    pub(in crate::http) fn serve_shares(self: &Arc<Self>) {
        let observer = self.clone();
        self.metadata.peers().answer(move |_, AskShare {}| {
            let observer = observer.clone();
            async move { observer.share(&observer.metadata.catalog()) }
        });
    }

    pub async fn status(&self) -> Status {
        let picture = self.metadata.view().picture();
        let others = picture.all_heard().map(|(node, _)| node).filter(|&node| node != picture.node);
        let answers = join_all(Vec::from_iter(others.map(|node| self.ask(node))));
        let (answers, mirrors) = tokio::join!(answers, self.mirrors.status());

        let outlook = Outlook::of(&self.metadata);
        let mut shares = BTreeMap::from_iter(answers.into_iter().flatten());
        shares.insert(picture.node, self.share(&outlook.catalog));
        let (catalog, survey) = (&outlook.catalog, Survey { outlook: &outlook, shares });
        let survival = Survival::of(&outlook);
        let mut topics = Vec::from_iter(catalog.topics.values().map(|topic| survey.topic(topic)));
        topics.sort_by_key(|topic| topic.internal);
        let pipelines = Vec::from_iter(catalog.pipelines.values().map(|pipeline| survey.pipeline(catalog, pipeline)));
        let inventory = survey.inventory();
        Status {
            cluster: ClusterStatus {
                id: self.metadata.cluster_id(),
                majority: outlook.has_majority(),
                settled: outlook.unsettled().is_none(),
                spare_nodes: survival.spare_nodes(),
                summary: survival.to_string(),
                unnamed_summary: survival.unnamed().to_string(),
            },
            nodes: self.members(&outlook),
            topics,
            models: catalog.models.values().map(|model| survey.model(model)).collect(),
            tables: catalog.tables.values().map(|table| inventory.table(table)).collect(),
            indexes: catalog.indexes.values().map(|index| inventory.index(index, &pipelines)).collect(),
            pipelines,
            registry: Some(catalog.schemas.usage()).filter(|usage| usage.schemas > 0),
            mirrors,
            tls: self.tls,
            visitor: Visitor::default(),
        }
    }

    async fn ask(&self, node: NodeId) -> Option<(NodeId, Share)> {
        let silent = |picture: &Picture| picture.heard(node).is_none().then_some(());
        tokio::select! {
            share = self.metadata.peers().call(node, AskShare {}) => Some((node, share.ok()?)),
            () = self.metadata.view().wait_for(silent) => None,
            () = sleep(PATIENCE) => None,
        }
    }

    fn members(&self, outlook: &Outlook) -> Vec<MemberStatus> {
        let own = outlook.picture.node;
        let mut members = Vec::from_iter(outlook.nodes.iter().map(|&node| member(outlook, node)));
        members.sort_by_key(|member| member.node.id != own.0);
        // The catalog may still have what this node was started with the time before.
        let first = &mut members[0];
        let http = std::mem::take(&mut first.node.http);
        first.node = self.node.clone();
        first.peer = self.metadata.peers().address().cloned();
        if first.state != NodeState::Starting && !http.is_empty() {
            first.node.http = http;
        }
        members
    }
}

fn member(outlook: &Outlook, node: NodeId) -> MemberStatus {
    let Outlook { catalog, picture, .. } = outlook;
    let (member, report) = (catalog.nodes.get(&node), picture.last_report(node));
    let profile = member.map(|member| &member.profile);
    let state = match picture.heard(node).map(|report| report.phase) {
        _ if member.is_some_and(|member| member.leaving) => NodeState::Leaving,
        Some(Phase::Serving) => NodeState::Up,
        Some(Phase::Starting) => NodeState::Starting,
        Some(Phase::Stopping) => NodeState::Stopping,
        None if picture.is_up(node) => NodeState::Unreachable,
        None => NodeState::Down,
    };
    MemberStatus {
        node: NodeStatus {
            id: node.0,
            version: report.map(|report| report.release.clone()).unwrap_or_default(),
            kafka: profile.map(|profile| profile.kafka.to_string()).unwrap_or_default(),
            http: profile.map(|profile| profile.http.to_string()).unwrap_or_default(),
            grpc: report.and_then(|report| report.grpc.clone()),
            device: report.map(|report| report.device.clone()).unwrap_or_default(),
        },
        state,
        peer: profile.and_then(|profile| profile.peer.clone()),
        labels: profile.map(|profile| profile.labels.clone()).unwrap_or_default(),
        replicas: outlook.replicas_on(node),
        leaders: outlook.leaders_on(node),
    }
}

struct Survey<'a> {
    outlook: &'a Outlook,
    shares: BTreeMap<NodeId, Share>,
}

impl Survey<'_> {
    fn inventory(&self) -> Inventory<'_> {
        Inventory(self.shares.iter().map(|(&node, share)| (node, &share.holdings)).collect())
    }

    fn topic(&self, topic: &Topic) -> TopicStatus {
        let sizes = freshest(self.shares.values().filter_map(|share| share.topics.get(&topic.id)));
        let groups = self.outlook.partitions_of(topic);
        TopicStatus {
            name: topic.name.clone(),
            settings: Settings::Whole(topic.settings),
            offline: groups.iter().filter(|group| group.leader.is_none()).count() as u32,
            under_replicated: groups.iter().filter(|group| group.is_under_replicated()).count() as u32,
            records: sizes.iter().map(|size| size.figures.records).sum(),
            bytes: Some(sizes.iter().map(|size| size.figures.bytes).sum()),
            appended: sizes.iter().map(|size| size.end).sum(),
            internal: topic.name.is_internal(),
            readable: true,
            writable: !topic.name.is_internal(),
            damaged: self.damage(topic),
        }
    }

    fn damage(&self, topic: &Topic) -> Vec<Damage> {
        let mut damaged = Vec::new();
        for (&node, share) in &self.shares {
            let here = share.damaged.iter().filter(|(id, _)| id.topic == topic.id);
            damaged.extend(here.map(|(id, error)| Damage { partition: id.index, node, error: error.clone() }));
        }
        damaged.sort_by_key(|damage| damage.partition);
        damaged.truncate(DAMAGED_MAX);
        damaged
    }

    fn model(&self, model: &Model) -> ModelStatus {
        let on_nodes = self.shares.values().flat_map(|share| &share.models).filter(|there| there.name == model.name);
        let loaded = on_nodes.clone().find(|there| there.task.is_some());
        ModelStatus {
            task: loaded.and_then(|loaded| loaded.task),
            version: loaded.and_then(|loaded| loaded.version.clone()),
            ..ModelStatus::of(model, on_nodes.flat_map(|there| there.replicas.clone()).collect())
        }
    }

    fn pipeline(&self, catalog: &Catalog, pipeline: &Pipeline) -> PipelineStatus {
        let works = self.shares.iter().filter_map(|(&node, share)| Some((node, share.pipelines.get(&pipeline.id)?)));
        let backlogs = freshest(works.clone().map(|(_, work)| &work.inputs));
        let working = works.clone().filter(|(_, work)| !work.running.is_empty());

        // While every partition is worked, what ails a node that works none of them does not ail the pipeline.
        let worked = BTreeSet::from_iter(working.clone().flat_map(|(_, work)| &work.running));
        let health = if worked.len() >= catalog.topics[&pipeline.spec.input].settings.partitions as usize {
            working.clone().map(|(_, work)| &work.health).max()
        } else {
            works.clone().map(|(_, work)| &work.health).filter(|health| **health != Health::Running).max()
        };
        let route = |route: &Route| RouteStatus { when: Some(route.when.clone()), output: route.output.clone() };
        PipelineStatus {
            name: pipeline.name.clone(),
            input: pipeline.spec.input.clone(),
            output: pipeline.spec.output.clone(),
            dead_letter: pipeline.dead_letter.clone(),
            model: catalog.live_model(pipeline).cloned(),
            health: if pipeline.paused { Health::Paused } else { health.cloned().unwrap_or(Health::Starting) },
            lag: backlogs.iter().map(|backlog| backlog.figures.lag).sum(),
            dropped: backlogs.iter().map(|backlog| backlog.figures.dropped).sum::<u64>()
                + catalog.dropped_in_redrives(pipeline.id),
            redrive: catalog
                .redrive(pipeline.id)
                .map(|it| it.progress(works.clone().flat_map(|(_, work)| &work.redriven))),
            runners: working.map(|(node, work)| Runners { node, partitions: work.running.clone() }).collect(),
            format: pipeline.spec.format,
            prompt: pipeline.spec.prompt.clone(),
            service: ServiceStatus::new(&pipeline.spec, works.clone().map(|(_, work)| &work.queue).sum()),
            windows: pipeline
                .spec
                .window
                .map(|it| WindowStatus::new(it, works.clone().map(|(_, it)| it.windows).sum())),
            recent: works.map(|(_, work)| &work.recent).sum::<Tally>().into(),
            filter: pipeline.spec.filter.clone(),
            value: pipeline.spec.value.clone(),
            reject: pipeline.spec.reject.clone(),
            routes: pipeline.spec.routes.iter().map(route).collect(),
            guards: pipeline.spec.guards.clone(),
            cache: pipeline.spec.cache.clone(),
            output_schema: pipeline.spec.output_schema.clone(),
            token_output: pipeline.spec.token_output.clone(),
            feedback: pipeline.spec.feedback.clone(),
            aide: pipeline.aide.as_ref().map(AideStatus::new),
            lookup: pipeline.spec.lookup.clone(),
            retrieve: pipeline.spec.retrieve.clone(),
            memory: pipeline.spec.memory.and_then(|_| self.inventory().memory(pipeline.id)),
        }
    }
}

/// For each partition, the reading of the replica that has the most of it. So each counts once, with or without a leader.
fn freshest<'a, T>(of_nodes: impl Iterator<Item = &'a Vec<Reading<T>>>) -> Vec<&'a Reading<T>> {
    let mut readings = Vec::from_iter(of_nodes.flatten());
    readings.sort_by_key(|reading| (reading.index, std::cmp::Reverse((reading.end, reading.leads))));
    readings.dedup_by_key(|reading| reading.index);
    readings
}
