//! The start of a connection: ApiVersions and SASL, one request at a time.
//!
//! It ends when SASL succeeds, or at the first other request of a client that needs none: one with a user's
//! certificate, or any while there are no users. Until then the client can take little memory and little time.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncBufReadExt;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::call::{Call, Reply};
use super::line::{ConnectionError, Input, LOGIN_BYTES_MAX, Output};
use super::{Broker, discovery};
use crate::auth::{Exchange, LoginError, Mechanism, Pass, Step};
use crate::kafka::messages::*;
use crate::kafka::wire::{ErrorCode, IncomingFrame};

/// Slows a guesser, and hides what time the check took.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
/// How long a refused client has to hang up first. kafka-python drops an answer that a close follows at once.
const REFUSAL_LINGER: Duration = Duration::from_millis(250);
const APIS: [Api; 3] = [Api::ApiVersions, Api::SaslHandshake, Api::SaslAuthenticate];

pub struct Login<'a> {
    pub broker: &'a Broker,
    pub input: &'a mut Input,
    pub output: &'a mut Output,
    pub client: IpAddr,
    pub pass: Pass,
    pub deadline: Instant,
}

pub struct Welcome {
    pub pass: Pass,
    /// A request that has begun to arrive, and is not part of the login.
    pub first: Option<IncomingFrame>,
}

enum Stage {
    Fresh,
    /// After a handshake of version 1, each SASL message comes in a SaslAuthenticate request.
    Wrapped(Exchange),
    /// After one of version 0, each is a frame by itself.
    Bare(Exchange),
    Welcomed(Option<IncomingFrame>),
    Left,
}

impl Login<'_> {
    /// `None` if the client leaves first.
    pub async fn run(mut self) -> Result<Option<Welcome>, ConnectionError> {
        let (mut stage, mut bytes_left, limits) = (Stage::Fresh, LOGIN_BYTES_MAX, self.broker.limits);
        loop {
            let (deadline, late) = match self.pass.is_valid() {
                true => (Instant::now() + limits.idle, ConnectionError::Idle),
                false => (self.deadline, ConnectionError::SlowLogin(limits.login)),
            };
            stage = match timeout_at(deadline, self.advance(stage, &mut bytes_left)).await.map_err(|_| late)?? {
                Stage::Welcomed(first) => return Ok(Some(Welcome { pass: self.pass, first })),
                Stage::Left => return Ok(None),
                stage => stage,
            };
        }
    }

    async fn advance(&mut self, stage: Stage, bytes_left: &mut usize) -> Result<Stage, ConnectionError> {
        let Some(mut incoming) = IncomingFrame::begin(self.input).await? else { return Ok(Stage::Left) };
        if matches!(stage, Stage::Fresh) && self.pass.is_valid() {
            *bytes_left = LOGIN_BYTES_MAX;
            incoming.fill(self.input, size_of::<i16>()).await?;
            if !APIS.iter().any(|api| incoming.so_far() == api.key().to_be_bytes()) {
                return Ok(Stage::Welcomed(Some(incoming)));
            }
        }
        *bytes_left = bytes_left.checked_sub(incoming.size()).ok_or(ConnectionError::LongLogin)?;
        let frame = incoming.finish(self.input).await?;
        if let Stage::Bare(exchange) = stage {
            // This form has no way to tell of a failure.
            let (reply, stage) = self.step(exchange, &frame, Stage::Bare).await?;
            self.output.send_bare(reply).await?;
            return Ok(stage);
        }
        let call = self.broker.receive(frame)?;
        match (call.api, stage) {
            (Api::ApiVersions, stage) => {
                let version = call.version;
                self.output
                    .send(self.broker, call.handle(|request| discovery::api_versions(request, version))?)
                    .await?;
                Ok(stage)
            }
            (Api::SaslHandshake, Stage::Fresh) => self.shake_hands(call).await,
            (Api::SaslAuthenticate, Stage::Wrapped(exchange)) => self.authenticate(call, exchange).await,
            (Api::SaslHandshake | Api::SaslAuthenticate, _) => {
                self.output.send(self.broker, out_of_turn(&call)).await?;
                Err(ConnectionError::Unauthenticated(call.api))
            }
            (api, _) => Err(ConnectionError::Unauthenticated(api)),
        }
    }

    async fn shake_hands(&mut self, mut call: Call) -> Result<Stage, ConnectionError> {
        let request: SaslHandshakeRequest = call.decode()?;
        let chosen = Mechanism::ALL.into_iter().find(|known| known.name() == request.mechanism);
        let error = if chosen.is_some() { ErrorCode::NONE } else { ErrorCode::UNSUPPORTED_SASL_MECHANISM };
        self.output.send(self.broker, call.reply(&handshake_response(error))).await?;
        let exchange = Exchange::begin(chosen.ok_or(ConnectionError::Mechanism)?);
        Ok(if call.version == 0 { Stage::Bare(exchange) } else { Stage::Wrapped(exchange) })
    }

    async fn authenticate(&mut self, mut call: Call, exchange: Exchange) -> Result<Stage, ConnectionError> {
        let request: SaslAuthenticateRequest = call.decode()?;
        let (response, outcome) = match self.step(exchange, &request.auth_bytes, Stage::Wrapped).await {
            Ok((auth_bytes, stage)) => (SaslAuthenticateResponse { auth_bytes, ..Default::default() }, Ok(stage)),
            // Clients give up after an error, but come back after a closed connection.
            Err(LoginError::Busy) => return Err(LoginError::Busy.into()),
            Err(error) => (failure(ErrorCode::SASL_AUTHENTICATION_FAILED, error), Err(error.into())),
        };
        self.output.send(self.broker, call.reply(&response)).await?;
        if outcome.is_err() {
            drop(timeout(REFUSAL_LINGER, self.input.fill_buf()).await);
        }
        outcome
    }

    async fn step(
        &mut self,
        exchange: Exchange,
        message: &[u8],
        resume: fn(Exchange) -> Stage,
    ) -> Result<(Bytes, Stage), LoginError> {
        let begun = Instant::now();
        let error = match exchange.step(&self.broker.auth, self.client, message).await {
            Ok((reply, Step::Continue(exchange))) => return Ok((reply.into(), resume(exchange))),
            Ok((reply, Step::Done(pass))) if pass.is_valid() => {
                self.pass = pass;
                return Ok((reply.into(), Stage::Welcomed(None)));
            }
            Ok((_, Step::Done(_))) => LoginError::Refused,
            Err(error) => error,
        };
        sleep_until(begun + FAILURE_DELAY).await;
        Err(error)
    }
}

/// The answer to a SASL request that comes in the wrong order, or after the login.
pub fn out_of_turn(call: &Call) -> Reply {
    let reason = "SASL comes once, at the start of a connection, and begins with SaslHandshake";
    match call.api {
        Api::SaslHandshake => call.reply(&handshake_response(ErrorCode::ILLEGAL_SASL_STATE)),
        _ => call.reply(&failure(ErrorCode::ILLEGAL_SASL_STATE, reason)),
    }
}

fn handshake_response(error: ErrorCode) -> SaslHandshakeResponse {
    SaslHandshakeResponse { error, mechanisms: Mechanism::ALL.map(|known| known.name().to_owned()).into() }
}

fn failure(error: ErrorCode, reason: impl ToString) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse { error, error_message: Some(reason.to_string()), ..Default::default() }
}
