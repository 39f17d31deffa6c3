use fatwood_engine::Input;
use fatwood_storage::Offset;
use fatwood_storage::batch::Header;

use super::tests::recipe;
use super::*;
use crate::record::schemas::Kind;
use crate::record::schemas::tests::{guid, registry};

const OLD: &str = r#"{"type": "record", "name": "R", "fields": [{"name": "input", "type": "string"}]}"#;
const NEW: &str = r#"{"type": "record", "name": "R", "fields": [{"name": "input", "type": "string"},
    {"name": "user", "type": "string", "default": "anon"}]}"#;

fn framed(keys: &str) -> Recipe {
    let subjects = [("in-value", Kind::Avro, OLD), ("in-value", Kind::Avro, NEW), ("in-key", Kind::Avro, "\"long\"")];
    let schemas = Arc::new(registry(&[&subjects[..], &[("other", Kind::Json, "{}")]].concat()));
    recipe(keys, Task::Classify).unwrap().consulting(move || schemas.clone())
}

fn record(key: &'static [u8], value: &'static [u8]) -> Record {
    Record { offset: Offset(0), timestamp: 0, key: Some(key.into()), value: Some(value.into()), headers: Vec::new() }
}

fn with_guid(id: u32, value: &'static [u8]) -> Record {
    let header =
        Header { key: "__value_schema_id".into(), value: Some([&[1], &guid(id).as_bytes()[..]].concat().into()) };
    Record { headers: vec![header], ..record(b"", value) }
}

fn ask(keys: &str, record: Record) -> Result<String, String> {
    let recipe = framed(keys);
    match recipe.read(&record).and_then(|reading| recipe.request(&reading, 0)) {
        Ok(Request { input: Input::Text(text), .. }) => Ok(text),
        Ok(_) => panic!("not a text"),
        Err(failure) => Err(format!("{}: {}", failure.kind.as_str(), failure.message)),
    }
}

#[test]
fn an_older_record_has_the_latest_fields_and_a_framed_key_is_decoded() {
    let keys = "format = 'avro'\nprompt = '{{ key }} {{ value.user }} {{ value.input }}'";
    assert_eq!(ask(keys, record(b"\0\0\0\0\x03\x54", b"\0\0\0\0\x01\x04hi")).unwrap(), "42 anon hi");
    assert_eq!(ask(keys, record(b"k", b"\0\0\0\0\x02\x04hi\x02a")).unwrap(), "k a hi");
    assert_eq!(ask(keys, record(b"\0\0\0\0\x09", b"\0\0\0\0\x01\x00")).unwrap(), "\0\0\0\0\t anon ");
    assert_eq!(ask("format = 'avro'", with_guid(1, b"\x04hi")).unwrap(), "hi");
}

#[test]
fn json_may_have_a_frame_or_anyones_header() {
    let body = br#"{"input": "hi"}"#;
    for record in
        [record(b"", b"\0\0\0\0\x04{\"input\": \"hi\"}"), with_guid(4, body), with_guid(1, body), with_guid(9, body)]
    {
        assert_eq!(ask("", record).unwrap(), "hi");
    }
}

#[test]
fn a_value_that_cannot_be_decoded_says_what_to_do() {
    for (format, record, advice) in [
        ("avro", record(b"", b"{}"), "names no schema"),
        ("protobuf", record(b"", b"\0\0\0"), "names no schema"),
        ("avro", record(b"", b"\0\0\0\0\x09"), "the schema id 9, which this cluster's registry does not have"),
        ("avro", with_guid(9, b""), "the schema GUID"),
        ("json", record(b"", b"\0\0\0\0\x09{}"), "the schema id 9"),
        ("json", record(b"", b"\0\0\0\0\x04{"), "not JSON"),
        ("json", with_guid(1, b"\x04hi"), r#"schema 1 is AVRO; set the pipeline's format = "avro""#),
        ("protobuf", record(b"", b"\0\0\0\0\x04{}"), r#"format = "json""#),
        ("avro", record(b"", b"\0\0\0\0\x01\x08hi"), r#"schema 1, near "input": it ends too soon"#),
    ] {
        let problem = ask(&format!("format = '{format}'"), record).unwrap_err();
        assert!(problem.starts_with("decode: ") && problem.contains(advice), "{problem}");
    }
}

#[test]
fn a_framed_record_is_as_large_as_its_json() {
    let size = |value| framed("format = 'avro'").unframed_bytes(&record(b"", value));
    assert_eq!(size(b"\0\0\0\0\x01\x00"), r#"{"input":"","user":"anon"}"#.len());
    assert_eq!(size(b"{}"), 0);
}

#[test]
fn only_a_frame_that_would_be_read_calls_for_a_look_at_the_registry() {
    let (known, unknown) = (b"\0\0\0\0\x01\x00", b"\0\0\0\0\x09\x00");
    assert!(framed("").lacks_schema_of(&record(b"", unknown)));
    assert!(framed("filter = 'key'").lacks_schema_of(&record(unknown, known)));
    assert!(!framed("").lacks_schema_of(&record(unknown, known)));
    assert!(!framed("format = 'text'").lacks_schema_of(&record(b"", unknown)));
    let plain = recipe("filter = 'key'", Task::Classify).unwrap().consulting(|| panic!("the registry was consulted"));
    let record = record(b"\0\0\0\0\0\0\0\x07", b"{}");
    assert!(!plain.lacks_schema_of(&record) && plain.read(&record).is_ok());
}
