//! Writes one runner's chunks to one partition: each once, in order, and none after that runner has been fenced.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{self, BatchBuilder, Header, Record};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::spool::{Chunk, Slot, Spool};
use crate::cluster::catalog::{PartitionId, Topic};
use crate::cluster::now_ms;
use crate::models::Listener;
use crate::partition::orders::{Fence, FindHeld};
use crate::partition::{Courier, Epoch, OrderError, Scribe, Source};
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::outcome::{ID_HEADER, OutcomeId, bytes_max, check_key};
use crate::pipeline::tap::CALLER_HEADER;

/// What consumers fetch from a partition by default.
const ENTRY_BYTES: usize = 1 << 20;
/// Covers a chunk's JSON, without its id and its text.
const FRAME_BYTES: usize = 128;
/// What JSON can make of one byte.
const ESCAPE_BYTES: usize = 6;

pub struct Outlet {
    courier: Courier,
    runner: (Source, Epoch),
    partition: PartitionId,
    shared: Arc<Shared>,
    /// Where the partition ended, and when that was asked. `None` until the partition is fenced.
    end: tokio::sync::Mutex<Option<(Offset, Instant)>>,
    /// Why the writer has ended. Its runner ends too, as soon as a record hears of it.
    fault: watch::Receiver<Option<OrderError>>,
    _writer: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    spool: Mutex<Spool<Arc<Envelope>>>,
    has_text: Notify,
}

/// What all of one record's chunks have alike.
pub struct Envelope {
    id: String,
    key: Option<Bytes>,
    headers: Vec<Header>,
    text_bytes_max: usize,
    /// Told when the last has committed.
    delivered: Notify,
}

#[derive(Serialize)]
struct ChunkValue<'a> {
    id: &'a str,
    attempt: u64,
    index: u32,
    text: &'a str,
    done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'static str>,
}

impl Envelope {
    pub fn new(topic: &Topic, id: OutcomeId, record: &Record) -> Result<Envelope, Failure> {
        check_key(topic, record)?;
        let (id, key) = (id.to_string(), record.key.clone());
        let kept = record.headers.iter().filter(|it| it.key != ID_HEADER && it.key != CALLER_HEADER).cloned();
        let headers = Vec::from_iter(kept.chain([Header { key: ID_HEADER.into(), value: Some(id.clone().into()) }]));
        let bare = batch::HEADER_BYTES + batch::record_bytes_max(key.as_deref(), None, &headers);
        let text_bytes_max = bytes_max(topic).saturating_sub(bare + FRAME_BYTES + id.len()) / ESCAPE_BYTES;
        if text_bytes_max < char::MAX.len_utf8() {
            let name = &topic.name;
            let problem = format!("its key and headers leave no room for text in {name:?}; raise its max_batch_bytes");
            return Err(Failure::new(FailureKind::TooLarge, problem));
        }
        Ok(Envelope { id, key, headers, text_bytes_max, delivered: Notify::new() })
    }
}

impl Outlet {
    pub fn start(
        courier: &Courier,
        scribe: &Scribe,
        runner: (Source, Epoch),
        topic: &Topic,
        partition: PartitionId,
    ) -> Outlet {
        let (shared, (report, fault)) = (Arc::<Shared>::default(), watch::channel(None));
        let (own, scribe, entry_bytes) = (shared.clone(), scribe.clone(), bytes_max(topic).min(ENTRY_BYTES));
        let writer = tokio::spawn(async move {
            let mut left_over = None;
            loop {
                let (batch, ended) = own.gather(&mut left_over, entry_bytes);
                if batch.is_empty() {
                    own.has_text.notified().await;
                } else if let Err(error) = scribe.write_for(Some(runner), partition, batch).await {
                    report.send_replace(Some(error));
                    return;
                }
                ended.iter().for_each(|envelope| envelope.delivered.notify_one());
            }
        });
        let (courier, _writer) = (courier.clone(), AbortOnDropHandle::new(writer));
        Outlet { courier, runner, partition, shared, end: Default::default(), fault, _writer }
    }

    pub fn serves(&self, runner: (Source, Epoch)) -> bool {
        self.runner == runner
    }

    /// No chunk's attempt is over its offset plus one. So one that is over the partition's end is greater than any that
    /// a reader can have seen, from whichever runner, and no clock or stored count is needed.
    pub async fn admit(&self, envelope: Arc<Envelope>) -> Result<Slot, OrderError> {
        let (attempt, text_bytes_max) = (self.find_end().await?.0 as u64 + 1, envelope.text_bytes_max);
        Ok(self.shared.spool.lock().admit(envelope, attempt, text_bytes_max))
    }

    /// Records that ask at the same time share an answer.
    async fn find_end(&self) -> Result<Offset, OrderError> {
        let (wanted, (source, epoch)) = (Instant::now(), self.runner);
        let mut known = self.end.lock().await;
        match *known {
            Some((end, asked)) if asked > wanted => return Ok(end),
            Some(_) => {}
            None => drop(self.courier.send(self.partition, Fence { source, epoch }).await?),
        }
        let asked = Instant::now();
        Ok(known.insert((self.courier.send(self.partition, FindHeld).await?.end, asked)).0)
    }

    pub fn begin(&self, slot: Slot) -> Listener {
        let (shared, voice) = (self.shared.clone(), self.shared.spool.lock().begin(slot));
        Arc::new(move |piece| {
            if piece.choice == 0 {
                shared.spool.lock().hear(voice, piece.text);
                shared.has_text.notify_one();
            }
        })
    }

    pub fn attempt(&self, slot: Slot) -> Option<u64> {
        self.shared.spool.lock().attempt(slot)
    }

    pub async fn finish(
        &self,
        slot: Slot,
        envelope: &Envelope,
        ending: Result<&str, FailureKind>,
    ) -> Result<(), OrderError> {
        self.shared.spool.lock().finish(slot, ending);
        self.shared.has_text.notify_one();
        let mut fault = self.fault.clone();
        tokio::select! {
            biased;
            () = envelope.delivered.notified() => Ok(()),
            _ = fault.changed() => {
                Err(self.fault.borrow().clone().unwrap_or_else(|| OrderError::Unknown("its writer crashed".to_owned())))
            }
        }
    }

    pub fn abandon(&self, slot: Slot) {
        self.shared.spool.lock().abandon(slot);
    }
}

impl Shared {
    /// Gives the next write, and the records that it ends. A chunk for which it has no room is `left_over`.
    fn gather(
        &self,
        left_over: &mut Option<Chunk<Arc<Envelope>>>,
        entry_bytes: usize,
    ) -> (BatchBuilder, Vec<Arc<Envelope>>) {
        let (mut batch, mut ended, now_ms) = (BatchBuilder::new(), Vec::new(), now_ms());
        while let Some(chunk) = left_over.take().or_else(|| self.spool.lock().take()) {
            let Envelope { id, key, headers, .. } = &*chunk.owner;
            let (attempt, index, text) = (chunk.attempt, chunk.index, chunk.text.as_str());
            let error = chunk.ending.and_then(Result::err).map(FailureKind::as_str);
            let value = ChunkValue { id, attempt, index, text, done: chunk.ending.is_some(), error };
            let value = serde_json::to_vec(&value).expect("a chunk has only string keys");
            let bytes = batch::record_bytes_max(key.as_deref(), Some(&value), headers);
            if !batch.is_empty() && batch.size_bytes() + bytes > entry_bytes {
                *left_over = Some(chunk);
                break;
            }
            batch.push(now_ms, key.as_deref(), Some(&value), headers);
            ended.extend(chunk.ending.map(|_| chunk.owner.clone()));
        }
        (batch, ended)
    }
}
