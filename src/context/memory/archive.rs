//! A pipeline's conversations in a store, folded from its results.
//!
//! Each partition of the results has a queue of its turns, in the order in which they were written. So what has
//! expired is at the queues' heads, and finding it takes no look at the rest.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};

use super::horizon::{Horizon, Survey};
use super::note::Turn;
use super::transcript::{Entry, Transcript, TurnId};
use super::{ConversationId, Query, Recollection};
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId};
use crate::context::follow::{Assignment, Fold, Ground};
use crate::context::store::{Fault, Space, Store};
use crate::manifest::MemorySpec;
use crate::partition::Mark;

/// By conversation.
const TRANSCRIPTS: Space = Space(1);
/// JSON, by conversation and turn.
const MESSAGES: Space = Space(2);
/// By partition.
const QUEUES: Space = Space(3);
/// By partition and number.
const TICKETS: Space = Space(4);
const TOTALS: Space = Space(5);
/// For one partition in one sweep, during which nothing is recalled.
const EXPIRIES_MAX: usize = 2048;

pub struct Archive {
    terms: Terms,
    horizon: Horizon,
    figures: Figures,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Terms {
    pub pipeline: PipelineId,
    pub spec: MemorySpec,
}

#[derive(Clone, Default)]
pub struct Figures {
    pub totals: Totals,
    pub usage: Arc<Usage>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub conversations: u64,
    pub turns: u64,
}

/// In turns.
#[derive(Default)]
pub struct Usage {
    pub recalled: AtomicU64,
    pub dropped: AtomicU64,
}

/// The numbers of a partition's tickets.
#[derive(Default, Serialize, Deserialize)]
struct Queue {
    first: u64,
    next: u64,
}

/// It stays in its queue even if later turns push its own out.
#[derive(Serialize, Deserialize)]
struct Ticket {
    conversation: ConversationId,
    turn: TurnId,
    /// These two are its result's. A turn's own time is its producer's, whose clock may be far behind.
    written_ms: i64,
    offset: Offset,
}

impl Fold for Archive {
    const KIND: &'static str = "memory";
    const FORMAT: u32 = 1;
    const SWEPT: Space = QUEUES;
    const SWEEP_PERIOD: Option<Duration> = Some(Duration::from_secs(2));
    /// Another writer's open transaction would otherwise hide the results that follow it.
    const AWAITS_TRANSACTIONS: bool = true;
    type Terms = Terms;
    type Figures = Figures;

    fn wanted(catalog: &Catalog) -> Vec<Assignment<Terms>> {
        let assignment = |pipeline: &Pipeline| {
            let terms = Terms { pipeline: pipeline.id, spec: pipeline.spec.memory? };
            let mut topics = Vec::from_iter(catalog.result_topics(pipeline).into_iter().map(|topic| topic.id));
            topics.sort_unstable();
            Some(Assignment { id: pipeline.name.to_string(), name: pipeline.name.clone(), topics, terms })
        };
        catalog.pipelines.values().filter_map(assignment).collect()
    }

    async fn begin(assignment: &Assignment<Terms>, ground: &Ground) -> Mark {
        assignment.terms.survey(ground).find_ms().await.map_or(Mark::START, |time_ms| Mark::Time(time_ms.max(0)))
    }

    fn open(assignment: &Assignment<Terms>, ground: &Ground, store: &Store) -> Result<Archive, Fault> {
        let (terms, totals) = (assignment.terms, store.load(TOTALS, &[])?.unwrap_or_default());
        Ok(Archive {
            terms,
            horizon: Horizon::new(terms.survey(ground)),
            figures: Figures { totals, ..Figures::default() },
        })
    }

    fn apply(&mut self, store: &mut Store, partition: PartitionId, record: &Record) -> Result<(), Fault> {
        let Some(Turn { conversation, id, messages }) = Turn::read(record, self.terms.pipeline) else { return Ok(()) };
        let (json, turns_max) =
            (serde_json::to_vec(&messages).expect("messages are JSON"), self.terms.spec.turns as usize);
        let mut transcript = transcript(store, conversation)?;
        let before = transcript.entries().len();
        if !transcript.add(Entry { id, partition, offset: record.offset, bytes: json.len() }, turns_max) {
            return Ok(());
        }
        store.put(MESSAGES, &key(&(conversation, id)), json);
        if let Some(oldest) = transcript.shed(turns_max) {
            store.remove(MESSAGES, &key(&(conversation, oldest)));
        }
        let queue: Queue = store.load(QUEUES, &key(&partition))?.unwrap_or_default();
        let ticket = Ticket { conversation, turn: id, written_ms: record.timestamp, offset: record.offset };
        store.save(TICKETS, &key(&(partition, queue.next)), &ticket)?;
        store.save(QUEUES, &key(&partition), &Queue { next: queue.next + 1, ..queue })?;
        self.keep(store, conversation, &transcript, before)
    }

    fn sweep(&mut self, store: &mut Store, queue_key: &[u8]) -> Result<(), Fault> {
        let partition: PartitionId = postcard::from_bytes(queue_key)?;
        let Some(Queue { first, next }) = store.load(QUEUES, queue_key)? else { return Ok(()) };
        for number in (first..next).take(EXPIRIES_MAX) {
            let ticket_key = key(&(partition, number));
            let ticket = store.load(TICKETS, &ticket_key)?.ok_or(Fault::Damaged("a queue lacks a ticket"))?;
            let Ticket { conversation, turn, written_ms, offset } = ticket;
            if offset >= store.floor(partition).start && !self.horizon.has_passed(written_ms) {
                break;
            }
            let mut transcript = transcript(store, conversation)?;
            let before = transcript.entries().len();
            if transcript.remove(turn) {
                store.remove(MESSAGES, &key(&(conversation, turn)));
                self.keep(store, conversation, &transcript, before)?;
            }
            store.remove(TICKETS, &ticket_key);
            store.save(QUEUES, queue_key, &Queue { first: number + 1, next })?;
        }
        Ok(())
    }

    fn figures(&self) -> Figures {
        self.figures.clone()
    }
}

impl Archive {
    pub fn recall(&self, store: &Store, query: Query) -> Result<Recollection, Fault> {
        let transcript = transcript(store, query.conversation)?;
        // A rebuild would not find a result that has been deleted.
        let is_kept = |entry: &&Entry| entry.offset >= store.floor(entry.partition).start;
        let alive = Vec::from_iter(transcript.alive(query.time_ms, self.terms.ttl_ms()).iter().filter(is_kept));
        let (mut turns, mut bytes) = (Vec::new(), 0);
        for entry in alive.iter().rev().take(query.turns_max) {
            bytes += entry.bytes;
            if bytes > query.bytes_max {
                break;
            }
            let json = store.get(MESSAGES, &key(&(query.conversation, entry.id)))?;
            let messages = json.and_then(|json| serde_json::from_slice(&json).ok());
            turns.push(messages.ok_or(Fault::Damaged("a turn lacks its messages"))?);
        }
        turns.reverse();
        Ok(Recollection { turns, alive: alive.len(), next_ms: transcript.next_ms(query.time_ms) })
    }

    /// Stores a transcript that had `before` turns.
    fn keep(
        &mut self,
        store: &mut Store,
        of: ConversationId,
        transcript: &Transcript,
        before: usize,
    ) -> Result<(), Fault> {
        let (totals, after) = (&mut self.figures.totals, transcript.entries().len());
        totals.turns = totals.turns + after as u64 - before as u64;
        totals.conversations = totals.conversations + u64::from(after > 0) - u64::from(before > 0);
        match after {
            0 => store.remove(TRANSCRIPTS, &of.0),
            _ => store.save(TRANSCRIPTS, &of.0, transcript)?,
        }
        store.save(TOTALS, &[], &*totals)
    }
}

impl Terms {
    fn ttl_ms(&self) -> i64 {
        self.spec.ttl.0.as_millis().try_into().unwrap_or(i64::MAX)
    }

    fn survey(&self, ground: &Ground) -> Survey {
        Survey { ground: ground.clone(), pipeline: self.pipeline, ttl_ms: self.ttl_ms() }
    }
}

fn transcript(store: &Store, of: ConversationId) -> Result<Transcript, Fault> {
    Ok(store.load(TRANSCRIPTS, &of.0)?.unwrap_or_default())
}

fn key(parts: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(parts).expect("a key is made of ids and numbers")
}
