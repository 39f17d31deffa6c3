//! Transactions. Their state is in the log of the committed offsets, so one record both decides a transaction and
//! commits its offsets.
//!
//! Each transactional id has an `account`, and the `book` holds those that the log has. The `desk` works a round of
//! requests against the book, and once a verdict is stored, takes its markers to the partitions.

mod account;
mod book;
mod delivery;
mod desk;
mod error;
mod metrics;
mod pauses;
mod summary;
#[cfg(test)]
mod tests;

pub use self::account::{Account, Action, Ending, Moment, Producer, Staged, Witness};
pub use self::book::Book;
pub use self::desk::{Desk, Receipt, Round};
pub use self::error::TransactionError;
pub use self::metrics::Metrics;
pub use self::pauses::Pauses;
pub use self::summary::{TransactionListing, TransactionState, TransactionSummary};
