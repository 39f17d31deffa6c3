//! Whether a stored authority is as it was made. Its certificate's signature serves as the checksum of both parts.

use rcgen::KeyPair;
use ring::signature::{ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};

use super::Authority;

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;
/// `ecdsa-with-SHA384` in DER, the one part of a certificate that its signature does not cover.
const ALGORITHM: [u8; 12] = [SEQUENCE, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x03];

impl Authority {
    pub fn is_intact(&self) -> bool {
        let Ok(key) = KeyPair::try_from(self.key.as_slice()) else { return false };
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, key.public_key_raw());
        split(&self.certificate).is_some_and(|(signed, signature)| key.verify(signed, signature).is_ok())
    }
}

/// A certificate's signed part and its signature.
fn split(certificate: &[u8]) -> Option<(&[u8], &[u8])> {
    let (parts, []) = element(SEQUENCE, certificate)? else { return None };
    let (_, rest) = element(SEQUENCE, parts)?;
    let ([0, signature @ ..], []) = element(BIT_STRING, rest.strip_prefix(&ALGORITHM)?)? else { return None };
    Some((&parts[..parts.len() - rest.len()], signature))
}

/// The content of the DER element that `bytes` start with, and what follows it.
fn element(tag: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match bytes.strip_prefix(&[tag])? {
        [0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
        [0x81, length, rest @ ..] | [length @ ..=0x7f, rest @ ..] => (u16::from(*length), rest),
        _ => return None,
    };
    rest.split_at_checked(length.into())
}
