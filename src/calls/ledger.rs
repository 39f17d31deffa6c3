//! Bounds the calls under way on a node, and the memory that their inputs and replies take.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{CallError, CallErrorKind};
use crate::auth::UserName;

const CALLS_MAX: usize = 8192;
const BYTES_MAX: usize = 512 << 20;
/// Of one call's inputs together.
pub const INPUT_BYTES_MAX: usize = 64 << 20;

#[derive(Default)]
pub struct Ledger(Mutex<HashMap<Account, Load>>);

/// A target or a user may have half of what the node may, so that no stalled or greedy one shuts the rest out.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Account {
    Node,
    Target(String),
    User(UserName),
}

#[derive(Default)]
struct Load {
    calls: usize,
    bytes: usize,
}

/// One call's, until it is dropped.
pub struct Share {
    ledger: Arc<Ledger>,
    accounts: Vec<Account>,
    bytes: AtomicUsize,
}

impl Ledger {
    pub fn admit(self: &Arc<Self>, target: &str, user: Option<&UserName>, bytes: usize) -> Result<Share, CallError> {
        let accounts =
            [Some(Account::Node), Some(Account::Target(target.to_owned())), user.cloned().map(Account::User)];
        let accounts = Vec::from_iter(accounts.into_iter().flatten());
        self.add(&accounts, 1, bytes)?;
        Ok(Share { ledger: self.clone(), accounts, bytes: bytes.into() })
    }

    fn add(&self, accounts: &[Account], calls: usize, bytes: usize) -> Result<(), CallError> {
        let mut loads = self.0.lock();
        for account in accounts {
            let Some(load) = loads.get(account) else { continue };
            let (whose, part) = match account {
                Account::Node => ("this node's calls", 1),
                Account::Target(_) => ("the calls to this target", 2),
                Account::User(_) => ("this user's calls", 2),
            };
            let excess = if load.calls + calls > CALLS_MAX / part {
                format!("number {}", CALLS_MAX / part)
            } else if load.bytes + bytes > BYTES_MAX / part {
                format!("take {} MiB", (BYTES_MAX / part) >> 20)
            } else {
                continue;
            };
            let problem = format!("{whose} may {excess} at once; try again when some have ended");
            return Err(CallError::new(CallErrorKind::Busy, problem));
        }
        for account in accounts {
            let load = loads.entry(account.clone()).or_default();
            (load.calls, load.bytes) = (load.calls + calls, load.bytes + bytes);
        }
        Ok(())
    }
}

impl Share {
    /// For a reply that is kept until the caller takes it.
    pub fn grow(&self, bytes: usize) -> Result<(), CallError> {
        self.ledger.add(&self.accounts, 0, bytes)?;
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut loads = self.ledger.0.lock();
        for account in &self.accounts {
            let load = loads.get_mut(account).expect("an account stays while it has calls");
            (load.calls, load.bytes) = (load.calls - 1, load.bytes - *self.bytes.get_mut());
            if load.calls == 0 {
                loads.remove(account);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_or_a_user_takes_half_at_most_and_gives_all_back() {
        let (ledger, ann) = (Arc::<Ledger>::default(), "ann".parse().unwrap());
        let refusal = |share: Result<Share, CallError>| share.err().unwrap().message;
        let stalled = Vec::from_iter((0..CALLS_MAX / 2).map(|_| ledger.admit("stalled", None, 1).unwrap()));
        assert!(refusal(ledger.admit("stalled", None, 1)).starts_with("the calls to this target may number 4096"));

        let greedy = ledger.admit("a", Some(&ann), BYTES_MAX / 4).unwrap();
        greedy.grow(BYTES_MAX / 4).unwrap();
        assert!(refusal(ledger.admit("b", Some(&ann), 1)).starts_with("this user's calls may take 256 MiB"));
        let other = ledger.admit("b", None, 1).unwrap();
        assert!(other.grow(BYTES_MAX / 2 - 1).unwrap_err().message.starts_with("this node's calls may take 512 MiB"));

        drop((stalled, greedy, other));
        assert!(ledger.0.lock().is_empty());
    }
}
