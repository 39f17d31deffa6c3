//! Takes out of the status what Kafka would not tell a user.

use super::context::{IndexStatus, TableStatus};
use super::{MemberStatus, ModelStatus, PipelineStatus, Settings, Shape, Status, TopicStatus, Visitor};
use crate::auth::{Operation, Pass, Resource};
use crate::http::rights::{sees_pipeline, sees_topic};
use crate::manifest::Name;
use crate::telemetry::Health;

const WITHHELD: &str = "an admin can see the cause";

impl Status {
    pub(in crate::http) fn screened(mut self, pass: &Pass) -> Status {
        self.visitor = Visitor { user: pass.user().map(|name| name.to_string()), admin: pass.is_admin() };
        if pass.is_admin() {
            return self;
        }
        let sees_cluster = pass.allows(Operation::Describe, Resource::Cluster);
        self.mirrors.clear();
        self.topics.retain(|topic| sees_topic(pass, &topic.name));
        self.topics.iter_mut().for_each(|topic| topic.screen(pass, sees_cluster));
        self.pipelines.retain(|it| sees_pipeline(pass, [&it.input, &it.output, &it.dead_letter]));
        self.tables.retain(|table| sees_topic(pass, &table.topic));
        self.tables.iter_mut().for_each(|table| table.screen(sees_cluster));
        self.indexes.retain(|index| sees_topic(pass, &index.topic));
        self.indexes.iter_mut().for_each(|index| index.screen(pass, sees_cluster));
        for pipeline in &mut self.pipelines {
            // Feast's address is the admins' business, as a model's endpoint is.
            pipeline.lookup.retain(|_, lookup| self.tables.iter().any(|it| lookup.table() == Some(&it.name)));
            pipeline.retrieve.take_if(|retrieve| self.indexes.iter().all(|it| it.name != retrieve.index));
            pipeline.screen(pass);
        }
        self.models
            .retain(|model| sees_cluster || self.pipelines.iter().any(|it| it.model.as_ref() == Some(&model.name)));
        self.models.iter_mut().for_each(ModelStatus::screen);
        if !sees_cluster {
            self.nodes.iter_mut().for_each(MemberStatus::screen);
            self.registry = None;
        }
        self.cluster.summary = self.cluster.unnamed_summary.clone();
        self
    }
}

impl TopicStatus {
    fn screen(&mut self, pass: &Pass, sees_cluster: bool) {
        let allows = |operation| pass.allows(operation, Resource::Topic(self.name.as_str()));
        self.readable = allows(Operation::Read);
        self.writable &= allows(Operation::Write);
        if !allows(Operation::DescribeConfigs)
            && let Settings::Whole(whole) = self.settings
        {
            self.settings = Settings::Shape(Shape { partitions: whole.partitions, replication: whole.replication });
        }
        self.bytes = self.bytes.filter(|_| sees_cluster);
        self.damaged.iter_mut().for_each(|damage| WITHHELD.clone_into(&mut damage.error));
    }
}

impl PipelineStatus {
    fn screen(&mut self, pass: &Pass) {
        let reads = |topic: &Name| pass.allows(Operation::Read, Resource::Topic(topic.as_str()));
        // Results repeat the prompt, and show what was made of a record.
        if !reads(&self.output) {
            (self.prompt, self.value, self.output_schema) = (None, None, None);
            (self.lookup, self.retrieve) = Default::default();
        }
        // They say what is kept from the output's readers, and how to get past that.
        (self.filter, self.reject, self.guards) = (None, None, Vec::new());
        self.retrieve.iter_mut().for_each(|retrieve| retrieve.filter.clear());
        self.routes.retain(|route| sees_topic(pass, &route.output));
        self.routes.iter_mut().filter(|route| !reads(&route.output)).for_each(|route| route.when = None);
        self.token_output.take_if(|topic| !sees_topic(pass, topic));
        self.feedback.take_if(|topic| !sees_topic(pass, topic));
        self.service.screen();
        self.memory.iter_mut().for_each(|memory| withhold(&mut memory.health));
        withhold(&mut self.health);
    }
}

impl TableStatus {
    fn screen(&mut self, sees_cluster: bool) {
        withhold(&mut self.health);
        self.copies.retain(|_| sees_cluster);
        self.copies.iter_mut().for_each(|it| withhold(&mut it.copy.health));
    }
}

impl IndexStatus {
    fn screen(&mut self, pass: &Pass, sees_cluster: bool) {
        if !pass.allows(Operation::Read, Resource::Topic(self.topic.as_str())) {
            (self.text, self.metadata) = (None, Vec::new());
        }
        for generation in [&mut self.serving].into_iter().chain(&mut self.next) {
            withhold(&mut generation.health);
            generation.copies.retain(|_| sees_cluster);
            generation.copies.iter_mut().for_each(|it| withhold(&mut it.copy.health));
        }
    }
}

impl ModelStatus {
    /// Its source may be a folder on the box.
    fn screen(&mut self) {
        self.source.clear();
        (self.base, self.adapter) = (None, None);
        withhold(&mut self.health);
        self.replicas.iter_mut().for_each(|replica| withhold(&mut replica.health));
    }
}

impl MemberStatus {
    fn screen(&mut self) {
        self.peer = None;
        self.labels.clear();
        self.node.device.clear();
    }
}

/// A cause may name any file or topic.
fn withhold(health: &mut Health) {
    if let Health::Failed { error: cause } | Health::Waiting { reason: cause } = health {
        WITHHELD.clone_into(cause);
    }
}
