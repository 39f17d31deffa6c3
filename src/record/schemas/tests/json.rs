use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::*;

#[test]
fn compatibility_knows_open_and_closed_content_models() {
    let open = |properties: Value| json!({"type": "object", "properties": properties});
    let with = |mut schema: Value, key: &str, value: Value| {
        schema[key] = value;
        schema
    };
    let closed = |properties| with(open(properties), "additionalProperties", json!(false));
    let (text, none) = (|| json!({"a": {"type": "string"}}), || json!({}));
    let needed = |schema| with(schema, "required", json!(["a"]));
    let tree = |of: &str| json!({"properties": {"n": {"type": of}, "kids": {"items": {"$ref": "#"}}}});
    let branch = |of: &str| json!({"if": {"$ref": "#/$defs/a"}, "then": false, "$defs": {"a": {"type": of}}});
    let ahead = |schema| with(schema, "patternProperties", json!({"^(?!x)": {"type": "string"}}));
    for (reader, writer, reason) in [
        (ahead(open(text())), ahead(closed(text())), ""),
        (ahead(open(text())), open(text()), "cannot be told"),
        (
            open(text()),
            open(none()),
            "at #/properties/a: only the reader has it, and the writer's content model is open",
        ),
        (open(json!({"a": {}})), open(none()), ""),
        (open(none()), open(text()), ""),
        (closed(text()), closed(none()), ""),
        (closed(none()), closed(text()), "only the writer has it"),
        (open(text()), closed(none()), ""),
        (closed(text()), open(text()), "content model is closed"),
        (open(text()), with(open(none()), "additionalProperties", json!({"type": "string"})), ""),
        (open(text()), with(open(none()), "patternProperties", json!({"^a": {"type": "string"}})), ""),
        (needed(closed(text())), closed(text()), "requires it"),
        (needed(closed(json!({"a": {"default": 1}}))), closed(none()), ""),
        (json!({"type": "number"}), json!({"type": "integer"}), ""),
        (json!({"type": "integer"}), json!({"type": "number"}), "the type number"),
        (json!({"oneOf": [{"type": "null"}, {"type": "string"}]}), json!({"type": ["string", "null"]}), ""),
        (json!({"type": "string"}), json!({"oneOf": [{"type": "null"}, {"type": "string"}]}), "the type null"),
        (json!({"enum": [1, 2]}), json!({"const": 2}), ""),
        (json!({"enum": [1]}), json!({"enum": [1, 2]}), "enum lacks 2"),
        (json!({"maxLength": 3}), json!({"maxLength": 4}), "maxLength"),
        (json!({"minimum": 0, "multipleOf": 2}), json!({"minimum": 0, "exclusiveMinimum": true, "multipleOf": 4}), ""),
        (json!({"pattern": "a"}), json!({"pattern": "b"}), "pattern"),
        (json!({"items": [true], "additionalItems": false}), json!({"prefixItems": [true, true]}), "at #/items"),
        (tree("number"), tree("integer"), ""),
        (tree("integer"), tree("number"), "/properties/n: the writer allows the type number"),
        (branch("null"), branch("string"), "cannot be told"),
    ] {
        assert_obstacle(Kind::Json, &reader.to_string(), &writer.to_string(), reason);
    }
}

pub fn sample(random: &mut StdRng, depth: u32) -> Value {
    let (number, of) =
        (random.random_range(0..3), *["object", "array", "string", "integer", "number"].choose(random).unwrap());
    let choice = random.random_range(if depth == 0 { 0..7 } else { 0..15 });
    let mut inner = || sample(random, depth - 1);
    match choice {
        0 => json!(number > 0),
        1 | 2 => json!({"type": of}),
        3 => json!({"enum": [number, "a"]}),
        4 => json!({"type": of, "minimum": number, "maxLength": number, "minItems": number}),
        5 => json!({"exclusiveMinimum": number}),
        6 => json!({"required": ["a"]}),
        7 => json!({"properties": {"a": inner()}, "additionalProperties": inner()}),
        8 => json!({"type": "object", "properties": {"a": inner(), "b": inner()}}),
        9 => json!({"patternProperties": {"^a": inner()}, "additionalProperties": inner()}),
        10 => json!({"anyOf": [inner(), inner()]}),
        11 => json!({"allOf": [inner(), inner()]}),
        12 => json!({"not": inner()}),
        13 => json!({"prefixItems": [inner()], "items": inner()}),
        _ => json!({"items": inner()}),
    }
}

#[test]
fn a_reader_that_is_found_compatible_allows_what_a_validator_lets_the_writer_write() {
    let plain = json!([null, true, 0, 1, 2, 1.5, "", "a", "abc", [], {}]);
    let around =
        |it: &Value| [it.clone(), json!([it]), json!([0, it]), json!({"a": it}), json!({"b": it}), json!({"ab": it})];
    let values = Vec::from_iter(plain.as_array().unwrap().iter().flat_map(around));
    let mut random = StdRng::seed_from_u64(2);
    let schemas = Vec::from_iter((0..120).map(|_| {
        let json = sample(&mut random, 2);
        let validator = jsonschema::options().offline().build(&json).unwrap();
        (compile(Kind::Json, &json.to_string(), &[]), Vec::from_iter(values.iter().map(|it| validator.is_valid(it))))
    }));
    let mut compatible = 0;
    for ((reader, read), (writer, written)) in schemas.iter().flat_map(|one| schemas.iter().map(move |it| (one, it))) {
        if reader.obstacles_to_reading(writer).is_empty() {
            compatible += 1;
            let lost = (0..values.len()).find(|&place| written[place] && !read[place]).map(|place| &values[place]);
            assert_eq!(lost, None, "{} reading {}", reader.canonical(), writer.canonical());
        }
    }
    assert!(compatible > 1000, "{compatible}");
}

#[test]
fn a_ref_is_found_among_the_references_or_refused() {
    let other = r#"{"$id": "https://shop.example/s/item.json", "$defs": {"a b": {"$anchor": "it", "type": "string"}}}"#;
    let text = compile(Kind::Json, r#"{"type": "string"}"#, &[]);
    for target in ["x#/$defs/a%20b", "https://shop.example/s/item.json#it", "./item.json#it"] {
        let schema = compile(Kind::Json, &json!({"$ref": target}).to_string(), &[("x", other)]);
        assert_eq!(text.obstacles_to_reading(&schema), [""; 0]);
    }
    assert_refused(Kind::Json, r#"{"$ref": "elsewhere.json"}"#, &[("x", other)], "nothing is fetched");
    assert_refused(Kind::Json, r#"{"type": "text"}"#, &[], r#"no type "text""#);
    assert_refused(Kind::Json, r#"{"properties": {"a": 1}}"#, &[], "and not 1");
    let schema = compile(Kind::Json, r#"{ "type": "object", "title": "a" }"#, &[]);
    assert_eq!(
        [schema.canonical(), &schema.normalized()],
        [r#"{"type":"object","title":"a"}"#, r#"{"title":"a","type":"object"}"#]
    );
}

#[test]
fn the_latest_versions_defaults_fill_what_a_value_lacks() {
    let item = json!({"type": "object", "properties": {"n": {"default": 1}}});
    let items = json!({"items": {"oneOf": [{"type": "null"}, {"$ref": "#/$defs/item"}]}});
    let new = json!({"properties": {"lang": {"default": "en"}, "items": items}, "$defs": {"item": item}});
    let [old, new] = [json!({}), new].map(|json| compile(Kind::Json, &json.to_string(), &[]));
    let value = br#"{"z": 1.10000000000000000001, "items": [{}, null, {"n": null}]}"#;
    let filled = r#"{"z":1.10000000000000000001,"items":[{"n":1},null,{"n":null}],"lang":"en"}"#;
    assert_eq!(decode(&old, Some(&new), value).unwrap(), filled);
    assert_eq!(decode(&old, None, value).unwrap().as_bytes(), value);
}
