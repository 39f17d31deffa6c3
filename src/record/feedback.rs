//! What someone says of a result: a record of a pipeline's `feedback` topic.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::manifest::Suggestion;

const BYTES_MAX: usize = 1 << 20;
const FIELDS: [&str; 5] = ["id", "score", "correction", "comment", "metadata"];

#[derive(Clone, Debug, PartialEq)]
pub struct Feedback {
    pub id: String,
    pub score: Option<f64>,
    pub correction: Option<String>,
    pub comment: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FeedbackError {
    #[error("the feedback has {0} bytes, and the limit is {BYTES_MAX}")]
    TooLarge(usize),
    #[error("feedback is a JSON object, as in {{\"id\": \"…\", \"score\": 1}}")]
    Shape,
    #[error("feedback has no field {0:?} (fields of your own go under \"metadata\"){1}")]
    Unknown(String, Suggestion),
    #[error("id: give the id of a result, as a string")]
    Id,
    #[error("score: this is a number from 0 to 1, or true or false")]
    Score,
    #[error("{0}: this is a string of valid Unicode")]
    Text(&'static str),
    #[error("give a score, a correction or a comment; \"score\": null withdraws earlier feedback")]
    Empty,
}

impl Feedback {
    pub fn parse(json: &[u8]) -> Result<Feedback, FeedbackError> {
        if json.len() > BYTES_MAX {
            return Err(FeedbackError::TooLarge(json.len()));
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json).map_err(|_| FeedbackError::Shape)?;
        if let Some(name) = fields.keys().find(|name| !FIELDS.contains(&name.as_str())) {
            return Err(FeedbackError::Unknown(name.chars().take(100).collect(), Suggestion::among(name, FIELDS)));
        }
        let given = |name: &str| fields.get(name).map(|value| value.get()).filter(|&value| value != "null");
        let id = given("id").and_then(|id| serde_json::from_str(id).ok()).ok_or(FeedbackError::Id)?;
        if !["score", "correction", "comment"].iter().any(|&name| fields.contains_key(name)) {
            return Err(FeedbackError::Empty);
        }
        let correction = match given("correction") {
            // What a model under a schema should have written, or a label that is a number.
            Some(json) if !json.starts_with('"') => Some(json.to_owned()),
            json => text("correction", json)?,
        };
        let score = given("score").map(score).transpose()?;
        Ok(Feedback { id, score, correction, comment: text("comment", given("comment"))? })
    }
}

fn score(json: &str) -> Result<f64, FeedbackError> {
    let score = json.parse::<bool>().map(f64::from).or_else(|_| json.parse::<f64>());
    score.ok().filter(|score| (0.0..=1.0).contains(score)).ok_or(FeedbackError::Score)
}

/// A blank one is what a form sends for a box that was left empty.
fn text(field: &'static str, json: Option<&str>) -> Result<Option<String>, FeedbackError> {
    let text = json.map(serde_json::from_str::<String>).transpose().map_err(|_| FeedbackError::Text(field))?;
    Ok(text.filter(|text| !text.trim().is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(fields: &str) -> Result<Feedback, FeedbackError> {
        Feedback::parse(format!(r#"{{"id": "a", {fields}}}"#).as_bytes())
    }

    #[test]
    fn thumbs_are_scores_and_json_is_a_correction_as_written() {
        let cases = [
            (r#""score": true, "metadata": {"by": "ann"}"#, Some(1.0), None),
            (r#""score": false, "correction": " ""#, Some(0.0), None),
            (r#""score": 25e-2, "correction": "a\nb""#, Some(0.25), Some("a\nb")),
            (r#""score": null, "correction": {"n": 1.50}"#, None, Some(r#"{"n": 1.50}"#)),
            (r#""correction": null"#, None, None),
        ];
        for (fields, score, correction) in cases {
            let feedback = parse(fields).unwrap();
            assert_eq!((feedback.score, feedback.correction.as_deref()), (score, correction), "{fields}");
        }
    }

    #[test]
    fn a_refusal_names_the_field() {
        let cases = [
            (r#""score": 1.01"#, "score:"),
            (r#""score": -1e999"#, "score:"),
            (r#""score": "1""#, "score:"),
            (r#""comment": 7"#, "comment:"),
            (r#""correction": "\ud800""#, "correction:"),
            (r#""corection": "b""#, r#"did you mean "correction""#),
            (r#""id": 7, "score": 1"#, "id:"),
            (r#""metadata": 1"#, "give a score"),
            ("", "a JSON object"),
        ];
        for (fields, advice) in cases {
            let error = parse(fields).unwrap_err().to_string();
            assert!(error.contains(advice), "{fields}: {error}");
        }
    }
}
