//! The way to one node: one request at a time, on a connection that is made anew whenever a request has failed.

use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::{Access, ClientError, Login};
use crate::kafka::messages::{Api, Request, SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::kafka::wire::{Decoder, ErrorCode, FrameError, IncomingFrame, RequestHeader, ResponseHeader, Wire};
use crate::tls::Stream;

/// How long a node has to answer, on top of any wait that the request asks for. A frozen node costs this much.
const PATIENCE_MIN: Duration = Duration::from_secs(3);
/// A node that is only slow gets twice as long each time, up to this.
const PATIENCE_MAX: Duration = Duration::from_secs(48);
/// The last in which every request gives topics by name.
const VERSION_MAX: i16 = 12;

type Socket = BufReader<Stream>;

pub struct Link {
    /// `HOST:PORT`.
    pub address: String,
    access: Access,
    /// Taken while a request is under way, so that a cancelled one leaves no half-read response behind.
    socket: Option<Socket>,
    correlation_id: i32,
    patience: Duration,
}

impl Link {
    fn new(address: String, access: Access) -> Link {
        Link { address, access, socket: None, correlation_id: 0, patience: PATIENCE_MIN }
    }

    pub async fn open(address: String, access: Access) -> Result<Link, ClientError> {
        let mut link = Link::new(address, access);
        let socket = timeout(PATIENCE_MAX, link.dial()).await.map_err(|_| ClientError::Timeout(PATIENCE_MAX))??;
        Ok(Link { socket: Some(socket), ..link })
    }

    /// To another node of the same cluster.
    pub fn beside(&self, address: String) -> Link {
        Link::new(address, self.access.onward())
    }

    pub async fn call<R: Request>(&mut self, request: &R, wait: Duration) -> Result<R::Response, ClientError> {
        let patience = self.patience + wait;
        timeout(patience, self.exchange(request)).await.unwrap_or_else(|_| {
            self.patience = (2 * self.patience).min(PATIENCE_MAX);
            Err(ClientError::Timeout(patience))
        })
    }

    async fn dial(&mut self) -> Result<Socket, ClientError> {
        let mut socket = BufReader::new(self.access.dial(&self.address).await?);
        let Some(message) = self.access.login.as_ref().map(Login::message) else { return Ok(socket) };
        let offered = self.converse(&mut socket, &SaslHandshakeRequest { mechanism: "PLAIN".into() }).await?;
        if offered.error != ErrorCode::NONE {
            return Err(ClientError::SignIn(format!("{:?}", offered.error)));
        }
        let verdict = self.converse(&mut socket, &SaslAuthenticateRequest { auth_bytes: message.into() }).await?;
        match verdict.error {
            ErrorCode::NONE => Ok(socket),
            error => Err(ClientError::SignIn(verdict.error_message.unwrap_or_else(|| format!("{error:?}")))),
        }
    }

    async fn exchange<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => self.dial().await?,
        };
        let response = self.converse(&mut socket, request).await?;
        self.socket = Some(socket);
        Ok(response)
    }

    async fn converse<R: Request>(&mut self, socket: &mut Socket, request: &R) -> Result<R::Response, ClientError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, api_version) = (self.correlation_id, version_of(R::API));
        let header =
            RequestHeader { api_key: R::API.key(), api_version, correlation_id, client_id: Some("fatwood".into()) };
        let version = R::API.version(api_version);
        let mut output = header.begin(version);
        request.encode(&mut output);
        output.finish().write_to(socket).await?;
        socket.flush().await.map_err(FrameError::Io)?;

        let incoming = IncomingFrame::begin(socket).await?.ok_or(ClientError::Closed)?;
        let mut input = Decoder::new(incoming.finish(socket).await?, version);
        if ResponseHeader::decode(&mut input)?.correlation_id != correlation_id {
            return Err(ClientError::Mismatch);
        }
        Ok(R::Response::decode(&mut input)?)
    }
}

fn version_of(api: Api) -> i16 {
    VERSION_MAX.min(*api.versions().end())
}
