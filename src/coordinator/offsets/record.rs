//! How a committed offset is stored.
//!
//! Key and value are postcard, and each starts with a byte that gives its kind and version: add variants at the end
//! and never change one. The latest record for a key is all that counts, so the topic can be compacted. The record's
//! timestamp is the time of the commit.

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::PartitionId;
use crate::coordinator::Position;

#[derive(Serialize, Deserialize)]
enum Key<'a> {
    Position { group: &'a str, partition: PartitionId },
}

#[derive(Serialize, Deserialize)]
enum Value<'a> {
    Position { offset: Offset, leader_epoch: i32, metadata: &'a str },
}

/// The record's key and value.
pub fn encode(group: &str, partition: PartitionId, position: &Position) -> (Vec<u8>, Vec<u8>) {
    let Position { offset, leader_epoch, ref metadata } = *position;
    let key = postcard::to_stdvec(&Key::Position { group, partition });
    let value = postcard::to_stdvec(&Value::Position { offset, leader_epoch, metadata });
    (key.expect("plain data always encodes"), value.expect("plain data always encodes"))
}

pub fn decode<'a>(key: &'a [u8], value: &[u8]) -> Option<(&'a str, PartitionId, Position)> {
    let Key::Position { group, partition } = postcard::from_bytes(key).ok()?;
    let Value::Position { offset, leader_epoch, metadata } = postcard::from_bytes(value).ok()?;
    Some((group, partition, Position { offset, leader_epoch, metadata: metadata.to_owned() }))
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
        assert_eq!(encode("g", partition, &position), (key.to_vec(), value.to_vec()));
        assert_eq!(decode(key, value), Some(("g", partition, position)));
        assert_eq!(decode(key, b"\x01\xd8\x04\x01\x01m"), None);
    }
}
