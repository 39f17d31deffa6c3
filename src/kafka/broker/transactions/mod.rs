//! The APIs of transactions. Each checks the client's rights first, so a refusal says nothing of what exists.

mod admin;
mod producing;
mod vouching;

pub(super) use self::vouching::Vouching;
use super::call::{Call, CallError, Reply};
use super::{Broker, Visit};
use crate::kafka::messages::Api;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (pass, version) = (&visit.pass, call.version);
    match call.api {
        Api::InitProducerId => call.answer(|request| producing::init(broker, pass, request, version)).await,
        Api::AddPartitionsToTxn => {
            call.answer(|request| producing::add_partitions(broker, visit, request, version)).await
        }
        Api::AddOffsetsToTxn => call.answer(|request| producing::add_offsets(broker, visit, request, version)).await,
        Api::EndTxn => call.answer(|request| producing::end(broker, visit, request, version)).await,
        Api::DescribeProducers => call.handle(|request| admin::producers(&broker.directory, pass, request)),
        Api::DescribeTransactions => call.answer(|request| admin::describe(broker, pass, request)).await,
        Api::ListTransactions => call.answer(|request| admin::list(&broker.coordinator, pass, request)).await,
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}
