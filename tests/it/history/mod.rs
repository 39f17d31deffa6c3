//! Records what real clients are told during a run with faults, and judges it against what Fatwood promises.
//!
//! `load`, `member` and `reader` do the recording. Each `check_*` is a pure function of what was recorded.

mod load;
mod log;
mod member;
mod outcomes;
mod polls;
mod reader;
mod replicas;
mod transactions;

pub use self::load::{Kind, Load};
pub use self::log::check_log;
pub use self::member::Member;
pub use self::outcomes::{Fate, Input, Outcome, check_outcomes};
pub use self::polls::{Event, check_polls};
pub use self::reader::{Pass, Reader};
pub use self::replicas::{Mark, check_replicas};
pub use self::transactions::{Commits, Plan, Seen, Tag, Told, Transaction, TransactionId};
use crate::support::{Message, Stored};

/// A record's partition and offset.
pub type Place = (u32, i64);

/// All that a long run can afford to remember of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub place: Place,
    pub fingerprint: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// An acknowledged record is not at the place its acknowledgement named.
    Lost(Place),
    /// This is a second copy of an acknowledged record.
    Duplicate(Place),
    /// The log holds a record that no one sent.
    Unacknowledged(Place),
    /// Two acknowledgements, or a poll and the log, disagree about what is here.
    TwoValues(Place),
    /// This record does not come after its producer's previous one, or its outcome after that of its key's.
    OutOfOrder(Place),
    /// A consumer was given this record, which the log does not hold.
    Vanished(Place),
    WentBackwards {
        polled: Place,
        expected: i64,
    },
    Skipped {
        polled: Place,
        expected: i64,
    },
    /// The group never got as far as this record.
    Unread(Place),
    WrongOutcomes {
        input: Place,
        expected: Fate,
        found: Vec<Fate>,
    },
    WrongKey(Place),
    /// An outcome names this input, which does not exist.
    Invented(Place),
    MiscountedDrops {
        expected: usize,
        counted: usize,
    },
    /// Two replicas differ in the entry with this index, or have none in common from it on.
    Diverged(u64),
    /// A `read_committed` consumer was given this record, whose transaction did not commit.
    AbortedRead(Place, Tag),
    /// Some of this transaction's records were read, and others not.
    Torn(TransactionId),
    /// None was, though it committed.
    LostCommit(TransactionId),
    /// It committed after its producer had been replaced.
    Unfenced(TransactionId),
    /// A compacted topic does not end with this key's last committed value.
    WrongValue {
        key: String,
        expected: Option<Tag>,
        found: Option<Tag>,
    },
}

impl Record {
    pub fn of(stored: &Stored) -> Record {
        Record { place: place(stored), fingerprint: fingerprint(&stored.message) }
    }
}

pub fn place(record: &Stored) -> Place {
    (record.partition, record.offset)
}

/// `steady_consumer.py` computes the same.
fn fingerprint(message: &Message) -> u32 {
    let parts = [&message.key, &message.value].into_iter().chain(message.headers.iter().map(|header| &header.value));
    checksum(parts.flatten().map(AsRef::as_ref))
}

fn checksum<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut crc = flate2::Crc::new();
    parts.into_iter().for_each(|part| crc.update(part));
    crc.sum()
}
