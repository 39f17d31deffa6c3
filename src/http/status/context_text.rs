//! The part of the status, as text, that is about tables, indexes and the pipelines that draw on them.

use std::fmt;

use bytesize::ByteSize;

use super::context::{GenerationStatus, IndexStatus, OnNode, TableStatus};
use super::text::{cells, join, table};
use super::{PipelineStatus, Status};
use crate::cluster::NodeId;
use crate::telemetry::Health;

const TABLE_HEAD: [&str; 7] = ["TABLE", "STATE", "TOPIC", "ROWS", "UNDECODABLE", "LAG", "SIZE"];
const INDEX_HEAD: [&str; 9] =
    ["INDEX", "GENERATION", "STATE", "TOPIC", "MODEL", "DOCUMENTS", "PASSAGES", "LAG", "MEMORY"];
const CONTEXT_HEAD: [&str; 5] = ["CONTEXT", "LOOK-UPS", "RETRIEVES", "MEMORY", "WINDOWS"];

pub fn write_tables(f: &mut fmt::Formatter, Status { tables, indexes, pipelines, .. }: &Status) -> fmt::Result {
    table(f, TABLE_HEAD, tables.iter().map(table_row))?;
    table(f, INDEX_HEAD, indexes.iter().flat_map(|index| index.generations().map(move |it| index_row(index, it))))?;
    table(f, CONTEXT_HEAD, pipelines.iter().map(context_row).filter(|row| row[1..].iter().any(|it| !it.is_empty())))
}

/// The health of each copy and memory, with what it is of. That of an aide is among the pipelines'.
pub fn healths(status: &Status, place: impl Fn(NodeId) -> String) -> Vec<(String, &Health)> {
    let mut healths = Vec::new();
    for TableStatus { name, copies, .. } in &status.tables {
        healths.extend(copies.iter().map(|it| (format!("table {name}{}", place(it.node)), &it.copy.health)));
    }
    for index in &status.indexes {
        for OnNode { node, copy } in index.generations().flat_map(|generation| &generation.copies) {
            let what = format!("index {}, generation {}{}", index.name, copy.generation, place(*node));
            healths.push((what, &copy.health));
        }
    }
    for PipelineStatus { name, memory, .. } in &status.pipelines {
        healths.extend(memory.iter().map(|memory| (format!("the memory of pipeline {name}"), &memory.health)));
    }
    healths
}

fn table_row(TableStatus { name, topic, health, rows, lag, copies, .. }: &TableStatus) -> [String; 7] {
    let undecodable = join(copies.iter().map(|it| it.copy.counts.undecodable).max().filter(|&rows| rows > 0), "");
    let size = join(copies.iter().map(|it| it.copy.bytes).max().map(ByteSize), "");
    cells([name, &health.state(), topic, rows, &undecodable, lag, &size])
}

fn index_row(index: &IndexStatus, generation: &GenerationStatus) -> [String; 9] {
    let GenerationStatus { number, model, health, documents, passages, lag, copies, .. } = generation;
    let role = if *number == index.serving.number { "serving" } else { "building" };
    let number = format!("{number} ({role})");
    let memory = join(copies.iter().map(|it| it.copy.memory_bytes).max().map(ByteSize), "");
    cells([&index.name, &number, &health.state(), &index.topic, model, documents, passages, lag, &memory])
}

fn context_row(PipelineStatus { name, lookup, retrieve, memory, windows, .. }: &PipelineStatus) -> [String; 5] {
    let lookups = lookup.iter().map(|(name, it)| format!("{name} in {}", it.table().map_or("Feast", |it| it.as_str())));
    let retrieves = retrieve.iter().map(|it| {
        let reranker = join(it.rerank.iter().map(|model| format!(", reranked by {model}")), "");
        format!("{} from {}{reranker}", it.top, it.index)
    });
    let memory = memory.iter().map(|it| format!("keys: {}, turns: {}", it.conversations, it.turns_held));
    let windows = windows.iter().map(|it| format!("open: {}, records: {}", it.census.open, it.census.records));
    [name.to_string(), join(lookups, ", "), join(retrieves, ""), join(memory, ""), join(windows, "")]
}
