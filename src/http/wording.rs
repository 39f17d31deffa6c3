//! Counts and lists as they stand in a sentence.

use crate::cluster::NodeId;

pub fn partitions(count: usize) -> String {
    if count == 1 { "1 partition".to_owned() } else { format!("{count} partitions") }
}

/// Such as "node 2", or "nodes 1, 2 and 3".
pub fn nodes(ids: &[NodeId]) -> String {
    match ids.split_last() {
        None => "no node".to_owned(),
        Some((only, [])) => format!("node {only}"),
        Some((last, rest)) => {
            format!("nodes {} and {last}", Vec::from_iter(rest.iter().map(NodeId::to_string)).join(", "))
        }
    }
}
