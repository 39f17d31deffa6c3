//! What Kafka's consumers put in the bytes that the classic protocol carries for them. Every version of each form
//! starts the same way, and `None` says that the bytes are something else.

use std::collections::BTreeSet;

use bytes::Buf;

use crate::cluster::catalog::{Catalog, PartitionId};

pub fn subscribed_topics(mut metadata: &[u8]) -> Option<BTreeSet<&str>> {
    let _version = metadata.try_get_i16().ok()?;
    (0..metadata.try_get_u32().ok()?).map(|_| string(&mut metadata)).collect()
}

/// Those that exist.
pub fn assigned_partitions(mut assignment: &[u8], catalog: &Catalog) -> Option<BTreeSet<PartitionId>> {
    let _version = assignment.try_get_i16().ok()?;
    let mut partitions = BTreeSet::new();
    for _ in 0..assignment.try_get_u32().ok()? {
        let topic = catalog.topics.get(string(&mut assignment)?);
        for _ in 0..assignment.try_get_u32().ok()? {
            let index = assignment.try_get_u32().ok()?;
            partitions.extend(topic.and_then(|topic| topic.partition(index)));
        }
    }
    Some(partitions)
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u16().ok()?;
    str::from_utf8(bytes.split_off(..usize::from(length))?).ok()
}
