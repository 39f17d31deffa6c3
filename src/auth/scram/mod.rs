//! The server's side of SCRAM (RFC 5802), without channel binding. As in Kafka, passwords are not normalised.

mod message;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use self::message::ClientFinal;
pub(super) use self::message::ClientFirst;
use super::{Access, LoginError, ScramHash};
use crate::cluster::catalog::access::{Credential, Secret};

/// Kafka's default, so that credentials from its tools look like ours, and like the decoys.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Kafka's too.
const ITERATIONS_ALLOWED: RangeInclusive<u32> = 4096..=16_384;
const SALT_BYTES: usize = 32;
const SALT_BYTES_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialError {
    #[error("a credential has {} to {} iterations, not {given}", ITERATIONS_ALLOWED.start(), ITERATIONS_ALLOWED.end())]
    Iterations { given: i32 },
    #[error("a salt has 1 to {SALT_BYTES_MAX} bytes, not {0}")]
    Salt(usize),
    #[error("a salted password has {expected} bytes with this mechanism, not {given}")]
    SaltedPassword { expected: usize, given: usize },
}

/// What the server has said, and must remember until the client's proof.
pub(super) struct Challenge {
    hash: ScramHash,
    credential: Credential,
    header: String,
    nonce: String,
    /// Both first messages, as they are signed.
    transcript: String,
}

impl Challenge {
    /// Also gives the server's first message.
    pub fn new(hash: ScramHash, credential: Credential, first: &ClientFirst, own_nonce: &str) -> (Challenge, String) {
        let nonce = format!("{}{own_nonce}", first.nonce);
        let reply = format!("r={nonce},s={},i={}", BASE64.encode(&*credential.salt), credential.iterations);
        let (header, transcript) = (first.header.to_owned(), format!("{},{reply}", first.bare));
        (Challenge { hash, credential, header, nonce, transcript }, reply)
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Checks the client's proof, and gives the server's.
    pub fn finish(&self, message: &str) -> Result<String, LoginError> {
        let last = ClientFinal::parse(message)?;
        // Older releases of librdkafka put their own nonce in front once more, and Kafka lets them.
        if last.binding != self.header.as_bytes() || !last.nonce.ends_with(&self.nonce) {
            return Err(LoginError::Malformed("it does not continue the first one"));
        }
        let Credential { stored_key, server_key, .. } = &self.credential;
        let signed = format!("{},{}", self.transcript, last.without_proof);
        let signature = sign(self.hash, stored_key, signed.as_bytes());
        let client_key = Vec::from_iter(last.proof.iter().zip(signature.iter()).map(|(proof, mask)| proof ^ mask));
        if last.proof.len() != signature.len() || !bool::from(digest(self.hash, &client_key).ct_eq(stored_key)) {
            return Err(LoginError::Refused);
        }
        Ok(format!("v={}", BASE64.encode(&*sign(self.hash, server_key, signed.as_bytes()))))
    }
}

/// One for each mechanism. Takes milliseconds.
pub(super) fn credentials(password: &str) -> BTreeMap<ScramHash, Credential> {
    ScramHash::ALL.map(|hash| (hash, from_password(hash, Secret::random::<SALT_BYTES>(), ITERATIONS, password))).into()
}

/// Takes milliseconds.
pub(super) fn is_password_of(hash: ScramHash, credential: &Credential, password: &str) -> bool {
    let guess = from_password(hash, credential.salt.clone(), credential.iterations, password);
    guess.stored_key.ct_eq(&credential.stored_key).into()
}

/// Stands in for a credential that does not exist. Its salt is always the same, and no password fits it.
pub(super) fn decoy(access: &Access, hash: ScramHash, name: &str) -> Credential {
    let salt = sign(ScramHash::Sha256, &access.decoy_key, format!("{}:{name}", hash.name()).as_bytes());
    let nothing = Secret::from(&[0; digest::MAX_OUTPUT_LEN][..output_bytes(hash)]);
    Credential { salt, iterations: ITERATIONS, stored_key: nothing.clone(), server_key: nothing }
}

/// Kafka's admin clients hash the password themselves. What they send would do to log in with, so it is not kept.
pub fn credential_from_salted(
    hash: ScramHash,
    salt: &[u8],
    iterations: i32,
    salted: &[u8],
) -> Result<Credential, CredentialError> {
    let allowed = u32::try_from(iterations).ok().filter(|iterations| ITERATIONS_ALLOWED.contains(iterations));
    let iterations = allowed.and_then(NonZeroU32::new).ok_or(CredentialError::Iterations { given: iterations })?;
    if !(1..=SALT_BYTES_MAX).contains(&salt.len()) {
        return Err(CredentialError::Salt(salt.len()));
    }
    if salted.len() != output_bytes(hash) {
        return Err(CredentialError::SaltedPassword { expected: output_bytes(hash), given: salted.len() });
    }
    Ok(from_salted(hash, salt.into(), iterations, salted))
}

fn from_password(hash: ScramHash, salt: Secret, iterations: NonZeroU32, password: &str) -> Credential {
    let mut salted = vec![0; output_bytes(hash)];
    pbkdf2::derive(algorithms(hash).1, iterations, &salt, password.as_bytes(), &mut salted);
    from_salted(hash, salt, iterations, &salted)
}

fn from_salted(hash: ScramHash, salt: Secret, iterations: NonZeroU32, salted: &[u8]) -> Credential {
    let stored_key = digest(hash, &sign(hash, salted, b"Client Key"));
    Credential { salt, iterations, stored_key, server_key: sign(hash, salted, b"Server Key") }
}

fn sign(hash: ScramHash, key: &[u8], message: &[u8]) -> Secret {
    hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message).as_ref().into()
}

fn digest(hash: ScramHash, bytes: &[u8]) -> Secret {
    digest::digest(algorithms(hash).0.digest_algorithm(), bytes).as_ref().into()
}

fn output_bytes(hash: ScramHash) -> usize {
    algorithms(hash).0.digest_algorithm().output_len()
}

fn algorithms(hash: ScramHash) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}
