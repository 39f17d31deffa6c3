//! Why a request fails, and what one that succeeds says of the parts that it could not read.

use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use crate::cluster::MetadataError;
use crate::cluster::catalog::CatalogError;
use crate::manifest::Name;
use crate::partition::OrderError;

#[derive(Debug, thiserror::Error)]
pub enum BrowseError {
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("topic {topic:?} has no partition {index}; it has {count}, numbered from 0")]
    NoPartition { topic: Name, index: u32, count: u32 },
    #[error("no record at offset {offset}: {}", absence(*offset, held))]
    NoRecord { offset: Offset, held: Range<Offset> },
    #[error("offset {offset} cannot be read yet: an open transaction holds the partition back from offset {from}")]
    HeldBack { offset: Offset, from: Offset },
    #[error("the cursor is not for this topic {0:?}, which may have been deleted and made again; ask without one")]
    ForeignCursor(Name),
    #[error("the cursor is for partition {0} alone; ask without one")]
    NarrowCursor(u32),
    #[error("the ticket is not for this pipeline {0:?}, which may have been deleted and made again")]
    ForeignTicket(Name),
    #[error("the record takes {bytes} bytes, and topic {topic:?} takes {limit}; send less, or raise max_batch_bytes")]
    TooLarge { topic: Name, bytes: usize, limit: usize },
    #[error("cannot read the partition: {0}")]
    Offline(String),
    #[error("cannot read the record: {0}")]
    Damaged(String),
    #[error("the record was refused: {0}")]
    Refused(OrderError),
    #[error("the record may or may not be stored: {0}")]
    InDoubt(String),
}

fn absence(offset: Offset, held: &Range<Offset>) -> String {
    if held.contains(&offset) {
        return "compaction has removed it, its transaction was aborted, or it is a transaction's marker".to_owned();
    }
    format!("the partition starts at {} and ends before {}", held.start, held.end)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unread {
    pub partition: u32,
    /// Those that are lost, and were passed over. Without them the whole partition is out of reach, for now.
    pub offsets: Option<Range<Offset>>,
    pub reason: String,
}

impl Unread {
    pub(super) fn for_now(partition: u32, reason: impl ToString) -> Unread {
        Unread { partition, offsets: None, reason: reason.to_string() }
    }
}
