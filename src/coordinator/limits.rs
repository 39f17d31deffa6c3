//! The bounds on everything that clients can make the coordinator hold or wait for.

use std::time::Duration;

/// Groups that have members at one time.
pub const GROUPS_MAX: usize = 10_000;
/// Members of one group, counting clients that were given an id and have yet to join with it.
pub const MEMBERS_MAX: usize = 1_000;
pub const GROUP_ID_BYTES_MAX: usize = 1024;
/// Protocols that one member may offer.
pub const PROTOCOLS_MAX: usize = 32;
/// What one member says about itself when it joins, and again what it is assigned.
pub const MEMBER_BYTES_MAX: usize = 1 << 20;
/// The members of all groups together.
pub const MEMBERSHIP_BYTES_MAX: usize = 256 << 20;

pub const SESSION_TIMEOUT_MIN: Duration = Duration::from_secs(6);
pub const SESSION_TIMEOUT_MAX: Duration = Duration::from_secs(30 * 60);
/// A rebalance timeout outside these is brought within them, since Kafka accepts any.
pub const REBALANCE_TIMEOUT_MIN: Duration = Duration::from_secs(1);
pub const REBALANCE_TIMEOUT_MAX: Duration = Duration::from_secs(24 * 60 * 60);
/// A new group waits this long after each new member, so that clients which start together share one rebalance.
pub const INITIAL_DELAY: Duration = Duration::from_millis(250);
/// The end of that wait, however many members keep arriving.
pub const INITIAL_DELAY_MAX: Duration = Duration::from_secs(3);

pub const POSITION_METADATA_BYTES_MAX: usize = 4096;
/// The committed offsets of all groups together: about two million.
pub const OFFSETS_BYTES_MAX: usize = 256 << 20;

/// Groups in one listing.
pub const LISTED_GROUPS_MAX: usize = 1_000;
/// Members and committed offsets in one listing, all groups together.
pub const LISTED_ENTRIES_MAX: usize = 20_000;
