//! The JSON of `/get-online-features`. Both ways it goes by columns, and those of an answer are in an order of Feast's.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::server::Fault;
use crate::manifest::{FeastLookup, Format};
use crate::record::Decoded;

const COMPLAINT_BYTES_MAX: usize = 400;

/// The values of one record's join keys, in the order of their names.
pub type Entities = Arc<[Box<RawValue>]>;

pub struct Form {
    join_keys: Vec<String>,
    features: Vec<Feature>,
}

struct Feature {
    /// As `view:feature`.
    reference: String,
    /// What Feast may call its column: a view that is pinned to a version has two names.
    columns: [String; 2],
    /// What templates call it.
    name: String,
}

#[derive(Serialize)]
struct Request<'a> {
    features: Vec<&'a str>,
    entities: BTreeMap<&'a str, Vec<&'a RawValue>>,
    full_feature_names: bool,
}

#[derive(Deserialize)]
struct Answer<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    results: Vec<Column<'a>>,
}

#[derive(Deserialize)]
struct Metadata {
    feature_names: Vec<String>,
}

#[derive(Deserialize)]
struct Column<'a> {
    #[serde(borrow)]
    values: Vec<&'a RawValue>,
    statuses: Vec<Status>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Status {
    Present,
    NullValue,
    /// Not found, or older than its view's `ttl`. Feast sends such a value all the same, but trains on none.
    #[serde(other)]
    Absent,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Complaint {
    Text(String),
    Error { message: String },
    Detail { detail: String },
}

impl Form {
    pub fn of(lookup: &FeastLookup) -> Form {
        let parts = BTreeMap::from_iter(lookup.features.iter().filter_map(|it| Some((it, it.split_once(':')?))));
        let feature = |(&reference, &(view, name)): (&&String, &(&str, &str))| {
            let columns = [view, view.split('@').next().unwrap_or(view)].map(|view| format!("{view}__{name}"));
            let is_ambiguous = parts.values().filter(|(_, other)| *other == name).count() > 1;
            let name = if is_ambiguous { columns[0].clone() } else { name.to_owned() };
            Feature { reference: reference.clone(), columns, name }
        };
        Form { join_keys: lookup.entities.keys().cloned().collect(), features: parts.iter().map(feature).collect() }
    }

    /// Entities that are no user's, and that Feast takes for numbers and strings alike.
    pub fn zeros(&self) -> Entities {
        self.join_keys.iter().map(|_| to_raw_value(&0).expect("it is JSON")).collect()
    }

    pub fn request(&self, rows: &[&Entities]) -> Vec<u8> {
        let column = |place: usize| Vec::from_iter(rows.iter().map(|row| &*row[place]));
        let request = Request {
            features: self.features.iter().map(|feature| feature.reference.as_str()).collect(),
            entities: self.join_keys.iter().enumerate().map(|(place, key)| (key.as_str(), column(place))).collect(),
            full_feature_names: true,
        };
        serde_json::to_vec(&request).expect("it has only string keys")
    }

    /// An object of features for each of the `rows`, or `None` where there is none of them.
    pub fn read(&self, answer: &[u8], rows: usize) -> Result<Vec<Option<Decoded>>, Fault> {
        // The parser's own words could quote features.
        let foreign = |_| Fault::Broken("its answer is not one of Feast's /get-online-features".to_owned());
        let Answer { metadata, results } = serde_json::from_slice(answer).map_err(foreign)?;
        let named = BTreeMap::from_iter(metadata.feature_names.iter().zip(&results));
        let mut columns = Vec::new();
        for Feature { reference, columns: names, name } in &self.features {
            let column = names.iter().find_map(|name| named.get(name).copied());
            let column = column.filter(|column| column.values.len() == rows && column.statuses.len() == rows);
            let lacking = || Fault::Broken(format!("its answer does not have {reference} for each entity"));
            columns.push((name, column.ok_or_else(lacking)?));
        }
        let features = |row: usize| {
            let found = BTreeMap::from_iter(columns.iter().map(|&(name, column)| (name, column.value(row))));
            let json = || serde_json::to_vec(&found).expect("it has only string keys");
            let decoded = found.values().any(Option::is_some).then(|| Decoded::new(Format::Json, &json()));
            decoded.transpose().map_err(|_| Fault::TooLarge)
        };
        (0..rows).map(features).collect()
    }
}

impl Column<'_> {
    fn value(&self, row: usize) -> Option<&RawValue> {
        (self.statuses[row] != Status::Absent).then_some(self.values[row])
    }
}

/// The gist of an error's body, fit for a terminal. Feast writes some as JSON inside a JSON string.
pub fn complaint(body: &[u8]) -> String {
    let unwrap = |text: String| match serde_json::from_str(&text) {
        Ok(Complaint::Text(inner) | Complaint::Error { message: inner } | Complaint::Detail { detail: inner }) => inner,
        Err(_) => text,
    };
    let text = unwrap(unwrap(String::from_utf8_lossy(&body[..body.len().min(16 << 10)]).into_owned()));
    text[..text.floor_char_boundary(COMPLAINT_BYTES_MAX)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::Lookup;

    fn form() -> Form {
        let keys = "feast = 'http://127.0.0.1:1'\nentities = { b = 'key', a = 'key' }
            features = ['orders:count', 'visits:count', 'orders@v2:mean', 'orders:count']";
        let Lookup::Feast(lookup) = toml::from_str(keys).unwrap() else { panic!("it is not in Feast") };
        Form::of(&lookup)
    }

    #[test]
    fn a_request_has_a_column_for_each_join_key_and_each_feature_once() {
        let row = Entities::from(["\"x\"", "18446744073709551616"].map(|it| RawValue::from_string(it.into()).unwrap()));
        let expected = concat!(
            r#"{"features":["orders:count","orders@v2:mean","visits:count"],"#,
            r#""entities":{"a":["x",0],"b":[18446744073709551616,0]},"full_feature_names":true}"#
        );
        assert_eq!(String::from_utf8(form().request(&[&row, &form().zeros()])).unwrap(), expected);
    }

    #[test]
    fn columns_are_found_by_name_and_only_current_values_count() {
        let column = |values, statuses: [&str; 3]| json!({"values": values, "statuses": statuses});
        let names = ["a", "visits__count", "orders__mean", "orders__count"];
        let mut answer = json!({"metadata": {"feature_names": names}, "results": [
            column(json!([1, 2, 3]), ["PRESENT"; 3]),
            column(json!([40, null, null]), ["PRESENT", "NOT_FOUND", "NOT_FOUND"]),
            column(json!([1.5, null, 7]), ["OUTSIDE_MAX_AGE", "NULL_VALUE", "OUTSIDE_MAX_AGE"]),
            column(json!([3, null, null]), ["PRESENT", "NOT_FOUND", "INVALID"]),
        ]});
        let read = |answer: &serde_json::Value, rows| form().read(answer.to_string().as_bytes(), rows);
        let expected = json!([
            {"orders__count": 3, "visits__count": 40, "mean": null},
            {"orders__count": null, "visits__count": null, "mean": null},
            null,
        ]);
        assert_eq!(serde_json::to_value(read(&answer, 3).unwrap()).unwrap(), expected);

        let fault = |answer: &serde_json::Value, rows| read(answer, rows).unwrap_err().to_string();
        assert_eq!(fault(&answer, 4), "its answer does not have orders:count for each entity");
        assert_eq!(fault(&json!({"results": "secret"}), 3), "its answer is not one of Feast's /get-online-features");
        answer["metadata"]["feature_names"][1] = "other".into();
        assert_eq!(fault(&answer, 3), "its answer does not have visits:count for each entity");
    }

    #[test]
    fn a_complaint_is_unwrapped_and_cut() {
        let nested = json!(json!({"class": "NotFound", "message": "no\nview"}).to_string()).to_string();
        assert_eq!([nested.as_bytes(), b"<html>"].map(complaint), ["no view", "<html>"]);
        assert_eq!(complaint("é".repeat(1 << 20).as_bytes()).len(), COMPLAINT_BYTES_MAX);
    }
}
