//! Whether one Avro schema reads another's data, by the specification's rules of resolution.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use super::{Avro, Shape};
use crate::record::schemas::effort::{Effort, Obstacles, Spent};

/// What remembering a pair of types counts for.
const PAIR_STEPS: usize = 8;

/// The reader's record and field, if the types are within one.
#[derive(Clone, Copy)]
struct Place<'a>(Option<(&'a str, &'a str)>);

pub fn compare(reader: &Avro, writer: &Avro, found: &mut Obstacles) -> Result<(), Spent> {
    let (mut effort, mut seen) = (Effort::OF_COMPARING, HashSet::new());
    let mut due = VecDeque::from([(reader.root, writer.root, Place(None))]);
    while let Some((wanted, given, place)) = due.pop_front() {
        for &branch in writer.branches(&given) {
            effort.spend(1 + reader.branches(&wanted).len())?;
            let written = &writer[branch];
            let Some(id) = reader.counterpart(wanted, written) else {
                let (own, theirs) = (reader[wanted].title(), written.title());
                found.add(format_args!("{place}the reader's {own} cannot read the writer's {theirs}"));
                continue;
            };
            if !seen.insert((id, branch)) {
                continue;
            }
            effort.spend(PAIR_STEPS)?;
            let title = reader[id].title();
            match (&reader[id].shape, &written.shape) {
                (Shape::Array(own), Shape::Array(theirs)) | (Shape::Map(own), Shape::Map(theirs)) => {
                    due.push_back((*own, *theirs, place));
                }
                (Shape::Fixed(own), Shape::Fixed(theirs)) if own != theirs => {
                    found.add(format_args!(
                        "{place}{title} has {own} bytes for the reader, and {theirs} for the writer"
                    ));
                }
                (Shape::Enum(own), Shape::Enum(theirs)) if !own.has_default => {
                    effort.spend(theirs.symbols.len())?;
                    for symbol in theirs.symbols.iter().filter(|symbol| !own.places.contains_key(*symbol)) {
                        found.add(format_args!("{place}the reader's {title} lacks {symbol}, and has no default"));
                    }
                }
                (Shape::Record(own), Shape::Record(theirs)) => {
                    for field in &own.fields {
                        effort.spend(PAIR_STEPS + field.aliases.len())?;
                        let place = Place(Some((title, &field.name)));
                        match own.source(field, theirs) {
                            Some(source) => due.push_back((field.of, theirs.fields[source].of, place)),
                            None if field.default.is_some() => {}
                            None => found.add(format_args!(
                                "{place}the writer lacks it, and the reader has no default that fits"
                            )),
                        }
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or(Ok(()), |(record, field)| write!(f, "field {record}.{field}: "))
    }
}
