//! DeleteRecords and DescribeLogDirs.

use super::call::{Call, CallError, Reply};
use super::{Broker, Visit};

pub(super) async fn answer(_broker: &Broker, call: Call, _visit: &Visit) -> Result<Reply, CallError> {
    Err(CallError::UnknownApi(call.api.key()))
}
