//! A stopped replica's folder, read and taken over without Raft, for a group that has lost its majority. Blocks.

use std::collections::BTreeSet;
use std::path::Path;

use fatwood_storage::{Log, LogOptions, Slot, TailCache};
use openraft::{EntryPayload, LogIdOptionExt, Membership};

use super::format::{self, StoredVote};
use super::log_store::READ_BYTES_MAX;
use super::{Baseline, LogId, Proposal, StartError, StateMachine, checkpoint};
use crate::cluster::{NodeId, Term};

pub struct Remains(Log);

impl Remains {
    /// Makes an empty log if there is none.
    pub fn open(folder: &Path) -> Result<Remains, StartError> {
        Ok(Remains(Log::open(folder, LogOptions { cache: TailCache::new(0), ..LogOptions::default() })?.0))
    }

    pub fn log(&self) -> &Log {
        &self.0
    }

    /// Applies every entry, since no one is left to say which were committed. Returns the newest term that it has seen.
    pub fn replay(&self, machine: &mut dyn StateMachine) -> Result<Term, StartError> {
        let mut last = None;
        if let Some(checkpoint) = checkpoint::recover(&self.0)? {
            machine.restore(&checkpoint.snapshot.state)?;
            last = checkpoint.meta.last_log_id;
        }
        while last.next_index() < self.0.next_index() {
            let entries = self.0.entries(last.next_index()..self.0.next_index(), READ_BYTES_MAX)?;
            if entries.is_empty() {
                return Err(StartError::MissingEntry { index: last.next_index() });
            }
            for entry in entries {
                let entry = format::decode_entry(entry)?;
                if let EntryPayload::Normal(proposal) = &entry.payload {
                    machine.apply(proposal)?;
                }
                last = Some(entry.log_id);
            }
        }
        // A vote that cannot be read is about to be replaced, and is no reason to give up the records.
        let vote = self.0.load(Slot::Vote).ok().flatten().as_deref().map(format::decode_vote).transpose()?;
        let terms = [vote.map(|vote| vote.leader_id.term), last.map(|last| last.leader_id.term)];
        Ok(Term(terms.into_iter().flatten().max().unwrap_or(0)))
    }

    /// Gives a log that was filled from a backup its checkpoint. Retention may have left no entry to fill it with.
    pub fn rest_on(&self, baseline: &Baseline) -> Result<(), StartError> {
        if self.0.last().is_none() {
            let (point, _) = baseline.decode()?;
            self.0.reset(point.index, point.offset)?;
        }
        self.0.save(Slot::Checkpoint, &baseline.0)?;
        checkpoint::recover(&self.0).map(drop)
    }

    /// Appends `proposals` and a membership of `node` alone, as if it had been elected in `term`. At its next start it
    /// elects itself, and so commits all that the log holds.
    pub fn seize(&self, node: NodeId, term: Term, proposals: Vec<Proposal>) -> Result<(), StartError> {
        // The vote first: no entry may be of a later term than it.
        self.0.save(Slot::Vote, &format::encode_vote(&StoredVote::V1 { term: term.0, node, elected: true }.into()))?;
        let alone = EntryPayload::Membership(Membership::new_with_defaults(vec![BTreeSet::from([node])], []));
        let payloads = [alone].into_iter().chain(proposals.into_iter().map(EntryPayload::Normal));
        let entry = |(index, payload)| openraft::Entry { log_id: LogId::new_term_index(term.0, index), payload };
        let entries = (self.0.next_index()..).zip(payloads).map(entry).collect();
        self.0.append(&format::encode_entries(entries, self.0.next_offset()))?;
        Ok(self.0.sync()?)
    }
}
