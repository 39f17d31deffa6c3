//! What is shown of a record, and which record is an outcome.

mod paging;
mod world;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use serde_json::json;

use super::outcome::fate_of;
use super::shown::Cut;
use super::{Fate, Shown};

fn record(value: &[u8], headers: &[(&str, &str)]) -> Record {
    let copy = |text: &str| Bytes::from(text.to_owned());
    let headers = headers.iter().map(|(key, value)| Header { key: copy(key), value: Some(copy(value)) }).collect();
    Record { offset: Offset(7), timestamp: 9, key: None, value: Some(value.to_vec().into()), headers }
}

#[test]
fn text_is_cut_between_characters_and_the_last_headers_are_kept() {
    let headers = [[("early", ""); 70].as_slice(), &[("fatwood.error.kind", "decode")]].concat();
    let shown = json!(Shown::new(0, &record("€".repeat(6000).as_bytes(), &headers), Cut::PAGE));
    assert_eq!(shown["value"], json!({"text": "€".repeat(5461), "bytes": 18000, "truncated": true}));
    assert_eq!(shown["headers"][63], json!({"name": "fatwood.error.kind", "value": {"text": "decode", "bytes": 6}}));
    assert_eq!(shown["headers_omitted"], 7);
    let shown = json!(Shown::new(0, &record(b"", &[(&"n".repeat(1025), "")]), Cut::PAGE));
    assert_eq!(
        (&shown["headers"][0]["name"], &shown["headers"][0]["name_truncated"]),
        (&json!("n".repeat(1024)), &json!(true))
    );
}

#[test]
fn an_outcome_is_known_by_its_last_id_alone() {
    let (id, error) = (|id| ("fatwood.id", id), ("fatwood.error.kind", "decode"));
    let fate = |headers: &[(&str, &str)]| fate_of(&record(b"", headers), "a-0-1");
    assert_eq!(fate(&[id("a-0-1")]), Some(Fate::Result));
    assert_eq!(fate(&[error, id("a-0-1-0000beef")]), Some(Fate::Result));
    assert_eq!(fate(&[id("b-0-4"), id("a-0-1"), error]), Some(Fate::DeadLetter));
    assert_eq!(fate(&[id("a-0-1"), id("b-0-4"), error]), None);
    assert_eq!(fate(&[id("a-0-12")]), None);
    assert_eq!(fate(&[]), None);
}
