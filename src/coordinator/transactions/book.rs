//! Every transactional id's account, as the log has it.

use std::collections::{HashMap, HashSet};

use super::Account;
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::TRANSACTIONAL_ID_RETENTION;

#[derive(Default)]
pub struct Book {
    accounts: HashMap<String, Account>,
    /// Those with a transaction that is open or ending.
    active: HashSet<String>,
    size_bytes: usize,
}

impl Book {
    pub fn get(&self, id: &str) -> Option<&Account> {
        self.accounts.get(id)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (&String, &Account)> {
        self.accounts.iter()
    }

    pub fn active(&self) -> impl Iterator<Item = (&String, &Account)> {
        self.active.iter().map(|id| (id, &self.accounts[id]))
    }

    pub fn expired(&self, now_ms: i64) -> impl Iterator<Item = &String> {
        let cutoff_ms = now_ms.saturating_sub(TRANSACTIONAL_ID_RETENTION.as_millis() as i64);
        let is_expired = move |account: &Account| account.transaction().is_none() && account.used_ms <= cutoff_ms;
        self.all().filter(move |(_, account)| is_expired(account)).map(|(id, _)| id)
    }

    /// Where an open transaction may yet move the group's position.
    pub fn unstable(&self, group: &str) -> HashSet<PartitionId> {
        let staged = self.active().filter_map(|(_, account)| account.staged()?.get(group));
        staged.flat_map(|positions| positions.keys().copied()).collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn set(&mut self, id: &str, account: Option<Account>) {
        self.size_bytes -= self.accounts.remove(id).map_or(0, |old| old.size_bytes(id));
        self.active.remove(id);
        if let Some(account) = account {
            self.size_bytes += account.size_bytes(id);
            self.active.extend(account.transaction().map(|_| id.to_owned()));
            self.accounts.insert(id.to_owned(), account);
        }
    }
}
