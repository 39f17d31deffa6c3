//! How a client gets in: TLS, and a password.

use std::io;

use tokio::net::TcpStream;

use super::ClientError;
use crate::tls::{Connector, Stream};

/// The default is plain and anonymous.
#[derive(Clone, Default)]
pub struct Access {
    pub tls: Option<Connector>,
    /// The name in the first node's certificate, if that is not the host at which it is called.
    pub first_name: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone)]
pub struct Login {
    /// Empty with an API key.
    pub user: String,
    /// A password or an API key.
    pub secret: String,
}

impl Access {
    pub(super) async fn dial(&self, address: &str) -> Result<Stream, ClientError> {
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::InvalidData => ClientError::Tls { address: address.to_owned(), cause },
            _ => ClientError::Connect { address: address.to_owned(), cause },
        };
        let socket = TcpStream::connect(address).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        tls.connect(self.first_name.as_deref().unwrap_or(host), socket).await.map_err(failed)
    }

    /// For the nodes that the first one names.
    pub(super) fn onward(&self) -> Access {
        Access { first_name: None, ..self.clone() }
    }
}

impl Login {
    /// As SASL PLAIN has it.
    pub(super) fn message(&self) -> Vec<u8> {
        format!("\0{}\0{}", self.user, self.secret).into_bytes()
    }
}
