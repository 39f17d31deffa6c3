//! The cluster's certificate authority. Every member holds its key, so any of them can admit a node, and each signs
//! its own certificate: renewal needs no other node, however long this one was away.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use ring::hmac;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::cluster::{NodeId, now_ms};

/// A name in every member's certificate, for a joiner that does not know whom it has reached.
pub(super) const ANY_MEMBER: &str = "member.fatwood";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A certificate is valid from well before it is made, because clocks differ.
const BACKDATED_DAYS: u32 = 7;
const VALID_DAYS: u32 = 30;

pub(super) type Fingerprint = [u8; 32];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    #[serde(with = "base64_text")]
    pub(super) certificate: Vec<u8>,
    #[serde(with = "base64_text")]
    pub(super) key: Vec<u8>,
}

pub(super) fn name_of(node: NodeId) -> String {
    format!("node-{node}.fatwood")
}

pub(super) fn fingerprint(certificate: &[u8]) -> Fingerprint {
    Sha256::digest(certificate).into()
}

impl Authority {
    pub fn generate() -> Authority {
        let key = KeyPair::generate().expect("the system has randomness");
        let certificate = own_params().self_signed(&key).expect("a fresh key signs");
        Authority { certificate: certificate.der().to_vec(), key: key.serialize_der() }
    }

    pub(super) fn certificate(&self) -> CertificateDer<'static> {
        self.certificate.clone().into()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        fingerprint(&self.certificate)
    }

    /// Signs join tokens, so that no node has to remember one.
    pub(super) fn token_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.key)
    }

    fn issue(&self, node: NodeId, now_ms: i64) -> Result<Arc<CertifiedKey>, rcgen::Error> {
        let issuer = Issuer::new(own_params(), KeyPair::try_from(self.key.as_slice())?);
        let mut params = CertificateParams::new([name_of(node), ANY_MEMBER.to_owned()])?;
        let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(now_ms.unsigned_abs());
        (params.not_before, params.not_after) = (now - BACKDATED_DAYS * DAY, now + VALID_DAYS * DAY);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone(), self.certificate()];
        let signer =
            rustls::crypto::ring::sign::any_supported_type(&PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        Ok(Arc::new(CertifiedKey::new(chain, signer.expect("rustls reads the keys that rcgen makes"))))
    }
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Fatwood cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// This node's certificate. A handshake that finds it a day old gets a new one.
pub(super) struct Credentials {
    authority: Authority,
    node: NodeId,
    current: Mutex<(i64, Arc<CertifiedKey>)>,
}

impl Credentials {
    pub fn new(authority: Authority, node: NodeId) -> Result<Credentials, rcgen::Error> {
        let now_ms = now_ms();
        let current = Mutex::new((now_ms, authority.issue(node, now_ms)?));
        Ok(Credentials { authority, node, current })
    }

    pub fn at(&self, now_ms: i64) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        // In either direction: a box without a clock battery starts in the past, and a wrong clock gets set back.
        if u128::from(now_ms.abs_diff(current.0)) >= DAY.as_millis() {
            *current = (now_ms, self.authority.issue(self.node, now_ms).ok()?);
        }
        Some(current.1.clone())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&name_of(self.node))
    }
}

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}
