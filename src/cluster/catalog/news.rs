//! Changes as events: what `fatwood.events` tells of an update.

use super::schemas::SchemaChange;
use super::{Action, Catalog, Change, Kind, Summary};
use crate::telemetry::Event;

impl Catalog {
    /// What `changes` do to this catalog, each with its reason.
    pub fn news(&self, changes: &[Change]) -> Vec<(Event, String)> {
        let tell = |change: &Change| match change {
            Change::PutNode(node, _) if !self.nodes.is_empty() && !self.nodes.contains_key(node) => {
                Some((Event::NodeJoined { member: node.0 }, "it came with a join token".to_owned()))
            }
            Change::RemoveNode(node) => {
                Some((Event::NodeRemoved { member: node.0 }, "its replicas have moved away".to_owned()))
            }
            Change::PutPipeline(new) if self.pipelines.get(&new.name).is_some_and(|old| old.paused != new.paused) => {
                let pipeline = new.name.to_string();
                let event =
                    if new.paused { Event::PipelinePaused { pipeline } } else { Event::PipelineResumed { pipeline } };
                Some((event, ASKED.to_owned()))
            }
            Change::PutIndex(new) if self.indexes.get(&new.name).is_some_and(|it| it.serving.id != new.serving.id) => {
                let event = Event::IndexSwitched { index: new.name.to_string(), generation: new.serving.number };
                Some((event, "it has caught up, and the nodes have it".to_owned()))
            }
            Change::PutRedrives(id, new) if self.redrive(*id) != new.current.as_ref() => {
                let pipeline = self.pipelines.values().find(|pipeline| pipeline.id == *id)?.name.to_string();
                Some(match new.current {
                    Some(_) => (Event::RedriveStarted { pipeline }, ASKED.to_owned()),
                    None => (Event::RedriveFinished { pipeline }, "each of its dead letters has an outcome".to_owned()),
                })
            }
            Change::Schemas(SchemaChange::PutVersion(subject, version, registration)) => {
                let (subject, version, id) = (subject.to_string(), version.0, registration.id.0);
                let event = match registration.deleted {
                    false => Event::SchemaRegistered { subject, version, id },
                    true => Event::SchemaDeleted { subject, version, id },
                };
                Some((event, ASKED.to_owned()))
            }
            // Promotions and rollbacks have their bulletins.
            Change::PutLineage(..) => None,
            Change::Access(change) => {
                self.access.news(change).map(|(event, reason)| (event, reason.unwrap_or_else(|| ASKED.to_owned())))
            }
            _ => self.summarise(std::slice::from_ref(change)).pop().and_then(of_summary),
        };
        changes.iter().filter_map(tell).collect()
    }
}

const ASKED: &str = "on request";

fn of_summary(Summary { action, kind, name, details, .. }: Summary) -> Option<(Event, String)> {
    // The values are left out, since a prompt is among them.
    let keys = Vec::from_iter(details.iter().filter_map(|detail| detail.split(':').next())).join(", ");
    if name.is_internal() && kind == Kind::Topic || action == Action::Update && keys.is_empty() {
        return None;
    }
    let name = name.to_string();
    let event = match (kind, action) {
        (Kind::Topic, Action::Create) => Event::TopicCreated { topic: name },
        (Kind::Topic, Action::Update) => Event::TopicChanged { topic: name },
        (Kind::Topic, Action::Delete) => Event::TopicDeleted { topic: name },
        (Kind::Model, Action::Create) => Event::ModelCreated { model: name },
        (Kind::Model, Action::Update) => Event::ModelChanged { model: name },
        (Kind::Model, Action::Delete) => Event::ModelDeleted { model: name },
        (Kind::Pipeline, Action::Create) => Event::PipelineCreated { pipeline: name },
        (Kind::Pipeline, Action::Update) => Event::PipelineChanged { pipeline: name },
        (Kind::Pipeline, Action::Delete) => Event::PipelineDeleted { pipeline: name },
        (Kind::Mirror, Action::Create) => Event::MirrorCreated { mirror: name },
        (Kind::Mirror, Action::Update) => Event::MirrorChanged { mirror: name },
        (Kind::Mirror, Action::Delete) => Event::MirrorDeleted { mirror: name },
        (Kind::Table, Action::Create) => Event::TableCreated { table: name },
        (Kind::Table, Action::Update) => Event::TableChanged { table: name },
        (Kind::Table, Action::Delete) => Event::TableDeleted { table: name },
        (Kind::Index, Action::Create) => Event::IndexCreated { index: name },
        (Kind::Index, Action::Update) => Event::IndexChanged { index: name },
        (Kind::Index, Action::Delete) => Event::IndexDeleted { index: name },
    };
    Some((event, if keys.is_empty() { ASKED.to_owned() } else { format!("new settings: {keys}") }))
}
