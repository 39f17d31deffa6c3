//! What an operator reads before agreeing to a recovery, and compares to choose among survivors.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use super::Recovery;
use crate::cluster::catalog::Topic;
use crate::cluster::now_ms;
use crate::coordinator::Overshoots;
use crate::partition::Holding;

const LOSSES: &str = "\
What may be lost:
- Records past these ends, though they were acknowledged. New records will take their offsets.
- Results and dead letters. Input whose outcome is missing is answered again where that can be told; the other
  missing outcomes stay lost.
- Committed offsets, so groups may read records again.
- Changes to topics, models, pipelines, mirrors and schemas that this node had not received.";

impl Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (node, catalog) = (self.node(), &self.survivor.catalog);
        writeln!(f, "Node {node} has version {} of the metadata, and these topics:", catalog.version)?;
        catalog.topics.values().try_for_each(|topic| self.describe(f, topic))?;
        writeln!(f, "\n{LOSSES}\n\nWhat recovery does:")?;
        for pipeline in catalog.pipelines.values() {
            if let repeats @ 1.. = self.salvage.repeats(pipeline.id) {
                writeln!(f, "- Pipeline {} answers up to {repeats} records again.", pipeline.name)?;
            }
        }
        for group in BTreeSet::from_iter(self.overshoots.values().flat_map(Overshoots::groups)) {
            writeln!(f, "- Group {group:?} had read past these ends, and is moved back to them.")?;
        }
        for id in &self.salvage.unknown {
            writeln!(f, "- The folder partitions/{id} is newer than this metadata, and is set aside.")?;
        }
        let others = list(catalog.nodes.keys().filter(|&&other| other != node));
        if !others.is_empty() {
            writeln!(
                f,
                "- The other nodes ({others}) are shut out for good. Wipe each one's folder, and join it again."
            )?;
        }
        writeln!(f, "- Node {node} becomes a cluster of one. Older join tokens stop working.")
    }
}

impl Recovery {
    fn describe(&self, f: &mut fmt::Formatter, topic: &Topic) -> fmt::Result {
        let holdings = || topic.partitions().map(|id| (id.index, self.salvage.holdings[&id]));
        let newest = holdings().filter_map(|(_, holding)| match holding {
            Holding::Copy { last_timestamp, .. } => last_timestamp,
            Holding::Nothing | Holding::Damaged => None,
        });
        write!(f, "  {}: ends at {}", topic.name, list(topic.partitions().map(|id| self.salvage.end(id))))?;
        if let Some(timestamp) = newest.max() {
            let age = Duration::from_secs((now_ms() - timestamp).max(0) as u64 / 1000);
            write!(f, "; its last record is {} old", humantime::format_duration(age))?;
        }
        writeln!(f)?;
        for (lack, what) in [(Holding::Nothing, "no copy here"), (Holding::Damaged, "damaged, and set aside")] {
            let indexes = list(holdings().filter(|(_, holding)| *holding == lack).map(|(index, _)| index));
            if !indexes.is_empty() {
                writeln!(f, "    partitions that restart empty ({what}): {indexes}")?;
            }
        }
        Ok(())
    }
}

fn list(items: impl Iterator<Item = impl Display>) -> String {
    Vec::from_iter(items.map(|item| item.to_string())).join(", ")
}
