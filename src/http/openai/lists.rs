//! The answers that have an item for each text: embeddings, and labels.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::completion::Usage;
use super::order::Encoding;
use super::{Heading, to_json};
use crate::calls::{CallError, Findings, Reply};

#[derive(Serialize)]
struct List<'a, T> {
    id: &'a str,
    object: &'static str,
    created: i64,
    model: &'a str,
    data: Vec<Item<'a, T>>,
    usage: Usage,
}

#[derive(Serialize)]
struct Item<'a, T> {
    index: usize,
    id: &'a str,
    #[serde(flatten)]
    answer: T,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

#[derive(Serialize)]
struct Embedded {
    object: &'static str,
    embedding: Embedding,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Embedding {
    Float(Vec<f32>),
    Base64(String),
}

#[derive(Serialize)]
struct Labelled {
    label: Option<String>,
    probs: Vec<serde_json::Value>,
    num_classes: usize,
    scores: serde_json::Map<String, serde_json::Value>,
}

/// Unlike [`Findings`], this keeps the model's order.
#[derive(Deserialize)]
struct Scored {
    scores: serde_json::Map<String, serde_json::Value>,
}

pub fn embeddings(heading: &Heading, replies: &[Reply], encoding: Encoding) -> Result<Vec<u8>, CallError> {
    list(heading, replies, |_, findings| {
        let numbers = findings.embedding.unwrap_or_default();
        let embedding = match encoding {
            Encoding::Float => Embedding::Float(numbers),
            Encoding::Base64 => {
                let bytes = Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes));
                Embedding::Base64(BASE64_STANDARD.encode(bytes))
            }
        };
        Ok(Embedded { object: "embedding", embedding })
    })
}

pub fn labels(heading: &Heading, replies: &[Reply]) -> Result<Vec<u8>, CallError> {
    list(heading, replies, |reply, findings| {
        let Scored { scores } = reply.read()?;
        Ok(Labelled {
            label: findings.label,
            probs: scores.values().cloned().collect(),
            num_classes: scores.len(),
            scores,
        })
    })
}

fn list<T: Serialize>(
    Heading { id, created, model, .. }: &Heading,
    replies: &[Reply],
    answer: impl Fn(&Reply, Findings) -> Result<T, CallError>,
) -> Result<Vec<u8>, CallError> {
    let (mut data, mut usage) = (Vec::with_capacity(replies.len()), Usage::default());
    for (index, reply) in replies.iter().enumerate() {
        let findings: Findings = reply.read()?;
        usage.count(findings.usage);
        data.push(Item { index, id: &reply.id, truncated: findings.truncated, answer: answer(reply, findings)? });
    }
    Ok(to_json(&List { id, object: "list", created: *created, model, data, usage }))
}
