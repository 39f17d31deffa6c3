//! Both ends of joining: the new node shows its token, and a member answers with its seat.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::dial::{self, Opening};
use super::token::Pass;
use super::{Peers, Token, authority, tls};
use crate::cluster::catalog::Profile;
use crate::cluster::now_ms;
use crate::cluster::seat::Seat;
use crate::manifest::HostPort;

const CONNECT_PATIENCE: Duration = Duration::from_secs(8);
/// Longer than the pauses between the attempts of a node that calls a silent peer.
const LISTEN_TIME: Duration = Duration::from_millis(700);
/// The packet that opens a QUIC connection is padded to this.
const OPENING_BYTES: usize = 1200;

pub(super) type Admission = Arc<dyn Fn(Profile) -> BoxFuture<'static, Result<Seat, String>> + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub(super) struct Application {
    pass: Pass,
    profile: Profile,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("no node answers at {0}, the token's address; check that it runs, and that UDP reaches it there")]
    Silent(HostPort),
    #[error(
        "the node at {0} is not of the cluster that gave this token; get a new one there with `fatwood cluster token`"
    )]
    Stranger(HostPort),
    #[error("cannot join through {address}: {reason}")]
    Failed { address: HostPort, reason: String },
    #[error("cannot open a port to join from: {0}")]
    Port(#[from] io::Error),
}

/// Asks the member that gave `token` to admit a node with this `profile`.
pub async fn join(socket: UdpSocket, token: &Token, profile: Profile) -> Result<Seat, JoinError> {
    let address = &token.address;
    let failed = |reason: String| JoinError::Failed { address: address.clone(), reason };
    let endpoint = tls::joiner(socket, token.authority)?;
    let connection = match timeout(CONNECT_PATIENCE, dial::connect(&endpoint, address, authority::ANY_MEMBER)).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(reason)) if reason.contains("UnknownIssuer") => return Err(JoinError::Stranger(address.clone())),
        Ok(Err(reason)) => return Err(failed(reason)),
        Err(_) => return Err(JoinError::Silent(address.clone())),
    };
    let application = Opening::Join(Application { pass: token.pass.clone(), profile });
    let answer: Result<Result<Seat, String>, _> = dial::introduce(&connection, &application).await;
    endpoint.close(0_u32.into(), b"");
    // The node is about to listen on the same socket, and two endpoints would take each other's packets.
    endpoint.wait_idle().await;
    answer.map_err(|error| failed(error.to_string()))?.map_err(failed)
}

/// Listens for a moment, and returns a node that is calling this address. It takes it for that of a member.
pub async fn hear_callers(socket: &UdpSocket) -> io::Result<Option<SocketAddr>> {
    socket.set_nonblocking(true)?;
    let (socket, mut packet) = (tokio::net::UdpSocket::from_std(socket.try_clone()?)?, [0; OPENING_BYTES]);
    let called = async {
        loop {
            if let (OPENING_BYTES, caller) = socket.recv_from(&mut packet).await? {
                return Ok(caller);
            }
        }
    };
    timeout(LISTEN_TIME, called).await.ok().transpose()
}

impl Peers {
    /// Lets any number of nodes join through this one, for `life`. `None` if it has no peer port.
    pub fn token(&self, life: Duration) -> Option<Token> {
        let expires_ms = now_ms().saturating_add(life.as_millis().try_into().unwrap_or(i64::MAX));
        Some(Token::new(self.address()?.clone(), &self.0.authority, expires_ms))
    }

    /// A key that every member derives alike. `purpose` is longer than the expiry that a join token signs.
    pub fn shared_key(&self, purpose: &'static str) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0.authority.token_key(), purpose.as_bytes()).as_ref())
    }

    /// `admit` is given the nodes whose token is good.
    pub fn admit_with<F>(&self, admit: impl Fn(Profile) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Seat, String>> + Send + 'static,
    {
        self.0.services.write().admission = Some(Arc::new(move |profile| admit(profile).boxed()));
    }

    pub(super) async fn consider(&self, application: Application) -> Result<Seat, String> {
        if let Err(error) = application.pass.check(&self.0.authority, now_ms()) {
            tracing::warn!("refused a node that asked to join: {error}");
            return Err(error.to_string());
        }
        let admit = self.0.services.read().admission.clone().ok_or("that node is starting; try again")?;
        admit(application.profile).await
    }
}
