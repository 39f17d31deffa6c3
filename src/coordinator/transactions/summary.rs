//! Transactions as operators see them.

use fatwood_storage::batch::Verdict;
use serde::{Deserialize, Serialize};

use super::account::Phase;
use super::{Account, Book, Producer};
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::{LISTED_ENTRIES_MAX, LISTED_TRANSACTIONS_MAX};

/// With Kafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionState {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransactionSummary {
    pub id: String,
    pub producer: Producer,
    pub state: TransactionState,
    pub timeout_ms: i32,
    /// When its last transaction began, or else its producer.
    pub used_ms: i64,
    /// This and the partitions are of a transaction that is open or ending.
    pub began_ms: Option<i64>,
    pub partitions: Vec<PartitionId>,
}

/// The transactions that are open or ending, oldest first, and then the other ids, the last used first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TransactionListing {
    pub transactions: Vec<TransactionSummary>,
    pub omitted: usize,
}

impl TransactionState {
    pub fn name(self) -> &'static str {
        match self {
            TransactionState::Empty => "Empty",
            TransactionState::Ongoing => "Ongoing",
            TransactionState::PrepareCommit => "PrepareCommit",
            TransactionState::PrepareAbort => "PrepareAbort",
            TransactionState::CompleteCommit => "CompleteCommit",
            TransactionState::CompleteAbort => "CompleteAbort",
        }
    }
}

impl TransactionSummary {
    pub(in crate::coordinator) fn of(id: &str, account: &Account) -> TransactionSummary {
        let state = match account.phase {
            Phase::Empty => TransactionState::Empty,
            Phase::Open(..) => TransactionState::Ongoing,
            Phase::Ending(_, Verdict::Commit) => TransactionState::PrepareCommit,
            Phase::Ending(_, Verdict::Abort) => TransactionState::PrepareAbort,
            Phase::Ended(Verdict::Commit) => TransactionState::CompleteCommit,
            Phase::Ended(Verdict::Abort) => TransactionState::CompleteAbort,
        };
        let Account { producer, timeout_ms, used_ms, .. } = *account;
        let began_ms = account.transaction().map(|transaction| transaction.began_ms);
        let partitions = account.transaction().into_iter().flat_map(|it| it.partitions.iter().copied()).collect();
        TransactionSummary { id: id.to_owned(), producer, state, timeout_ms, used_ms, began_ms, partitions }
    }
}

impl TransactionListing {
    pub(in crate::coordinator) fn of(book: &Book) -> TransactionListing {
        let rank = |account: &Account| account.transaction().map_or((1, -account.used_ms), |it| (0, it.began_ms));
        let mut accounts = Vec::from_iter(book.all());
        if accounts.len() > LISTED_TRANSACTIONS_MAX {
            accounts.select_nth_unstable_by_key(LISTED_TRANSACTIONS_MAX, |&(id, account)| (rank(account), id));
            accounts.truncate(LISTED_TRANSACTIONS_MAX);
        }
        accounts.sort_unstable_by_key(|&(id, account)| (rank(account), id));
        let mut entries = 0;
        let summaries = accounts.into_iter().map(|(id, account)| TransactionSummary::of(id, account));
        let transactions = Vec::from_iter(summaries.take_while(|summary| {
            entries += summary.partitions.len();
            entries <= LISTED_ENTRIES_MAX
        }));
        TransactionListing { omitted: book.all().len() - transactions.len(), transactions }
    }
}
