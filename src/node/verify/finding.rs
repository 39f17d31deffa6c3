//! One thing that is wrong with a folder or worth knowing about it, and what to do.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::Path;

use fatwood_storage::Offset;
use serde::{Serialize, Serializer};

use crate::manifest::Name;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub problem: Problem,
    pub file: String,
    pub bytes: Option<Range<u64>>,
    pub topic: Option<Name>,
    pub partition: Option<u32>,
    /// The records that cannot be read.
    pub offsets: Option<Range<Offset>>,
    pub detail: Option<String>,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Checksum,
    Scattered,
    BatchChecksum,
    Truncated,
    Missing,
    Gap,
    Surplus,
    Index,
    NoSegment,
    NoCheckpoint,
    NoReplica,
    Garbled,
    Mismatch,
    Unreadable,
    Unfinished,
    TornTail,
    NotYetMade,
    Unknown,
    SetAside,
    NoMember,
}

impl Problem {
    pub fn is_damage(self) -> bool {
        use Problem::*;
        !matches!(self, TornTail | NotYetMade | Unknown | SetAside | NoMember)
    }

    fn words(self) -> &'static str {
        match self {
            Problem::Checksum => "a checksum fails",
            Problem::Scattered => "many more checksums fail, with intact records between them",
            Problem::BatchChecksum => "a batch fails its CRC-32C",
            Problem::Truncated => "the file is cut short",
            Problem::Missing => "it is missing",
            Problem::Gap => "what should follow this file's last entry is missing",
            Problem::Surplus => "the file goes on past the start of the next segment",
            Problem::Index => "the index fails its checksum, or does not fit its segment",
            Problem::NoSegment => "segments are missing",
            Problem::NoCheckpoint => "it is missing, and the log does not reach back far enough to rebuild it",
            Problem::NoReplica => "the metadata places this partition here, and its folder is missing or empty",
            Problem::Garbled => "it does not hold what Fatwood wrote",
            Problem::Mismatch => "it contradicts the rest of the folder",
            Problem::Unreadable => "it could not be checked",
            Problem::Unfinished => "the node will not start",
            Problem::TornTail => "an unfinished write, as a crash leaves",
            Problem::NotYetMade => "the node stopped before it had made this new partition",
            Problem::Unknown => "the metadata does not know this partition, so it is kept but not served",
            Problem::SetAside => "a damaged replica that was replaced; it was not checked, and can be deleted",
            Problem::NoMember => "the node had not finished joining its cluster, or was removed from it",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    Restore,
    Refill,
    AwaitCopy,
    Rejoin,
    DeleteIndex,
    Repaired,
    Format,
    FetchModel,
    Recover,
    Permission,
    Cut,
    Start,
    None,
}

impl Remedy {
    /// Whether the damage that it is for costs nothing.
    pub fn is_trifling(self) -> bool {
        matches!(self, Remedy::DeleteIndex | Remedy::Repaired)
    }

    fn words(self) -> Option<&'static str> {
        Some(match self {
            Remedy::Restore => "No other node can replace this. Restore it from a backup.",
            Remedy::Refill => {
                "Other nodes hold this partition. While they are healthy, move its folder away and start this node, \
                 which copies it again."
            }
            Remedy::AwaitCopy => "Other nodes hold this partition. Start this node, which copies it from them.",
            Remedy::Rejoin => {
                "If the other nodes have a majority and every partition, empty this data folder and join again. \
                 Otherwise restore it from a backup."
            }
            Remedy::DeleteIndex => "Nothing is lost. Delete the file, and the node rebuilds it.",
            Remedy::Repaired => "Nothing is lost. The node repairs this when it starts.",
            Remedy::Format => {
                "If a restore was interrupted, run it again. Otherwise copy this file from any other data folder."
            }
            Remedy::FetchModel => "The node discards this copy of a model when it loads it, and fetches another.",
            Remedy::Recover => "Until then, the other findings may be wrong.",
            Remedy::Permission => "Run this as the node's user, or as root.",
            Remedy::Cut => "This is not damage. The node cuts it off when it starts.",
            Remedy::Start => "It does so when it starts.",
            Remedy::None => return None,
        })
    }
}

impl Serialize for Remedy {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.words().serialize(output)
    }
}

impl Finding {
    pub fn new(problem: Problem, file: &Path, remedy: Remedy) -> Finding {
        let file = file.display().to_string();
        Finding { problem, file, bytes: None, topic: None, partition: None, offsets: None, detail: None, remedy }
    }

    /// For a file that is checked as one piece.
    pub fn whole(problem: Problem, file: &Path, remedy: Remedy) -> Finding {
        let bytes = file.metadata().ok().map(|found| 0..found.len()).filter(|bytes| !bytes.is_empty());
        Finding { bytes, ..Finding::new(problem, file, remedy) }
    }

    pub fn because(self, detail: impl Display) -> Finding {
        Finding { detail: Some(detail.to_string()), ..self }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", if self.problem.is_damage() { "damaged" } else { "note" }, self.file)?;
        if let Some(bytes) = &self.bytes {
            write!(f, ", {}", span("byte", bytes.start, bytes.end - 1))?;
        }
        write!(f, ": {}", self.problem.words())?;
        if let Some(detail) = &self.detail {
            write!(f, " ({detail})")?;
        }
        if let Some(partition) = self.partition {
            let topic = self.topic.as_ref().map_or("an unknown topic".to_owned(), |name| format!("topic {name}"));
            write!(f, "\n  In {topic}, partition {partition}")?;
            match &self.offsets {
                Some(lost) => write!(f, ", {} cannot be read.", span("offset", lost.start.0, lost.end.0 - 1))?,
                None => f.write_str(".")?,
            }
        }
        self.remedy.words().map_or(Ok(()), |words| write!(f, "\n  {words}"))
    }
}

fn span<T: Display + PartialEq>(noun: &str, first: T, last: T) -> String {
    if first == last { format!("{noun} {first}") } else { format!("{noun}s {first} to {last}") }
}
