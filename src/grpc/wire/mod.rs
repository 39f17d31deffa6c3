//! gRPC's framing: each message follows a flag for compression, and its length.
//!
//! tonic's own framing cannot tell a silent stream from a slow message, sets aside whatever length a client claims, and
//! keeps a stream's largest buffer for as long as the stream lasts.

mod inbox;
mod outbox;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;

use tonic::Status;

pub use self::inbox::{Inbox, Received};
pub use self::outbox::{Outbox, refusal};
use crate::port::{Ration, Share};

/// Of an inference request, compressed or not.
pub const MESSAGE_BYTES_MAX: usize = 8 << 20;
/// Of any other request. A message up to this size needs no [`Room`], so large ones cannot keep it out.
pub const SMALL_BYTES_MAX: usize = 16 << 10;
const PREFIX_BYTES: usize = 5;

/// One client's way to the memory that the node has for large messages.
#[derive(Clone)]
pub struct Room {
    pub ration: Arc<Ration>,
    pub address: IpAddr,
}

impl Room {
    fn take(&self, bytes: usize) -> Result<Option<Share>, Status> {
        if bytes <= SMALL_BYTES_MAX {
            return Ok(None);
        }
        self.ration.take(self.address, bytes).map(Some).ok_or_else(|| {
            Status::resource_exhausted(format!(
                "the node has no room for a message of {bytes} bytes beside the other large ones under way; send fewer \
                 or smaller batches at once"
            ))
        })
    }
}

/// Only the metrics see it.
pub fn left() -> Status {
    Status::cancelled("the client has left")
}
