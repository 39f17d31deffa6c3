//! A client's end of a handshake: whom it trusts, and the certificate that it shows.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::files::{Fault, Pem};
use super::{Stream, TlsError, provider};

#[derive(Clone, Default)]
pub struct Trust {
    /// In place of the system's.
    authorities: Option<Pem>,
    /// A certificate and its key.
    identity: Option<(Pem, Pem)>,
}

#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Trust {
    pub fn read(authorities: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Trust, TlsError> {
        let mut trust = Trust { authorities: authorities.map(Pem::read).transpose()?, identity: None };
        trust.authorities.as_ref().map(Pem::roots).transpose()?;
        if let Some((certificate, key)) = identity {
            let (certificate, key) = (Pem::read(certificate)?, Pem::read(key)?);
            certificate.certified_by(&key)?;
            trust.identity = Some((certificate, key));
        }
        Ok(trust)
    }

    pub fn for_http(&self) -> Result<TlsConfig, TlsError> {
        let certificates = |pem: &Pem| {
            let convert = |der: &CertificateDer| Certificate::from_der(der).to_owned();
            pem.certificates().map(|all| Vec::from_iter(all.iter().map(convert)))
        };
        let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
        config = config.root_certs(match &self.authorities {
            Some(authorities) => RootCerts::new_with_certs(&certificates(authorities)?),
            None => RootCerts::PlatformVerifier,
        });
        if let Some((certificate, key)) = &self.identity {
            let key = PrivateKey::from_pem(&key.bytes).map_err(|_| key.error(Fault::Garbled))?;
            config = config.client_cert(Some(ClientCert::new_with_certs(&certificates(certificate)?, key)));
        }
        Ok(config.build())
    }

    pub fn connector(&self) -> io::Result<Connector> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has the default versions");
        let builder = match &self.authorities {
            Some(authorities) => builder.with_root_certificates(authorities.roots().map_err(io::Error::other)?),
            None => {
                let system = rustls_platform_verifier::Verifier::new(provider()).map_err(io::Error::other)?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(system))
            }
        };
        let config = match &self.identity {
            Some((certificate, key)) => {
                let own = certificate.certified_by(key).map_err(io::Error::other)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Connector(Arc::new(config).into()))
    }
}

impl Connector {
    /// The node's certificate must be for `host`.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        Ok(Stream::Secure(Box::new(self.0.connect(name, socket).await?.into())))
    }
}
