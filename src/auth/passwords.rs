//! Checks a password that arrives in the clear, as with SASL PLAIN and HTTP Basic, against a SCRAM credential.
//!
//! Hashing takes milliseconds, and Basic sends the password with every request. So one that was right is remembered,
//! for its address alone and until the first wrong one from there. Every guess but that one pays for a hash.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use parking_lot::Mutex;
use ring::hmac;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::pass::Identity;
use super::{Access, LoginError, ScramHash, UserName, scram};
use crate::cluster::catalog::access::{Credential, Secret};

pub(super) const PASSWORD_BYTES_MAX: usize = 1024;
/// Past this many, all are forgotten.
const REMEMBERED_MAX: usize = 16_384;
const LANES: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Passwords {
    /// Never leaves this process, so a tag is of no use outside it.
    key: hmac::Key,
    remembered: Mutex<HashMap<(UserName, IpAddr), hmac::Tag>>,
    /// An address hashes one password at a time, so a flood from one holds the others up by a single hash.
    lanes: [tokio::sync::Mutex<()>; LANES],
    lane_of: RandomState,
    /// Leaves half the cores to the log.
    slots: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Passwords {
        Passwords {
            key: hmac::Key::new(hmac::HMAC_SHA256, &Secret::random::<32>()),
            remembered: Mutex::default(),
            lanes: std::array::from_fn(|_| Default::default()),
            lane_of: RandomState::new(),
            slots: Arc::new(Semaphore::new(available_parallelism().map_or(1, NonZero::get).div_ceil(2))),
        }
    }
}

impl Passwords {
    /// An unknown user costs as much as a wrong password.
    pub async fn check(
        &self,
        access: &Access,
        name: &str,
        password: &str,
        client: IpAddr,
    ) -> Result<Identity, LoginError> {
        let name: UserName = name.parse().map_err(|_| LoginError::Refused)?;
        // HMAC pads its key with zeros, so a password would match with any number of them after it.
        if password.len() > PASSWORD_BYTES_MAX || password.contains('\0') {
            return Err(LoginError::Refused);
        }
        let user = access.users.get(&name);
        let real = user.and_then(|user| user.credentials.first_key_value());
        let decoy = scram::decoy(access, ScramHash::Sha256, name.as_str());
        let (&hash, credential) = real.unwrap_or((&ScramHash::Sha256, &decoy));
        // With the stored key in it, what is remembered lapses when the password changes.
        let claim = [&credential.stored_key, password.as_bytes()].concat();
        let caller = (name, client);
        let verify = async {
            let _lane = self.lanes[self.lane_of.hash_one(client) as usize % LANES].lock().await;
            // Requests that came together need only the first one's hash.
            if self.recall(&caller, &claim) {
                return true;
            }
            let is_right = self.hash(hash, credential.clone(), password.to_owned()).await;
            if is_right {
                self.remember(&caller, &claim);
            }
            is_right
        };
        let is_right = self.recall(&caller, &claim) || timeout(PATIENCE, verify).await.map_err(|_| LoginError::Busy)?;
        user.filter(|_| is_right).map(|user| Identity::Password(caller.0.clone(), user.id)).ok_or(LoginError::Refused)
    }

    async fn hash(&self, hash: ScramHash, credential: Credential, password: String) -> bool {
        let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        // The slot goes with the work, which a client cannot cancel by hanging up.
        let work = move || (scram::is_password_of(hash, &credential, &password), drop(slot)).0;
        spawn_blocking(work).await.unwrap_or(false)
    }

    fn recall(&self, caller: &(UserName, IpAddr), claim: &[u8]) -> bool {
        let mut remembered = self.remembered.lock();
        let is_known = remembered.get(caller).is_some_and(|tag| hmac::verify(&self.key, claim, tag.as_ref()).is_ok());
        if !is_known {
            remembered.remove(caller);
        }
        is_known
    }

    fn remember(&self, caller: &(UserName, IpAddr), claim: &[u8]) {
        let mut remembered = self.remembered.lock();
        if remembered.len() >= REMEMBERED_MAX {
            remembered.clear();
        }
        remembered.insert(caller.clone(), hmac::sign(&self.key, claim));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_right_password_from_the_same_address_is_spared_the_hash() {
        let (passwords, mut access) = (Passwords::default(), Access::default());
        let changes = access.add_user(&"ann".parse().unwrap(), true, scram::credentials("right")).unwrap();
        changes.into_iter().for_each(|change| access.apply(change));
        let check = |password, client: &str| passwords.check(&access, "ann", password, client.parse().unwrap());
        assert!(check("right", "::1").await.is_ok());

        let _busy = passwords.slots.acquire_many(passwords.slots.available_permits() as u32).await;
        assert!(matches!(check("right", "::1").now_or_never(), Some(Ok(_))));
        assert_eq!(check("right", "::2").now_or_never(), None);
        assert_eq!(check("wrong", "::1").now_or_never(), None);
        assert_eq!(check("right", "::1").now_or_never(), None, "a guesser must not learn from a quick answer");
    }
}
