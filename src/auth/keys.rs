//! API keys, as `fw_ID_SECRET`. The secret is 256 random bits, so one round of hashing is enough.

use ring::hmac;

use super::pass::Identity;
use super::{Access, ApiKey, KeyId, UserName};
use crate::cluster::catalog::access::Secret;
use crate::cluster::now_ms;

/// Lets a scanner of secrets recognise one.
const PREFIX: &str = "fw_";

/// Gives what is stored, and the token, which is not.
pub(super) fn generate(user: UserName, label: String) -> (KeyId, ApiKey, String) {
    let id = KeyId(format!("{:016x}", rand::random::<u64>()));
    let token = format!("{PREFIX}{id}_{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
    let salt = Secret::random::<16>();
    let hash = hmac::sign(&salted(&salt), token.as_bytes()).as_ref().into();
    (id, ApiKey { user, label, created_ms: now_ms(), salt, hash }, token)
}

pub(super) fn check(access: &Access, token: &str) -> Option<Identity> {
    let id = KeyId(token.strip_prefix(PREFIX)?.split_once('_')?.0.to_owned());
    let key = access.keys.get(&id)?;
    hmac::verify(&salted(&key.salt), token.as_bytes(), &key.hash).ok()?;
    Some(Identity::Key(key.user.clone(), id))
}

fn salted(salt: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, salt)
}
