//! Certificates and keys in PEM files, and what can be wrong with them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::provider;

/// Many times a system's whole bundle of authorities.
const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Files {
    /// The node's own certificate, and then those that lead to its authority.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities whose certificates name users.
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct TlsError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("cannot read it: {0}")]
    Unreadable(String),
    #[error("it is too large for a PEM file")]
    TooLarge,
    #[error("it has no {0} in PEM form")]
    Lacks(&'static str),
    #[error("it is cut short, or its PEM is malformed")]
    Garbled,
    #[error("it has a certificate that cannot be used: {0}")]
    Certificate(String),
    #[error("its certificate is not of version 3; sign it with an extension, such as basicConstraints=CA:FALSE")]
    Version,
    #[error("its certificate has expired")]
    Expired,
    #[error("the key is encrypted; write a plain copy with `openssl pkey -in KEY -out COPY`")]
    Encrypted,
    #[error("the key is not of a supported kind: RSA of 2,048 to 4,096 bits, ECDSA on P-256 or P-384, or Ed25519")]
    KeyKind,
    #[error("it is not the key of the first certificate in {}", .0.display())]
    WrongKey(PathBuf),
}

/// One file, as it was at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct Pem {
    path: PathBuf,
    pub bytes: Vec<u8>,
}

/// What [`Files`] held at one moment.
#[derive(Clone, PartialEq)]
pub(super) struct Contents {
    pub certificate: Pem,
    key: Pem,
    client_ca: Option<Pem>,
}

/// What the ports show to new connections.
#[derive(Clone)]
pub(super) struct Loaded {
    pub config: Arc<ServerConfig>,
    /// The same, offering HTTP/2, without which a gRPC client hangs up.
    pub http2_config: Arc<ServerConfig>,
    /// When the first certificate of the chain does, in seconds since 1970.
    pub expires: i64,
}

impl Files {
    pub fn check(&self) -> Result<(), TlsError> {
        self.read()?.load().map(drop)
    }

    pub(super) fn read(&self) -> Result<Contents, TlsError> {
        let client_ca = self.client_ca.as_deref().map(Pem::read).transpose()?;
        Ok(Contents { certificate: Pem::read(&self.certificate)?, key: Pem::read(&self.key)?, client_ca })
    }
}

impl Contents {
    pub fn load(&self) -> Result<Loaded, TlsError> {
        let own = self.certificate.certified_by(&self.key)?;
        let (_, first) = X509Certificate::from_der(&own.cert[0]).map_err(|cause| self.certificate.unusable(cause))?;
        let expires = first.validity().not_after.timestamp();
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            // A client without a certificate may still have a password, or only want a health check.
            Some(authorities) => WebPkiClientVerifier::builder_with_provider(authorities.roots()?, provider())
                .allow_unauthenticated()
                .build()
                .map_err(|cause| authorities.unusable(cause))?,
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        let mut http2_config = config.clone();
        http2_config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Loaded { config: Arc::new(config), http2_config: Arc::new(http2_config), expires })
    }
}

impl Pem {
    pub fn read(path: &Path) -> Result<Pem, TlsError> {
        let mut pem = Pem { path: path.to_owned(), bytes: Vec::new() };
        match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut pem.bytes)) {
            Ok(size) if size as u64 > FILE_BYTES_MAX => Err(pem.error(Fault::TooLarge)),
            Ok(_) => {
                Ok(Pem { bytes: pem.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem.bytes).into(), ..pem })
            }
            Err(cause) => Err(pem.error(Fault::Unreadable(cause.to_string()))),
        }
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.error(Fault::Lacks("certificate"))),
            Ok(found) => Ok(found),
            Err(_) => Err(self.error(Fault::Garbled)),
        }
    }

    pub fn roots(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        self.certificates()?.into_iter().try_for_each(|one| roots.add(one)).map_err(|cause| self.unusable(cause))?;
        Ok(Arc::new(roots))
    }

    /// This file's certificates, with the key of the first.
    pub fn certified_by(&self, key: &Pem) -> Result<CertifiedKey, TlsError> {
        let chain = self.certificates()?;
        if X509Certificate::from_der(&chain[0]).is_ok_and(|(_, first)| first.version() != X509Version::V3) {
            return Err(self.error(Fault::Version));
        }
        let signer = provider().key_provider.load_private_key(key.key()?).map_err(|_| key.error(Fault::KeyKind))?;
        let certified = CertifiedKey::new(chain, signer);
        match certified.keys_match() {
            Ok(()) => Ok(certified),
            Err(rustls::Error::InconsistentKeys(_)) => Err(key.error(Fault::WrongKey(self.path.clone()))),
            Err(cause) => Err(self.unusable(cause)),
        }
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        let text = String::from_utf8_lossy(&self.bytes);
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.error(Fault::Encrypted));
        }
        PrivateKeyDer::from_pem_slice(&self.bytes).map_err(|cause| match cause {
            pem::Error::NoItemsFound => self.error(Fault::Lacks("private key")),
            _ => self.error(Fault::Garbled),
        })
    }

    pub fn error(&self, fault: Fault) -> TlsError {
        TlsError { path: self.path.clone(), fault }
    }

    fn unusable(&self, cause: impl ToString) -> TlsError {
        self.error(Fault::Certificate(cause.to_string()))
    }
}

/// The subject's common name. With several, it would be unclear whom the certificate names.
pub(super) fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    let mut names = parsed.subject().iter_common_name();
    names.next().filter(|_| names.next().is_none())?.as_str().ok().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_left_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}-----BEGIN").unwrap();
        assert_eq!(Pem::read(file.path()).unwrap().bytes, b"-----BEGIN");
    }
}
