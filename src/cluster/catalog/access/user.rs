//! A user, and the hashes by which it is recognised.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::AccessError;

/// Looser than a topic's name, since users move over with names such as `svc@example.com` or `CN=billing,O=Shop`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UserName(Arc<str>);

/// Random, so that a user that is made again does not revive the old one's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: UserId,
    /// No ACL binds an admin.
    pub admin: bool,
    /// None for one that only has a certificate or API keys.
    pub credentials: BTreeMap<ScramHash, Credential>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256,
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512,
}

/// What RFC 5802 has a server keep of a password. It is not enough to log in with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Secret,
    pub iterations: NonZeroU32,
    pub stored_key: Secret,
    pub server_key: Secret,
}

/// The public part of an API key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyId(pub String);

/// Has the rights of its user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiKey {
    pub user: UserName,
    pub label: String,
    pub created_ms: i64,
    pub salt: Secret,
    pub hash: Secret,
}

/// Bytes that are stored in Base64, and that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Secret(Vec<u8>);

impl UserName {
    pub const BYTES_MAX: usize = 255;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for UserName {
    type Err = AccessError;

    fn from_str(text: &str) -> Result<UserName, AccessError> {
        // HTTP Basic ends the name at the first colon, and `User:*` is everyone.
        let illegal = |character: char| character.is_control() || character == ':';
        if !(1..=UserName::BYTES_MAX).contains(&text.len()) || text.contains(illegal) || text == "*" {
            return Err(AccessError::Name);
        }
        Ok(UserName(text.into()))
    }
}

impl TryFrom<String> for UserName {
    type Error = AccessError;

    fn try_from(text: String) -> Result<UserName, AccessError> {
        text.parse()
    }
}

impl Borrow<str> for UserName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UserName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for UserName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl ScramHash {
    pub const ALL: [ScramHash; 2] = [ScramHash::Sha256, ScramHash::Sha512];

    /// Of its SASL mechanism.
    pub fn name(self) -> &'static str {
        match self {
            ScramHash::Sha256 => "SCRAM-SHA-256",
            ScramHash::Sha512 => "SCRAM-SHA-512",
        }
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Secret {
    pub fn random<const BYTES: usize>() -> Secret {
        Secret(rand::random::<[u8; BYTES]>().to_vec())
    }
}

impl From<&[u8]> for Secret {
    fn from(bytes: &[u8]) -> Secret {
        Secret(bytes.to_vec())
    }
}

impl Deref for Secret {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> String {
        BASE64.encode(secret.0)
    }
}

impl TryFrom<String> for Secret {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Secret, base64::DecodeError> {
        BASE64.decode(text).map(Secret)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret")
    }
}
