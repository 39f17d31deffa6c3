//! The node's end of a handshake, with the latest good files.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::files::{Contents, Fault, Loaded, common_name};
use super::{Files, Stream, TlsError};

const HANDSHAKE_MAX: Duration = Duration::from_secs(20);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// The first byte of every TLS client.
const HANDSHAKE_RECORD: u8 = 22;
const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"error\": {\"type\": \"invalid\", \"message\": \"this port speaks TLS; use https:// in the URL\"}}\n";

/// The default has no files, and leaves connections plain.
#[derive(Clone, Default)]
pub struct Acceptor {
    secured: Option<Arc<Secured>>,
    is_for_http2: bool,
}

pub struct Accepted {
    pub stream: Stream,
    /// The common name of the client's certificate, if it showed one. An authority in `client_ca` has signed it.
    pub name: Option<String>,
}

struct Secured {
    files: Files,
    loaded: RwLock<Loaded>,
    /// What the last reload found, good or bad. It is held during one.
    seen: Mutex<Result<Contents, TlsError>>,
    metrics: Metrics,
}

#[derive(Clone, Default)]
struct Metrics {
    expiry: Gauge,
    is_refused: Gauge,
    failed_handshakes: Counter,
}

#[derive(Debug, thiserror::Error)]
enum HandshakeError {
    #[error(
        "the client does not speak TLS; it needs https://, a secure channel, or a security.protocol of SSL or SASL_SSL"
    )]
    PlainText,
    #[error("the handshake did not end within {HANDSHAKE_MAX:?}")]
    Slow,
    #[error("the client left")]
    Left,
    #[error("{0}")]
    Refused(io::Error),
}

impl Acceptor {
    pub fn open(files: Option<Files>) -> Result<Acceptor, TlsError> {
        let Some(files) = files else { return Ok(Acceptor::default()) };
        let contents = files.read()?;
        let loaded = contents.load()?;
        // It may be the clock that is wrong, and there is nothing better to show.
        if has_expired(&loaded) {
            warn!("{}", contents.certificate.error(Fault::Expired));
        }
        let metrics = Metrics::default();
        metrics.expiry.set(loaded.expires);
        let (loaded, seen) = (RwLock::new(loaded), Mutex::new(Ok(contents)));
        Ok(Acceptor { secured: Some(Arc::new(Secured { files, loaded, seen, metrics })), is_for_http2: false })
    }

    /// With the same files, for a port that speaks only HTTP/2.
    pub fn for_http2(&self) -> Acceptor {
        Acceptor { is_for_http2: true, ..self.clone() }
    }

    pub fn is_secure(&self) -> bool {
        self.secured.is_some()
    }

    /// Without TLS they are all 0.
    pub fn register(&self, registry: &mut Registry) {
        let metrics = self.secured.as_ref().map(|secured| secured.metrics.clone()).unwrap_or_default();
        let registry = registry.sub_registry_with_prefix("tls");
        registry.register("certificate_expiry_timestamp_seconds", "When the one in use ends", metrics.expiry);
        registry.register("files_refused", "1 while the files are bad and older ones serve", metrics.is_refused);
        registry.register("failed_handshakes", "Clients that failed to set up TLS", metrics.failed_handshakes);
    }

    /// Takes a bounded time. A failure is logged and counted here.
    pub async fn accept(&self, socket: TcpStream) -> Option<Accepted> {
        let Some(secured) = &self.secured else { return Some(Accepted { stream: Stream::Plain(socket), name: None }) };
        let (client, port) = (socket.peer_addr().ok()?, socket.local_addr().ok()?.port());
        let handshake = secured.shake_hands(socket, self.is_for_http2);
        match timeout(HANDSHAKE_MAX, handshake).await.unwrap_or(Err(HandshakeError::Slow)) {
            Ok(accepted) => return Some(accepted),
            // Load balancers probe so, and browsers open connections that they never use.
            Err(error @ (HandshakeError::Left | HandshakeError::Slow)) => debug!(%client, port, "{error}"),
            Err(error) => {
                secured.metrics.failed_handshakes.inc();
                warn!(%client, port, %error, "a TLS handshake failed");
            }
        }
        None
    }

    /// Reads the files again. If they are bad, the last good ones stay in use.
    pub async fn reload(&self) -> Result<(), TlsError> {
        let Some(secured) = self.secured.clone() else { return Ok(()) };
        tokio::task::spawn_blocking(move || secured.reload(true)).await.unwrap_or(Ok(()))
    }

    /// Reloads whenever the files have changed. It compares their bytes, since they may be swapped behind a link.
    pub async fn watch(self, stop: CancellationToken) {
        while let Some(secured) = self.secured.clone()
            && stop.run_until_cancelled(sleep(WATCH_INTERVAL)).await.is_some()
        {
            let _logged = tokio::task::spawn_blocking(move || secured.reload(false)).await;
        }
    }
}

impl Secured {
    async fn shake_hands(&self, socket: TcpStream, is_for_http2: bool) -> Result<Accepted, HandshakeError> {
        let mut first = [0];
        match socket.peek(&mut first).await {
            Ok(0) | Err(_) => return Err(HandshakeError::Left),
            Ok(_) if first[0] == HANDSHAKE_RECORD => {}
            Ok(_) => {
                // An HTTP method. A Kafka request starts with a size, and no answer could explain.
                if first[0].is_ascii_uppercase() && !is_for_http2 {
                    let _gone = advise_https(socket).await;
                }
                return Err(HandshakeError::PlainText);
            }
        }
        let Loaded { config, http2_config, .. } = self.loaded.read().clone();
        let acceptor = TlsAcceptor::from(if is_for_http2 { http2_config } else { config });
        let stream = acceptor.accept(socket).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => HandshakeError::Refused(cause),
            _ => HandshakeError::Left,
        })?;
        let name = stream.get_ref().1.peer_certificates().and_then(|chain| common_name(chain.first()?));
        Ok(Accepted { stream: Stream::Secure(Box::new(stream.into())), name })
    }

    fn reload(&self, is_asked: bool) -> Result<(), TlsError> {
        let mut seen = self.seen.lock();
        let found = self.files.read();
        if found == *seen && !is_asked {
            return Ok(());
        }
        *seen = found.clone();
        let outcome = found.and_then(|contents| self.adopt(&contents));
        match &outcome {
            Ok(()) => info!("reloaded the TLS certificate from {}", self.files.certificate.display()),
            Err(error) => error!("keeping the TLS certificate that is in use: {error}"),
        }
        self.metrics.is_refused.set(outcome.is_err().into());
        outcome
    }

    fn adopt(&self, contents: &Contents) -> Result<(), TlsError> {
        let fresh = contents.load()?;
        if has_expired(&fresh) && !has_expired(&self.loaded.read()) {
            return Err(contents.certificate.error(Fault::Expired));
        }
        self.metrics.expiry.set(fresh.expires);
        *self.loaded.write() = fresh;
        Ok(())
    }
}

/// Reads to the end, because closing with a request unread would reset the connection and lose the answer.
async fn advise_https(mut socket: TcpStream) -> io::Result<()> {
    socket.write_all(USE_HTTPS).await?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
}

fn has_expired(loaded: &Loaded) -> bool {
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() as i64 > loaded.expires)
}
