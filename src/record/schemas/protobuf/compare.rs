//! Whether one Protobuf schema reads another's data. Fields are matched by number, and messages by name.

use std::collections::{HashSet, VecDeque};

use prost::encoding::WireType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::Protobuf;
use super::print::{real_oneof, type_name};
use crate::record::schemas::effort::{Effort, Obstacles, Spent};

pub fn compare(reader: &Protobuf, writer: &Protobuf, found: &mut Obstacles) -> Result<(), Spent> {
    let (own, theirs) = (reader.0.package_name(), writer.0.package_name());
    if own != theirs {
        found.add(format_args!("the reader's package is {own:?}, and the writer's is {theirs:?}"));
        return Ok(());
    }
    // Any of the file's messages may be a record's, and an import's matter where a field holds one.
    let mut due = VecDeque::new();
    for written in writer.0.parent_pool().all_messages().filter(|it| it.parent_file() == writer.0 && !it.is_map_entry())
    {
        match reader.0.parent_pool().get_message_by_name(written.full_name()) {
            Some(wanted) => due.push_back((wanted, written)),
            None => found.add(format_args!("the reader lacks the writer's message {}", written.full_name())),
        }
    }
    let (mut effort, mut seen) = (Effort::OF_COMPARING, HashSet::new());
    while let Some((wanted, written)) = due.pop_front() {
        if !seen.insert((wanted.full_name().to_owned(), written.full_name().to_owned())) {
            continue;
        }
        effort.spend(8 * (1 + wanted.fields().len() + written.fields().len()))?;
        compare_fields(&wanted, &written, found);
        compare_oneofs(&wanted, &written, found);
        for (own, theirs) in
            wanted.fields().filter_map(|own| Some((own.kind(), written.get_field(own.number())?.kind())))
        {
            if let (true, Kind::Message(own), Kind::Message(theirs)) = (is_same_encoding(&own, &theirs), own, theirs) {
                due.push_back((own, theirs));
            }
        }
    }
    Ok(())
}

pub fn is_same_encoding(one: &Kind, other: &Kind) -> bool {
    let family = |kind: &Kind| match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => "varint",
        Kind::Sint32 | Kind::Sint64 => "zigzag",
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32",
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64",
        Kind::String | Kind::Bytes => "bytes",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::Message(_) => "message",
    };
    match (one, other) {
        // A map's entry is named after its field, which may be renamed.
        (Kind::Message(one), Kind::Message(other)) => {
            one.full_name() == other.full_name() || one.is_map_entry() && other.is_map_entry()
        }
        _ => family(one) == family(other),
    }
}

fn compare_fields(wanted: &MessageDescriptor, written: &MessageDescriptor, found: &mut Obstacles) {
    let mut object = |field: &FieldDescriptor, problem: &str| {
        found.add(format_args!("field {} = {}: {problem}", field.full_name(), field.number()));
    };
    for own in wanted.fields() {
        let theirs = written.get_field(own.number());
        if own.is_required() && !theirs.as_ref().is_some_and(FieldDescriptor::is_required) {
            object(&own, "the reader requires it, and the writer does not");
        }
        let Some(theirs) = theirs else { continue };
        if !is_same_encoding(&own.kind(), &theirs.kind()) || own.is_group() != theirs.is_group() {
            let [own_type, their_type] = [&own, &theirs].map(|field| type_name(&field.kind()));
            object(&own, &format!("the reader's {own_type} cannot read the writer's {their_type}"));
        } else if own.is_list() != theirs.is_list() && own.kind().wire_type() != WireType::LengthDelimited {
            object(&own, "it is a number that is repeated on one side only");
        }
    }
    for theirs in written.fields().filter(|theirs| theirs.is_required() && wanted.get_field(theirs.number()).is_none())
    {
        object(&theirs, "it is required, so it cannot be removed");
    }
}

fn compare_oneofs(wanted: &MessageDescriptor, written: &MessageDescriptor, found: &mut Obstacles) {
    for oneof in wanted.oneofs() {
        let mut former = oneof.fields().filter_map(|field| written.get_field(field.number()));
        let Some(first) = former.next() else { continue };
        if let Some(other) = former.find(|other| real_oneof(other).is_none() || real_oneof(other) != real_oneof(&first))
        {
            let (name, first, other) = (oneof.full_name(), first.name(), other.name());
            found.add(format_args!("oneof {name}: the writer may set both {first} and {other}"));
        }
    }
    let kept: HashSet<String> = wanted.oneofs().map(|oneof| oneof.name().to_owned()).collect();
    for oneof in written.oneofs().filter(|oneof| !oneof.is_synthetic() && kept.contains(oneof.name())) {
        let is_same = |other: OneofDescriptor| other.name() == oneof.name();
        let stays = |field: &FieldDescriptor| {
            wanted.get_field(field.number()).and_then(|own| own.containing_oneof()).is_some_and(is_same)
        };
        for field in oneof.fields().filter(|field| !stays(field)) {
            found.add(format_args!("oneof {}: the reader's lacks the writer's {}", oneof.full_name(), field.name()));
        }
    }
}
