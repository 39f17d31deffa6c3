use std::sync::Arc;

use serde_json::{Value, json};

use super::grammar::Lane;
use super::*;
use crate::text::fixture::{self, END, byte_tokens};
use crate::text::{Tokenizer, TokenizerConfig};
use crate::types::TokenId;

fn tokenizer(description: Value) -> Arc<Tokenizer> {
    let folder = fixture::folder(&[("tokenizer.json", &description.to_string())]);
    Arc::new(Tokenizer::load(folder.path(), &TokenizerConfig::default()).unwrap())
}

fn grammars() -> Grammars {
    Grammars::new(tokenizer(fixture::byte_tokenizer()), 300, vec![END])
}

fn schema(document: Value) -> JsonSchema {
    JsonSchema::new(&document).unwrap()
}

fn follow(cursor: &mut Cursor, from: usize, text: &str) {
    for (index, token) in (from..).zip(byte_tokens(text)) {
        cursor.look_ahead();
        cursor.advance(index, token, false);
    }
}

/// Each definition refers to the next, this many times.
fn chain(length: usize, branches: usize) -> Value {
    let link = |place: usize| json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", place + 1)}); branches]});
    let links = (0..length).map(link).chain([json!({"type": "null"})]);
    json!({"$ref": "#/$defs/0", "$defs": (0..).map(|place: usize| place.to_string()).zip(links).collect::<Value>()})
}

#[test]
fn tokens_are_spelt_as_they_decode() {
    let bytes = tokenizer(fixture::byte_tokenizer()).spellings(261).unwrap();
    assert!((0..=255).all(|byte: u8| bytes[usize::from(byte)] == [byte]));
    assert_eq!(bytes[256..], ["\n\n", "", "", "</think>", ""].map(Vec::from));

    let mut description = fixture::sentence_piece_tokenizer();
    let pieces = tokenizer(description.clone()).spellings(264).unwrap();
    assert_eq!(pieces[..256], bytes[..256]);
    assert_eq!(pieces[256..], ["", "", "", " ", "  ", "a", " a", "한"].map(Vec::from));

    description["decoder"] = description["pre_tokenizer"].clone();
    let without_fallback = tokenizer(description).spellings(264).unwrap();
    assert_eq!((&without_fallback[65][..], &without_fallback[256..]), (&b"<0x41>"[..], &pieces[256..]));
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_with_its_reason() {
    let nested = (0..70).fold(json!({"type": "null"}), |items, _| json!({"items": items}));
    for (document, reason) in [
        (json!({}), "the schema is empty"),
        (json!(true), "must be a JSON object"),
        (json!({"description": "x".repeat(70_000)}), "limit of 65536 bytes"),
        (json!({"enum": vec![0; 6000]}), "limit of 5000 JSON values"),
        (nested, "limit of 64 levels"),
        (chain(500, 1), "limit of 64 levels, with its $refs"),
        (chain(25, 2), "limit of 50000 parts"),
        (json!({"$ref": "other.json"}), "the $ref \"other.json\" must point into the schema"),
        (json!({"properties": {"default": {"$ref": "#/$defs/missing"}}}), "the $ref \"#/$defs/missing\""),
        (json!({"items": {"$id": "urn:inner", "items": {"$ref": "#"}}}), "an $id only at its top"),
        (json!({"$ref": "#"}), "cannot be constrained"),
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"type": "string", "format": "colour"}), "colour"),
        (json!({"type": "string", "pattern": "(?=a)b"}), "look-around"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "Unsatisfiable"),
    ] {
        let error = JsonSchema::new(&document).and_then(|schema| schema.check_support()).unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains('\n'), "{reason}: {error}");
    }
}

#[test]
fn the_largest_schemas_compile_or_are_refused_without_a_crash() {
    let names = Vec::from_iter((0..4900).map(|number| number.to_string()));
    for document in [
        chain(30, 1),
        json!({"type": "object", "required": names}),
        json!({"type": "array", "minItems": 1_000_000_000, "maxItems": u64::MAX}),
        json!({"type": "string", "maxLength": 4_000_000_000_u64}),
        json!({"const": {"$ref": "only data"}, "x-guidance": {"lenient": "ignored"}}),
    ] {
        let outcome = schema(document).check_support();
        assert!(matches!(outcome, Ok(()) | Err(SchemaError::Unsupported(_))), "{outcome:?}");
    }
}

#[test]
fn a_grammar_is_kept_until_sixteen_others_have_been_used() {
    let grammars = grammars();
    let get = |number: usize| grammars.get(&schema(json!({"const": number}))).unwrap();
    let first = Vec::from_iter((0..16).map(get));
    assert!(Arc::ptr_eq(&get(0), &first[0]));
    get(16);
    assert!(Arc::ptr_eq(&get(0), &first[0]) && !Arc::ptr_eq(&get(1), &first[1]));
}

#[test]
fn an_answer_survives_the_failure_of_the_lexer_that_it_shares() {
    let grammar = grammars().get(ResponseFormat::JsonObject.schema()).unwrap();
    let mut cursor = Cursor::new(grammar.clone(), Lane(0));
    follow(&mut cursor, 0, "{\"a\"");
    Cursor::new(grammar.clone(), Lane(0)).break_lexer();
    follow(&mut cursor, 4, ": 1}");
    assert_eq!(cursor.is_whole(), Ok(true));
}

#[test]
fn a_token_that_was_ruled_out_fails_the_answer() {
    let grammar = grammars().get(&schema(json!({"type": "string"}))).unwrap();
    for (token, is_end_token) in [(END, true), (fixture::START, false), (TokenId(299), false), (TokenId(0xff), false)] {
        let mut cursor = Cursor::new(grammar.clone(), Lane(0));
        follow(&mut cursor, 0, "\"a");
        cursor.look_ahead();
        cursor.advance(2, token, is_end_token);
        assert!(cursor.is_whole().is_err() && cursor.allowed().is_none());
    }
}

#[test]
fn masks_are_the_same_on_any_number_of_threads() {
    let grammar = grammars().get(&schema(json!({"type": "string", "minLength": 20.0, "maxLength": 30.0}))).unwrap();
    let masks = |count| {
        let mut lanes = Lanes::new(count);
        let mut cursors = Vec::from_iter((0..31).map(|_| lanes.cursor(grammar.clone())));
        (0..).zip(&mut cursors).for_each(|(length, cursor)| follow(cursor, 0, &format!("\"{}", "a".repeat(length))));
        Lanes::look_ahead(cursors.iter_mut());
        Vec::from_iter(cursors.iter().map(|cursor| cursor.allowed().unwrap().to_vec()))
    };
    let alone = masks(1);
    let allows = |length: usize, byte: u8| alone[length][usize::from(byte / 32)] >> (byte % 32) & 1 == 1;
    assert!((0..31).all(|length| allows(length, b'"') == (length >= 20) && allows(length, b'a') == (length < 30)));
    assert_eq!([masks(2), masks(4), masks(8)], [alone.clone(), alone.clone(), alone]);
}
