//! The APIs of consumer groups.

mod classic;
mod codes;
mod offsets;

use super::call::{Call, CallError, Reply};
use super::{Broker, Visit};
use crate::kafka::messages::Api;

pub(super) async fn answer(broker: &Broker, mut call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (coordinator, leaving, version) = (&broker.coordinator, &visit.leaving, call.version);
    match call.api {
        Api::JoinGroup => {
            let request = call.decode()?;
            Ok(call.reply(&classic::join(coordinator, request, version, &call.client_id, leaving).await))
        }
        Api::SyncGroup => call.answer(|request| classic::sync(coordinator, request, leaving)).await,
        Api::Heartbeat => call.handle(|request| classic::heartbeat(coordinator, request)),
        Api::LeaveGroup => call.handle(|request| classic::leave(coordinator, request, version)),
        Api::OffsetCommit => call.answer(|request| offsets::commit(coordinator, request)).await,
        Api::OffsetFetch => call.answer(|request| offsets::fetch(coordinator, request, version)).await,
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}
