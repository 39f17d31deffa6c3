//! A file as `.proto` text, without comments and with every type's name in full.
//!
//! Frames name a message by its place, so messages keep theirs, also among those that maps and groups declare.

use std::collections::HashSet;
use std::fmt::Display;

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::Label;
use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor,
    OneofDescriptor, ServiceDescriptor, Syntax,
};

use super::options::{assignments, quoted};
use crate::record::schemas::{SchemaError, refuse};

const FIELD_NUMBER_MAX: i64 = (1 << 29) - 1;

/// Of imports, fields and an enum's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Declared,
    Sorted,
}

struct Printer {
    text: String,
    depth: usize,
    order: Order,
    syntax: Syntax,
}

pub fn print(file: &FileDescriptor, order: Order) -> Result<String, SchemaError> {
    let (mut printer, proto) =
        (Printer { text: String::new(), depth: 0, order, syntax: file.syntax() }, file.file_descriptor_proto());
    printer.line(if file.syntax() == Syntax::Proto3 { "syntax = \"proto3\";" } else { "syntax = \"proto2\";" });
    if !file.package_name().is_empty() {
        printer.line(format_args!("package {};", file.package_name()));
    }
    printer.gap();
    let mut imports = Vec::from_iter(proto.dependency.iter().zip(0..));
    printer.sort(&mut imports, |(path, _)| *path);
    for (path, place) in imports {
        let marks = [("public ", &proto.public_dependency), ("weak ", &proto.weak_dependency)];
        let mark = marks.into_iter().find(|(_, places)| places.contains(&place)).map_or("", |(mark, _)| mark);
        printer.line(format_args!("import {mark}{};", quoted(path.as_bytes())));
    }
    printer.gap();
    printer.options(&file.options());
    printer.gap();
    file.messages().try_for_each(|message| printer.message(&message))?;
    file.enums().for_each(|it| printer.enumeration(&it));
    file.extensions().for_each(|it| printer.extension(&it));
    file.services().for_each(|it| printer.service(&it));
    Ok(printer.text.trim_end().to_owned() + "\n")
}

impl Printer {
    fn message(&mut self, message: &MessageDescriptor) -> Result<(), SchemaError> {
        self.open(format_args!("message {}", message.name()));
        self.body(message)
    }

    fn body(&mut self, message: &MessageDescriptor) -> Result<(), SchemaError> {
        self.options(&message.options());
        for (word, ranges) in [
            ("reserved", Vec::from_iter(message.reserved_ranges())),
            ("extensions", Vec::from_iter(message.extension_ranges())),
        ] {
            self.ranges(word, ranges.iter().map(|it| (it.start.into(), i64::from(it.end) - 1)), FIELD_NUMBER_MAX);
        }
        message.reserved_names().for_each(|name| self.line(format_args!("reserved {};", quoted(name.as_bytes()))));

        let declared = message.descriptor_proto().field.iter();
        let mut fields = Vec::from_iter(declared.filter_map(|field| message.get_field(field.number() as u32)));
        self.sort(&mut fields, FieldDescriptor::number);
        // Java's serializer sends oneofs last, wherever they were declared.
        fields.sort_by_key(|field| real_oneof(field).is_some());
        let mut implied = HashSet::new();
        for field in &fields {
            let is_own = implied_by(field).map(|it| implied.insert(it.name().to_owned()));
            if is_own == Some(false) || field.is_group() && is_own.is_none() {
                refuse!("the type of {} must be declared with it, and for it alone", field.full_name());
            }
        }
        let (mut nested, mut oneofs) = (message.child_messages(), HashSet::new());
        for field in &fields {
            let oneof = real_oneof(field);
            let mut members = match &oneof {
                Some(oneof) if !oneofs.insert(oneof.name().to_owned()) => continue,
                Some(oneof) => Vec::from_iter(oneof.fields()),
                None => vec![field.clone()],
            };
            self.sort(&mut members, FieldDescriptor::number);
            for _ in members.iter().filter_map(implied_by) {
                nested.by_ref().take_while(|it| !implied.contains(it.name())).try_for_each(|it| self.message(&it))?;
            }
            if let Some(oneof) = &oneof {
                self.open(format_args!("oneof {}", oneof.name()));
                self.options(&oneof.options());
            }
            members.iter().try_for_each(|member| self.field(member))?;
            oneof.iter().for_each(|_| self.close());
        }
        nested.try_for_each(|it| self.message(&it))?;
        message.child_enums().for_each(|it| self.enumeration(&it));
        message.child_extensions().for_each(|it| self.extension(&it));
        self.close();
        Ok(())
    }

    fn field(&mut self, field: &FieldDescriptor) -> Result<(), SchemaError> {
        let (proto, kind) = (field.field_descriptor_proto(), field.kind());
        let renamed = Some(field.json_name()).filter(|given| *given != camel_case(field.name(), false));
        let (label, tail) = (self.label(proto), tail(proto, &kind, renamed, &field.options()));
        match implied_by(field) {
            Some(group) if field.is_group() => {
                self.open(format_args!("{label}group {} {tail}", group.name()));
                return self.body(&group);
            }
            Some(entry) => {
                let types = Vec::from_iter(entry.fields().map(|it| type_name(&it.kind()))).join(", ");
                self.line(format_args!("map<{types}> {} {tail};", field.name()));
            }
            None => self.line(format_args!("{label}{} {} {tail};", type_name(&kind), field.name())),
        }
        Ok(())
    }

    fn extension(&mut self, extension: &ExtensionDescriptor) {
        let (proto, kind) = (extension.field_descriptor_proto(), extension.kind());
        let (label, tail) = (self.label(proto), tail(proto, &kind, None, &extension.options()));
        self.open(format_args!("extend .{}", extension.containing_message().full_name()));
        self.line(format_args!("{label}{} {} {tail};", type_name(&kind), extension.name()));
        self.close();
    }

    fn enumeration(&mut self, it: &EnumDescriptor) {
        self.open(format_args!("enum {}", it.name()));
        self.options(&it.options());
        let ranges = it.reserved_ranges().map(|range| (i64::from(*range.start()), i64::from(*range.end())));
        self.ranges("reserved", ranges, i32::MAX.into());
        it.reserved_names().for_each(|name| self.line(format_args!("reserved {};", quoted(name.as_bytes()))));
        let declared = it.enum_descriptor_proto().value.iter();
        let mut values = Vec::from_iter(declared.filter_map(|value| it.get_value_by_name(value.name())));
        // The first is the default.
        self.sort(values.get_mut(1..).unwrap_or_default(), |value| value.number());
        for value in values {
            self.line(format_args!("{} = {}{};", value.name(), value.number(), bracket(assignments(&value.options()))));
        }
        self.close();
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        self.open(format_args!("service {}", service.name()));
        self.options(&service.options());
        for method in service.methods() {
            let sides =
                [(method.is_client_streaming(), method.input()), (method.is_server_streaming(), method.output())];
            let [input, output] =
                sides.map(|(streams, it)| format!("{}.{}", if streams { "stream " } else { "" }, it.full_name()));
            self.open(format_args!("rpc {}({input}) returns ({output})", method.name()));
            self.options(&method.options());
            self.close();
        }
        self.close();
    }

    fn label(&self, field: &FieldDescriptorProto) -> &'static str {
        match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            _ if field.proto3_optional() || self.syntax == Syntax::Proto2 && field.oneof_index.is_none() => "optional ",
            Label::Optional => "",
        }
    }

    fn ranges(&mut self, word: &str, ranges: impl Iterator<Item = (i64, i64)>, max: i64) {
        let mut ranges = Vec::from_iter(ranges);
        self.sort(&mut ranges, |range| *range);
        for (first, last) in ranges {
            match last {
                _ if last == first => self.line(format_args!("{word} {first};")),
                _ if last >= max => self.line(format_args!("{word} {first} to max;")),
                _ => self.line(format_args!("{word} {first} to {last};")),
            }
        }
    }

    fn options(&mut self, options: &DynamicMessage) {
        assignments(options).iter().for_each(|assignment| self.line(format_args!("option {assignment};")));
    }

    fn sort<T, K: Ord>(&self, items: &mut [T], key: impl FnMut(&T) -> K) {
        if self.order == Order::Sorted {
            items.sort_by_key(key);
        }
    }

    fn open(&mut self, head: impl Display) {
        self.line(format_args!("{head} {{"));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line('}');
    }

    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    fn line(&mut self, line: impl Display) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }
}

/// An `optional` field has one of its own, which does not count.
pub fn real_oneof(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|oneof| !oneof.is_synthetic())
}

/// The message that a map or a group declares beside its field.
fn implied_by(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    let Kind::Message(message) = field.kind() else { return None };
    let is_map = field.is_map()
        && message.name() == camel_case(field.name(), true) + "Entry"
        && message.fields().map(|it| it.number()).eq([1, 2]);
    let is_beside = message.parent_message().as_ref() == Some(field.parent_message());
    (is_beside && (is_map || field.is_group())).then_some(message)
}

/// What follows a field's name.
fn tail(field: &FieldDescriptorProto, kind: &Kind, json_name: Option<&str>, options: &DynamicMessage) -> String {
    let default = field.default_value.as_ref().map(|default| match kind {
        Kind::String => format!("default = {}", quoted(default.as_bytes())),
        // A descriptor holds these escaped already.
        Kind::Bytes => format!("default = \"{default}\""),
        _ => format!("default = {default}"),
    });
    let json_name = json_name.map(|name| format!("json_name = {}", quoted(name.as_bytes())));
    let all = default.into_iter().chain(json_name).chain(assignments(options));
    format!("= {}{}", field.number(), bracket(all.collect()))
}

fn bracket(assignments: Vec<String>) -> String {
    if assignments.is_empty() { String::new() } else { format!(" [{}]", assignments.join(", ")) }
}

pub fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(it) => format!(".{}", it.full_name()),
        Kind::Enum(it) => format!(".{}", it.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

fn camel_case(name: &str, mut is_capital: bool) -> String {
    let letter = |char: char| match (std::mem::replace(&mut is_capital, char == '_'), char) {
        (_, '_') => None,
        (true, _) => Some(char.to_ascii_uppercase()),
        (false, _) => Some(char),
    };
    name.chars().filter_map(letter).collect()
}
