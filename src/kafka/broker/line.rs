//! A connection's two directions, and the reasons for which the node ends one.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{BufReader, ReadHalf, WriteHalf};

use super::Broker;
use super::call::{CallError, Reply};
use crate::auth::LoginError;
use crate::kafka::messages::Api;
use crate::kafka::wire::{ErrorCode, Frame, FrameError};
use crate::tls::Stream;

/// Of all the requests before a client is known, together.
pub const LOGIN_BYTES_MAX: usize = 64 << 10;

pub type Input = BufReader<ReadHalf<Stream>>;

pub struct Output(WriteHalf<Stream>);

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("a Produce request with acks=0 failed with {0:?}, and there is no other way to tell the client")]
    Unacknowledged(ErrorCode),
    #[error("the client sent {0:?} without having authenticated; it needs SASL, or the certificate of a user")]
    Unauthenticated(Api),
    #[error("the client asked for a SASL mechanism other than PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")]
    Mechanism,
    #[error("SASL failed: {0}")]
    Login(#[from] LoginError),
    #[error("the client did not authenticate within {0:?}")]
    SlowLogin(Duration),
    #[error("the client sent more than {LOGIN_BYTES_MAX} bytes without having authenticated")]
    LongLogin,
    #[error("the client must authenticate: its user or key has been removed, or it came before there were users")]
    Lapsed,
    #[error("the connection was idle")]
    Idle,
    #[error("the client left while it was being throttled")]
    Abandoned,
}

pub fn split(stream: Stream) -> (Input, Output) {
    let (input, output) = tokio::io::split(stream);
    (BufReader::new(input), Output(output))
}

impl Output {
    pub async fn send(&mut self, broker: &Broker, reply: Reply) -> Result<(), ConnectionError> {
        broker.metrics.count_outcome(reply.api, reply.error);
        reply.frame.write_to(&mut self.0).await?;
        broker.metrics.sent_bytes.inc_by(reply.frame.size() as u64);
        drop(reply.loan);
        Ok(())
    }

    /// A frame with no header.
    pub async fn send_bare(&mut self, message: Bytes) -> Result<(), FrameError> {
        Frame::from(message).write_to(&mut self.0).await
    }
}
