//! What Kafka's rights on topics mean for the routes.

use super::error::{ErrorBody, ErrorKind};
use crate::auth::{Grant, Operation, Pass, Resource};
use crate::browse::{BrowseError, Ticket};
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, CatalogError, Pipeline};
use crate::manifest::Name;

/// More than a node puts in a ticket. A forged one could name thousands, each to be looked up.
const TICKET_SINKS_MAX: usize = 64;

pub fn sees_topic(pass: &Pass, topic: &Name) -> bool {
    pass.allows(Operation::Describe, Resource::Topic(topic.as_str()))
}

/// A pipeline has no rights of its own. It shows to whoever sees its input, its output and its dead letters.
/// The other topics that it writes are named only to those who see them.
pub fn sees_pipeline(pass: &Pass, topics: [&Name; 3]) -> bool {
    topics.into_iter().all(|topic| sees_topic(pass, topic))
}

pub fn topics_of(pipeline: &Pipeline) -> [&Name; 3] {
    [&pipeline.spec.input, &pipeline.spec.output, &pipeline.dead_letter]
}

/// It says the same whether or not the topic exists.
pub fn require(pass: &Pass, operation: Operation, topic: &str) -> Result<(), ErrorBody> {
    if pass.allows(operation, Resource::Topic(topic)) {
        return Ok(());
    }
    Err(denial(&format!("the right {operation} on topic {topic:?}")))
}

pub fn reads_sinks(pass: &Pass, pipeline: &Pipeline) -> bool {
    pipeline.sinks().all(|sink| pass.allows(Operation::Read, Resource::Topic(sink.as_str())))
}

/// Only an admin learns that there is no such pipeline, from whoever looks it up next.
pub fn pipeline<'a>(
    pass: &Pass,
    catalog: &'a Catalog,
    name: &str,
    right: &str,
    is_allowed: impl Fn(&Pipeline) -> bool,
) -> Result<Option<&'a Pipeline>, ErrorBody> {
    let found = catalog.pipelines.get(name);
    if pass.is_admin() || found.is_some_and(is_allowed) {
        return Ok(found);
    }
    Err(denial(&format!("the right {right} of a pipeline {name:?}")))
}

/// Any client can write a ticket, so the sinks that it names are checked along with the pipeline's.
pub fn require_search(pass: &Pass, catalog: &Catalog, name: &str, ticket: &Ticket) -> Result<(), ErrorBody> {
    let reads = |id| match catalog.topic_by_id(id) {
        Some(topic) => pass.allows(Operation::Read, Resource::Topic(topic.name.as_str())),
        None => catalog.has_deleted(id),
    };
    let is_allowed = |it: &Pipeline| {
        reads_sinks(pass, it) && ticket.sinks().count() <= TICKET_SINKS_MAX && ticket.sinks().all(reads)
    };
    pipeline(pass, catalog, name, "read on the output and the dead letters", is_allowed).map(drop)
}

/// So that a pipeline that was just made is not refused. An admin's rights do not depend on the pipelines.
pub async fn catch_up(pass: &Pass, metadata: &Metadata) {
    if !pass.is_admin() {
        metadata.catch_up().await;
    }
}

pub fn denial(need: &str) -> ErrorBody {
    ErrorBody::new(ErrorKind::Denied, format!("this takes {need}, which this user lacks"))
}

/// A suggested name may be of a topic that the user must not know of.
pub fn discreetly(pass: &Pass) -> impl Fn(BrowseError) -> ErrorBody {
    discreetly_under(pass, None)
}

/// A token's bearer knows of one topic, whoever made the token.
pub fn discreetly_under(pass: &Pass, grant: Option<&Grant>) -> impl Fn(BrowseError) -> ErrorBody {
    move |error| match error {
        BrowseError::Catalog(CatalogError::Unknown { kind, name, .. }) if grant.is_some() || !pass.is_admin() => {
            ErrorBody::new(ErrorKind::NotFound, format!("no {kind} {name:?}"))
        }
        error => error.into(),
    }
}
