use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};

use super::*;

pub const ORDER: &str = r#"
    syntax = "proto3"; // A comment with "quotes" and {.
    package shop;
    import "google/protobuf/wrappers.proto"; import "google/protobuf/timestamp.proto";
    import "google/protobuf/struct.proto"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
    option java_package = "a\"b\001é";
    message Order {
      message First { int32 a = 1; }
      map<int64, First> by_id = 12;
      message Second { reserved 2, 9 to max; reserved "old"; Order parent = 1; }
      map<string, string> tags = 3;
      string user_name = 1 [json_name = "who",
        (confluent.field_meta) = { tags: ["PII"] params { key: "k" value: "v" } }];
      uint64 big = 2; repeated sint32 counts = 4; State state = 5; bytes blob = 6; optional float rate = 7;
      oneof payment { string card = 8; Second credit = 9; }
      google.protobuf.Timestamp at = 10; google.protobuf.BoolValue flag = 11; google.protobuf.Struct extra = 13;
      confluent.type.Decimal price = 14;
    }
    enum State { option allow_alias = true; NEW = 0; PAID = 2 [deprecated = true]; SETTLED = 2; LOST = -1; }
    service Shop { rpc Place(stream Order) returns (Order.First); }"#;

pub const FULL_ORDER: &str = r#"{"who": "é", "big": "18446744073709551615", "tags": {"b": "", "a": "x"},
    "counts": [-1, 2],
    "state": "LOST", "blob": "aGk=", "rate": 0.1, "credit": {"parent": null}, "at": "2026-01-02T03:04:05.600Z",
    "flag": false, "by_id": {"-5": {}}, "extra": {"k": [1.5, null, {}]}, "price": {"value": "B88=", "scale": 2}}"#;

fn proto(text: &str) -> Schema {
    compile(Kind::Protobuf, text, &[])
}

fn message(body: &str) -> String {
    format!("syntax = 'proto3'; message M {{ {body} }}")
}

/// By another library, after the index of the first message.
pub fn encode(schema: &Schema, json: &str) -> Vec<u8> {
    let Form::Protobuf(schema) = &schema.form else { panic!("not Protobuf") };
    let first = schema.message_at(&mut varint::Cursor(&[0])).unwrap();
    let message = DynamicMessage::deserialize(first, &mut serde_json::Deserializer::from_str(json)).unwrap();
    [vec![0], message.encode_to_vec()].concat()
}

#[test]
fn every_field_is_present_under_its_own_name() {
    let schema = proto(ORDER);
    let full = r#"{"user_name":"é","big":18446744073709551615,"tags":{"a":"x","b":""},"counts":[-1,2],"state":"LOST",
        "blob":"aGk=","rate":0.1,"card":null,"credit":{"parent":null},"at":"2026-01-02T03:04:05.600Z","flag":false,
        "by_id":{"-5":{"a":0}},"extra":{"k":[1.5,null,{}]},"price":19.99}"#;
    let empty = r#"{"user_name":"","big":0,"tags":{},"counts":[],"state":"NEW","blob":"","rate":null,"card":null,
        "credit":null,"at":null,"flag":null,"by_id":{},"extra":null,"price":null}"#;
    for (json, expected) in [(FULL_ORDER, full), ("{}", empty)] {
        assert_eq!(decode(&schema, None, &encode(&schema, json)).unwrap(), expected.replace(['\n', ' '], ""));
    }
}

#[test]
fn messages_keep_their_indexes_in_every_form() {
    let declared = proto(ORDER);
    for text in [declared.normalized(), declared.serialized().unwrap()] {
        let schema = proto(&text);
        assert_eq!(decode(&schema, None, &[4, 0, 0, 8, 7]).unwrap(), r#"{"a":7}"#);
        // The entry of a map comes before it, which a serializer may count or not.
        for place in [4, 2] {
            assert_eq!(decode(&schema, None, &[4, 0, place]).unwrap(), r#"{"parent":null}"#);
        }
        for indexes in [&[4, 0, 6][..], &[2, 2], &[1], &[6, 0, 0, 0]] {
            assert!(decode(&schema, None, indexes).unwrap_err().to_string().contains("name no message"));
        }
    }
    let option = r#"[json_name = "who", (confluent.field_meta) = { params: { key: "k" value: "v" } tags: "PII" }];"#;
    assert!(declared.canonical().contains(option), "{}", declared.canonical());
    assert_eq!(
        proto(&message("int32 b = 2; M a = 1;")).normalized(),
        proto(&message(".M a=1; int32 b=2;")).canonical()
    );
}

#[test]
fn what_java_sends_is_the_schema_that_was_written() {
    let written = r#"syntax = "proto3"; import "confluent/meta.proto";
        message M { oneof o { string s = 1; } map<string, M> by_id = 2;
                    int32 n = 3 [(confluent.field_meta).params = { key: "connect.type" value: "int8" }]; }"#;
    let sent = message(
        r#"repeated .M.ByIdEntry by_id = 2;
           int32 n = 3 [(confluent.field_meta) = { params: [ { value: "int8", key: "connect.type" } ] }];
           oneof o { string s = 1; } message ByIdEntry { option map_entry = true; string key = 1; .M value = 2; }"#,
    );
    assert_eq!(proto(&sent).canonical(), proto(written).canonical());
}

#[test]
fn proto2_has_groups_and_stated_defaults_and_repeats_are_merged() {
    let schema = proto(
        r#"message M { required int32 a = 1 [default = -3]; optional string s = 2 [default = "a\"b"];
             repeated group G = 3 { optional bytes b = 1 [default = "\377"]; } optional M m = 4;
             oneof o { int32 x = 5; int32 y = 6; } repeated fixed32 f = 7 [packed = true]; extensions 100 to max; }
           extend M { optional int32 more = 100; }"#,
    );
    let bytes = [0, 0x1b, 0x1c, 0x22, 2, 8, 1, 0x22, 2, 0x12, 0, 0x30, 1, 0x28, 2, 0x3d, 9, 0, 0, 0, 0x78, 1];
    let inner = r#"{"a":1,"s":"","g":[],"m":null,"x":null,"y":null,"f":[]}"#;
    let expected = format!(r#"{{"a":-3,"s":"a\"b","g":[{{"b":"/w=="}}],"m":{inner},"x":2,"y":null,"f":[9]}}"#);
    assert_eq!(decode(&schema, None, &bytes).unwrap(), expected);
    assert!(decode(&schema, None, &[0, 0x0a, 0]).unwrap_err().to_string().contains("not encoded as its type"));
}

#[test]
fn the_latest_version_adds_and_renames_fields_and_takes_none_away() {
    let old = proto(&message("string a = 1; int32 gone = 2; E e = 3; int32 moved = 4; enum E { X = 0; }"));
    let new = proto(&message("string b = 1; E e = 3; int32 moved = 5; repeated M n = 6; enum E { Y = 0; }"));
    let bytes = encode(&old, r#"{"a": "hi", "gone": 7, "moved": 8}"#);
    assert_eq!(decode(&old, Some(&new), &bytes).unwrap(), r#"{"b":"hi","gone":7,"e":"Y","moved":8,"n":[]}"#);
}

#[test]
fn imports_come_from_references_in_either_form_and_never_from_a_disk() {
    let inner = proto("syntax = 'proto3'; package a; message In { int32 n = 1; }");
    let text = "syntax = 'proto3'; import 'a/in.proto'; message M { a.In in = 1; }";
    for form in [inner.canonical(), &inner.serialized().unwrap()] {
        let schema = compile(Kind::Protobuf, text, &[("a/in.proto", form)]);
        assert_eq!(decode(&schema, None, &[0, 0x0a, 2, 8, 5]).unwrap(), r#"{"in":{"n":5}}"#);
        let changed = compile(Kind::Protobuf, text, &[("a/in.proto", &inner.canonical().replace("int32", "float"))]);
        assert!(changed.obstacles_to_reading(&schema)[0].starts_with("field a.In.n = 1"));
    }
    assert!(std::path::Path::new("Cargo.toml").exists());
    assert_refused(Kind::Protobuf, "import 'Cargo.toml';", &[], "is not built in");
    assert_refused(Kind::Protobuf, "\n/* \n */ message M { int32 = 1; }", &[], "default:3:");
    assert_refused(Kind::Protobuf, &message("Nope a = 1;"), &[], "'Nope' is not defined");
    assert_refused(Kind::Protobuf, "edition = \"2023\";", &[], "edition");
}

#[test]
fn googles_own_files_can_be_registered() {
    use base64::Engine;
    for file in DescriptorPool::global().files() {
        proto(&base64::prelude::BASE64_STANDARD.encode(file.encode_to_vec()));
    }
}

#[test]
fn compatibility_follows_confluents_rules() {
    for (reader, writer, reason) in [
        ("int32 a = 1; string b = 2;", "int32 c = 1; float d = 3;", ""),
        (
            "bool a = 1; bytes b = 2; E e = 3; enum E { X = 0; }",
            "uint64 a = 1; repeated string b = 2; int32 e = 3;",
            "",
        ),
        ("sint32 a = 1;", "int32 a = 1;", "field M.a = 1: the reader's sint32 cannot read the writer's int32"),
        ("repeated int32 a = 1;", "int32 a = 1;", "repeated on one side only"),
        ("message N {}", "", ""),
        ("", "message N {}", "lacks the writer's message M.N"),
        ("message N {} N a = 1;", "M a = 1;", "the reader's .M.N cannot read the writer's .M"),
        ("map<string, int64> b = 1;", "map<string, int32> a = 1; map<int32, M> c = 2;", ""),
        ("map<string, float> a = 1;", "map<string, int32> a = 1;", "float cannot read"),
        ("oneof o { int32 a = 1; int32 c = 3; }", "optional int32 a = 1;", ""),
        ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1; int32 b = 2;", "may set both a and b"),
        ("oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; } int32 b = 2;", "may set both a and b"),
        ("oneof o { int32 a = 1; }", "oneof o { int32 a = 1; int32 b = 2; }", "lacks the writer's b"),
    ] {
        assert_obstacle(Kind::Protobuf, &message(reader), &message(writer), reason);
    }
    let required = "message M { required int32 a = 1; }";
    assert_obstacle(Kind::Protobuf, required, "message M {}", "the reader requires it");
    assert_obstacle(Kind::Protobuf, "message M {}", required, "cannot be removed");
    assert_obstacle(Kind::Protobuf, "package a; message M {}", "message M {}", "package");
}
