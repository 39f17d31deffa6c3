//! Refuses what would make the Protobuf crates recurse without end, or work far longer than the file is long.

use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, FileDescriptor};

use crate::record::schemas::effort::Effort;
use crate::record::schemas::output::Output;
use crate::record::schemas::{NAME_BYTES_MAX, SchemaError, refuse};

/// An option's value is parsed by recursion, and each dot in its name is a level too.
const DEPTH_MAX: usize = 40;
const DOTS_MAX: usize = 64;
/// The lexers recurse for each character of a string that is not ASCII.
const TOKEN_BYTES_MAX: usize = 16 << 10;
const PUBLIC_PATHS_MAX: usize = 1000;

/// Gives the text without its comments, so that the parser sees exactly what was screened. Lines keep their numbers.
pub fn text(source: &str, declarations: &mut Effort) -> Result<String, SchemaError> {
    let (mut kept, mut rest) = (String::with_capacity(source.len()), source.trim_start_matches('\u{feff}'));
    let (mut closers, mut dots, mut statement, mut has_comma) = (Vec::new(), 0, None, false);
    while let Some(first) = rest.chars().next() {
        let (token, is_comment) = next_token(rest, first)?;
        rest = &rest[token.len()..];
        if is_comment {
            kept.extend([' '].into_iter().chain(token.chars().filter(|&char| char == '\n')));
            continue;
        } else if first.is_whitespace() {
            kept.push(first);
            continue;
        } else if token.len() > TOKEN_BYTES_MAX {
            refuse!("a string, a name or a number has more than {TOKEN_BYTES_MAX} bytes");
        }
        let start = *statement.get_or_insert(kept.len());
        kept.push_str(token);
        match first {
            // Each range would get its own copy of the options.
            '[' if has_comma && kept[start..].starts_with("extensions") => {
                refuse!("give each range of extensions that has options a statement of its own")
            }
            '{' => closers.push('}'),
            '[' => closers.push(']'),
            '<' => closers.push('>'),
            '}' | ']' | '>' if closers.pop() != Some(first) => {
                refuse!("line {}: this {first} closes nothing", kept.lines().count())
            }
            '.' => dots += 1,
            ',' => has_comma = true,
            _ => {}
        }
        if closers.len() > DEPTH_MAX {
            refuse!("the schema is nested more than {DEPTH_MAX} deep");
        } else if dots > DOTS_MAX {
            refuse!("a name has more than {DOTS_MAX} parts");
        }
        if matches!(first, ';' | ',' | '{' | '<' | ':') {
            declarations.spend(1)?;
            dots = 0;
        }
        if matches!(first, ';' | '{' | '}') {
            (statement, has_comma) = (None, false);
        }
    }
    Ok(kept)
}

/// A comment, a string, a word, or else the `first` character. Also says whether it is a comment.
fn next_token(rest: &str, first: char) -> Result<(&str, bool), SchemaError> {
    if first == '#' || rest.starts_with("//") {
        return Ok((&rest[..rest.find('\n').unwrap_or(rest.len())], true));
    } else if let Some(inside) = rest.strip_prefix("/*") {
        let Some(end) = inside.find("*/") else { refuse!("a comment never ends") };
        return Ok((&rest[..end + 4], true));
    } else if !matches!(first, '"' | '\'') {
        let word_bytes = rest.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
        return Ok((&rest[..word_bytes.max(first.len_utf8())], false));
    }
    let mut chars = rest.char_indices().skip(1).take_while(|(_, char)| !matches!(char, '\n' | '\0'));
    while let Some((at, char)) = chars.next() {
        if char == first {
            return Ok((&rest[..=at], false));
        } else if char == '\\' {
            chars.next();
        }
    }
    refuse!("a string does not end on its line")
}

/// Reads an encoded descriptor under the limits of any value, before it is decoded without any.
pub fn encoded(bytes: &[u8]) -> Result<(), SchemaError> {
    let message = DescriptorPool::global().get_message_by_name("google.protobuf.FileDescriptorProto");
    let mut output = Output::new();
    if let Err(flaw) = super::decode(&message.expect("every pool has the standard types"), bytes, None, &mut output) {
        refuse!("the schema is base64, but no FileDescriptorProto that can be used: {flaw}");
    } else if String::from_utf8_lossy(&output.into_bytes()).contains(r#""uninterpreted_option":[{"#) {
        refuse!("the descriptor has options that its compiler did not interpret");
    }
    Ok(())
}

/// Of a file in either form, whose imports are in the `pool`.
pub fn file(file: &FileDescriptorProto, pool: &DescriptorPool) -> Result<(), SchemaError> {
    // Names are looked up along every path of public imports, and those can double with each file.
    let mut due = Vec::from_iter(file.dependency.iter().filter_map(|path| pool.get_file_by_name(path)));
    let mut paths = Effort(PUBLIC_PATHS_MAX);
    while let Some(import) = due.pop() {
        paths.spend(1)?;
        due.extend(FileDescriptor::public_dependencies(&import));
    }
    if file.public_dependency.len().max(file.weak_dependency.len()) > file.dependency.len() {
        refuse!("the descriptor marks more imports than it has");
    } else if file.package().matches('.').count() > DOTS_MAX {
        refuse!("the package's name has more than {DOTS_MAX} parts");
    }
    let scope_bytes = widen(0, file.package())?;
    file.service.iter().try_for_each(|service| widen(scope_bytes, service.name()).map(drop))?;
    scope(scope_bytes, &file.message_type, &file.enum_type, &file.extension)
}

fn scope(
    name_bytes: usize,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    extensions: &[FieldDescriptorProto],
) -> Result<(), SchemaError> {
    if let Some(group) = extensions.iter().find(|extension| extension.r#type() == Type::Group) {
        refuse!("the extension {} is a group, which is not supported; make it a message", group.name());
    }
    for it in enums {
        widen(name_bytes, it.name())?;
        apart(it.name(), it.reserved_range.iter().map(|range| (range.start(), i64::from(range.end()) + 1)))?;
    }
    for it in messages {
        let reserved = it.reserved_range.iter().map(|range| (range.start(), range.end().into()));
        apart(it.name(), reserved.chain(it.extension_range.iter().map(|range| (range.start(), range.end().into()))))?;
        scope(widen(name_bytes, it.name())?, &it.nested_type, &it.enum_type, &it.extension)?;
    }
    Ok(())
}

fn widen(scope_bytes: usize, name: &str) -> Result<usize, SchemaError> {
    if scope_bytes + name.len() > NAME_BYTES_MAX {
        refuse!("a type's name with its package has at most {NAME_BYTES_MAX} bytes");
    }
    Ok(scope_bytes + name.len() + 1)
}

/// A field gets an error of its own for each range that it is in.
fn apart(owner: &str, ranges: impl Iterator<Item = (i32, i64)>) -> Result<(), SchemaError> {
    let mut ranges = Vec::from_iter(ranges.map(|(start, end)| (i64::from(start), end)));
    ranges.sort_unstable();
    if ranges.iter().any(|(start, end)| start >= end) || ranges.windows(2).any(|pair| pair[0].1 > pair[1].0) {
        refuse!("the ranges of numbers in {owner} are empty, or overlap");
    }
    Ok(())
}
