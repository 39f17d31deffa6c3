//! Checks replicas' folders: their segments, their slots, and that these agree.

use std::path::{Path, PathBuf};

use fatwood_storage::{Flaw, FlawKind, LogError, Place, Slot};

use super::finding::{Finding, Problem, Remedy};
use super::{Verification, in_parallel};
use crate::cluster::{StartError, StoppedReplica};
use crate::manifest::Name;

pub struct Replica {
    pub folder: PathBuf,
    pub topic: Option<Name>,
    /// `None` for the metadata.
    pub partition: Option<u32>,
    /// For damage that costs entries.
    pub remedy: Remedy,
}

impl Verification {
    /// Returns those whose folders could be listed. Threads take a segment at a time, so one large log uses them all.
    pub(super) fn check_logs(&mut self, replicas: &[Replica]) -> Vec<StoppedReplica> {
        let mut opened = Vec::new();
        for (replica, outcome) in replicas.iter().zip(in_parallel(replicas, |it| StoppedReplica::open(&it.folder))) {
            match outcome {
                Ok(stopped) => opened.push((replica, stopped)),
                Err(error) => self.add(replica.unreadable(&replica.folder, &error)),
            }
        }
        let segments = opened.iter().flat_map(|(_, it)| (0..it.log.segment_count()).map(move |number| (it, number)));
        let audit = |&(it, number): &(&StoppedReplica, usize)| it.log.audit(number, it.checkpoint.unwrap_or_default());
        let mut audits = in_parallel(&Vec::from_iter(segments), audit).into_iter();

        for (replica, stopped) in &opened {
            let mut term = 0;
            for audit in audits.by_ref().take(stopped.log.segment_count()) {
                (self.segments, self.bytes) = (self.segments + 1, self.bytes + audit.bytes);
                self.records += audit.records;
                term = term.max(audit.term);
                audit.flaws.into_iter().for_each(|flaw| self.add(replica.explain(flaw, stopped)));
            }
            replica.check_slots(stopped, term).into_iter().for_each(|finding| self.add(finding));
        }
        opened.into_iter().map(|(_, stopped)| stopped).collect()
    }
}

/// Whether the folder holds nothing, as one does that has only just been made.
pub fn is_blank(stopped: &StoppedReplica) -> bool {
    stopped.log.start().is_none() && !stopped.has_voted && stopped.checkpoint.is_none() && stopped.spoilt.is_empty()
}

impl Replica {
    pub fn finding(&self, problem: Problem, file: &Path) -> Finding {
        self.name(Finding::new(problem, file, self.remedy))
    }

    fn name(&self, finding: Finding) -> Finding {
        Finding { topic: self.topic.clone(), partition: self.partition, ..finding }
    }

    fn unreadable(&self, file: &Path, error: &LogError) -> Finding {
        let remedy = if error.is_forbidden() { Remedy::Permission } else { self.remedy };
        self.name(Finding::new(Problem::Unreadable, file, remedy).because(error))
    }

    fn explain(&self, flaw: Flaw, stopped: &StoppedReplica) -> Finding {
        let (problem, remedy) = match &flaw.kind {
            FlawKind::Frames => (Problem::Checksum, self.remedy),
            FlawKind::Scattered => (Problem::Scattered, self.remedy),
            FlawKind::Batch => (Problem::BatchChecksum, self.remedy),
            FlawKind::Truncated => (Problem::Truncated, self.remedy),
            FlawKind::Lost => (Problem::Missing, self.remedy),
            FlawKind::Hole => (Problem::Gap, self.remedy),
            FlawKind::Surplus => (Problem::Surplus, self.remedy),
            FlawKind::Preamble => (Problem::Checksum, Remedy::Repaired),
            FlawKind::Index => (Problem::Index, Remedy::DeleteIndex),
            FlawKind::TornTail => (Problem::TornTail, Remedy::Cut),
            FlawKind::Unreadable(error) => return self.unreadable(&flaw.file, error),
        };
        let offsets = Some(flaw.offsets()).filter(|offsets| !offsets.is_empty());
        let must_replay = flaw.places.end.index > stopped.checkpoint.unwrap_or_default().index;
        let detail = (must_replay && problem.is_damage() && problem != Problem::BatchChecksum)
            .then(|| "no checkpoint covers this, so the node cannot open the log".to_owned());
        let bytes = Some(flaw.bytes).filter(|bytes| !bytes.is_empty());
        self.name(Finding { bytes, offsets, detail, ..Finding::new(problem, &flaw.file, remedy) })
    }

    /// `term` is the newest in the log.
    fn check_slots(&self, stopped: &StoppedReplica, term: u64) -> Vec<Finding> {
        let start = stopped.log.start();
        let is_spoilt = |slot| stopped.spoilt.iter().any(|(spoilt, _)| *spoilt == slot);
        let is_whole = start.is_some_and(|start| start.index == 0) && !stopped.log.is_compacted();
        let mut found = Vec::from_iter(stopped.spoilt.iter().map(|(slot, error)| self.spoilt(*slot, error, is_whole)));
        // A replica votes, or hears of a leader, before it takes an entry of that term.
        if term > 0 && !stopped.has_voted && !is_spoilt(Slot::Vote) {
            found.push(self.finding(Problem::Missing, &Slot::Vote.path(&self.folder)));
        }
        let covered = stopped.checkpoint.unwrap_or_default();
        let lost = match start {
            None if is_blank(stopped) && self.partition.is_some() => return found,
            None => Place::default()..covered,
            Some(_) if is_whole || is_spoilt(Slot::Checkpoint) => return found,
            Some(start) if stopped.checkpoint.is_some() && start.index <= covered.index => return found,
            Some(start) if stopped.checkpoint.is_some() => covered..start,
            Some(_) => {
                found.push(self.finding(Problem::NoCheckpoint, &Slot::Checkpoint.path(&self.folder)));
                return found;
            }
        };
        let offsets = Some(lost.start.offset..lost.end.offset).filter(|offsets| !offsets.is_empty());
        found.push(Finding { offsets, ..self.finding(Problem::NoSegment, &self.folder) });
        found
    }

    /// A log that `is_whole` has every entry as it was appended.
    fn spoilt(&self, slot: Slot, error: &StartError, is_whole: bool) -> Finding {
        let file = slot.path(&self.folder);
        match error {
            StartError::Log(LogError::DamagedFile { .. }) => {
                let can_rebuild = slot == Slot::Compaction || slot == Slot::Checkpoint && is_whole;
                self.name(Finding::whole(
                    Problem::Checksum,
                    &file,
                    if can_rebuild { Remedy::Repaired } else { self.remedy },
                ))
            }
            StartError::Log(error) => self.unreadable(&file, error),
            error => self.finding(Problem::Unreadable, &file).because(error),
        }
    }
}
