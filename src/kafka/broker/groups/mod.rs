//! The APIs of consumer groups. Each checks the client's rights first, so a refusal says nothing of what exists.

mod admin;
mod classic;
mod codes;
mod consumers;
mod offsets;

pub(super) use self::codes::code_of;
use super::call::{Call, CallError, Reply};
use super::refusal::require;
use super::{Broker, Visit};
use crate::auth::{Operation, Pass, Resource};
use crate::coordinator::{Caller, Client, Generation, Identity, MemberId};
use crate::kafka::messages::Api;
use crate::kafka::wire::ErrorCode;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (coordinator, metadata) = (&broker.coordinator, broker.directory.metadata());
    let (pass, version) = (&visit.pass, call.version);
    // Kafka's tools expect the slash.
    let client = || Client { id: call.client_id.clone(), host: format!("/{}", visit.client.to_canonical()) };
    match call.api {
        Api::JoinGroup => {
            let client = client();
            call.answer(|request| classic::join(coordinator, visit, request, version, client)).await
        }
        Api::SyncGroup => call.answer(|request| classic::sync(coordinator, visit, request)).await,
        Api::Heartbeat => call.answer(|request| classic::heartbeat(coordinator, pass, request)).await,
        Api::LeaveGroup => call.answer(|request| classic::leave(coordinator, pass, request, version)).await,
        Api::ConsumerGroupHeartbeat => {
            let client = client();
            call.answer(|request| consumers::heartbeat(coordinator, pass, request, client)).await
        }
        Api::ConsumerGroupDescribe => {
            call.answer(|request| consumers::describe(coordinator, metadata, pass, request)).await
        }
        Api::OffsetCommit => call.answer(|request| offsets::commit(coordinator, pass, request)).await,
        Api::TxnOffsetCommit => call.answer(|request| offsets::stage(coordinator, pass, request)).await,
        Api::OffsetFetch => call.answer(|request| offsets::fetch(coordinator, pass, request, version)).await,
        Api::OffsetDelete => call.answer(|request| offsets::delete(coordinator, pass, request)).await,
        Api::ListGroups => call.answer(|request| admin::list(coordinator, pass, request)).await,
        Api::DescribeGroups => call.answer(|request| admin::describe(coordinator, pass, request, version)).await,
        Api::DeleteGroups => call.answer(|request| admin::delete(coordinator, pass, request)).await,
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}

fn check_group(pass: &Pass, operation: Operation, id: &str) -> Result<(), ErrorCode> {
    Ok(require(pass, operation, Resource::Group(id))?)
}

fn caller(group: String, generation: i32, member: String, instance: Option<String>) -> Caller {
    Caller { group, identity: Identity { member: MemberId(member), instance }, generation: Generation(generation) }
}
