//! How committed offsets, the notes on groups, the members of the consumer protocol and transactions are stored.
//!
//! Key and value are postcard, and each starts with a byte that gives its kind and version: add variants at the end
//! and never change one. The latest record for a key is all that counts, and a group that is gone takes its positions
//! with it. So a snapshot is the records that count once more, and then one that says where they began.

use std::borrow::Cow;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::expiry::Note;
use crate::cluster::catalog::PartitionId;
use crate::coordinator::consumers::{MemberKey, SavedMember};
use crate::coordinator::transactions::{Account, Staged};
use crate::coordinator::{MemberId, Position};

#[derive(Serialize, Deserialize)]
enum Key<'a> {
    Position { group: &'a str, partition: PartitionId },
    SnapshotEnd,
    Group { group: &'a str },
    Member { group: &'a str, member: &'a str },
    Account { id: &'a str },
}

#[derive(Serialize, Deserialize)]
enum Value<'a> {
    Position {
        offset: Offset,
        leader_epoch: i32,
        metadata: &'a str,
    },
    SnapshotEnd {
        start: Offset,
    },
    Gone,
    Note(Cow<'a, Note>),
    Member(Cow<'a, SavedMember>),
    /// With the positions that its verdict commits, so that no crash can part the two.
    Account(Cow<'a, Account>, Cow<'a, Staged>),
}

#[derive(Debug, PartialEq)]
pub enum Entry<'a> {
    Position { group: &'a str, partition: PartitionId, position: Position },
    PositionGone { group: &'a str, partition: PartitionId },
    Note { group: &'a str, note: Note },
    GroupGone { group: &'a str },
    Member { key: MemberKey, member: Option<SavedMember> },
    Account { id: &'a str, account: Option<Account>, commits: Staged },
    SnapshotEnd { start: Offset },
}

/// A record's key and value.
pub type Encoded = (Vec<u8>, Vec<u8>);

pub fn position(group: &str, partition: PartitionId, position: &Position) -> Encoded {
    let Position { offset, leader_epoch, ref metadata } = *position;
    encode(&Key::Position { group, partition }, &Value::Position { offset, leader_epoch, metadata })
}

pub fn position_gone(group: &str, partition: PartitionId) -> Encoded {
    encode(&Key::Position { group, partition }, &Value::Gone)
}

pub fn note(group: &str, note: &Note) -> Encoded {
    encode(&Key::Group { group }, &Value::Note(Cow::Borrowed(note)))
}

pub fn group_gone(group: &str) -> Encoded {
    encode(&Key::Group { group }, &Value::Gone)
}

pub fn member((group, id): &MemberKey, member: Option<&SavedMember>) -> Encoded {
    let value = member.map_or(Value::Gone, |member| Value::Member(Cow::Borrowed(member)));
    encode(&Key::Member { group, member: &id.0 }, &value)
}

pub fn account(id: &str, account: &Account, commits: Option<&Staged>) -> Encoded {
    encode(
        &Key::Account { id },
        &Value::Account(Cow::Borrowed(account), commits.map(Cow::Borrowed).unwrap_or_default()),
    )
}

pub fn account_gone(id: &str) -> Encoded {
    encode(&Key::Account { id }, &Value::Gone)
}

pub fn snapshot_end(start: Offset) -> Encoded {
    encode(&Key::SnapshotEnd, &Value::SnapshotEnd { start })
}

fn encode(key: &Key, value: &Value) -> Encoded {
    let (key, value) = (postcard::to_stdvec(key), postcard::to_stdvec(value));
    (key.expect("plain data always encodes"), value.expect("plain data always encodes"))
}

pub fn decode<'a>(key: &'a [u8], value: &[u8]) -> Option<Entry<'a>> {
    let key_of = |group: &str, member: &str| (group.to_owned(), MemberId(member.to_owned()));
    match (postcard::from_bytes(key).ok()?, postcard::from_bytes(value).ok()?) {
        (Key::Position { group, partition }, Value::Position { offset, leader_epoch, metadata }) => {
            let position = Position { offset, leader_epoch, metadata: metadata.to_owned() };
            Some(Entry::Position { group, partition, position })
        }
        (Key::Position { group, partition }, Value::Gone) => Some(Entry::PositionGone { group, partition }),
        (Key::Group { group }, Value::Note(note)) => Some(Entry::Note { group, note: note.into_owned() }),
        (Key::Group { group }, Value::Gone) => Some(Entry::GroupGone { group }),
        (Key::Member { group, member }, Value::Member(saved)) => {
            Some(Entry::Member { key: key_of(group, member), member: Some(saved.into_owned()) })
        }
        (Key::Member { group, member }, Value::Gone) => {
            Some(Entry::Member { key: key_of(group, member), member: None })
        }
        (Key::Account { id }, Value::Account(account, commits)) => {
            Some(Entry::Account { id, account: Some(account.into_owned()), commits: commits.into_owned() })
        }
        (Key::Account { id }, Value::Gone) => Some(Entry::Account { id, account: None, commits: Staged::new() }),
        (Key::SnapshotEnd, Value::SnapshotEnd { start }) => Some(Entry::SnapshotEnd { start }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::cluster::catalog::TopicId;
    use crate::coordinator::{Generation, Kind};

    #[test]
    fn the_stored_form_does_not_change_and_a_later_version_is_not_misread() {
        let partition = PartitionId { topic: TopicId(Uuid::from_bytes(*b"0123456789abcdef")), index: 3 };
        let position = Position { offset: Offset(300), leader_epoch: -1, metadata: "m".to_owned() };
        let (key, value) = (b"\x00\x01g\x100123456789abcdef\x03", b"\x00\xd8\x04\x01\x01m");
        assert_eq!(super::position("g", partition, &position), (key.to_vec(), value.to_vec()));
        assert_eq!(decode(key, value), Some(Entry::Position { group: "g", partition, position }));
        assert_eq!(decode(key, b"\x7f\xd8\x04\x01\x01m"), None);
        assert_eq!(snapshot_end(Offset(300)), (b"\x01".to_vec(), b"\x01\xd8\x04".to_vec()));

        let noted = Note { kind: Kind::consumer(), idle_since_ms: Some(300) };
        assert_eq!(note("g", &noted), (b"\x02\x01g".to_vec(), b"\x03\x01\x08consumer\x01\xd8\x04".to_vec()));
        let saved = SavedMember { epoch: Generation(3), away: true, ..SavedMember::default() };
        let (key, value) = member(&("g".to_owned(), MemberId("m".to_owned())), Some(&saved));
        assert_eq!((&key[..], &value[..]), (&b"\x03\x01g\x01m"[..], &b"\x04\0\0\0\0\0\0\0\0\0\x06\0\0\0\x01"[..]));
    }
}
