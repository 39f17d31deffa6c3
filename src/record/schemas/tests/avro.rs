use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::*;

pub fn record(fields: &str) -> String {
    format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#)
}

fn avro(text: &str) -> Schema {
    compile(Kind::Avro, text, &[])
}

/// A type, a value of it, and that value's JSON.
pub fn sample(random: &mut StdRng, depth: u32) -> (Value, Datum, Value) {
    let (name, number) = (format!("N{}", random.random::<u64>()), random.random::<i64>() >> random.random_range(0..64));
    match random.random_range(if depth == 0 { 0..7 } else { 4..12 }) {
        0 => (json!("null"), Datum::Null, json!(null)),
        1 => (json!("boolean"), Datum::Boolean(number > 0), json!(number > 0)),
        2 => (json!({"type": "int"}), Datum::Int(number as i32), json!(number as i32)),
        3 => (json!("double"), Datum::Double(number as f64 / 7.0), json!(number as f64 / 7.0)),
        4 => (json!("long"), Datum::Long(number), json!(number)),
        5 => (json!("string"), Datum::String(format!("\"é\n{name}")), json!(format!("\"é\n{name}"))),
        6 => (json!({"type": "enum", "name": name, "symbols": ["A", "B"]}), Datum::Enum(1, "B".into()), json!("B")),
        7 => {
            let ((of, datum, json), count) = (sample(random, depth - 1), random.random_range(0..3));
            (json!({"type": "array", "items": of}), Datum::Array(vec![datum; count]), json!(vec![json; count]))
        }
        8 => {
            let (of, datum, json) = sample(random, depth - 1);
            (json!({"type": "map", "values": of}), Datum::Map([("k".into(), datum)].into()), json!({"k": json}))
        }
        9 => match sample(random, depth - 1) {
            union @ (Value::Array(_), ..) => union,
            (of, datum, json) => (json!(["bytes", of]), Datum::Union(1, Box::new(datum)), json),
        },
        _ => {
            let [a, b] = [(); 2].map(|()| sample(random, depth - 1));
            let fields = json!([{"name": "a", "type": a.0}, {"type": b.0, "name": "b"}]);
            let datum = Datum::Record(vec![("a".into(), a.1), ("b".into(), b.1)]);
            (json!({"name": name, "type": "record", "fields": fields}), datum, json!({"a": a.2, "b": b.2}))
        }
    }
}

pub fn encode(schema: &Schema, datum: Datum) -> Vec<u8> {
    let theirs = apache_avro::Schema::parse_str(schema.canonical()).unwrap();
    GenericDatumWriter::builder(&theirs).build().unwrap().write_value_to_vec(datum).unwrap()
}

#[test]
fn what_another_library_writes_is_read_and_every_value_serves_as_a_default() {
    let (mut random, empty) = (StdRng::seed_from_u64(1), avro(&record("")));
    for _ in 0..300 {
        let (of, datum, json) = sample(&mut random, 4);
        let schema = avro(&of.to_string());
        let bytes = encode(&schema, datum);
        assert_eq!(decode(&schema, None, &bytes).unwrap(), json.to_string());
        assert_eq!(decode(&schema, Some(&schema), &bytes).unwrap(), json.to_string());
        let newer = avro(&record(&json!({"name": "f", "type": of, "default": json}).to_string()));
        // A string fits a union's first branch, which is bytes.
        if !of.to_string().contains("bytes") {
            assert_eq!(decode(&empty, Some(&newer), &[]).unwrap(), json!({"f": json}).to_string());
        }
    }
}

#[test]
fn logical_types_are_written_as_people_read_them() {
    let logical =
        |of: &str, name: &str| format!(r#"{{"type": "{of}", "logicalType": "{name}", "precision": 9, "scale": 2}}"#);
    let fixed =
        |size, name: &str| format!(r#"{{"type": "fixed", "name": "F", "size": {size}, "logicalType": "{name}"}}"#);
    let cases: [(String, &[u8], &str); 13] = [
        (r#""bytes""#.into(), b"hi", r#""aGk=""#),
        (logical("bytes", "decimal"), &[0xf8, 0x31], "-19.99"),
        (logical("int", "date"), &[2], r#""1970-01-02""#),
        (logical("int", "time-millis"), &[2], r#""00:00:00.001""#),
        (logical("long", "timestamp-micros"), &[2], r#""1970-01-01T00:00:00.000001Z""#),
        (logical("long", "local-timestamp-millis"), &[0], r#""1970-01-01T00:00:00""#),
        (logical("long", "timestamp-millis"), b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", "9223372036854775807"),
        (logical("string", "date"), b"\x02x", r#""x""#),
        (fixed(16, "uuid"), &[0x11; 16], r#""11111111-1111-1111-1111-111111111111""#),
        (fixed(12, "duration"), &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0], r#"{"months":1,"days":2,"milliseconds":3}"#),
        (fixed(3, "uuid"), b"abc", r#""YWJj""#),
        (r#""float""#.into(), &0.1_f32.to_le_bytes(), "0.1"),
        (r#""double""#.into(), &f64::NEG_INFINITY.to_le_bytes(), r#""-Infinity""#),
    ];
    for (text, bytes, json) in cases {
        assert_eq!(decode(&avro(&text), None, bytes).unwrap(), json);
    }
}

#[test]
fn the_latest_version_adds_and_renames_fields_and_takes_none_away() {
    let old = avro(&record(r#"{"name": "a", "type": "bytes"}, {"name": "gone", "type": ["null", "R"]}"#));
    let new = avro(&record(
        r#"{"name": "n", "type": {"type": "int", "logicalType": "date"}, "default": 0}, {"name": "must", "type": "int"},
           {"name": "b", "aliases": ["a"], "type": ["null", "string"]}"#,
    ));
    let json = r#"{"b":"hi","gone":{"a":"","gone":null},"n":"1970-01-01"}"#;
    assert_eq!(decode(&old, Some(&new), b"\x04hi\x02\0\0").unwrap(), json);
    let stranger = avro(&new.canonical().replace(r#""R""#, r#""S""#));
    assert_eq!(decode(&old, Some(&stranger), b"\x04hi\0").unwrap(), r#"{"a":"aGk=","gone":null}"#);
    assert_eq!(decode(&old, None, b"\0\0\0"), Err(Flaw::Trailing(1)));
    assert_eq!(decode(&avro(r#"{"type": "array", "items": "int"}"#), None, &[3, 4, 2, 4, 0]).unwrap(), "[1,2]");
}

#[test]
fn the_standard_forms_order_attributes_and_shorten_names() {
    let id = [("shop.Id", r#"{"type": "fixed", "name": "shop.Id", "size": 1}"#)];
    let text = r#"{"z": 1, "fields": [{"type": {"type": "shop.Id"}, "name": "id", "aliases": ["b", "a"]}], "a": 2,
        "name": "shop.Order", "type": "record"}"#;
    let (schema, head) =
        (compile(Kind::Avro, text, &id), r#"{"type":"record","name":"Order","namespace":"shop","fields":"#);
    assert_eq!(schema.canonical(), format!(r#"{head}[{{"name":"id","type":"Id","aliases":["b","a"]}}],"z":1,"a":2}}"#));
    assert_eq!(
        schema.normalized(),
        format!(r#"{head}[{{"name":"id","type":"Id","aliases":["a","b"]}}],"a":2,"z":1}}"#)
    );
    assert_eq!(decode(&compile(Kind::Avro, r#"["null", "shop.Id"]"#, &id), None, b"\x02a").unwrap(), r#""YQ==""#);
}

#[test]
fn a_schema_is_known_with_its_references_written_out() {
    let id = json!({"type": "fixed", "name": "shop.Id", "size": 1});
    let item = |id: Value| json!({"type": "record", "name": "stock.Item", "fields": [{"name": "id", "type": id}]});
    let order = |id: Value, item: Value| {
        let items = json!({"type": "map", "values": ["null", {"type": "array", "items": item}]});
        let fields = json!([{"name": "id", "type": id}, {"name": "items", "type": items}]);
        json!({"type": "record", "name": "shop.Order", "fields": fields}).to_string()
    };
    // The order of the fields decides where the id is defined, once the item is written out.
    let referred = avro(&item(id.clone()).to_string());
    let sources = [Source { name: "stock.Item", text: referred.canonical() }];
    let split = Schema::compile(Kind::Avro, &order(json!("Id"), json!("stock.Item")), &sources).unwrap();
    let whole = order(id, item(json!("shop.Id")));
    let is_same = |whole: &str| is_written_out(avro(whole).canonical(), split.canonical(), &sources);
    assert!(is_same(&whole));
    for (old, new) in [(":1", ":2"), (":1", r#":1,"doc":"""#), ("stock.", "shop."), ("Order", "O"), ("null", "int")] {
        assert!(!is_same(&whole.replace(old, new)), "{new}");
    }
}

#[test]
fn a_mistake_in_a_schema_is_named() {
    for (text, reason) in [
        ("{".to_owned(), "not JSON"),
        (r#""shop.Id""#.into(), "add a reference"),
        (r#"["int", {"type": "int"}]"#.into(), r#""int" twice"#),
        (r#"["int", ["long"]]"#.into(), "cannot hold a union"),
        (r#"{"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}"#.into(), "none of its symbols"),
        (r#"{"type": "fixed", "name": "F", "size": -1}"#.into(), "size"),
        (record(r#"{"name": "a-b", "type": "int"}"#), r#"unlike "a-b""#),
        (record(r#"{"name": "a", "type": "int"}, {"name": "a", "type": "int"}"#), r#""a" twice"#),
        (record(&format!(r#"{{"name": "a", "type": {}}}"#, record(""))), "R is defined twice"),
    ] {
        assert_refused(Kind::Avro, &text, &[], reason);
    }
}

#[test]
fn compatibility_follows_the_rules_of_resolution() {
    let field = |of: &str| record(&format!(r#"{{"name": "a", "type": {of}}}"#));
    let symbols = |rest: &str| field(&format!(r#"{{"type": "enum", "name": "E", "symbols": {rest}}}"#));
    let fixed = |size| format!(r#"{{"type": "fixed", "name": "F", "size": {size}}}"#);
    let (int, long, nullable) = (field(r#""int""#), field(r#""long""#), field(r#"["null", "long"]"#));
    for (reader, writer, reason) in [
        (&long, &int, ""),
        (&int, &long, "field R.a: the reader's int cannot read the writer's long"),
        (&nullable, &int, ""),
        (&long, &nullable, "cannot read the writer's null"),
        (&record(""), &int, ""),
        (&int, &record(""), "field R.a: the writer lacks it, and the reader has no default"),
        (&field(r#""int", "default": 1"#), &record(""), ""),
        (&field(r#""int", "default": null"#), &record(""), "no default that fits"),
        (&field(r#""int", "default": null"#), &int, ""),
        (&record(r#"{"name": "b", "type": "int", "aliases": ["a"]}"#), &int, ""),
        (&int.replace(r#""R""#, r#""S""#), &int, "the reader's S cannot read the writer's R"),
        (&int.replace(r#""R""#, r#""S", "aliases": ["R"]"#), &int, ""),
        (&int.replace(r#""R""#, r#""other.R""#), &int, ""),
        (&symbols(r#"["A"]"#), &symbols(r#"["A", "B"]"#), "lacks B"),
        (&symbols(r#"["A"], "default": "A""#), &symbols(r#"["A", "B"]"#), ""),
        (&fixed(1), &fixed(2), "1 bytes for the reader"),
        (&field(r#"{"type": "array", "items": "R"}"#), &field(r#"{"type": "array", "items": "int"}"#), "writer's int"),
    ] {
        assert_obstacle(Kind::Avro, reader, writer, reason);
    }
    let found = avro(&int).obstacles_to_reading(&compile(Kind::Json, "{}", &[]));
    assert_eq!(found, ["the reader's schema is AVRO, and the writer's is JSON"]);
}
