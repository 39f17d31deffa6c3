//! The APIs that make, change and delete topics.

mod configs;
mod lifecycle;

use super::call::{Call, CallError, Reply};
use super::{Broker, Visit};
use crate::kafka::messages::Api;

pub(super) async fn answer(broker: &Broker, call: Call, _visit: &Visit) -> Result<Reply, CallError> {
    let directory = &broker.directory;
    match call.api {
        Api::CreateTopics => call.answer(|request| lifecycle::create(directory, request)).await,
        Api::DeleteTopics => call.answer(|request| lifecycle::delete(directory, request)).await,
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}
