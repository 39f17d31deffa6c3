//! QUIC's settings, and who trusts whom: members trust their authority, and a joiner the one its token names.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, Connection, Endpoint, EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::authority::{self, Authority, Credentials, Fingerprint};
use crate::cluster::{NodeId, now_ms};

/// Names the version of everything that nodes say to each other.
const PROTOCOL: &[u8] = b"fatwood/1";
/// A stream for each partition that two nodes share, and room for calls. quinn sets memory aside for each, so only
/// a member that has dialled is given them.
pub(super) const STREAMS_MAX: u32 = 16_384;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const SEND_WINDOW_BYTES: u64 = 16 << 20;
/// What a caller may send before it has said who it is.
pub(super) const STRANGER_BYTES_MAX: u32 = 64 << 10;
/// The kernel may grant less: see `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
/// quinn sends ten packets in one datagram of at most 64 KiB.
const PACKET_BYTES_MAX: u16 = 6500;

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = socket2::Socket::from(UdpSocket::bind(address)?);
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket.into())
}

pub(super) fn member(socket: UdpSocket, authority: &Authority, node: NodeId) -> io::Result<Endpoint> {
    let credentials = Arc::new(Credentials::new(authority.clone(), node).map_err(io::Error::other)?);
    let roots = roots(authority.certificate()).map_err(io::Error::other)?;
    // A caller without a certificate may only ask to join.
    let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).allow_unauthenticated();
    let mut server = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_client_cert_verifier(callers.build().map_err(io::Error::other)?)
        .with_cert_resolver(credentials.clone());
    server.alpn_protocols = vec![PROTOCOL.to_vec()];
    let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server).map_err(io::Error::other)?));
    server.transport_config(transport(1, STRANGER_BYTES_MAX));
    let client = client_builder()?.with_root_certificates(roots).with_client_cert_resolver(credentials);
    endpoint(socket, Some(server), client)
}

pub(super) fn joiner(socket: UdpSocket, authority: Fingerprint) -> io::Result<Endpoint> {
    let trusting = client_builder()?.dangerous().with_custom_certificate_verifier(Arc::new(Pinned(authority)));
    endpoint(socket, None, trusting.with_no_client_auth())
}

/// Whether the other end has shown the certificate of `node`. The handshake has checked who signed it.
pub(super) fn is_certified_as(connection: &Connection, node: NodeId) -> bool {
    let check = || {
        let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
        let name = ServerName::try_from(authority::name_of(node)).ok()?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(chain.first()?).ok()?, &name).ok()
    };
    check().is_some()
}

fn endpoint(socket: UdpSocket, server: Option<ServerConfig>, mut client: rustls::ClientConfig) -> io::Result<Endpoint> {
    client.alpn_protocols = vec![PROTOCOL.to_vec()];
    client.resumption = Resumption::disabled();
    let mut client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(client).map_err(io::Error::other)?));
    client.transport_config(transport(0, u32::MAX));
    let mut config = EndpointConfig::default();
    config.max_udp_payload_size(PACKET_BYTES_MAX).map_err(io::Error::other)?;
    let mut endpoint = Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime))?;
    endpoint.set_default_client_config(client);
    Ok(endpoint)
}

/// The limits are on what the other end may do.
fn transport(streams_max: u32, unread_bytes_max: u32) -> Arc<TransportConfig> {
    let (mut config, mut discovery) = (TransportConfig::default(), MtuDiscoveryConfig::default());
    discovery.upper_bound(PACKET_BYTES_MAX);
    config
        .max_concurrent_bidi_streams(streams_max.into())
        .max_concurrent_uni_streams(0_u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .receive_window(unread_bytes_max.into())
        .send_window(SEND_WINDOW_BYTES)
        .initial_rtt(Duration::from_millis(20))
        .keep_alive_interval(Some(Duration::from_secs(2)))
        .max_idle_timeout(Some(quinn::VarInt::from_u32(10_000).into()))
        .mtu_discovery_config(Some(discovery));
    Arc::new(config)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn client_builder() -> io::Result<rustls::ConfigBuilder<rustls::ClientConfig, rustls::WantsVerifier>> {
    let builder = rustls::ClientConfig::builder_with_provider(provider());
    builder.with_protocol_versions(&[&rustls::version::TLS13]).map_err(io::Error::other)
}

fn roots(authority: CertificateDer) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority)?;
    Ok(Arc::new(roots))
}

impl ResolvesServerCert for Credentials {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.at(now_ms())
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.at(now_ms())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// Trusts the authority with this fingerprint, whose certificate a member sends after its own.
#[derive(Debug)]
pub(super) struct Pinned(pub Fingerprint);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let pinned = chain.iter().find(|certificate| authority::fingerprint(certificate) == self.0);
        let roots = roots(pinned.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        verifier.expect("there is a root").verify_server_cert(own, &[], name, &[], now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
