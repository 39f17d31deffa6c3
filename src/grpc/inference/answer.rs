//! Puts a call's replies into the tensors that were asked for.

use std::collections::BTreeSet;

use bytes::Bytes;
use fatwood_engine::Task;
use tonic::Status;

use super::tensor::{Column, Datatype};
use super::{OutputName, Signature};
use crate::calls::{Findings, Piece, Reply, Target};
use crate::grpc::messages::{InferResponse, Tensor};
use crate::record::{Choice, Generated};

/// What a request says of its responses.
pub struct Form {
    pub request_id: String,
    pub target: Target,
    pub signature: Signature,
    pub wishes: Vec<Wish>,
    /// The version that must answer.
    pub pinned: Option<String>,
    /// Whether the batch came as `[n, 1]`, which is then how its outputs go.
    pub has_columns: bool,
    pub streams: bool,
    pub choices: usize,
    /// For each input's texts, or empty.
    pub prefixes: Vec<Bytes>,
}

pub struct Wish {
    pub name: OutputName,
    /// How many of the likeliest labels to give in place of the scores.
    pub top: Option<usize>,
}

/// A batch's replies, read.
struct Results<'a> {
    replies: &'a [Reply],
    /// Empty without a model.
    findings: Vec<Findings>,
    /// Empty unless it generates.
    choices: Vec<Vec<Choice>>,
    labels: Vec<String>,
}

impl Form {
    /// It has a text for each choice, of which only one is not empty.
    pub fn piece(&self, piece: &Piece, ids: &[String]) -> InferResponse {
        let mut response = self.blank(String::new());
        let choices = 0..self.choices.max(piece.choice + 1);
        for wish in &self.wishes {
            let column = match wish.name {
                OutputName::Text => Column::of_bytes(
                    choices.clone().map(|at| if at == piece.choice { piece.text.as_str() } else { "" }),
                ),
                OutputName::Id => Column::of_bytes(ids),
                _ => continue,
            };
            self.add(&mut response, wish, column, 1);
        }
        response
    }

    pub fn response(&self, replies: &[Reply]) -> Result<InferResponse, Status> {
        let results = self.read(replies)?;
        let versions = BTreeSet::from_iter(results.findings.iter().map(|findings| findings.version.as_str()));
        if let Some(other) = self.pinned.as_ref().and_then(|pinned| versions.iter().find(|it| **it != pinned.as_str()))
        {
            return Err(Status::aborted(format!(
                "the version {other:?} answered, which is not the one that was named"
            )));
        }
        // An experiment may have answered a batch with several.
        let version = versions.first().filter(|_| versions.len() == 1).copied().unwrap_or_default();
        let mut response = self.blank(version.to_owned());
        for wish in &self.wishes {
            self.add(&mut response, wish, self.column(wish, &results)?, replies.len());
        }
        Ok(response)
    }

    fn read<'a>(&self, replies: &'a [Reply]) -> Result<Results<'a>, Status> {
        let mut results = Results { replies, findings: Vec::new(), choices: Vec::new(), labels: Vec::new() };
        for reply in replies.iter().filter(|_| self.signature.task.is_some()) {
            results.findings.push(reply.read()?);
            if self.signature.task == Some(Task::Generate) {
                results.choices.push(reply.read::<Generated>()?.into_choices());
            }
        }
        // The live model's, in its order. Another version may have further ones.
        let scored = results.findings.iter().flat_map(|findings| findings.scores.iter().flat_map(|it| it.keys()));
        let mut others = BTreeSet::from_iter(scored);
        for label in &self.target.labels {
            others.remove(label);
        }
        results.labels = self.target.labels.iter().chain(others).cloned().collect();
        Ok(results)
    }

    fn column(&self, wish: &Wish, results: &Results) -> Result<Column, Status> {
        let Results { replies, findings, choices, labels } = results;
        let counts = |count: fn(&Findings) -> usize| {
            Column::of_numbers(findings.iter().map(|findings| (count(findings) as u32).to_le_bytes()))
        };
        Ok(match (wish.name, wish.top) {
            (OutputName::Text, _) => Column::of_bytes(
                choices
                    .iter()
                    .enumerate()
                    .flat_map(|(at, choices)| choices.iter().map(move |choice| self.text(at, choice))),
            ),
            (OutputName::FinishReason, _) => {
                Column::of_bytes(choices.iter().flatten().map(|choice| choice.finish_reason.as_str()))
            }
            (OutputName::Label, _) => {
                Column::of_bytes(findings.iter().map(|it| it.label.as_deref().unwrap_or_default()))
            }
            (OutputName::Scores, None) => {
                Column::of_numbers(findings.iter().flat_map(|it| scores(it, labels)).map(f32::to_le_bytes))
            }
            (OutputName::Scores, Some(top)) => {
                Column::of_bytes(findings.iter().flat_map(|it| likeliest(it, labels, top)))
            }
            (OutputName::Labels, _) => Column::of_bytes(labels),
            (OutputName::Embedding, _) => embeddings(findings)?,
            (OutputName::Truncated, _) => Column::of_numbers(findings.iter().map(|it| [u8::from(it.truncated)])),
            (OutputName::InputTokens, _) => counts(|findings| findings.usage.prompt_tokens),
            (OutputName::OutputTokens, _) => counts(|findings| findings.usage.completion_tokens),
            (OutputName::Id, _) => Column::of_bytes(replies.iter().map(|reply| &reply.id)),
            (OutputName::Result, _) => Column::of_bytes(replies.iter().map(|reply| &reply.value)),
        })
    }

    /// The pieces of a stream have had all of it.
    fn text(&self, input: usize, choice: &Choice) -> Vec<u8> {
        let prefix = self.prefixes.get(input).map(|prefix| &prefix[..]).unwrap_or_default();
        if self.streams { Vec::new() } else { [prefix, choice.text.as_bytes()].concat() }
    }

    fn blank(&self, model_version: String) -> InferResponse {
        let (model_name, id) = (self.target.name.clone(), self.request_id.clone());
        InferResponse { model_name, model_version, id, ..InferResponse::default() }
    }

    fn add(&self, response: &mut InferResponse, wish: &Wish, Column { count, raw }: Column, inputs: usize) {
        let shape = match wish.name {
            OutputName::Scores | OutputName::Embedding => vec![inputs, count / inputs.max(1)],
            name if name != OutputName::Labels && self.has_columns => vec![count, 1],
            _ => vec![count],
        };
        let datatype = if wish.top.is_some() { Datatype::Bytes } else { wish.name.datatype() };
        let shape = shape.into_iter().map(|size| size as i64).collect();
        response.outputs.push(Tensor::described(wish.name.as_str(), datatype, shape));
        response.raw_outputs.push(raw);
    }
}

fn scores(findings: &Findings, labels: &[String]) -> Vec<f32> {
    let score = |label: &String| findings.scores.as_ref()?.get(label).copied();
    labels.iter().map(|label| score(label).unwrap_or(0.0)).collect()
}

/// In Triton's form, which is `score:index:label`.
fn likeliest(findings: &Findings, labels: &[String], top: usize) -> Vec<String> {
    let mut ranked = Vec::from_iter(scores(findings, labels).into_iter().enumerate());
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.into_iter().take(top).map(|(index, score)| format!("{score:.6}:{index}:{}", labels[index])).collect()
}

fn embeddings(findings: &[Findings]) -> Result<Column, Status> {
    let rows = Vec::from_iter(findings.iter().map(|findings| findings.embedding.as_deref().unwrap_or_default()));
    if rows.iter().any(|row| row.len() != rows[0].len()) {
        return Err(Status::aborted("the embeddings of this batch differ in size; ask for the output `result`"));
    }
    Ok(Column::of_numbers(rows.into_iter().flatten().map(|number| number.to_le_bytes())))
}
