//! The way to one node: one request at a time, on a connection that is made anew whenever a request has failed.

use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::ClientError;
use crate::kafka::messages::{Api, Request};
use crate::kafka::wire::{Decoder, IncomingFrame, RequestHeader, ResponseHeader, Wire};

/// How long a node has to answer, on top of any wait that the request asks for. A frozen node costs this much.
const PATIENCE_MIN: Duration = Duration::from_secs(3);
/// A node that is only slow gets twice as long each time, up to this.
const PATIENCE_MAX: Duration = Duration::from_secs(48);
/// The last in which every request gives topics by name.
const VERSION_MAX: i16 = 12;

pub struct Link {
    /// `HOST:PORT`.
    pub address: String,
    /// Taken while a request is under way, so that a cancelled one leaves no half-read response behind.
    socket: Option<BufReader<TcpStream>>,
    correlation_id: i32,
    patience: Duration,
}

impl Link {
    pub fn new(address: String) -> Link {
        Link { address, socket: None, correlation_id: 0, patience: PATIENCE_MIN }
    }

    pub async fn open(address: String) -> Result<Link, ClientError> {
        let link = Link::new(address);
        let socket = timeout(PATIENCE_MAX, link.dial()).await.map_err(|_| ClientError::Timeout(PATIENCE_MAX))??;
        Ok(Link { socket: Some(socket), ..link })
    }

    pub async fn call<R: Request>(&mut self, request: &R, wait: Duration) -> Result<R::Response, ClientError> {
        let patience = self.patience + wait;
        timeout(patience, self.exchange(request)).await.unwrap_or_else(|_| {
            self.patience = (2 * self.patience).min(PATIENCE_MAX);
            Err(ClientError::Timeout(patience))
        })
    }

    async fn dial(&self) -> Result<BufReader<TcpStream>, ClientError> {
        let socket = TcpStream::connect(&self.address).await;
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| BufReader::new(socket)));
        socket.map_err(|cause| ClientError::Connect { address: self.address.clone(), cause })
    }

    async fn exchange<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => self.dial().await?,
        };
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, api_version) = (self.correlation_id, version_of(R::API));
        let header =
            RequestHeader { api_key: R::API.key(), api_version, correlation_id, client_id: Some("fatwood".into()) };
        let version = R::API.version(api_version);
        let mut output = header.begin(version);
        request.encode(&mut output);
        output.finish().write_to(&mut socket).await?;

        let incoming = IncomingFrame::begin(&mut socket).await?.ok_or(ClientError::Closed)?;
        let mut input = Decoder::new(incoming.finish(&mut socket).await?, version);
        if ResponseHeader::decode(&mut input)?.correlation_id != correlation_id {
            return Err(ClientError::Mismatch);
        }
        self.socket = Some(socket);
        Ok(R::Response::decode(&mut input)?)
    }
}

fn version_of(api: Api) -> i16 {
    VERSION_MAX.min(*api.versions().end())
}
