//! Works requests against the book, and sees each stored verdict delivered.

use std::collections::{BTreeMap, HashMap};

use tokio_util::sync::CancellationToken;

use super::account::Phase;
use super::delivery::Delivery;
use super::{Account, Action, Book, Ending, Metrics, Moment, Producer, Staged, TransactionError};
use crate::cluster::Metadata;
use crate::coordinator::limits::{TRANSACTION_BYTES_MAX, TRANSACTIONS_BYTES_MAX};
use crate::partition::{Courier, Serial};

/// With a full book, the ids in it still have this much each, so that they go on working.
const SMALL_ACCOUNT_BYTES: usize = 16 << 10;

pub struct Desk {
    metadata: Metadata,
    courier: Courier,
    /// Each stays until the book has moved on from its transaction.
    deliveries: HashMap<String, Delivery>,
    metrics: Metrics,
}

/// What some requests come to, if it is stored. No answer holds until then.
pub struct Round {
    moment: Moment,
    room_bytes: usize,
    pub changes: BTreeMap<String, Change>,
}

pub struct Change {
    pub account: Account,
    pub ending: Option<Ending>,
}

impl Change {
    pub fn commits(&self) -> Option<&Staged> {
        if let Some(Ending::Committed(staged)) = &self.ending { Some(staged) } else { None }
    }
}

/// The answer to an action.
pub struct Receipt {
    pub outcome: Result<Producer, TransactionError>,
    /// Of the transaction that is open or ending.
    pub serial: Option<Serial>,
    /// If it is ending, this is cancelled once that is over, or no longer this node's concern.
    pub delivered: Option<CancellationToken>,
}

impl Desk {
    pub fn new(metadata: Metadata, courier: Courier, metrics: Metrics) -> Desk {
        Desk { metadata, courier, deliveries: HashMap::new(), metrics }
    }

    /// The end of a delivery is stored with whatever comes next, so it costs no sync of its own.
    pub fn begin(&self, book: &Book, moment: Moment) -> Round {
        let room_bytes = TRANSACTIONS_BYTES_MAX.saturating_sub(book.size_bytes());
        let mut round = Round { moment, room_bytes, changes: BTreeMap::new() };
        for (id, delivery) in self.deliveries.iter().filter(|(_, delivery)| delivery.has_arrived()) {
            let Some(mut account) = book.get(id).cloned() else { continue };
            account.handle_delivered(delivery.transaction);
            round.note(book, id, account, None);
        }
        round
    }

    /// For a round that is in the book now.
    pub fn finish(&mut self, book: &Book, round: &Round) {
        for (id, Change { account, ending }) in &round.changes {
            if *ending == Some(Ending::TimedOut) {
                let (producer, timeout_ms) = (account.producer.id, account.timeout_ms);
                tracing::info!(
                    producer,
                    timeout_ms,
                    "aborted a transaction that had timed out, and fenced its producer"
                );
            }
            ending.iter().for_each(|ending| self.metrics.count(ending));
            self.deliver(book, id);
        }
    }

    /// Starts delivering the account's stored verdict, unless that is under way or there is none.
    pub fn deliver(&mut self, book: &Book, id: &str) -> Option<CancellationToken> {
        let ending = book.get(id).filter(|account| matches!(account.phase, Phase::Ending(..)));
        let Some(account) = ending else {
            self.deliveries.remove(id);
            return None;
        };
        if self.deliveries.get(id).map(|delivery| delivery.transaction) != account.transaction_id() {
            self.deliveries.insert(id.to_owned(), Delivery::start(&self.metadata, &self.courier, account)?);
        }
        Some(self.deliveries[id].over())
    }

    /// Takes up what an earlier coordinator left unfinished.
    pub fn tend(&mut self, book: &Book, now_ms: i64) {
        let ids = Vec::from_iter(book.active().map(|(id, _)| id).chain(self.deliveries.keys()).cloned());
        ids.iter().for_each(|id| drop(self.deliver(book, id)));
        self.metrics.measure(book, now_ms);
    }

    /// For a node that is not the coordinator.
    pub fn clear(&mut self) {
        self.deliveries.clear();
        self.metrics.measure(&Book::default(), 0);
    }
}

impl Round {
    pub fn handle(&mut self, book: &Book, id: &str, action: Action) -> Receipt {
        let mut account = self.find(book, id).cloned().unwrap_or_else(Account::vacant);
        let handled = account.handle(action, self.moment);
        let (producer, serial) = (account.producer, account.transaction().map(|transaction| transaction.serial));
        let outcome = handled.and_then(|ending| {
            let must_ask_again = ending == Some(Ending::Fenced);
            self.take_room(self.find(book, id).map_or(0, |before| before.size_bytes(id)), account.size_bytes(id))?;
            self.note(book, id, account, ending);
            if must_ask_again { Err(TransactionError::Busy) } else { Ok(producer) }
        });
        Receipt { outcome, serial, delivered: None }
    }

    /// For a round that has no requests.
    pub fn handle_timeouts(&mut self, book: &Book) {
        let moment = self.moment;
        for (id, account) in book.active().filter(|(_, account)| account.is_overdue(moment)) {
            let mut account = account.clone();
            let ending = account.handle_timeout(moment);
            self.note(book, id, account, ending);
        }
    }

    fn take_room(&mut self, before_bytes: usize, after_bytes: usize) -> Result<(), TransactionError> {
        let growth_bytes = after_bytes.saturating_sub(before_bytes);
        let is_modest = before_bytes > 0 && after_bytes <= SMALL_ACCOUNT_BYTES;
        if after_bytes > TRANSACTION_BYTES_MAX {
            return Err(TransactionError::TooLarge);
        } else if growth_bytes > self.room_bytes && !is_modest {
            return Err(TransactionError::Full);
        }
        self.room_bytes = self.room_bytes.saturating_sub(growth_bytes);
        Ok(())
    }

    fn find<'a>(&'a self, book: &'a Book, id: &str) -> Option<&'a Account> {
        self.changes.get(id).map(|change| &change.account).or(book.get(id))
    }

    /// Nothing changes an account after its ending until that has been delivered, so a round never loses one.
    fn note(&mut self, book: &Book, id: &str, account: Account, ending: Option<Ending>) {
        if self.find(book, id) != Some(&account) {
            self.changes.insert(id.to_owned(), Change { account, ending });
        }
    }
}
