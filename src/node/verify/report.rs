//! What a check of a folder found. It displays as each finding, and then a line that sums them up.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use serde::Serialize;

use super::finding::Finding;
use crate::cluster::NodeId;

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    folder: String,
    pub(super) node: Option<NodeId>,
    pub(super) partitions: usize,
    pub(super) segments: usize,
    /// Those that are intact.
    pub(super) records: u64,
    /// Of segments and of models' files.
    pub(super) bytes: u64,
    pub(super) faults: Vec<Finding>,
    /// What is unusual, but no damage.
    notes: Vec<Finding>,
}

impl Verification {
    pub(super) fn new(folder: &Path) -> Verification {
        Verification { folder: folder.display().to_string(), ..Verification::default() }
    }

    pub(super) fn add(&mut self, finding: Finding) {
        if finding.problem.is_damage() { self.faults.push(finding) } else { self.notes.push(finding) }
    }

    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.notes.iter().chain(&self.faults).try_for_each(|finding| writeln!(f, "{finding}"))?;
        if self.is_sound() {
            write!(f, "{} is sound:", self.folder)?;
        } else {
            let files = BTreeSet::from_iter(self.faults.iter().map(|fault| &fault.file)).len();
            write!(
                f,
                "{} has {} in {}. Checked:",
                self.folder,
                count(self.faults.len(), "fault"),
                count(files, "file")
            )?;
        }
        let (records, partitions) =
            (count(self.records as usize, "intact record"), count(self.partitions, "partition"));
        write!(f, " {records} in {partitions}, {}, {}.", count(self.segments, "segment"), ByteSize(self.bytes))
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
