//! Dead letters: records that the filter fails on, or the far side refuses. They are written before any progress passes
//! them, so a crash can repeat one and cannot lose it.

use bytes::Bytes;
use fatwood_storage::batch::{BatchBuilder, Header, Record, record_bytes_max};

use super::fault::Fault;
use super::shift::Shift;
use crate::cluster::now_ms;
use crate::manifest::Direction;

const BATCH_BYTES: usize = 1 << 20;
/// An error may quote the value that caused it.
const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Complaint {
    /// One of the kinds of a pipeline's dead letters.
    pub kind: &'static str,
    message: String,
}

pub struct Letter {
    pub partition: u32,
    pub record: Record,
    pub complaint: Complaint,
}

impl Complaint {
    pub fn new(kind: &'static str, cause: impl ToString) -> Complaint {
        let mut message = cause.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        Complaint { kind, message }
    }
}

pub fn bytes_of(record: &Record) -> usize {
    record_bytes_max(record.key.as_deref(), record.value.as_deref(), &record.headers)
}

impl Shift<'_> {
    pub async fn post(&self, letters: Vec<Letter>) -> Result<(), Fault> {
        let (site, mirror, mut batch) = (&self.crew.site, &self.crew.mirror, BatchBuilder::new());
        let mut letters =
            letters.into_iter().map(|letter| self.seal(letter)).collect::<Vec<_>>().into_iter().peekable();
        while let Some(Record { key, value, headers, .. }) = letters.next() {
            batch.push(now_ms(), key.as_deref(), value.as_deref(), &headers);
            if letters.peek().is_none_or(|next| batch.size_bytes() + bytes_of(next) > BATCH_BYTES) {
                let first = site.metadata.catalog().topics.get(&mirror.dead_letter).and_then(|it| it.partition(0));
                site.scribe.write(first.ok_or(Fault::Outdated)?, std::mem::take(&mut batch)).await?;
            }
        }
        Ok(())
    }

    fn seal(&self, Letter { partition, mut record, complaint }: Letter) -> Record {
        let source = match self.flow.direction {
            Direction::Push => self.flow.topic.to_string(),
            Direction::Pull => self.far.name.clone(),
        };
        let added = [
            ("fatwood.mirror", format!("{}/{}", self.crew.mirror.name, self.flow.direction)),
            ("fatwood.error.kind", complaint.kind.to_owned()),
            ("fatwood.error.message", complaint.message),
            ("__connect.errors.topic", source),
            ("__connect.errors.partition", partition.to_string()),
            ("__connect.errors.offset", record.offset.to_string()),
        ];
        record.headers.extend(added.map(|(name, value)| Header { key: Bytes::from(name), value: Some(value.into()) }));
        record
    }
}
