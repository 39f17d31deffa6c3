//! How conversations are filed in a store.
//!
//! Each partition of the results has a queue of its turns, in the order in which they were written. So what has
//! expired is at the queues' heads, and finding it takes no look at the rest.

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::note::Turn;
use super::transcript::{Entry, Transcript, TurnId};
use super::{ConversationId, Query, Recollection};
use crate::cluster::catalog::PartitionId;
use crate::context::store::{Fault, Space, Store};

/// By conversation.
const TRANSCRIPTS: Space = Space(1);
/// JSON, by conversation and turn.
const MESSAGES: Space = Space(2);
/// By partition.
pub const QUEUES: Space = Space(3);
/// By partition and number.
const TICKETS: Space = Space(4);
const TOTALS: Space = Space(5);
/// Sweeps take a bounded number, so each new turn takes old ones out as well. Expiry then keeps up with any rate.
const EXPIRIES_PER_TURN: usize = 2;

pub struct Cabinet {
    turns_max: usize,
    ttl_ms: i64,
    pub totals: Totals,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub conversations: u64,
    pub turns: u64,
}

/// Of a turn's result.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub partition: PartitionId,
    pub offset: Offset,
    pub written_ms: i64,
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

impl Cabinet {
    pub fn open(store: &Store, turns_max: usize, ttl_ms: i64) -> Result<Cabinet, Fault> {
        Ok(Cabinet { turns_max, ttl_ms, totals: store.load(TOTALS, &[])?.unwrap_or_default() })
    }

    pub fn file(&mut self, store: &mut Store, turn: Turn, stamp: Stamp, horizon_ms: i64) -> Result<(), Fault> {
        let (Turn { conversation, id, messages }, Stamp { partition, offset, written_ms }) = (turn, stamp);
        self.expire(store, partition, horizon_ms, EXPIRIES_PER_TURN)?;
        let json = serde_json::to_vec(&messages).expect("messages are JSON");
        let mut transcript = transcript(store, conversation)?;
        let before = transcript.entries().len();
        if !transcript.add(Entry { id, partition, offset, bytes: json.len() }, self.turns_max) {
            return Ok(());
        }
        store.put(MESSAGES, &key(&(conversation, id)), json);
        if let Some(oldest) = transcript.shed(self.turns_max) {
            store.remove(MESSAGES, &key(&(conversation, oldest)));
        }
        let queue: Queue = store.load(QUEUES, &key(&partition))?.unwrap_or_default();
        store.save(TICKETS, &key(&(partition, queue.next)), &Ticket { conversation, turn: id, written_ms, offset })?;
        store.save(QUEUES, &key(&partition), &Queue { next: queue.next + 1, ..queue })?;
        self.keep(store, conversation, &transcript, before)
    }

    /// Removes turns whose results are deleted, or from before the horizon. If it meets one that is neither, it gives
    /// the time at which that was written.
    pub fn expire(
        &mut self,
        store: &mut Store,
        partition: PartitionId,
        horizon_ms: i64,
        count_max: usize,
    ) -> Result<Option<i64>, Fault> {
        let Queue { first, next } = store.load(QUEUES, &key(&partition))?.unwrap_or_default();
        for number in (first..next).take(count_max) {
            let ticket_key = key(&(partition, number));
            let ticket = store.load(TICKETS, &ticket_key)?.ok_or(Fault::Damaged("a queue lacks a ticket"))?;
            let Ticket { conversation, turn, written_ms, offset } = ticket;
            if offset >= store.floor(partition).start && written_ms >= horizon_ms {
                return Ok(Some(written_ms));
            }
            let mut transcript = transcript(store, conversation)?;
            let before = transcript.entries().len();
            if transcript.remove(turn) {
                store.remove(MESSAGES, &key(&(conversation, turn)));
                self.keep(store, conversation, &transcript, before)?;
            }
            store.remove(TICKETS, &ticket_key);
            store.save(QUEUES, &key(&partition), &Queue { first: number + 1, next })?;
        }
        Ok(None)
    }

    pub fn recall(&self, store: &Store, query: Query) -> Result<Recollection, Fault> {
        let transcript = transcript(store, query.conversation)?;
        // A rebuild would not find a result that has been deleted.
        let is_kept = |entry: &&Entry| entry.offset >= store.floor(entry.partition).start;
        let alive = Vec::from_iter(transcript.alive(query.time_ms, self.ttl_ms).iter().filter(is_kept));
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
        let (totals, after) = (&mut self.totals, transcript.entries().len());
        totals.turns = totals.turns + after as u64 - before as u64;
        totals.conversations = totals.conversations + u64::from(after > 0) - u64::from(before > 0);
        match after {
            0 => store.remove(TRANSCRIPTS, &of.0),
            _ => store.save(TRANSCRIPTS, &of.0, transcript)?,
        }
        store.save(TOTALS, &[], &*totals)
    }
}

fn transcript(store: &Store, of: ConversationId) -> Result<Transcript, Fault> {
    Ok(store.load(TRANSCRIPTS, &of.0)?.unwrap_or_default())
}

fn key(parts: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(parts).expect("a key is made of ids and numbers")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::catalog::TopicId;
    use crate::context::store::Pulse;

    #[test]
    fn old_turns_leave_as_fast_as_new_ones_come_and_the_last_by_a_sweep() {
        let home = tempfile::tempdir().unwrap();
        let mut store = Store::create(&home.path().join("chat"), Pulse::default()).unwrap();
        let mut cabinet = Cabinet::open(&store, 3, 10).unwrap();
        let partition = PartitionId { topic: TopicId::random(), index: 0 };
        for time_ms in 0..100_i64 {
            let (conversation, id) =
                (ConversationId::of(None, &key(&(time_ms / 2))), TurnId { time_ms, digest: [0; 8] });
            let stamp = Stamp { partition, offset: Offset(time_ms), written_ms: time_ms };
            // The horizon moves in steps, with each survey.
            let horizon_ms = time_ms / 10 * 10 - 10;
            cabinet.file(&mut store, Turn { conversation, id, messages: Vec::new() }, stamp, horizon_ms).unwrap();
        }
        assert_eq!((cabinet.totals.conversations, cabinet.totals.turns), (10, 20));
        assert_eq!(cabinet.expire(&mut store, partition, 95, 100), Ok(Some(95)));
        assert_eq!((cabinet.totals.conversations, cabinet.totals.turns), (3, 5));
        assert_eq!(cabinet.expire(&mut store, partition, 100, 100), Ok(None));
        store.commit().unwrap();
        for space in [TRANSCRIPTS, MESSAGES, TICKETS] {
            store.each(space, |key, _| panic!("{key:?} is left in {space:?}")).unwrap();
        }
    }
}
