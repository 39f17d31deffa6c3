//! How a committed offset is stored.
//!
//! Key and value are postcard, and each starts with a byte that gives its kind and version: add variants at the end
//! and never change one. The latest record for a key is all that counts, so a snapshot is the same records
//! once more, and then one that says where they began.

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::PartitionId;
use crate::coordinator::Position;

#[derive(Serialize, Deserialize)]
enum Key<'a> {
    Position { group: &'a str, partition: PartitionId },
    SnapshotEnd,
}

#[derive(Serialize, Deserialize)]
enum Value<'a> {
    Position { offset: Offset, leader_epoch: i32, metadata: &'a str },
    SnapshotEnd { start: Offset },
}

#[derive(Debug, PartialEq)]
pub enum Entry<'a> {
    Position { group: &'a str, partition: PartitionId, position: Position },
    SnapshotEnd { start: Offset },
}

/// A record's key and value.
pub type Encoded = (Vec<u8>, Vec<u8>);

pub fn position(group: &str, partition: PartitionId, position: &Position) -> Encoded {
    let Position { offset, leader_epoch, ref metadata } = *position;
    encode(&Key::Position { group, partition }, &Value::Position { offset, leader_epoch, metadata })
}

pub fn snapshot_end(start: Offset) -> Encoded {
    encode(&Key::SnapshotEnd, &Value::SnapshotEnd { start })
}

fn encode(key: &Key, value: &Value) -> Encoded {
    let (key, value) = (postcard::to_stdvec(key), postcard::to_stdvec(value));
    (key.expect("plain data always encodes"), value.expect("plain data always encodes"))
}

pub fn decode<'a>(key: &'a [u8], value: &[u8]) -> Option<Entry<'a>> {
    match (postcard::from_bytes(key).ok()?, postcard::from_bytes(value).ok()?) {
        (Key::Position { group, partition }, Value::Position { offset, leader_epoch, metadata }) => {
            let position = Position { offset, leader_epoch, metadata: metadata.to_owned() };
            Some(Entry::Position { group, partition, position })
        }
        (Key::SnapshotEnd, Value::SnapshotEnd { start }) => Some(Entry::SnapshotEnd { start }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::cluster::catalog::TopicId;

    #[test]
    fn the_stored_form_does_not_change_and_a_later_version_is_not_misread() {
        let partition = PartitionId { topic: TopicId(Uuid::from_bytes(*b"0123456789abcdef")), index: 3 };
        let position = Position { offset: Offset(300), leader_epoch: -1, metadata: "m".to_owned() };
        let (key, value) = (b"\x00\x01g\x100123456789abcdef\x03", b"\x00\xd8\x04\x01\x01m");
        assert_eq!(super::position("g", partition, &position), (key.to_vec(), value.to_vec()));
        assert_eq!(decode(key, value), Some(Entry::Position { group: "g", partition, position }));
        assert_eq!(decode(key, b"\x02\xd8\x04\x01\x01m"), None);
        assert_eq!(snapshot_end(Offset(300)), (b"\x01".to_vec(), b"\x01\xd8\x04".to_vec()));
    }
}
