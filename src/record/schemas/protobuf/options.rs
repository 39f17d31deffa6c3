//! Options and strings as `.proto` text.

use prost_reflect::{DynamicMessage, Kind, Value};

/// Each as `name = value`. One that is repeated comes once for each value.
pub fn assignments(options: &DynamicMessage) -> Vec<String> {
    Vec::from_iter(entries(options, ["(", ")"]).into_iter().map(|(name, value)| format!("{name} = {value}")))
}

pub fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for char in chunk.valid().chars() {
            match char {
                '"' | '\\' => text.extend(['\\', char]),
                '\n' => text += "\\n",
                _ if char.is_ascii_control() => text += &format!("\\{:03o}", u32::from(char)),
                _ => text.push(char),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    text + "\""
}

/// An extension's name goes between `open` and `close`.
fn entries(message: &DynamicMessage, [open, close]: [&str; 2]) -> Vec<(String, String)> {
    let fields = message.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let extensions =
        message.extensions().map(|(it, value)| (format!("{open}{}{close}", it.full_name()), it.kind(), value));
    let named = |(name, kind, value): (String, Kind, &Value)| {
        constants(value, &kind).into_iter().map(move |constant| (name.clone(), constant))
    };
    fields.chain(extensions).flat_map(named).collect()
}

fn constants(value: &Value, kind: &Kind) -> Vec<String> {
    vec![match value {
        Value::Bool(it) => it.to_string(),
        Value::I32(it) => it.to_string(),
        Value::I64(it) => it.to_string(),
        Value::U32(it) => it.to_string(),
        Value::U64(it) => it.to_string(),
        Value::F32(it) => format!("{it:?}").to_lowercase(),
        Value::F64(it) => format!("{it:?}").to_lowercase(),
        Value::String(it) => quoted(it.as_bytes()),
        Value::Bytes(it) => quoted(it),
        &Value::EnumNumber(number) => {
            kind.as_enum().and_then(|it| it.get_value(number)).map_or(number.to_string(), |it| it.name().to_owned())
        }
        Value::Message(message) => {
            let entries = entries(message, ["[", "]"]).into_iter();
            format!("{{{} }}", String::from_iter(entries.map(|(name, value)| format!(" {name}: {value}"))))
        }
        Value::List(items) => return items.iter().flat_map(|item| constants(item, kind)).collect(),
        Value::Map(map) => {
            let Some(of) = kind.as_message().and_then(|entry| entry.get_field(2)) else { return Vec::new() };
            let entry = |(key, value): (&prost_reflect::MapKey, &Value)| {
                let [key, value] = [&key.clone().into(), value].map(|it| constants(it, &of.kind()).concat());
                format!("{{ key: {key} value: {value} }}")
            };
            let mut entries = Vec::from_iter(map.iter().map(entry));
            entries.sort();
            return entries;
        }
    }]
}
