//! Tokens, which lend one of a user's rights for a while. They are for pages, which must not hold a key, and whose
//! WebSocket and EventSource can carry nothing but a URL.
//!
//! A token is signed with a key that every member has, so none has to remember it.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::pass::Identity;
use super::{Auth, Operation, Pass, SignInError};
use crate::cluster::now_ms;

pub const TOKEN_PREFIX: &str = "fwt_";
const SIGNATURE_BYTES: usize = 32;

/// All that a token's bearer may do, provided that the user who made it still may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub operation: Operation,
    pub topic: String,
    /// Only the records with this key.
    pub key: Option<Bytes>,
    pub expires_ms: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not one of this cluster's; POST /api/topics/NAME/tokens gives one. An API key is no token")]
    Forged,
    #[error("the token has expired; ask for another")]
    Expired,
    #[error("the user or the API key that made the token has been removed")]
    Revoked,
    #[error(transparent)]
    Undecided(#[from] SignInError),
}

impl Auth {
    pub fn lend(&self, pass: &Pass, grant: &Grant) -> String {
        seal(&self.token_key(), pass.identity(), grant)
    }

    /// Gives the pass of the token's maker, which the caller must use for no more than the grant.
    pub async fn redeem(&self, token: &str, client: IpAddr) -> Result<(Pass, Grant), TokenError> {
        let (identity, grant) = open(&self.token_key(), token, now_ms())?;
        self.catch_up().await?;
        let pass = Pass::new(self, identity, client);
        if pass.is_valid() { Ok((pass, grant)) } else { Err(TokenError::Revoked) }
    }

    fn token_key(&self) -> hmac::Key {
        self.0.metadata.peers().shared_key("tokens for records, version 1")
    }
}

fn seal(key: &hmac::Key, identity: &Identity, grant: &Grant) -> String {
    let claims = postcard::to_stdvec(&(identity, grant)).expect("a grant always serialises");
    let signature = hmac::sign(key, &claims);
    format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode([&claims[..], signature.as_ref()].concat()))
}

fn open(key: &hmac::Key, token: &str, now_ms: i64) -> Result<(Identity, Grant), TokenError> {
    let verified = || {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix(TOKEN_PREFIX)?).ok()?;
        let (claims, signature) = bytes.split_last_chunk::<SIGNATURE_BYTES>()?;
        hmac::verify(key, claims, signature).ok()?;
        postcard::from_bytes::<(Identity, Grant)>(claims).ok()
    };
    let (identity, grant) = verified().ok_or(TokenError::Forged)?;
    if now_ms < grant.expires_ms { Ok((identity, grant)) } else { Err(TokenError::Expired) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_unchanged_in_time_and_in_its_own_cluster() {
        let [own, other] = [b"a", b"b"].map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret));
        let identity = Identity::Certificate("ann".parse().unwrap());
        let grant = Grant { operation: Operation::Read, topic: "t".into(), key: Some("k".into()), expires_ms: 10 };
        let token = seal(&own, &identity, &grant);
        assert_eq!(open(&own, &token, 9).unwrap(), (identity, grant));
        assert!(matches!(open(&own, &token, 10), Err(TokenError::Expired)));
        assert!(matches!(open(&other, &token, 9), Err(TokenError::Forged)));
        for at in 0..token.len() {
            let mut changed = token.clone();
            changed.replace_range(at..=at, if token[at..].starts_with('A') { "B" } else { "A" });
            assert!(matches!(open(&own, &changed, 9), Err(TokenError::Forged)), "{at}");
            assert!(matches!(open(&own, &token[..at], 9), Err(TokenError::Forged)), "{at}");
        }
    }
}
