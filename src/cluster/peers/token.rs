//! A join token: where a member is, how to know its cluster, and a secret that expires.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::authority::{Authority, Fingerprint};
use crate::manifest::HostPort;

/// Names the layout, and keeps a token from starting like a flag.
const PREFIX: &str = "fw1_";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub(super) address: HostPort,
    pub(super) authority: Fingerprint,
    pub(super) pass: Pass,
}

/// The part that the joiner shows, once it knows that it has reached the right cluster.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pass {
    expires_ms: i64,
    secret: [u8; 32],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum PassError {
    #[error("the token is not one that this cluster gave; get a new one with `fatwood cluster token`")]
    Forged,
    #[error("the token has expired; get a new one with `fatwood cluster token`")]
    Expired,
}

impl Token {
    pub(super) fn new(address: HostPort, authority: &Authority, expires_ms: i64) -> Token {
        let secret = hmac::sign(&authority.token_key(), &expires_ms.to_be_bytes());
        let secret = secret.as_ref().try_into().expect("SHA-256 gives 32 bytes");
        Token { address, authority: authority.fingerprint(), pass: Pass { expires_ms, secret } }
    }

    /// Of the member that gave it.
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    pub fn is_from(&self, authority: &Authority) -> bool {
        self.authority == authority.fingerprint()
    }
}

impl Pass {
    pub fn check(&self, authority: &Authority, now_ms: i64) -> Result<(), PassError> {
        let signed = hmac::verify(&authority.token_key(), &self.expires_ms.to_be_bytes(), &self.secret);
        signed.map_err(|_| PassError::Forged)?;
        if now_ms < self.expires_ms { Ok(()) } else { Err(PassError::Expired) }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bytes = postcard::to_stdvec(self).expect("plain data always serialises");
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// Leaves out the secret.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a token for {}", self.address)
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Token, String> {
        let bytes = text.trim().strip_prefix(PREFIX).and_then(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest).ok());
        let token = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        token.ok_or_else(|| "this is not a join token; copy all that `fatwood cluster token` prints".to_owned())
    }
}
