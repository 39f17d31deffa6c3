//! What a table keeps of its topic: each key's latest record as it was written, and some counts.

use std::collections::BTreeSet;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::latest::{self, Shift, Version};
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};
use crate::context::follow::{Assignment, Fold, Ground};
use crate::context::store::{Fault, Space, Store};
use crate::manifest::{Format, TableSpec};
use crate::record::schemas::{Frame, Part};
use crate::record::{DecodeError, Decoded};

const COUNTS: Space = Space(1);
/// Each costs a question to the metadata's leader, and any binary key may seem to name one.
const UNKNOWN_SCHEMAS_MAX: usize = 256;

pub struct Rows {
    topic: TopicId,
    spec: TableSpec,
    metadata: Metadata,
    counts: Counts,
    unknown_schemas: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub rows: u64,
    /// The rows that could not be decoded when they were read.
    pub undecodable: u64,
    /// Keys that have records in more than one partition.
    pub split_keys: u64,
    /// Records without a key, which were passed over.
    pub keyless: u64,
}

#[derive(Debug)]
pub struct Row {
    pub value: Decoded,
    pub partition: u32,
    pub offset: Offset,
    pub timestamp: i64,
}

#[derive(Debug)]
pub struct Undecodable {
    pub partition: u32,
    pub offset: Offset,
    pub cause: DecodeError,
}

/// It is decoded at each look-up, so a schema that is imported or extended later applies to it.
#[derive(Serialize, Deserialize)]
struct Kept {
    was_undecodable: bool,
    schema_header: Option<Bytes>,
    value: Bytes,
}

impl Fold for Rows {
    const KIND: &'static str = "table";
    const FORMAT: u32 = 1;
    const SWEPT: Space = latest::SPACE;

    type Terms = TableSpec;
    type Figures = Counts;

    fn wanted(catalog: &Catalog) -> Vec<Assignment<TableSpec>> {
        let assignments = catalog.tables.values().filter_map(|table| {
            let topics = vec![catalog.topics.get(&table.spec.topic)?.id];
            Some(Assignment { id: table.name.to_string(), name: table.name.clone(), topics, terms: table.spec.clone() })
        });
        assignments.collect()
    }

    fn open(assignment: &Assignment<TableSpec>, ground: &Ground, store: &Store) -> Result<Rows, Fault> {
        Ok(Rows {
            topic: assignment.topics[0],
            spec: assignment.terms.clone(),
            metadata: ground.metadata.clone(),
            counts: store.load(COUNTS, &[])?.unwrap_or_default(),
            unknown_schemas: BTreeSet::new(),
        })
    }

    fn apply(&mut self, store: &mut Store, partition: PartitionId, record: &Record) -> Result<(), Fault> {
        self.await_schemas(record);
        let Some(key) = self.key_of(record) else {
            self.counts.keyless += 1;
            return Ok(());
        };
        let kept = record.value.clone().map(|value| {
            let header = record.headers.iter().rfind(|header| header.key == Part::Value.header());
            let schema_header = header.and_then(|header| header.value.clone());
            Kept { was_undecodable: self.decode(record).is_err(), schema_header, value }
        });
        let value = kept.map(|kept| postcard::to_stdvec(&kept)).transpose()?.map(Bytes::from);
        let version = Version { partition: partition.index, offset: record.offset, timestamp: record.timestamp, value };
        self.counts.note(&latest::put(store, &key, version)?)
    }

    fn sweep(&mut self, store: &mut Store, key: &[u8]) -> Result<(), Fault> {
        self.counts.note(&latest::sweep(store, self.topic, key)?)
    }

    fn finish(&mut self, store: &mut Store) -> Result<(), Fault> {
        store.save(COUNTS, &[], &self.counts)
    }

    fn figures(&self) -> Counts {
        self.counts
    }
}

impl Rows {
    pub fn get(&self, store: &Store, key: &[u8]) -> Result<Option<Result<Row, Undecodable>>, Fault> {
        let Some(Version { partition, offset, timestamp, value: Some(kept) }) = latest::get(store, self.topic, key)?
        else {
            return Ok(None);
        };
        let Kept { schema_header, value, .. } = postcard::from_bytes(&kept)?;
        let header = schema_header.map(|value| Header { key: Part::Value.header().into(), value: Some(value) });
        let record = Record { offset, timestamp, key: None, value: Some(value), headers: Vec::from_iter(header) };
        Ok(Some(match self.decode(&record) {
            Ok(value) => Ok(Row { value, partition, offset, timestamp }),
            Err(cause) => Err(Undecodable { partition, offset, cause }),
        }))
    }

    fn decode(&self, record: &Record) -> Result<Decoded, DecodeError> {
        Decoded::of(record, self.spec.format, &self.spec.topic, || self.metadata.catalog().schemas.clone())
    }

    /// A key that names a schema is known by what it says: a string by its text, and anything else by its JSON.
    fn key_of(&self, record: &Record) -> Option<Bytes> {
        let framed =
            Frame::of(record, Part::Key).and_then(|key| key.decode(&self.metadata.catalog().schemas, None).ok());
        match framed {
            Some(key) => Some(serde_json::from_slice::<String>(&key.json).map_or(key.json, String::into_bytes).into()),
            None => record.key.clone(),
        }
    }

    /// A record can arrive before the schema that its producer registered on another node.
    fn await_schemas(&mut self, record: &Record) {
        let value = Frame::of(record, Part::Value).filter(|_| self.spec.format != Format::Text);
        for frame in Frame::of(record, Part::Key).into_iter().chain(value) {
            if frame.schema(&self.metadata.catalog().schemas).is_none()
                && self.unknown_schemas.len() < UNKNOWN_SCHEMAS_MAX
                && self.unknown_schemas.insert(frame.label.to_string())
            {
                Handle::current().block_on(self.metadata.catch_up());
                if frame.schema(&self.metadata.catalog().schemas).is_some() {
                    self.unknown_schemas.remove(&frame.label.to_string());
                }
            }
        }
    }
}

impl Counts {
    fn note(&mut self, Shift { before, after, split }: &Shift) -> Result<(), Fault> {
        let is_undecodable = |winner: &Option<Version>| match winner.as_ref().and_then(|it| it.value.as_deref()) {
            // Only the first field of what is kept.
            Some(kept) => postcard::from_bytes::<bool>(kept),
            None => Ok(false),
        };
        let shift = |count: &mut u64, was: bool, is: bool| *count = *count + u64::from(is) - u64::from(was);
        shift(&mut self.rows, before.is_some(), after.is_some());
        shift(&mut self.undecodable, is_undecodable(before)?, is_undecodable(after)?);
        shift(&mut self.split_keys, split.0, split.1);
        Ok(())
    }
}
