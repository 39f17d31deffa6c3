//! The APIs that make, change, describe and delete topics.

mod altering;
mod configs;
mod describing;
mod leaders;
mod lifecycle;
mod pages;
mod replicas;
mod table;

pub(super) use self::pages::describe_page;
use super::call::{Call, CallError, Reply};
use super::refusal::Refusal;
use super::{Broker, Visit};
use crate::cluster::catalog::{Catalog, Topic};
use crate::kafka::messages::Api;
use crate::kafka::wire::ErrorCode;

/// The most topics that one request creates or changes. Planning each one looks at all the others.
const CHANGED_MAX: usize = 1000;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (directory, Visit { pass, address, .. }) = (&broker.directory, visit);
    match call.api {
        Api::CreateTopics => call.answer(|request| lifecycle::create(directory, pass, request)).await,
        Api::CreatePartitions => call.answer(|request| lifecycle::grow(directory, pass, request)).await,
        Api::DeleteTopics => call.answer(|request| lifecycle::delete(directory, pass, request)).await,
        Api::DescribeConfigs => call.answer(|request| describing::describe(directory, pass, address, request)).await,
        Api::ListConfigResources => call.answer(|request| describing::list(directory, pass, request)).await,
        Api::AlterConfigs => call.answer(|request| altering::replace(directory, pass, request)).await,
        Api::IncrementalAlterConfigs => call.answer(|request| altering::edit(directory, pass, request)).await,
        Api::ElectLeaders => call.handle(|request| leaders::elect(directory, pass, address, request)),
        Api::ListPartitionReassignments => call.handle(|request| leaders::list_moves(directory, pass, request)),
        Api::AlterPartitionReassignments => call.handle(|request| replicas::reassign(directory, pass, request)),
        Api::AlterReplicaLogDirs => call.handle(|request| replicas::move_to_folder(directory, pass, request)),
        Api::DescribeQuorum => call.handle(|request| replicas::describe_quorum(directory, pass, request)),
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}

fn check_count(count: usize) -> Result<(), Refusal> {
    if count > CHANGED_MAX {
        let message = format!("one request can create or change {CHANGED_MAX} topics, not {count}");
        return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// Unlike the catalog's own look-up, this suggests no other name: the client may have no right to know it.
fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Topic, Refusal> {
    catalog.topics.get(name).ok_or_else(|| Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "no such topic"))
}
