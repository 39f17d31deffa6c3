//! The bounds on everything that clients can make the coordinator hold or wait for.

use std::time::Duration;

/// Groups that have members at one time, in each protocol.
pub const GROUPS_MAX: usize = 10_000;
/// Members of one group, counting clients that were given an id and have yet to join with it.
pub const MEMBERS_MAX: usize = 1_000;
pub const GROUP_ID_BYTES_MAX: usize = 1024;
/// Protocols that one member may offer.
pub const PROTOCOLS_MAX: usize = 32;
/// What one member says about itself when it joins, and again what it is assigned.
pub const MEMBER_BYTES_MAX: usize = 1 << 20;
/// The members of all groups together, in each protocol.
pub const MEMBERSHIP_BYTES_MAX: usize = 256 << 20;

pub const SESSION_TIMEOUT_MIN: Duration = Duration::from_secs(1);
pub const SESSION_TIMEOUT_MAX: Duration = Duration::from_secs(30 * 60);
/// A rebalance timeout outside these is brought within them, since Kafka accepts any.
pub const REBALANCE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
pub const REBALANCE_TIMEOUT_MAX: Duration = Duration::from_secs(24 * 60 * 60);
/// A new group waits this long after each new member, so that clients which start together share one rebalance.
pub const INITIAL_DELAY: Duration = Duration::from_millis(250);
/// The end of that wait, however many members keep arriving.
pub const INITIAL_DELAY_MAX: Duration = Duration::from_secs(3);

/// In the consumer protocol the coordinator sets the pace, and the client chooses its member id.
pub const CONSUMER_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
pub const BEAT_INTERVAL: Duration = Duration::from_secs(5);
/// For a member that has partitions to give up or to wait for. No shorter, since librdkafka also makes it the timeout
/// of a heartbeat, whose answer may wait for a sync.
pub const BEAT_INTERVAL_WAITING: Duration = Duration::from_secs(1);
pub const MEMBER_ID_BYTES_MAX: usize = 256;
pub const PATTERN_BYTES_MAX: usize = 8 << 10;
pub const COMPILED_PATTERN_BYTES_MAX: usize = 1 << 20;
/// Changes of members that wait for a log that takes no writes.
pub const UNSAVED_MAX: usize = 20_000;

/// How long offsets are kept once their group has neither members nor commits.
pub const OFFSETS_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How long a group is remembered that has no offsets either.
pub const BARE_GROUP_RETENTION: Duration = Duration::from_secs(10 * 60);

pub const POSITION_METADATA_BYTES_MAX: usize = 4096;
/// The committed offsets of all groups together: about two million.
pub const OFFSETS_BYTES_MAX: usize = 256 << 20;

/// Groups in one listing.
pub const LISTED_GROUPS_MAX: usize = 1_000;
/// Members and committed offsets in one listing, all groups together. As many assigned partitions again.
pub const LISTED_ENTRIES_MAX: usize = 20_000;

pub const TRANSACTIONAL_ID_BYTES_MAX: usize = 1024;
/// An hour, which is what Flink asks for.
pub const TRANSACTION_TIMEOUT_MS_MAX: i32 = 60 * 60 * 1000;
/// One transaction's partitions and offsets, which are stored as one record.
pub const TRANSACTION_BYTES_MAX: usize = 2 << 20;
/// All transactional ids together: about 800,000.
pub const TRANSACTIONS_BYTES_MAX: usize = 256 << 20;
/// How long a transactional id is remembered that has had no transaction.
pub const TRANSACTIONAL_ID_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Transactional ids in one listing.
pub const LISTED_TRANSACTIONS_MAX: usize = 1_000;
