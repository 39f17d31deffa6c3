//! The header that each copy gains, `CLUSTER/TOPIC/PARTITION/OFFSET/LOG`. Those of earlier copies stay before it.

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use uuid::Uuid;

use crate::partition::Incarnation;

const NAME: &str = "fatwood.origin";

/// A stretch of one partition in which no offset has ever meant two records.
pub struct Origin {
    before_offset: String,
    after_offset: String,
}

impl Origin {
    pub fn new(place: &Place, partition: u32, topic: Uuid, incarnation: Option<Incarnation>) -> Origin {
        let (high, low) = topic.as_u64_pair();
        let log = high ^ low ^ incarnation.map_or(0, |Incarnation(number)| number.into());
        Origin { before_offset: format!("{}{partition}/", place.0), after_offset: format!("/{log:016x}") }
    }

    pub fn stamp(&self, record: &mut Record) {
        let Offset(offset) = record.offset;
        let value = [&self.before_offset, &offset.to_string(), &self.after_offset].map(String::as_bytes).concat();
        record.headers.push(Header { key: Bytes::from_static(NAME.as_bytes()), value: Some(value.into()) });
    }
}

/// One topic of one cluster. The cluster alone would not do: a result keeps its input's headers, and may go back.
pub struct Place(String);

impl Place {
    pub fn new(cluster: &str, topic: &str) -> Place {
        Place(format!("{cluster}/{topic}/"))
    }

    /// Whether a mirror has copied the record from here, however many copies ago.
    pub fn has_had(&self, record: &Record) -> bool {
        let mut origins = record.headers.iter().filter(|header| header.key == NAME).flat_map(|header| &header.value);
        origins.any(|origin| origin.starts_with(self.0.as_bytes()))
    }
}
