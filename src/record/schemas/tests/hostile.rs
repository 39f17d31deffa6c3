//! Schemas and values that are made to exhaust the stack, the memory or the time.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::avro::record;
use super::protobuf::{FULL_ORDER, ORDER};
use super::*;

fn mutate(random: &mut StdRng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(1..4) {
        let [at, other] = [(); 2].map(|()| random.random_range(0..=bytes.len()));
        let patch = match random.random_range(0..5) {
            0 => vec![0xff; random.random_range(1..12)],
            1 => bytes[other..].iter().copied().take(20).collect(),
            2 => Vec::new(),
            _ => vec![random.random()],
        };
        bytes.splice(at..bytes.len().min(at + random.random_range(0..2)), patch);
    }
    bytes
}

#[test]
fn a_mutated_value_is_json_or_an_error() {
    let (mut random, order) = (StdRng::seed_from_u64(3), compile(Kind::Protobuf, ORDER, &[]));
    let mut samples = vec![(protobuf::encode(&order, FULL_ORDER), order, 3000)];
    samples.extend((0..40).map(|_| {
        let (of, datum, _) = avro::sample(&mut random, 3);
        let schema = compile(Kind::Avro, &of.to_string(), &[]);
        (avro::encode(&schema, datum), schema, 40)
    }));
    let mut decoded = 0;
    for (bytes, schema, rounds) in &samples {
        for json in (0..*rounds).filter_map(|_| decode(schema, Some(schema), &mutate(&mut random, bytes)).ok()) {
            assert!(serde_json::from_str::<IgnoredAny>(&json).is_ok(), "{json}");
            decoded += 1;
        }
    }
    assert!(decoded > 300, "{decoded}");
}

#[test]
fn a_mutated_schema_is_refused_or_has_standard_forms() {
    let (mut random, mut compiled) = (StdRng::seed_from_u64(4), 0);
    let small = "message M { map<int32, M> a = 1;
        oneof o { group G = 2 { optional E e = 1 [default = X]; } } } enum E { X = 1; }";
    let descriptor = BASE64_STANDARD.decode(compile(Kind::Protobuf, small, &[]).serialized().unwrap()).unwrap();
    for _ in 0..500 {
        let [avro, json] = [avro::sample(&mut random, 2).0, json::sample(&mut random, 2)].map(|it| it.to_string());
        let texts = [(Kind::Avro, &avro[..]), (Kind::Json, &json), (Kind::Protobuf, small)];
        let texts = texts
            .map(|(kind, text)| (kind, String::from_utf8_lossy(&mutate(&mut random, text.as_bytes())).into_owned()));
        for (kind, text) in
            texts.into_iter().chain([(Kind::Protobuf, BASE64_STANDARD.encode(mutate(&mut random, &descriptor)))])
        {
            if attempt(kind, &text, &[]).is_ok() {
                compile(kind, &text, &[]);
                compiled += 1;
            }
        }
    }
    assert!(compiled > 100, "{compiled}");
}

#[test]
fn a_few_bytes_cannot_claim_much() {
    let avro = |text: &str, bytes: &[u8]| decode(&compile(Kind::Avro, text, &[]), None, bytes).unwrap_err();
    let (huge, array) =
        (b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f", |of: &str| format!(r#"{{"type": "array", "items": {of}}}"#));
    assert_eq!(avro(&array(r#""null""#), huge), Flaw::TooManyValues);
    assert_eq!(
        avro(&array(&record(&json!({"name": "n".repeat(500), "type": "null"}).to_string())), huge),
        Flaw::TooLarge
    );
    assert_eq!(avro(r#""string""#, huge), Flaw::Cut);
    assert_eq!(avro(&record(r#"{"name": "a", "type": "R"}"#), &[]), Flaw::TooDeep);

    let schema = compile(
        Kind::Protobuf,
        "import 'google/protobuf/struct.proto'; message M { optional M m = 1; optional google.protobuf.Value v = 2; }",
        &[],
    );
    let wrap = |inner: Vec<u8>, tag: &u8| {
        let mut outer = vec![*tag];
        prost::encoding::encode_varint(inner.len() as u64, &mut outer);
        [outer, inner].concat()
    };
    for (outermost, cycle) in [(0x0a, [0x0a, 0x0a]), (0x12, [0x0a, 0x32])] {
        let nested = cycle.repeat(2000).iter().chain([&outermost]).fold(Vec::new(), wrap);
        assert_eq!(decode(&schema, None, &[vec![0], nested].concat()), Err(Flaw::TooDeep));
    }
    assert_eq!(decode(&schema, None, &[vec![0], vec![0x7b; 100_000]].concat()), Err(Flaw::Cut));
    assert_eq!(decode(&schema, None, &[vec![0], [0x78, 0].repeat(1_000_001)].concat()), Err(Flaw::TooSlow));

    let schema = compile(Kind::Json, r##"{"default": 1, "items": {"$ref": "#"}, "allOf": [{"$ref": "#"}]}"##, &[]);
    assert_eq!(decode(&schema, None, ("[".repeat(5000) + &"]".repeat(5000)).as_bytes()), Err(Flaw::TooDeep));
}

#[test]
fn no_avro_schema_is_too_deep_or_expands_without_end() {
    assert_refused(Kind::Avro, &r#"{"type": "array", "items": "#.repeat(10_000), &[], "nested too deeply");
    assert_refused(Kind::Avro, &record(r#"{"name": "a", "type": "R", "default": {}}"#), &[], "holds itself");
    let chain = |links: usize, more: Value| {
        let link = |place: usize| {
            let of = place.checked_sub(1).map_or("null".into(), |before| format!("R{before}"));
            let mut fields = json!([{"name": "a", "type": of}, {"name": "b", "type": of}]);
            if !more.is_null() {
                (0..2).for_each(|field| fields[field]["default"] = if place == 0 { Value::Null } else { more.clone() });
            }
            json!({"type": "record", "name": format!("R{place}"), "fields": fields})
        };
        Value::from_iter((0..links).map(link)).to_string()
    };
    assert_refused(Kind::Avro, &chain(60, json!({})), &[], "expands too far");
    let long = compile(Kind::Avro, &chain(1000, Value::Null), &[]);
    assert_eq!(decode(&long, None, &[100]), Err(Flaw::TooManyValues));
}

#[test]
fn no_protobuf_schema_is_too_deep_or_expands_without_end() {
    let option = "import 'google/protobuf/descriptor.proto'; message O { optional O o = 1; }
        extend google.protobuf.FileOptions { optional O o = 5000; } option (o)";
    for (text, reason) in [
        ("message M {".repeat(10_000), "nested more than"),
        (format!("{option} = {{ {} }};", "o < /* > */".repeat(10_000)), "nested more than"),
        (format!("{option}{} = {{}};", ".o".repeat(10_000)), "more than 64 parts"),
        (format!("package {};", "p".repeat(9000)), "at most 512 bytes"),
        (format!("option java_package = '{}';", "é".repeat(400_000)), "more than 16384 bytes"),
        (format!("option a = 1.{};", "0".repeat(900_000)), "more than 16384 bytes"),
        (format!("message M {{ {} }}", "optional M a = 1;".repeat(40_000)), "too intricate"),
        ("message M { reserved 1 to 9, 2; }".into(), "overlap"),
        ("message M { extensions 1, 2 [a = 1]; }".into(), "a statement of its own"),
        ("import public 'default';".into(), "imports itself"),
        (BASE64_STANDARD.encode([0x22, 0].repeat(300_000)), "more than 250000 values"),
        (BASE64_STANDARD.encode([0x42, 3, 0xba, 0x3e, 0]), "did not interpret"),
    ] {
        assert_refused(Kind::Protobuf, &text, &[], reason);
    }
    let meta =
        format!("import 'confluent/meta.proto'; option (confluent.file_meta) = {{ doc: '{}' }};", "é".repeat(2000));
    compile(Kind::Protobuf, &format!("{meta} option java_package = '{}';", "é".repeat(8000)), &[]);
    compile(Kind::Protobuf, &format!("/*{0}*/ //{0}\n{1}", "é*".repeat(100_000), " \t\r\n".repeat(50_000)), &[]);
    let files = |count: usize, imports: &dyn Fn(usize) -> String| {
        Vec::from_iter((0..count).map(|it| (it.to_string(), imports(it))))
    };
    let attempt = |files: Vec<(String, String)>| {
        let references = Vec::from_iter(files.iter().map(|(name, text)| (&name[..], &text[..])));
        attempt(Kind::Protobuf, &format!("import '{}';", files.len() - 1), &references)
            .map(drop)
            .map_err(|error| error.0)
    };
    let import = |mark: &str, from: usize, to: usize| {
        format!("{};", String::from_iter((from..to).map(|it| format!("import {mark} '{it}';"))))
    };
    assert_eq!(attempt(files(100, &|it| import("", it.saturating_sub(1), it))), Ok(()));
    assert!(attempt(files(60, &|it| import("public", 0, it))).unwrap_err().contains("too intricate"));
    assert!(attempt(files(2, &|it| import("public", 1 - it, 2 - it))).unwrap_err().contains("imports itself"));
}

#[test]
fn a_comparison_of_json_schemas_gives_up_in_time() {
    let chain = |links: usize, last: &str, link: &dyn Fn(Value) -> Value| {
        let next = |place: usize| json!({"$ref": format!("#/$defs/{place}")});
        let links = (1..=links).map(|place| link(next(place))).chain([json!({"pattern": last})]);
        attempt(Kind::Json, &json!({"$ref": "#/$defs/0", "$defs": Value::from_iter(links)}).to_string(), &[]).unwrap()
    };
    let shapes: [(usize, &dyn Fn(Value) -> Value); 2] =
        [(5000, &|next| json!({"properties": {"a": next}})), (30, &|next| json!({"anyOf": [next, next]}))];
    for (links, link) in shapes {
        let found = chain(links, "a", link).obstacles_to_reading(&chain(links, "b", link));
        assert!(found[0].contains("too intricate"), "{found:?}");
    }
}
